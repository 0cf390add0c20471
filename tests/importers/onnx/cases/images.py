"""Convolution, pooling, resizing and sampling."""

import numpy as np

from tests.importers.onnx.building import (
    BLOCK,
    F32,
    IMAGE,
    fixed,
    node,
    real,
    weights,
    whole,
)

WINDOWS = [
    node(
        "Conv", real(2, 4, 19), weights(6, 2, 3), weights(6), group=2, dilations=[3], pads=[4, 1], strides=[2]
    ),
    node("Conv", IMAGE, weights(8, 1, 2, 4), opset=7, group=4, auto_pad="SAME_LOWER", strides=[2, 1]),
    node("Conv", IMAGE, real(3, 4, 3, 2), real(3), auto_pad="SAME_UPPER"),
    node("Conv", real(1, 2, 5, 4, 6), weights(3, 2, 2, 3, 2), pads=[1, 0, 1, 0, 1, 1]),
    node("ConvTranspose", real(1, 4, 9), weights(4, 3, 8), weights(3), strides=[4], pads=[2, 2]),
    node(
        "ConvTranspose",
        IMAGE,
        weights(4, 3, 3, 2),
        group=2,
        strides=[2, 3],
        output_padding=[1, 2],
        dilations=[2, 1],
    ),
    *(
        node("ConvTranspose", IMAGE, weights(4, 2, 3, 3), strides=[2, 2], auto_pad=f"SAME_{end}")
        for end in ("UPPER", "LOWER")
    ),
    node("ConvTranspose", IMAGE, weights(4, 2, 4, 3), strides=[2, 2], output_shape=[13, 20]),
    node("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1, outputs=2),
    node("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3], storage_order=1, outputs=2),
    node("MaxPool", real(1, 2, 11), opset=8, kernel_shape=[4], strides=[2], auto_pad="SAME_LOWER"),
    node(
        "AveragePool",
        IMAGE,
        kernel_shape=[3, 3],
        strides=[3, 2],
        pads=[1, 0, 0, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    node("AveragePool", real(1, 2, 4, 5, 6), opset=7, kernel_shape=[2, 3, 2], pads=[1, 1, 0, 0, 1, 1]),
    node("AveragePool", real(1, 2, 2, 9), opset=12, kernel_shape=[3, 2], strides=[3, 2]),
    node("AveragePool", real(1, 2, 2), opset=7, kernel_shape=[3], strides=[2], count_include_pad=1),
    node("LpPool", IMAGE, kernel_shape=[2, 3], pads=[1, 1, 0, 1], p=3),
    node("GlobalMaxPool", BLOCK),
    node("MaxUnpool", real(1, 1, 2, 2), np.array([[[[5, 2], [8, 15]]]]), kernel_shape=[2, 2], strides=[2, 2]),
    node(
        "Col2Im",
        real(1, 8, 12),
        fixed([4, 5]),
        fixed([2, 2]),
        pads=[0, 1, 0, 0],
        strides=[1, 1],
        dilations=[1, 2],
    ),
]
COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
PIXELS = whole(1, 9, 13, 3, high=256, dtype=np.uint8)
REGIONS = F32([[0.5, 1, 7, 5.5], [-2, -2, 3, 9], [4, 3, 4.2, 3.1]])
RESAMPLING = [
    node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    node("Upsample", IMAGE, fixed([1, 1, 2, 3], F32), opset=9, mode="linear"),
    node("Resize", IMAGE, fixed([1, 1, 0.6, 1.7], F32), opset=10),
    node("Resize", IMAGE, fixed([1, 1, 1.1, 0.5], F32), opset=10, mode="linear"),
    node("Resize", IMAGE, None, fixed([1, 1, 1.1, 0.5], F32), mode="linear", antialias=1),
    node(
        "Resize",
        IMAGE,
        fixed([], F32),
        fixed([1, 1, 2, 3], F32),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
    ),
    *(
        node(
            "Resize",
            IMAGE,
            None,
            fixed([1, 1, 1.7, 0.6], F32),
            mode="linear",
            coordinate_transformation_mode=way,
        )
        for way in COORDINATES
    ),
    *(
        node("Resize", IMAGE, None, None, fixed([2, 4, 21, 15]), nearest_mode=way)
        for way in ("floor", "ceil", "round_prefer_ceil")
    ),
    node(
        "Resize", IMAGE, None, None, fixed([2, 4, 12, 5]), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5
    ),
    node(
        "Resize", IMAGE, None, None, fixed([3, 4]), mode="linear", antialias=1, axes=[2, 3], exclude_outside=1
    ),
    node("Resize", PIXELS, None, None, fixed([1, 4, 6, 3]), mode="linear", antialias=1),
    node("Resize", PIXELS, None, None, fixed([1, 11, 5, 3]), mode="cubic", antialias=1),
    node("Resize", IMAGE, None, None, fixed([5, 5]), axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    node(
        "Resize",
        *(IMAGE, F32([0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2]), None, fixed([2, 4, 5, 6])),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    ),
    *(
        node(
            "GridSample",
            IMAGE,
            real(2, 3, 5, 2) * 1.7,
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode, corners in (("linear", 0), ("nearest", 1), ("cubic", 0))
        for padding in ("zeros", "border", "reflection")
    ),
    node("AffineGrid", real(1, 2, 3), fixed([1, 2, 4, 5])),
    node("AffineGrid", real(2, 3, 4), fixed([2, 1, 3, 4, 5]), align_corners=1),
    node("RoiAlign", IMAGE, REGIONS, np.array([1, 0, 1]), opset=10, output_height=2, output_width=3),
    node(
        "RoiAlign", IMAGE, REGIONS, np.array([1, 0, 1]), output_height=3, sampling_ratio=2, spatial_scale=0.8
    ),
    node("RoiAlign", IMAGE, REGIONS, np.array([1, 0, 1]), output_width=2, mode="max"),
    node(
        "MaxRoiPool",
        IMAGE,
        F32([[1, 1, 2, 13, 11], [0, -4, 5, 6, 30]]),
        pooled_shape=[3, 2],
        spatial_scale=0.5,
    ),
    node(
        "DeformConv",
        IMAGE,
        weights(6, 2, 2, 3),
        real(2, 24, 6, 4) * 2,
        weights(6),
        real(2, 12, 6, 4),
        group=2,
        offset_group=2,
        strides=[1, 2],
    ),
]
CASES = WINDOWS + RESAMPLING
