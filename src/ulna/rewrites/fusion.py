"""Joins primitives by putting one's expression inside another's, so that no tensor lies between them."""

import math
from dataclasses import replace

from ulna.core.sizes import hint, hints
from ulna.graph import Graph, Node, Value, origins_of
from ulna.loops import INDEX
from ulna.primitives import Compute, Expression, Fusing, axes_of

# Storing an element and loading it again costs about as much as this many operations.
_TRIP_THROUGH_MEMORY = 6
# Past these, a kernel runs out of registers and an OpenCL device out of arguments.
_MOST_PARTS, _MOST_INPUTS = 400, 24


def fuse(graph: Graph, whole_rows: bool) -> Graph:
    """Inlines each `Compute` that has one reader, and then makes those that follow products their epilogues.

    With `whole_rows` the backend walks the last axis in a loop, so that what stays the same along a row,
    such as its mean, is computed once for it.
    """
    nodes = _Nodes(graph)
    for position in reversed(range(len(graph.nodes))):
        while _inline_one(nodes, position, whole_rows):
            pass
    for position in range(len(graph.nodes)):
        _make_epilogue(nodes, position)
    return graph.derive([nodes.at[position] for position in sorted(nodes.at)])


def is_too_large(node: Node) -> bool:
    assert isinstance(node.layer, Fusing)
    return len(node.inputs) > _MOST_INPUTS or sum(1 for _ in node.layer.expression.walk()) > _MOST_PARTS


class _Nodes:
    """A graph's nodes by position, with the writer and the readers of each value kept current."""

    def __init__(self, graph: Graph) -> None:
        self.at: dict[int, Node] = {}
        self.writer: dict[Value, int] = {}
        self.readers: dict[Value, set[int]] = {x: {-1} for x in graph.outputs.values()}
        for position, node in enumerate(graph.nodes):
            self._put(position, node)

    def _put(self, position: int, node: Node) -> None:
        self.at[position] = node
        self.writer.update(dict.fromkeys(node.outputs, position))
        for x in node.inputs:
            self.readers.setdefault(x, set()).add(position)

    def feeding(self, position: int) -> list[Node]:
        """The nodes that only this one reads, the latest first."""
        own = {
            self.writer[x]
            for x in self.at[position].inputs
            if x in self.writer and self.readers[x] == {position}
        }
        return [self.at[earlier] for earlier in sorted(own, reverse=True)]

    def join(self, earlier: Node, later: Node, kept: Node, expression: Expression) -> bool:
        """Replaces two nodes by one like `kept`, in the later's place, unless it would be too large."""
        assert isinstance(kept.layer, Fusing)
        origins = origins_of(earlier, later)
        primitive = replace(kept.layer, expression=expression)
        node = primitive.node(kept.inputs[: primitive.operands], later.output, kept.name, origins)
        if is_too_large(node):
            return False
        positions = self.writer.pop(earlier.output), self.writer[later.output]
        for position in positions:
            for x in self.at.pop(position).inputs:
                self.readers[x].discard(position)
        self._put(positions[1], node)
        return True


def _inline_one(nodes: _Nodes, position: int, whole_rows: bool) -> bool:
    reader = nodes.at.get(position)
    if reader is None or not isinstance(reader.layer, Compute):
        return False
    for writer in nodes.feeding(position):
        if isinstance(writer.layer, Compute) and _pays(writer, reader, whole_rows):
            expression = _inlined(reader.layer.expression, writer.output, writer.layer.expression)
            if nodes.join(writer, reader, reader, expression):
                return True
    return False


def _make_epilogue(nodes: _Nodes, position: int) -> None:
    reader = nodes.at.get(position)
    if reader is None or not isinstance(reader.layer, Compute) or reader.layer.expression.find("reduce"):
        return
    for writer in nodes.feeding(position):
        if (
            isinstance(writer.layer, Fusing)
            and writer.layer.operands
            and writer.layer.has_epilogue
            and writer.output.shape == reader.output.shape
        ):
            in_place = [load.args for load in _loads(reader, writer.output)] == [axes_of(reader.output.shape)]
            expression = _inlined(reader.layer.expression, writer.output, writer.layer.expression)
            if in_place and nodes.join(writer, reader, writer, expression):
                return


def _loads(reader: Node, value: Value) -> list[Expression]:
    assert isinstance(reader.layer, Fusing)
    return [load for load in reader.layer.expression.find("load") if load.data is value]


def _inlined(reader: Expression, value: Value, definition: Expression) -> Expression:
    return reader.rewrite(lambda part: definition.at(value.shape, part.args) if part.data is value else None)


def _pays(writer: Node, reader: Node, whole_rows: bool) -> bool:
    """Whether computing elements where they are read costs no more than passing them through memory."""
    assert isinstance(writer.layer, Compute)
    axes = [axis for axis in axes_of(reader.output.shape) if axis.op == "axis"]
    definition, evaluations = writer.layer.expression, 0
    reduces, elements = bool(definition.find("reduce")), math.prod(hints(writer.output.shape))
    for load in _loads(reader, writer.output):
        inner = load.axes - set(axes)
        # An index that is looked up would scatter the writer's own loads, and stop a reduction's vectors.
        if any(index.op not in ("axis", "literal") for index in load.args[-1:]) or (reduces and inner):
            return False
        depth = max((position + 1 for position, axis in enumerate(axes) if axis in load.axes), default=0)
        evaluations += math.prod(
            hint(axis.extent) for axis in [*(axes[:depth] if whole_rows else axes), *inner]
        )
    if reduces:
        return evaluations <= elements
    cost = sum(1 for part in definition.walk() if part.args and part.type != INDEX)
    return evaluations * (cost - 1) <= elements * (cost + _TRIP_THROUGH_MEMORY)
