"""Layers that move values become views and concatenations, which the memory plan makes free where it can."""

from dataclasses import replace

import numpy as np

from ulna.core import reserve_table
from ulna.core.sizes import hints, maximum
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
from ulna.layers.movement import PadMode
from ulna.loops import Type
from ulna.primitives import Expression, load
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.storage import among, look_up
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
        return among(layer.values, place, Type.of(layer.dtype))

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
    if layer.mode != "constant" and not (info.is_open or x.info.is_open):

        def source(axis: int, index: Expression) -> Expression:
            if not any(widths := layer.widths[axis]):
                return index
            reserve_table(info.shape[axis])
            return look_up(np.pad(np.arange(x.shape[axis], dtype=np.int32), widths, layer.mode), index)

        return r.compute(info, lambda *at: load(x, list(map(source, range(x.rank), at))))

    for axis in reversed(range(x.rank)):
        before, after = (
            [_border(r, layer, x, axis, start, width)] if width != 0 else []
            for start, width in zip((-layer.widths[axis][0], x.shape[axis]), layer.widths[axis], strict=True)
        )
        x = r.add(Concat(axis), *before, x, *after) if before or after else x
    return x


def _border(r: Rewriter, layer: Pad, x: Value, axis: int, start: int, width: int) -> Value:
    """What lies outside `x` on one side, from the index `start` on."""
    info = x.info.with_shape(*x.shape[:axis], width, *x.shape[axis + 1 :])
    if layer.mode == "constant":
        value = info.quantize(np.array(layer.value).astype(np.float32 if info.quantization else info.dtype))
        return r.compute(info, lambda *at: look_up(value))

    def element(*at: Expression) -> Expression:
        return load(x, [*at[:axis], _repeated(at[axis] + start, x.shape[axis], layer.mode), *at[axis + 1 :]])

    return r.compute(info, element)


def _repeated(index: Expression, size: int, mode: PadMode) -> Expression:
    """The index within an axis whose value one outside it repeats."""
    if mode == "edge":
        return index.clamp(0, size - 1)
    period = maximum({"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode], 1)
    phase = (index < 0).select(period - 1 - abs(index + 1) % period, abs(index) % period)
    return phase if mode == "wrap" else phase.minimum(period - (mode == "symmetric") - phase)
