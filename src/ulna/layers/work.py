"""The work of the layers that take more than one pass over their tensors."""

import math
from dataclasses import replace

from ulna.core.sizes import maximum, minimum, upper_bound
from ulna.graph import Layer, Types
from ulna.graph.work import Work, work_of
from ulna.layers.control import If, While
from ulna.layers.detection import DetectionPostProcess, NonMaxSuppression, Suppression
from ulna.layers.determinant import Determinant
from ulna.layers.elementwise import Unary
from ulna.layers.fourier import Fourier
from ulna.layers.movement import ChannelsFirst
from ulna.layers.normalization import LocalResponseNormalization
from ulna.layers.ordering import TopK
from ulna.layers.product import Convolution, FullyConnected, MatrixProduct, TransposeConvolution
from ulna.layers.random import ROUNDS, Philox
from ulna.layers.recurrent import Recurrent
from ulna.layers.reduction import Pool
from ulna.layers.resize import Resize
from ulna.layers.window import Window

_LEAST_LANES = 8
"""A vector of channels takes as long however few of them there are."""

_one_pass = work_of.dispatch(Layer)


def _repeated(layer: Layer, types: Types, passes: int, each: int) -> Work:
    once = _one_pass(layer, types)
    return replace(once, elements=once.elements + passes * each, passes=passes)


def _bits(size: int) -> int:
    return upper_bound(size).bit_length()


def _sliding(layer: Layer, types: Types, window: Window) -> Work:
    x = types.inputs[0]
    padded = x.shape[0] * math.prod(window.padded(x.shape[1:-1])) * x.shape[-1]
    *pixels, channels = types.output.shape
    work = _repeated(
        layer, types, math.prod(window.size), math.prod(pixels) * maximum(channels, _LEAST_LANES)
    )
    return replace(work, arrays=(*work.arrays, padded))


@work_of.register
def _unary(layer: Unary, types: Types) -> Work:
    """NumPy has no `erf`, so the definition calls Python's for each element."""
    work = _one_pass(layer, types)
    return replace(work, python_calls=types.output.size) if layer.function in ("erf", "gelu") else work


@work_of.register
def _pool(layer: Pool, types: Types) -> Work:
    return _sliding(layer, types, layer.window(types.inputs[0].shape))


@work_of.register
def _convolution(layer: Convolution, types: Types) -> Work:
    x, weights = types.inputs[:2]
    work = _sliding(layer, types, layer.window(x, weights))
    return replace(work, multiply_adds=types.output.size * math.prod(weights.shape[1:]))


@work_of.register
def _transposed_convolution(layer: TransposeConvolution, types: Types) -> Work:
    x, weights = types.inputs[:2]
    each = math.prod(x.shape[:-1]) * weights.shape[0]
    work = _repeated(layer, types, math.prod(weights.shape[1:-1]), each)
    uncropped = x.shape[0] * math.prod(layer.uncropped(x, weights)) * weights.shape[0]
    multiply_adds = each * math.prod(weights.shape[1:])
    return replace(work, multiply_adds=multiply_adds, arrays=(*work.arrays, uncropped))


@work_of.register
def _product(layer: FullyConnected | MatrixProduct, types: Types) -> Work:
    return replace(_one_pass(layer, types), multiply_adds=types.output.size * types.inputs[0].shape[-1])


@work_of.register
def _recurrent(layer: Recurrent, types: Types) -> Work:
    """Each step reads all the weights, for each sequence of the batch."""
    x, gates = types.inputs[0], 4 * types.output.size
    work = _repeated(layer, types, x.shape[not layer.time_major], gates // x.shape[not layer.time_major])
    weights = sum(operand.size for operand in types.inputs[1:] if operand.rank == 2)
    return replace(work, multiply_adds=math.prod(x.shape[:2]) * weights, arrays=(*work.arrays, gates))


@work_of.register
def _local_response(layer: LocalResponseNormalization, types: Types) -> Work:
    x = types.output
    return _repeated(layer, types, min(layer.size, 2 * max(map(upper_bound, x.shape))), x.size)


@work_of.register
def _resize(layer: Resize, types: Types) -> Work:
    work, shape = _one_pass(layer, types), list(types.inputs[0].shape)
    for axis, size, taps in zip(
        layer.axes, layer.sizes, layer.tap_counts(types.inputs[0].shape), strict=True
    ):
        shape[axis] = size
        each = math.prod(shape)
        work = Work(work.elements + taps * each, (*work.arrays, each), passes=work.passes + taps)
    return work


@work_of.register
def _determinant(layer: Determinant, types: Types) -> Work:
    x = types.inputs[0]
    return replace(_one_pass(layer, types), multiply_adds=x.size * x.shape[-1])


@work_of.register
def _top(layer: TopK, types: Types) -> Work:
    x = types.inputs[0]
    return _repeated(layer, types, _bits(x.shape[layer.axis]), x.size)


@work_of.register
def _fourier(layer: Fourier, types: Types) -> Work:
    return _repeated(layer, types, _bits(layer.length), types.output.size)


@work_of.register
def _philox(layer: Philox, types: Types) -> Work:
    return _repeated(layer, types, ROUNDS, types.output.size)


@work_of.register
def _suppression(layer: Suppression | NonMaxSuppression | DetectionPostProcess, types: Types) -> Work:
    """The work of suppression, in which each box that is kept is compared with all the others."""
    scores = types.inputs[1]
    if isinstance(layer, DetectionPostProcess):
        most, compared = layer.max_detections, scores.size if layer.regular else math.prod(scores.shape[:2])
    else:
        most, compared = layer.most if isinstance(layer, Suppression) else layer.max_outputs, scores.size
    # A threshold ends most searches early, so the bound counts comparisons at the price of multiply-adds.
    return replace(_one_pass(layer, types), multiply_adds=minimum(most, types.inputs[0].shape[1]) * compared)


@work_of.register
def _control(layer: If | While, types: Types) -> Work:
    """The work of both branches of an `If`, or of one trip of a `While`."""
    parts = [work_of(node.layer, node.types()) for graph in layer.subgraphs for node in graph.nodes]
    return Work(
        sum(part.elements for part in parts),
        tuple(size for part in parts for size in part.arrays),
        sum(part.multiply_adds for part in parts),
        sum(part.passes for part in parts),
        sum(part.python_calls for part in parts),
    )


@work_of.register
def _channels_first(layer: ChannelsFirst, types: Types) -> Work:
    return work_of(layer.layer, layer.inner_types(types))
