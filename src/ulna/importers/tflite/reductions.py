"""Operators that combine the values in a window or along axes."""

from functools import partial
from typing import Literal

from ulna.core import Quantization, require
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.resampling import coordinates_of, resize_nearest
from ulna.importers.tflite.operation import Operation, Translator, bounds
from ulna.layers import (
    Cumulative,
    L2Normalization,
    LocalResponseNormalization,
    Pool,
    Reduce,
    Resize,
    Softmax,
)

_REDUCTIONS = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "product",
    "SUM": "sum",
}


def _pixels(op: Operation) -> Value:
    """The first input as real numbers, even if it is plain integers that a model takes as they are."""
    x = op.as_output(op[0])
    if x.dtype.kind in "iu" and not x.info.quantization:
        return op.relabel(x, x.info.with_type(x.dtype, Quantization(1)))
    return x


def _pool(function: Literal["max", "average", "l2"], op: Operation) -> Value:
    options = op.options("Pool2D")
    size, stride = (options.height, options.width), (options.stride_h, options.stride_w)
    layer = Pool(function, size, stride, options.padding, bounds=bounds(options.activation))
    return op.add(layer, _pixels(op))


def _reduce(function: str, op: Operation) -> Value:
    axes = op.integers(1) if op[0].rank else ()
    return op.result(Reduce(function, axes, op.options("Reducer").keep_dims), op[0])


def _resize_linear(op: Operation) -> Value:
    options = op.options("ResizeBilinear")
    require_rank(op[0], 4)
    require(
        not (options.align_corners and options.half_pixel_centers),
        "it has both aligned corners and half-pixel centers",
    )
    coordinates = coordinates_of(options.align_corners, options.half_pixel_centers)
    return op.add(Resize(op.sizes(1, 2), "linear", coordinates), _pixels(op))


def _resize_nearest(op: Operation) -> Value:
    options, x, sizes = op.options("ResizeNearestNeighbor"), op[0], op.sizes(1, 2)
    require_rank(x, 4)
    return resize_nearest(op, x, sizes, options.align_corners, options.half_pixel_centers)


def _accumulate(op: Operation) -> Value:
    options = op.options("Cumsum")
    return op.add(Cumulative("sum", op.integer(1), options.exclusive, options.reverse), op[0])


def _normalize(op: Operation) -> Value:
    require(op.options("L2Norm").activation == "none", "it cannot have a fused activation")
    return op.result(L2Normalization(), op[0])


def _local_response(op: Operation) -> Value:
    options = op.options("LocalResponseNormalization")
    layer = LocalResponseNormalization(2 * options.radius + 1, options.alpha, options.beta, options.bias)
    return op.result(layer, op[0])


OPERATORS: dict[str, Translator] = {
    **{kind: partial(_reduce, function) for kind, function in _REDUCTIONS.items()},
    "AVERAGE_POOL_2D": partial(_pool, "average"),
    "CUMSUM": _accumulate,
    "L2_NORMALIZATION": _normalize,
    "L2_POOL_2D": partial(_pool, "l2"),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "LOG_SOFTMAX": lambda op: op.result(Softmax(log=True), op[0]),
    "MAX_POOL_2D": partial(_pool, "max"),
    "RESIZE_BILINEAR": _resize_linear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SOFTMAX": lambda op: op.result(Softmax(beta=op.options("Softmax").beta), op[0]),
}
