"""Compressed weights. Constant ones reach `MultiplyCodes`, and any others are decompressed in each run."""

from dataclasses import replace

import numpy as np

from ulna.core import UNBOUNDED, Array, arithmetic_type, ceil_divide, round_up
from ulna.graph import Graph, Node, Value
from ulna.layers import (
    Binary,
    Clip,
    CompressedProduct,
    Convert,
    Convolution,
    Decompress,
    FullyConnected,
    Lstm,
    Pad,
)
from ulna.layers.compressed import packed, row_batches, unpacked
from ulna.loops import F32, I32, Type
from ulna.primitives import Expression, MultiplyCodes, axes_of, load
from ulna.primitives.compressed import GRAIN
from ulna.primitives.expression import sums
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.storage import stored
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.rewriter import Rewriter

# Smaller hybrid weights stay in the cache, and fewer outputs fill no panel, so those are left to `Convolve`.
_LEAST_HYBRID_WEIGHTS, _LEAST_HYBRID_OUTPUTS = 1 << 15, 32


def without_rounding(graph: Graph) -> Graph:
    """Withdraws each layer's permission to round its input."""

    def exact(node: Node) -> Node:
        if isinstance(node.layer, CompressedProduct | Lstm) and node.layer.may_round:
            return replace(node, layer=replace(node.layer, may_round=False))
        return node

    return graph.derive(list(map(exact, graph.nodes)))


@lowerings.on(Decompress)
def _decompress(r: Rewriter, layer: Decompress, node: Node) -> Value:
    (codes, scales, *zeros), each = node.inputs, 8 // layer.bits
    type = Type.of(arithmetic_type(scales.dtype))

    def element(*at: Expression) -> Expression:
        *row, place = at
        byte = load(codes, [*row, place // each]).cast(I32)
        code = byte >> (place % each * layer.bits).cast(I32) & 2**layer.bits - 1
        if layer.signed:
            code = (code ^ 2 ** (layer.bits - 1)) - 2 ** (layer.bits - 1)
        block = [*row, place // min(layer.block, layer.depth)]
        steps = code.cast(type) - (load(zeros[0], block).cast(type) if zeros else layer.middle)
        return stored(steps * load(scales, block).cast(type), node.output.info, at)

    return r.compute(node.output.info, element)


@lowerings.on(CompressedProduct)
def _product(r: Rewriter, layer: CompressedProduct, node: Node) -> Value:
    (x, *parts), info = node.inputs, node.output.info
    depth = int(x.shape[-1])
    is_wide = arithmetic_type(*(each.dtype for each in (x, *parts[1:]))) == np.float64
    if is_wide or not depth or any(part.constant is None for part in parts):
        decompress = Decompress(depth, bits=layer.bits, block=layer.block, signed=layer.signed)
        weights = r.add(decompress, *parts, like=x.info.with_type(arithmetic_type(x.dtype)))
        return r.add(FullyConnected(), x, weights, like=info)
    x = converted(r, x, Value(x.info.with_type(np.float32)))
    layer = replace(layer, block=min(layer.block, depth))
    x, codes, block = _in_whole_blocks(r, layer, x, np.asarray(parts[0].constant))
    zeros = parts[2] if len(parts) > 2 else r.constant(np.empty(0, np.uint8))
    info = info if info.rank > 1 else info.with_shape(1, *info.shape)
    result = stored(sums(F32), info, axes_of(info.shape))
    primitive = MultiplyCodes(result, layer.bits, block, layer.signed, layer.may_round)
    operands = [r.reshape(x, *info.shape[:-1], x.shape[-1]), r.constant(codes), parts[1], zeros]
    return r.reshape(r.fusing(primitive, operands, info), *node.output.shape)


def _in_whole_blocks(
    r: Rewriter, layer: CompressedProduct, x: Value, codes: Array
) -> tuple[Value, Array, int]:
    """Fills the last block, and each block to a multiple of `GRAIN`, with codes that meet zeros in x."""
    (*rows, depth), bits, block = x.shape, layer.bits, round_up(layer.block, GRAIN)
    blocks = ceil_divide(depth, layer.block)

    def padded(x: Value, size: int) -> Value:
        extra = size - x.shape[-1]
        return r.add(Pad((*[(0, 0)] * (x.rank - 1), (0, extra))), x) if extra else x

    size = blocks * block * bits // 8
    if block == layer.block or blocks == 1:
        codes = (
            codes[:, :size] if codes.shape[1] >= size else np.pad(codes, ((0, 0), (0, size - codes.shape[1])))
        )
        return padded(x, blocks * block), codes, block
    x = padded(r.reshape(padded(x, blocks * layer.block), *rows, blocks, layer.block), block)
    numbers, places = np.divmod(np.arange(blocks * block), block)
    sources, spread = (
        np.minimum(numbers * layer.block + places, depth - 1),
        np.empty((len(codes), size), np.uint8),
    )
    for batch in row_batches(len(codes), blocks * block):
        spread[batch] = packed(unpacked(codes[batch], bits).take(sources, 1), bits)
    return r.reshape(x, *rows, blocks * block), spread, block


def _is_large_hybrid(node: Node) -> bool:
    """Whether it multiplies floats by enough 8-bit weights to suit `MultiplyCodes`."""
    (x, weights), quantization = node.inputs[:2], node.inputs[1].info.quantization
    if not quantization or quantization.axis or weights.constant is None or weights.dtype.itemsize > 1:
        return False
    if x.dtype not in (np.float16, np.float32) or node.output.info.quantization:
        return False
    return weights.info.size >= _LEAST_HYBRID_WEIGHTS and weights.shape[0] >= _LEAST_HYBRID_OUTPUTS


@expansions.on(Convolution)
def _pointwise(r: Rewriter, layer: Convolution, node: Node) -> Value | None:
    """Float16 stays a `Convolve`, which tensor cores can take."""
    x, weights, *bias = node.inputs
    if not _is_large_hybrid(node) or x.dtype != np.float32 or layer.groups > 1:
        return None
    window = layer.window(x.info, weights.info)
    if window.pads or max(*window.size, *window.stride) > 1:
        return None
    matrix = r.constant(np.asarray(weights.constant).reshape(weights.shape[0], -1), weights.info.quantization)
    return r.add(FullyConnected(bounds=layer.bounds), x, matrix, *bias, like=node.output.info)


@expansions.on(FullyConnected)
def _hybrid(r: Rewriter, layer: FullyConnected, node: Node) -> Value | None:
    """Each row of the weights is one block."""
    if not _is_large_hybrid(node):
        return None
    (x, weights, *bias), quantization = node.inputs, node.inputs[1].info.quantization
    assert quantization and weights.constant is not None
    outputs, depth = weights.shape
    product = CompressedProduct(bits=8, block=depth, signed=weights.dtype == np.int8)
    parts = [np.array(quantization.scales, np.float32), np.array(quantization.zero_points, weights.dtype)]
    parts = parts[:1] if (parts[1] == product.middle).all() else parts
    by_row = (np.broadcast_to(part[:, None], (outputs, 1)).copy() for part in parts)
    y = r.add(product, x, weights.constant.view(np.uint8), *by_row, like=x.info.with_type(np.float32))
    y = r.add(Binary("add"), y, r.add(Convert(), *bias)) if bias else y
    return converted(r, y if layer.bounds == UNBOUNDED else r.add(Clip(*layer.bounds), y), node.output)
