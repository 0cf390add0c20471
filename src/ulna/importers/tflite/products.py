"""Convolutions and matrix products."""

from collections.abc import Sequence

import numpy as np

from ulna.core import (
    Bounds,
    Quantization,
    Shape,
    TensorInfo,
    UnsupportedError,
    ceil_divide,
    is_float,
    require,
)
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.tflite.operation import Operation, Translator, bounds
from ulna.layers import (
    Cast,
    Convolution,
    FullyConnected,
    MatrixProduct,
    Transpose,
    TransposeConvolution,
)


def weights_for(op: Operation, x: TensorInfo, weights: Value) -> Value:
    """Old hybrid models label their weights uint8 with no zero point, though the bytes are symmetric int8."""
    quantization = weights.info.quantization
    if quantization and weights.dtype == np.uint8 and not any(quantization.zero_points) and is_float(x.dtype):
        return op.add(Cast(np.int8, Quantization(quantization.scales, 0, quantization.axis)), weights)
    return weights


def _bias(op: Operation, position: int) -> list[Value]:
    bias = op.optional(position)
    return [op.reshape(bias, bias.info.size)] if bias and bias.info.size else []


def _convolve(op: Operation, kind: str, weights: Value) -> Value:
    options, x = op.options(kind), op[0]
    require_rank(x, 4)
    layer = Convolution(
        stride=(options.stride_h, options.stride_w),
        padding=options.padding,
        dilation=(options.dilation_h, options.dilation_w),
        groups=int(x.shape[-1] // max(weights.shape[-1], 1)),
        bounds=bounds(options.activation),
    )
    return op.result(layer, x, weights_for(op, x.info, weights), *_bias(op, 2))


def _convolution(op: Operation) -> Value:
    require_rank(op[1], 4)
    return _convolve(op, "Conv2D", op[1])


def _depthwise(op: Operation) -> Value:
    """As in LiteRT, the depth multiplier follows from the shapes: old converters stored wrong ones."""
    return _convolve(op, "DepthwiseConv2D", op.add(Transpose((3, 1, 2, 0)), op[1]))


def _convolution_3d(op: Operation) -> Value:
    options = op.options("Conv3D")
    layer = Convolution(
        stride=(options.stride_d, options.stride_h, options.stride_w),
        padding=options.padding,
        dilation=(options.dilation_d, options.dilation_h, options.dilation_w),
        bounds=bounds(options.activation),
    )
    return op.result(layer, op[0], op.add(Transpose((4, 0, 1, 2, 3)), op[1]), *_bias(op, 2))


def transposed_to(
    extents: Sequence[int],
    x: Value,
    weights: Value,
    stride: Shape,
    dilation: Shape,
    padding: str,
    clamp: Bounds,
) -> TransposeConvolution:
    """The layer that undoes the geometry of a convolution over `extents` with that padding."""
    require_rank(x, len(stride) + 2)
    require_rank(weights, len(stride) + 2)
    require(min(stride) > 0, f"the stride is {stride}; it needs positive numbers")
    crops = []
    for extent, count, size, step, gap in zip(
        extents, x.shape[1:-1], weights.shape[1:-1], stride, dilation, strict=True
    ):
        reach = (size - 1) * gap + 1
        positions = ceil_divide(extent, step) if padding == "same" else (extent - reach) // step + 1
        before = max((positions - 1) * step + reach - extent, 0) // 2
        crops.append((before, (count - 1) * step + reach - before - extent))
    return TransposeConvolution(stride, tuple(crops), dilation, bounds=clamp)


def _transposed_convolution(op: Operation) -> Value:
    options, weights, x = op.options("TransposeConv"), op[1], op[2]
    extents, stride = op.sizes(0, 4)[1:-1], (options.stride_h, options.stride_w)
    layer = transposed_to(extents, x, weights, stride, (1, 1), options.padding, bounds(options.activation))
    return op.result(layer, x, weights, *_bias(op, 3))


def _transposed_convolution_3d(op: Operation) -> Value:
    options, weights, x = op.options("Conv3D"), op.add(Transpose((3, 0, 1, 2, 4)), op[1]), op[2]
    stride = (options.stride_d, options.stride_h, options.stride_w)
    dilation = (options.dilation_d, options.dilation_h, options.dilation_w)
    extents = op.sizes(0, 5)[1:-1]
    layer = transposed_to(extents, x, weights, stride, dilation, options.padding, bounds(options.activation))
    return op.result(layer, x, weights, *_bias(op, 3))


def _fully_connected(op: Operation) -> Value:
    options, x = op.options("FullyConnected"), op[0]
    if options.shuffled_weights:
        raise UnsupportedError("its weights are shuffled for Arm's kernel; convert the model without that")
    require_rank(weights := op[1], 2)
    rows = x if options.keep_dims else op.reshape(x, -1, weights.shape[1])
    return op.result(
        FullyConnected(bounds=bounds(options.activation)),
        rows,
        weights_for(op, x.info, weights),
        *_bias(op, 2),
    )


def _matrix_product(op: Operation) -> Value:
    options = op.options("BatchMatMul")
    x, y = (
        op.add(Transpose((*range(each.rank - 2), each.rank - 1, each.rank - 2)), each) if transposed else each
        for each, transposed in ((op[0], options.transpose_x), (op[1], options.transpose_y))
    )
    if x.dtype == np.int8 and op.declared().dtype == np.int32:  # The bare sums, which no scale touches.
        return op.add(MatrixProduct(), *(op.cast(each, np.int32) for each in (x, y)))
    return op.result(MatrixProduct(), x, y)


OPERATORS: dict[str, Translator] = {
    "BATCH_MATMUL": _matrix_product,
    "CONV_2D": _convolution,
    "CONV_3D": _convolution_3d,
    "CONV_3D_TRANSPOSE": _transposed_convolution_3d,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed_convolution,
}
