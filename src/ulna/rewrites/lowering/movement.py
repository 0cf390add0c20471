"""Layers that move values become views and concatenations, which the memory plan makes free where it can."""

import numpy as np

from ulna.core import reserve_table
from ulna.graph import Layer, Node, Value
from ulna.graph.layer import stored_type
from ulna.layers import (
    Broadcast,
    ChannelsFirst,
    Concat,
    Pad,
    Rank,
    Reshape,
    ShapeOf,
    Slice,
    Splitter,
    Transpose,
)
from ulna.primitives import Expression, load
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.storage import look_up
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.rewriter import Rewriter


@expansions.on(ChannelsFirst)
def _channels_first(r: Rewriter, layer: ChannelsFirst, node: Node) -> list[Value]:
    x, *others = node.inputs
    like = layer.inner_types(node.types()).outputs
    outputs = r.add_many(layer.layer, r.add(layer.to_last(x.rank), x), *others, like=like)
    return [r.add(layer.to_first(y.rank), y) for y in outputs]


@expansions.on(Splitter)
def _splitter(r: Rewriter, layer: Splitter, node: Node) -> list[Value]:
    return [
        r.add(part, *node.inputs, like=y.info) for part, y in zip(layer.slices, node.outputs, strict=True)
    ]


@expansions.on(Reshape, Transpose, Slice, Broadcast)
def _view_then_convert(r: Rewriter, layer: Layer, node: Node) -> Value | None:
    if stored_type(node.inputs[0].info) == stored_type(node.output.info):
        return None
    return converted(r, r.add(layer, *node.inputs), node.output)


@expansions.on(Concat)
def _convert_then_concat(r: Rewriter, layer: Concat, node: Node) -> Value | None:
    parts = tuple(converted(r, x, node.output) for x in node.inputs)
    return None if parts == node.inputs else r.add(layer, *parts)


@expansions.on(ShapeOf, Rank)
def _from_the_shape(r: Rewriter, layer: Layer, node: Node) -> Value:
    x = node.inputs[0]
    return r.constant(node.evaluate([np.broadcast_to(np.zeros((), x.dtype), x.shape)])[0])


@lowerings.on(Reshape, Transpose, Slice, Broadcast, Concat)
def _keep(r: Rewriter, layer: Layer, node: Node) -> None:
    return None


@lowerings.on(Pad)
def _pad(r: Rewriter, layer: Pad, node: Node) -> Value:
    x, info = converted(r, node.inputs[0], node.output), node.output.info
    if layer.mode != "constant":

        def source(axis: int, index: Expression) -> Expression:
            if not any(widths := layer.widths[axis]):
                return index
            reserve_table(info.shape[axis])
            return look_up(np.pad(np.arange(x.shape[axis], dtype=np.int32), widths, layer.mode), index)

        return r.compute(info, lambda *at: load(x, list(map(source, range(x.rank), at))))

    value = info.quantize(np.array(layer.value).astype(np.float32 if info.quantization else info.dtype))

    def border(axis: int, width: int) -> Value:
        return r.compute(
            x.info.with_shape(*x.shape[:axis], width, *x.shape[axis + 1 :]), lambda *at: look_up(value)
        )

    for axis in reversed(range(x.rank)):
        before, after = ([border(axis, width)] if width else [] for width in layer.widths[axis])
        x = r.add(Concat(axis), *before, x, *after) if before or after else x
    return x
