"""Convolutions and matrix products."""

from tests.importers.tflite.builder import fixed, x
from tests.importers.tflite.case import (
    FLOAT,
    IMAGE,
    INDEX,
    RELU,
    RELU6,
    SIGNED,
    STRIDES,
    VALID,
    WIDE,
    bias,
    cases,
    weights,
)

PRODUCTS = "float32 uint8 int8 int16 hybrid"
DILATED = {"strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3}
VOLUME = {"strideD": 1, "strideH": 2, "strideW": 3, "dilationDFactor": 2}
LINEAR = [
    *cases("CONV_2D", PRODUCTS, [IMAGE, weights(5, 3, 2, 3, axis=0), bias(5)], WIDE, "Conv2D", 1, **STRIDES),
    *cases(
        "CONV_2D",
        PRODUCTS,
        [IMAGE, weights(5, 2, 3, 3, axis=0), bias(5)],
        WIDE,
        "Conv2D",
        1,
        padding=VALID,
        fusedActivationFunction=RELU6,
        **DILATED,
    ),
    *cases(
        "CONV_2D", SIGNED, [x(1, 5, 7, 6), weights(9, 3, 3, 2, axis=0), bias(9)], WIDE, "Conv2D", 1, **STRIDES
    ),
    *(
        case
        for channels, fields in (
            (3, STRIDES),
            (6, {**DILATED, "padding": VALID, "fusedActivationFunction": RELU}),
        )
        for case in cases(
            "DEPTHWISE_CONV_2D",
            PRODUCTS,
            [IMAGE, weights(1, 3, 2, channels, axis=3), bias(channels)],
            WIDE,
            "DepthwiseConv2D",
            1,
            depthMultiplier=channels // 3,
            **fields,
        )
    ),
    *(
        case
        for size, fields in (((14, 26), {"fusedActivationFunction": RELU}), ((16, 28), {"padding": VALID}))
        for case in cases(
            "TRANSPOSE_CONV",
            PRODUCTS,
            [fixed([2, *size, 5]), weights(5, 3, 4, 3, axis=0), IMAGE, bias(5)],
            WIDE,
            "TransposeConv",
            1,
            **STRIDES,
            **fields,
        )
    ),
    *cases("CONV_3D", FLOAT, [x(1, 5, 6, 7, 3), weights(2, 3, 2, 3, 5), bias(5)], None, "Conv3D", **VOLUME),
    *cases(
        "CONV_3D_TRANSPOSE",
        FLOAT,
        [fixed([1, 5, 6, 7, 5]), weights(2, 3, 2, 5, 3), x(1, 5, 3, 3, 3), bias(5)],
        None,
        "Conv3D",
        **VOLUME,
    ),
    *cases(
        "FULLY_CONNECTED",
        PRODUCTS,
        [x(2, 3, 14), weights(5, 21), bias(5)],
        WIDE,
        "FullyConnected",
        1,
        fusedActivationFunction=RELU,
    ),
    *cases(
        "FULLY_CONNECTED",
        PRODUCTS,
        [x(1, 20, 8), weights(2, 8, axis=0), None],
        WIDE,
        "FullyConnected",
        1,
        keepNumDims=True,
    ),
    *cases(
        "BATCH_MATMUL", "int8", [x(3, 5, quantization=()), x(5, 7, quantization=())], INDEX, "BatchMatMul"
    ),
    *cases("BATCH_MATMUL", SIGNED, [x(2, 1, 3, 5), x(3, 5, 7, low=-1, high=1)], WIDE, "BatchMatMul", 1),
    *cases(
        "BATCH_MATMUL",
        f"{SIGNED} hybrid",
        [x(2, 5, 3), weights(7, 5)],
        WIDE,
        "BatchMatMul",
        1,
        adjX=True,
        adjY=True,
    ),
]
