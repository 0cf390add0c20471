"""Gives every tensor of a lowered graph a view, so that moving values takes as few copies as it can.

First each kernel's output is dense in a buffer of its own, and a copy is planned wherever a view cannot be
taken or is not accepted, and for each part of a Concat and each output. Then copies are struck out from
last to first, by having the kernel that makes the source write straight to the destination.
"""

from collections.abc import Iterable
from dataclasses import replace

from ulna.core import frozen
from ulna.graph import Graph, Node, Value
from ulna.layers import Broadcast, Concat, Reshape, Slice, Transpose
from ulna.layers.movement import inverse
from ulna.primitives import Buffer, Compute, Primitive, ScatterRows, View, axes_of, load

VIEWS = (Reshape, Transpose, Slice, Broadcast)
FREE = (*VIEWS, Concat)
"""The layers that become views or copies here, so no backend is asked about them."""


@frozen
class Layout:
    nodes: list[Node]
    """Only primitives."""
    views: dict[Value, View]
    copies_saved: int

    def views_of(self, values: Iterable[Value]) -> tuple[View, ...]:
        return tuple(self.views[x] for x in values)


def lay_out(graph: Graph) -> Layout:
    planner = _Planner()
    for position, x in enumerate(graph.inputs.values()):
        planner.views[x] = View.dense(Buffer("input", x.info.nbytes, position), x.shape)
    for node in graph.nodes:
        planner.add(node)
    for position, (name, x) in enumerate(graph.outputs.items()):
        copy = planner.copy(x, planner.writers.get(x) or Node(Concat(), (), (), name))
        planner.views[copy] = View.dense(Buffer("output", x.info.nbytes, position), x.shape)
    return planner.finish()


class _Planner:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.views: dict[Value, View] = {}
        self.writers: dict[Value, Node] = {}
        self.readers: dict[Value, list[Node]] = {}
        self._dense_copies: dict[Value, Value] = {}
        self._overwritten: set[Buffer] = set()
        """Those that a scatter changes, so that a tensor with any other reader cannot lie there."""

    def view(self, x: Value) -> View:
        if x not in self.views:
            buffer = Buffer("arena" if x.constant is None else "constant", x.info.nbytes, constant=x.constant)
            self.views[x] = View.dense(buffer, x.shape)
        return self.views[x]

    def add(self, node: Node) -> None:
        if isinstance(node.layer, ScatterRows):
            node = replace(node, inputs=(self.copy(node.inputs[0], node), *node.inputs[1:]))
        inputs = (
            x if self._takes(node, at, self.view(x)) else self._dense(x, node)
            for at, x in enumerate(node.inputs)
        )
        node = replace(node, inputs=tuple(inputs))
        self.nodes.append(node)
        for x in dict.fromkeys(node.inputs):
            self.readers.setdefault(x, []).append(node)
        for x in node.outputs:
            self.writers[x] = node
            if isinstance(node.layer, VIEWS) and (
                view := self.view(node.inputs[0]).through(node.layer, x.shape)
            ):
                self.views[x] = view
            self.view(x)

    @staticmethod
    def _takes(node: Node, position: int, view: View) -> bool:
        if isinstance(node.layer, Primitive):
            return node.layer.accepts(position, view)
        return isinstance(node.layer, Concat) or view.through(node.layer, node.output.shape) is not None

    def _dense(self, x: Value, reader: Node) -> Value:
        if x not in self._dense_copies:
            self._dense_copies[x] = self.copy(x, self.writers.get(x, reader))
        return self._dense_copies[x]

    def copy(self, x: Value, cause: Node) -> Value:
        """A copy is a Concat of one part."""
        copy = Value(x.info)
        self.add(Node(Concat(origins=((0,) * x.rank,)), (x,), (copy,), cause.name, cause.origins))
        return copy

    def finish(self) -> Layout:
        nodes, moved, saved = [], set[Value](), 0
        for node in reversed(self.nodes):
            if isinstance(node.layer, Primitive):
                nodes.append(node)
                if isinstance(node.layer, ScatterRows):
                    self.views[node.inputs[0]] = self.views[node.output]
                    self._overwritten.add(self.views[node.output].buffer)
            elif isinstance(node.layer, Slice):
                readers = self.readers.get(node.output, ())
                copied = any(
                    isinstance(reader.layer, Concat) and len(reader.inputs) == 1 for reader in readers
                )
                saved += node.output.shape != node.inputs[0].shape and not copied
            elif isinstance(node.layer, Concat):
                origins = node.layer.places([x.shape for x in node.inputs])
                for x, origin in zip(node.inputs, origins, strict=True):
                    place = self.views[node.output].sliced(
                        Slice(origin, x.shape).stretches(node.output.shape)
                    )
                    if not x.info.is_empty and self._move(x, place, moved):
                        saved += len(node.inputs) > 1
                    elif not x.info.is_empty:
                        nodes.append(self._copy_kernel(x, place, node))
        return Layout(nodes[::-1], self.views, saved)

    def _copy_kernel(self, x: Value, place: View, cause: Node) -> Node:
        part = Value(x.info)
        self.views[part] = place
        return Compute(load(x, axes_of(x.shape))).node([], part, cause.name, cause.origins)

    def _move(self, x: Value, place: View | None, moved: set[Value]) -> bool:
        """Makes `place` the home of `x`, if its writer and all who read it, through any view, agree."""
        way = [x]
        while place and (writer := self.writers.get(x)) and isinstance(writer.layer, Reshape | Transpose):
            way.append(x := writer.inputs[0])
            place = (
                place.reshaped(x.shape)
                if isinstance(writer.layer, Reshape)
                else place.transposed(inverse(writer.layer.order))
            )
        writer = self.writers.get(x)
        if place is None or writer is None or x in moved or isinstance(writer.layer, VIEWS):
            return False
        if place.buffer in self._overwritten and not all(map(self._is_read_once, way)):
            return False
        fits = (
            writer.layer.produces(writer.outputs.index(x), place)
            if isinstance(writer.layer, Primitive)
            else place.has_dense_rows
        )
        if not fits or (views := self._consequences(x, place)) is None:
            return False
        self.views.update(views)
        moved.add(x)
        return True

    def _is_read_once(self, x: Value) -> bool:
        return len(self.readers[x]) == 1 and self.readers[x][0].inputs.count(x) == 1

    def _consequences(self, x: Value, place: View) -> dict[Value, View] | None:
        views, pending = {x: place}, [x]
        while pending:
            x = pending.pop()
            for reader in self.readers.get(x, ()):
                if not all(
                    self._takes(reader, at, views[x]) for at, read in enumerate(reader.inputs) if read is x
                ):
                    return None
                if isinstance(reader.layer, VIEWS) and (
                    view := views[x].through(reader.layer, reader.output.shape)
                ):
                    views[reader.output] = view
                    pending.append(reader.output)
        return views
