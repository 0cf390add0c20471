"""Pooling, normalization, resizing, and the other layers that combine many values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.core import UnsupportedError, require, reserve_table
from ulna.graph import Value
from ulna.importers.armnn.operation import Operation, Translator, integers, padding, steps
from ulna.importers.builder import require_rank
from ulna.importers.resampling import coordinates_of, resize_nearest
from ulna.layers import (
    ArgMinMax,
    BatchNormalization,
    Convert,
    DetectionPostProcess,
    InstanceNormalization,
    L2Normalization,
    LocalResponseNormalization,
    Pool,
    Reduce,
    Resize,
    Softmax,
)


def _pool(op: Operation, rank: int) -> Value:
    options, x = op.options, op[0]
    require_rank(x, rank + 2)
    size = tuple(getattr(options, f"pool_{axis}") for axis in ("depth", "height", "width")[-rank:])
    stride, margins = steps(options, "stride", rank), padding(options, rank)
    ceil = options.output_shape_rounding == "Ceiling"
    if not any(stride):  # Global pooling: there is one window.
        extents = x.shape[2:] if op.channels_first else x.shape[1:-1]
        size = tuple(given or extent for given, extent in zip(size, extents, strict=True))
        stride, ceil = tuple(extent + sum(pair) for extent, pair in zip(extents, margins, strict=True)), False
    # Arm NN drops a window that would start past the input.
    margins = tuple(
        (before, min(after, span - 1)) for (before, after), span in zip(margins, size, strict=True)
    )
    counted = options.padding_method == "IgnoreValue"
    layer = Pool(options.pool_type.lower(), size, stride, margins, ceil=ceil, count_padding=counted)
    return op.result(op.laid_out(layer), x)


def _reduce(op: Operation, function: str) -> Value:
    axes = integers(op.options.axis) or tuple(range(op[0].rank))
    return op.result(Reduce(function, axes, op.options.keep_dims), op[0])


def _arg_min_max(op: Operation) -> Value:
    wide = any(declared and declared.type == "Signed64" for declared in op.record.outputs)
    layer = ArgMinMax(op.options.function.lower(), op.options.axis, dtype=np.int64 if wide else np.int32)
    return op.add(layer, op[0])


def _batch_normalization(op: Operation) -> Value:
    operands = map(op.held, ("gamma", "beta", "mean", "variance"))
    return op.result(op.laid_out(BatchNormalization(op.options.eps)), op[0], *operands)


def _instance_normalization(op: Operation) -> Value:
    options, x = op.options, op[0]
    require_rank(x, 4)
    channels = x.shape[1 if op.channels_first else -1]
    reserve_table(2, channels)
    affine = (np.full(channels, number, np.float32) for number in (options.gamma, options.beta))
    return op.result(op.laid_out(InstanceNormalization(options.eps)), x, *affine)


def _l2_normalization(op: Operation) -> Value:
    """A tensor of fewer than four axes lacks the first ones."""
    x = op[0]
    image = op.reshape(x, *[1] * (3 - x.rank), *x.shape) if op.channels_first else x
    y = op.result(L2Normalization(-3 if op.channels_first else -1, op.options.eps), image)
    return op.reshape(y, *x.shape)


def _local_normalization(op: Operation) -> Value:
    options = op.options
    if options.norm_method_type != "LocalBrightness":
        raise UnsupportedError("its method is LocalContrast, which Arm NN never defined; use LocalBrightness")
    within = options.norm_channel_type == "Within"
    layer = LocalResponseNormalization(options.norm_size | 1, options.alpha, options.beta, options.k, within)
    return op.result(op.laid_out(layer), op[0])


def _resize(op: Operation, method: str) -> Value:
    options, x = op.options, op[0]
    require_rank(x, 4)
    aligned, centered = options.align_corners, options.half_pixel_centers
    require(not (aligned and centered), "it has both aligned corners and half-pixel centers")
    sizes, axes = (options.target_height, options.target_width), (2, 3) if op.channels_first else (1, 2)
    require(all(sizes), f"its target is {sizes[0]}x{sizes[1]}; it needs a height and a width")
    if method == "Bilinear":
        return op.result(Resize(sizes, "linear", coordinates_of(aligned, centered), axes=axes), x)
    y, quantization = resize_nearest(op, x, sizes, aligned, centered, axes), op.quantization(x)
    return y if quantization in (None, y.info.quantization) else op.add(Convert(y.dtype, quantization), y)


def _detection(op: Operation) -> Sequence[Value]:
    options: Any = op.options
    layer = DetectionPostProcess(
        options.max_detections,
        options.num_classes,
        scales=(options.scale_y, options.scale_x, options.scale_h, options.scale_w),
        score_threshold=options.nms_score_threshold,
        iou_threshold=options.nms_iou_threshold,
        classes_per_detection=options.max_classes_per_detection,
        regular=options.use_regular_nms,
        detections_per_class=options.detections_per_class,
    )
    return op.add_many(layer, op[0], op[1], op.held("anchors"))


_REDUCTIONS = {"Max": "max", "Mean": "mean", "Min": "min", "Prod": "product", "Sum": "sum"}

LAYERS: dict[str, Translator] = {
    "ArgMinMax": _arg_min_max,
    "BatchNormalization": _batch_normalization,
    "DetectionPostProcess": _detection,
    "InstanceNormalization": _instance_normalization,
    "L2Normalization": _l2_normalization,
    "LogSoftmax": lambda op: op.result(Softmax(op.options.axis, op.options.beta, log=True), op[0]),
    "Mean": lambda op: _reduce(op, "mean"),
    "Normalization": _local_normalization,
    "Pooling2d": lambda op: _pool(op, 2),
    "Pooling3d": lambda op: _pool(op, 3),
    "Reduce": lambda op: _reduce(op, _REDUCTIONS[op.options.reduce_operation]),
    "Resize": lambda op: _resize(op, op.options.method),
    "ResizeBilinear": lambda op: _resize(op, "Bilinear"),
    "Softmax": lambda op: op.result(Softmax(op.options.axis, op.options.beta), op[0]),
}
