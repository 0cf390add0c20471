"""Compressed weights. A matrix in blocks along its depth reaches `MultiplyCodes`. Others are decoded in each run."""

from dataclasses import replace

import numpy as np

from ulna.core import Array, arithmetic_type, ceil_divide, round_up
from ulna.graph import Graph, Layer, Node, Value
from ulna.graph.values import Deferred
from ulna.layers import Decompress, Lstm, Pad
from ulna.layers.checks import is_real
from ulna.layers.codes import take_columns
from ulna.layers.compressed import Compressed
from ulna.layers.movement import inverse
from ulna.layers.product import Product
from ulna.loops import F32, I32, INDEX, Type
from ulna.primitives import Expression, MultiplyCodes, literal, load
from ulna.primitives.compressed import GRAIN
from ulna.primitives.expression import sums
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.output_stage import finish, with_bias
from ulna.rewrites.lowering.storage import look_up, stored
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

# Smaller hybrid weights stay in the cache, and fewer outputs fill no panel, so those are left to `Convolve`.
_LEAST_HYBRID_WEIGHTS, _LEAST_HYBRID_OUTPUTS = 1 << 15, 32


def without_rounding(graph: Graph) -> Graph:
    """Withdraws each layer's permission to round its input."""

    def exact(node: Node) -> Node:
        if isinstance(node.layer, Decompress | Lstm) and node.layer.may_round:
            return replace(node, layer=replace(node.layer, may_round=False))
        return node

    return graph.derive(list(map(exact, graph.nodes)))


@lowerings.on(Decompress)
def _decompress(r: Rewriter, layer: Decompress, node: Node) -> Value:
    """The result stays deferred, so that a product can read the codes instead, which leaves this with no reader."""
    (codes, scales, *zeros), each = node.inputs, 8 // layer.bits
    type, rows = Type.of(arithmetic_type(scales.dtype)), codes.rank - 1

    def element(*indices: Expression) -> Expression:
        at = [indices[axis] for axis in inverse(layer.order)] or indices
        block, place = list(at[:rows]), literal(0, INDEX)
        for index, extent, size in zip(at[rows:], layer.shape, layer.block, strict=True):
            place = place * extent + index
            block.append(index // size if size < extent else index.like(0))
        byte = load(codes, [*at[:rows], place // each]).cast(I32)
        code = byte >> (place % each * layer.bits).cast(I32) & 2**layer.bits - 1
        if layer.levels:
            code = look_up(np.array(layer.levels, type.dtype), code)
        elif layer.signed:
            code = (code ^ 2 ** (layer.bits - 1)) - 2 ** (layer.bits - 1)
        steps = code.cast(type) - (load(zeros[0], block).cast(type) if zeros else layer.middle)
        return stored(steps * load(scales, block).cast(type), node.output.info, indices)

    weights = r.compute(node.output.info, element)
    weights.deferred = Deferred(layer, node.inputs) if node.is_fixed else None
    return weights


def multiply_codes(r: Rewriter, layer: Product, node: Node) -> Value | None:
    """A fully connected layer as the primitive, if its weights are compressed in a way that suits that."""
    (x, weights), info = node.inputs[:2], node.output.info
    if not (found := Compressed.of(weights)) or x.info.is_empty:
        return None
    if arithmetic_type(found.dtype, *(each.dtype for each in node.inputs)) == np.float64:
        return None
    matrix = found.matrix()
    if not matrix or matrix.layer.block[0] <= min(GRAIN // 2, x.shape[-1] - 1):
        return None  # Filling such blocks would double the codes.
    if decoding := r.producer(weights, Layer):
        r.absorb(replace(decoding[1], name=node.name))
    x, codes, block = _in_whole_blocks(r, converted(r, x, Value(x.info.with_type(np.float32))), matrix)
    scales, zeros, *_ = *matrix.parts[1:], np.empty(0, np.uint8)
    info = info if info.rank > 1 else info.with_shape(1, *info.shape)
    whole = replace(node, outputs=(Value(info),))
    result = finish(layer, whole, with_bias(layer, whole, sums(F32)), r.rounding)
    encoding = matrix.layer
    # Kernels shift unsigned codes and their zero points to the middle, which must not happen to an index of levels.
    signed = encoding.signed or bool(encoding.levels)
    primitive = MultiplyCodes(result, encoding.bits, block, signed, encoding.may_round, encoding.levels)
    operands = [r.reshape(x, *info.shape[:-1], x.shape[-1]), *map(r.constant, (codes, scales, zeros))]
    return r.reshape(r.fusing(primitive, operands, info), *node.output.shape)


def _in_whole_blocks(r: Rewriter, x: Value, matrix: Compressed) -> tuple[Value, Array, int]:
    """Fills the last block, and each block to a multiple of `GRAIN`, with codes that meet zeros in x."""
    (*rows, depth), bits, (given,), codes = x.shape, matrix.layer.bits, matrix.layer.block, matrix.parts[0]
    block, blocks = round_up(given, GRAIN), ceil_divide(depth, given)

    def padded(x: Value, size: int) -> Value:
        extra = size - x.shape[-1]
        return r.add(Pad((*[(0, 0)] * (x.rank - 1), (0, extra))), x) if extra else x

    size = blocks * block * bits // 8
    if block == given or blocks == 1:
        codes = (
            codes[:, :size] if codes.shape[1] >= size else np.pad(codes, ((0, 0), (0, size - codes.shape[1])))
        )
        return padded(x, blocks * block), codes, block
    x = padded(r.reshape(padded(x, blocks * given), *rows, blocks, given), block)
    sources = np.minimum(np.add.outer(np.arange(blocks) * given, np.arange(block)), depth - 1).ravel()
    return r.reshape(x, *rows, blocks * block), take_columns(codes, bits, sources), block


def has_plain_levels(layer: Product, weights: Value) -> bool:
    """Whether they are hybrid as `Convolve` and `Multiply` take them: within int8, and with a scale for each output."""
    quantization, constant = weights.info.quantization, weights.constant
    if not quantization or constant is None:
        return False
    by_channel = quantization.axis in (None, layer.channel_axis % weights.rank)
    return by_channel and quantization.has_byte_levels(constant)


def with_codes(r: Rewriter, layer: Product, node: Node, is_matrix: bool = False) -> Node:
    """The node with its hybrid weights as codes, if `Convolve` and `Multiply` would take them badly or not at all.

    `is_matrix` says that it may be `MultiplyCodes`.
    """
    x, weights, *bias = node.inputs
    if not weights.info.quantization or weights.constant is None or weights.dtype.itemsize > 1:
        return node
    if layer.output_stage(node.types()) or not all(is_real(own.info) for own in bias):
        return node
    is_large = weights.info.size >= _LEAST_HYBRID_WEIGHTS and weights.shape[0] >= _LEAST_HYBRID_OUTPUTS
    if not (is_matrix and is_large) and has_plain_levels(layer, weights):
        return node
    decompress, parts = Compressed.of_quantized(weights)
    return replace(node, inputs=(x, r.add(decompress, *parts), *bias))
