"""Convolutions and matrix products."""

import math
from dataclasses import replace

import numpy as np

from ulna.core import ModelError, Shape, require, reserve_table
from ulna.core.sizes import agree
from ulna.graph import Value
from ulna.importers.armnn.operation import Operation, Translator, integers, padding, steps
from ulna.importers.armnn.records import Constant
from ulna.importers.builder import require_rank
from ulna.layers import (
    Binary,
    Convert,
    Convolution,
    Determinant,
    FullyConnected,
    Gather,
    MatrixProduct,
    Transpose,
    TransposeConvolution,
)


def _bias(op: Operation, weights: Value) -> list[Value]:
    """An integer bias counts in units of the input's scale times the weights'."""
    if not op.options.bias_enabled:
        return []
    bias, held = op.held("biases", 2), op.record.constants.get("biases")
    x, scaled = op[0].info.quantization, weights.info.quantization
    if op.exact and held and held.declared.type == "Signed32" and x and scaled:
        stated, unit = held.declared.scales[0], x.scale * scaled.scales[0]
        require(
            not stated or math.isclose(stated, unit, rel_tol=0.01, abs_tol=1e-6),
            f"its bias has the scale {stated:.6g}; it needs the input's times the weights', {unit:.6g}",
        )
    return [op.reshape(bias, bias.info.size)]


def _channels_last(op: Operation, shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if op.channels_first else shape


def _filters(op: Operation) -> Value:
    """A 2-D convolution's weights follow its layout."""
    weights = op.held("weights", 1)
    require_rank(op[0], 4)
    require_rank(weights, 4, what="the weights tensor")
    return op.add(Transpose((0, 2, 3, 1)), weights) if op.channels_first else weights


def _convolve(op: Operation, weights: Value, groups: int = 1) -> Value:
    return op.result(
        op.laid_out(_convolution(op, weights.rank - 2, groups)), op[0], weights, *_bias(op, weights)
    )


def _convolution(op: Operation, rank: int, groups: int) -> Convolution:
    options = op.options
    return Convolution(
        steps(options, "stride", rank), padding(options, rank), steps(options, "dilation", rank), groups
    )


def _convolution_3d(op: Operation) -> Value:
    require_rank(op[0], 5)
    return _convolve(op, op.add(Transpose((4, 0, 1, 2, 3)), op.held("weights", 1)))


def _depthwise(op: Operation) -> Value:
    require_rank(op[0], 4)
    held = op.record.constants.get("weights")
    weights = (
        _relaid(held).value() if held and _has_old_layout(op, held.array.shape) else op.held("weights", 1)
    )
    require(
        weights.rank == 4 and weights.shape[0] == 1,
        f"its weights are {weights.info}; they need to be [1, height, width, outputs] or, "
        "as an argument, [multiplier, inputs, height, width]",
    )
    return _convolve(op, op.add(Transpose((3, 1, 2, 0)), weights), int(_channels_last(op, op[0].shape)[-1]))


def _has_old_layout(op: Operation, shape: Shape) -> bool:
    """Until 21.08 weights were [multiplier, inputs, height, width]. Most shapes fit only one layout."""
    if len(shape) != 4:
        return False
    x = op[0].info.with_shape(*_channels_last(op, op[0].shape))
    channels, declared = int(x.shape[-1]), op.declared_shape()

    def fits(outputs: int, *size: int) -> bool:
        try:
            result = _convolution(op, 2, channels).infer(x, x.with_shape(outputs, *size, 1))
        except ModelError:
            return False
        return not declared or len(declared) != 4 or result.shape == _channels_last(op, declared)

    if shape[1] != channels or shape[0] != 1:
        return shape[1] == channels
    old, new = fits(shape[1], *shape[2:]), fits(shape[3], *shape[1:3])
    return op.record.old_layout if old == new else old


def _relaid(weights: Constant) -> Constant:
    """Old depthwise weights in the new layout. Their scales are already in the order of the outputs."""
    multiplier, inputs, height, width = weights.array.shape
    array = weights.array.transpose(2, 3, 1, 0).reshape(1, height, width, inputs * multiplier)
    return Constant(replace(weights.declared, shape=array.shape, axis=3), array)


def _transposed(op: Operation) -> Value:
    """A file does not keep the descriptor's output shape, so there the output slot's stands for it."""
    options, weights = op.options, _filters(op)
    layer = TransposeConvolution(steps(options, "stride", 2), padding(options, 2))
    wanted = None if op.exact else op.declared_shape()
    if getattr(options, "output_shape_enabled", False):
        wanted = integers(options.output_shape)
    if wanted is not None:
        require(len(wanted) == 4, f"its output shape is {list(wanted)}; it needs 4 axes")
        x = op[0].info.with_shape(*_channels_last(op, op[0].shape))
        axes = zip(
            layer.padding, layer.uncropped(x, weights.info), _channels_last(op, wanted)[1:3], strict=True
        )
        layer = replace(
            layer, padding=tuple((before, full - before - kept) for (before, _), full, kept in axes)
        )
    return op.result(op.laid_out(layer), op[0], weights, *_bias(op, weights))


def _fully_connected(op: Operation) -> Value:
    weights = op.held("weights", 1)
    require_rank(weights, 2, what="the weights tensor")
    weights = weights if op.options.transpose_weight_matrix else op.add(Transpose((1, 0)), weights)
    x, depth = op[0], weights.shape[1]
    require(
        depth and agree(x.info.size % depth, 0),
        f"its input is {x.info}, but its weights take rows of {depth}",
    )
    y = op.result(FullyConnected(), op.reshape(x, x.info.size // depth, depth), weights, *_bias(op, weights))
    declared = op.declared_shape()
    keeps_axes = declared and declared[-1] == y.shape[-1] and math.prod(declared) == y.info.size
    return op.reshape(y, *declared) if declared and keeps_axes else y


def _batch_product(op: Operation) -> Value:
    """With channels last, the matrices are the two axes before the channels."""
    options, operands, channels_last = op.options, [], False
    for x, side in ((op[0], "x"), (op[1], "y")):
        require(x.rank >= 2, f"an input is {x.info}; it needs 2 or more axes")
        *batches, rows, columns = range(x.rank)
        if getattr(options, f"data_layout_{side}") in ("NHWC", "NDHWC") and batches:
            x, channels_last = op.add(Transpose((*batches[:-1], columns, batches[-1], rows)), x), True
        if getattr(options, f"transpose_{side}"):
            x = op.add(Transpose((*batches, columns, rows)), x)
        operands.append(_adjugate(op, x) if getattr(options, f"adjoint_{side}") else x)
    y = op.scope.graph.add(
        MatrixProduct(),
        *operands,
        dtype=op[0].dtype,
        quantization=op.quantization(op[0]) or op[0].info.quantization,
    )
    last = y.rank - 1
    return op.add(Transpose((*range(last - 2), last - 1, last, last - 2)), y) if channels_last else y


def _adjugate(op: Operation, x: Value) -> Value:
    """Arm NN's adjoint is the classical one: the transpose of the matrix of cofactors."""
    size = int(x.shape[-1])
    require(
        agree(x.shape[-2], size) and size > 1,
        f"an input is {x.info}; its adjoint needs square matrices of 2 or more rows",
    )
    reserve_table(size, size, size, size)
    others = np.array([np.delete(np.arange(size), skipped) for skipped in range(size)])
    places = others[None, :, :, None] * size + others[:, None, None, :]
    minors = op.add(Gather(-1), op.reshape(op.add(Convert(), x), *x.shape[:-2], size * size), places)
    signs = (-1.0) ** np.add.outer(np.arange(size), np.arange(size))
    return op.add(Binary("multiply"), op.add(Determinant(), minors), signs.astype(np.float32))


LAYERS: dict[str, Translator] = {
    "BatchMatMul": _batch_product,
    "Convolution2d": lambda op: _convolve(op, _filters(op)),
    "Convolution3d": _convolution_3d,
    "DepthwiseConvolution2d": _depthwise,
    "FullyConnected": _fully_connected,
    "TransposeConvolution2d": _transposed,
}
