"""Folds a concatenation of two halves of rows into the kernel that reads it, as for rotary embeddings."""

from collections.abc import Mapping, Sequence

from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Concat, Reshape, Slice
from ulna.primitives import Compute, Expression, axes_of, load
from ulna.rewrites.fusion import is_too_large

_LEAST_WIDTH = 4
"""A half has to fill a vector."""


def inline_halves(graph: Graph, only_copied: bool = False) -> Graph:
    """Takes a fused graph. `only_copied` leaves the halves that their kernels can write side by side at no cost."""
    users, outputs = graph.users(), set(graph.outputs.values())
    read_once = {
        x: node for node in graph.nodes for x in node.outputs if x not in outputs and len(users[x]) == 1
    }
    slices = {node.output for node in graph.nodes if isinstance(node.layer, Slice)}
    read_once = {
        x: node
        for x, node in read_once.items()
        if not (only_copied and isinstance(node.layer, Concat) and slices.isdisjoint(node.inputs))
    }
    return graph.derive([own for node in graph.nodes for own in _inlined(node, read_once) or [node]])


def _is_elementwise(node: Node) -> bool:
    return type(node.layer) is Compute and not node.layer.expression.find("reduce")


def _joins_halves(node: Node) -> bool:
    shape = node.output.shape
    return (
        isinstance(node.layer, Concat)
        and not node.layer.origins
        and [x.shape for x in node.inputs] == [(*shape[:-1], shape[-1] // 2)] * 2
        and shape[-1] % (2 * _LEAST_WIDTH) == 0
    )


def _inlined(reader: Node, writers: Mapping[Value, Node]) -> list[Node] | None:
    """The reader with its last axis split in two, so that the half is the same for a whole vector."""
    shape = reader.output.shape
    sources = (writers[x] for x in reader.inputs if x in writers and x.shape == shape)
    concat = next(filter(_joins_halves, sources), None) if _is_elementwise(reader) else None
    if concat is None or reader.output.info.is_empty:
        return None
    assert isinstance(reader.layer, Compute)
    width = shape[-1] // 2
    split = Value(reader.output.info.with_shape(*shape[:-1], 2, width))
    *row, half, column = axes_of(split.shape)
    place = *row, half * width + column
    makers = [own for x in concat.inputs if (own := writers.get(x)) and _is_elementwise(own)]
    first, second = (_element(x, makers, [*row, column]) for x in concat.inputs)
    expression = reader.layer.expression.at(shape, place).rewrite(
        lambda part: (half < 1).select(first, second) if part is load(concat.output, place) else None
    )
    joined = Compute(expression).node([], split, reader.name, origins_of(*makers, concat, reader))
    if concat.output in joined.inputs or is_too_large(joined):
        return None
    return [joined, Node(Reshape(shape), (split,), (reader.output,), reader.name, joined.origins)]


def _element(x: Value, makers: Sequence[Node], at: Sequence[Expression]) -> Expression:
    for node in makers:
        if node.output is x and isinstance(node.layer, Compute):
            return node.layer.expression.at(x.shape, at)
    return load(x, at)
