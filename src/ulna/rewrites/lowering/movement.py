"""Layers that move values become views and concatenations, which the memory plan makes free where it can."""

from dataclasses import replace

import numpy as np

from ulna.core import reserve_table
from ulna.core.sizes import hints
from ulna.graph import Layer, Node, Value
from ulna.graph.layer import stored_type
from ulna.graph.sizes import Sizes
from ulna.layers import (
    Broadcast,
    ChannelsFirst,
    Concat,
    Fill,
    Pad,
    Rank,
    Reshape,
    ShapeOf,
    Slice,
    Splitter,
    Transpose,
)
from ulna.layers.inspection import Count
from ulna.loops import Type
from ulna.primitives import Expression, literal, load
from ulna.primitives.expression import reshaped_index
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
    if isinstance(layer, ShapeOf) and x.info.is_open:
        return r.add(Sizes(x.shape, (x.rank,), node.output.dtype))
    return r.constant(node.evaluate([np.broadcast_to(np.zeros((), x.dtype), hints(x.shape))])[0])


@lowerings.on(Sizes)
def _sizes(r: Rewriter, layer: Sizes, node: Node) -> Value:
    def chosen(*at: Expression) -> Expression:
        (place,) = reshaped_index(at, layer.shape, (len(layer.values),))
        *others, result = (literal(size, Type.of(layer.dtype)) for size in layer.values)
        for number, size in enumerate(others):
            result = place.equal(number).select(size, result)
        return result

    return r.compute(node.output.info, chosen)


@lowerings.on(Count)
def _count(r: Rewriter, layer: Count, node: Node) -> Value:
    return r.compute(node.output.info, lambda index: index.cast(Type.of(node.output.dtype)))


@lowerings.on(Fill)
def _fill(r: Rewriter, layer: Fill, node: Node) -> Value:
    return r.add(Broadcast(layer.shape), r.add(replace(layer, shape=()), like=node.output.info))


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
        before, after = ([border(axis, width)] if width != 0 else [] for width in layer.widths[axis])
        x = r.add(Concat(axis), *before, x, *after) if before or after else x
    return x
