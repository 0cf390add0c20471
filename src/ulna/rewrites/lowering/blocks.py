"""Layers that regroup whole axes, as chains of views."""

import math

from ulna.core import Shape
from ulna.graph import Node, Order, Value
from ulna.layers import (
    BatchToSpace,
    Broadcast,
    ChannelShuffle,
    Concat,
    DepthToSpace,
    Pad,
    Reverse,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Stack,
    Tile,
    Transpose,
)
from ulna.layers.movement import inverse
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.tables import expansions
from ulna.rewrites.rewriter import Rewriter


def _regrouped(r: Rewriter, x: Value, split: Shape, order: Order, shape: Shape) -> Value:
    return r.reshape(r.add(Transpose(order), r.reshape(x, *split)), *shape)


@expansions.on(Tile)
def _tile(r: Rewriter, layer: Tile, node: Node) -> Value:
    x = converted(r, node.inputs[0], node.output)
    pairs = [
        pair
        for count, size in zip(layer.repeats, x.shape, strict=True)
        for pair in ((1, count), (size, size))
    ]
    old, new = (tuple(pair[side] for pair in pairs if pair != (1, 1)) for side in (0, 1))
    return r.reshape(r.add(Broadcast(new), r.reshape(x, *old)), *node.output.shape)


@expansions.on(Stack)
def _stack(r: Rewriter, layer: Stack, node: Node) -> Value:
    axis = layer.axis % node.output.rank
    parts = (r.reshape(x, *x.shape[:axis], 1, *x.shape[axis:]) for x in node.inputs)
    return r.add(Concat(axis), *parts, like=node.output.info)


@expansions.on(Reverse)
def _reverse(r: Rewriter, layer: Reverse, node: Node) -> Value:
    x = node.inputs[0]
    flipped = {axis % x.rank for axis in layer.axes}
    ways = (slice(None, None, -1 if axis in flipped else 1) for axis in range(x.rank))
    return r.add(Slice.of(x.shape, *ways), x, like=node.output.info)


@expansions.on(ChannelShuffle)
def _channel_shuffle(r: Rewriter, layer: ChannelShuffle, node: Node) -> Value:
    x = converted(r, node.inputs[0], node.output)
    axis = layer.axis % x.rank
    split = (*x.shape[:axis], layer.groups, x.shape[axis] // layer.groups, *x.shape[axis + 1 :])
    return _regrouped(r, x, split, (*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)), x.shape)


@expansions.on(SpaceToDepth, DepthToSpace)
def _space_and_depth(r: Rewriter, layer: SpaceToDepth | DepthToSpace, node: Node) -> Value:
    x, block = converted(r, node.inputs[0], node.output), layer.block
    batch, height, width, channels = (x if isinstance(layer, SpaceToDepth) else node.output).shape
    split: Shape = (batch, height // block, block, width // block, block, channels)
    order: Order = (0, 1, 3, 5, 2, 4) if layer.channel_major else (0, 1, 3, 2, 4, 5)
    if isinstance(layer, DepthToSpace):
        split, order = tuple(split[axis] for axis in order), inverse(order)
    return _regrouped(r, x, split, order, node.output.shape)


def _blocks_first(count: int) -> Order:
    """From [batch, (position, place in block)..., rest] to [places..., batch, positions..., rest]."""
    return (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))


@expansions.on(SpaceToBatch)
def _space_to_batch(r: Rewriter, layer: SpaceToBatch, node: Node) -> Value:
    x, shape, count = converted(r, node.inputs[0], node.output), node.output.shape, len(layer.block)
    if any(sum(pair) != 0 for pair in layer.padding):
        x = r.add(Pad(((0, 0), *layer.padding, *[(0, 0)] * (x.rank - 1 - count))), x)
    spatial = (size for pair in zip(shape[1:], layer.block, strict=False) for size in pair)
    return _regrouped(
        r, x, (x.shape[0], *spatial, math.prod(shape[1 + count :])), _blocks_first(count), shape
    )


@expansions.on(BatchToSpace)
def _batch_to_space(r: Rewriter, layer: BatchToSpace, node: Node) -> Value:
    x, count = converted(r, node.inputs[0], node.output), len(layer.block)
    batch, positions, rest = node.output.shape[0], x.shape[1 : 1 + count], x.shape[1 + count :]
    extents = [size * step for size, step in zip(positions, layer.block, strict=True)]
    split = (*layer.block, batch, *positions, math.prod(rest))
    x = _regrouped(r, x, split, inverse(_blocks_first(count)), (batch, *extents, *rest))
    kept = (
        slice(before, extent - after) for (before, after), extent in zip(layer.crops, extents, strict=False)
    )
    return r.add(Slice.of(x.shape, slice(None), *kept), x)
