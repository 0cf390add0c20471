"""Gives matrix products back the axes that a model merged into one batch, where merging them would take a copy.

Exporters of attention often merge the heads with the batch, between which the tokens lie.
"""

from collections.abc import Sequence
from dataclasses import replace

from ulna.core import Shape
from ulna.graph import Graph, Node, Value
from ulna.layers import Broadcast, Reshape, Slice, Transpose
from ulna.primitives import Attention, Multiply, View, axes_of
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.shuffles import as_one_transpose, only_moves


def split_batches(graph: Graph) -> Graph:
    """Takes a fused graph. The merging reshapes move past the product, where they are free or are undone."""
    if not any(isinstance(node.layer, Multiply | Attention) for node in graph.nodes):
        return graph
    splitter = _Splitter()
    for node in graph.nodes:
        splitter.add(node)
    return graph.derive(splitter.nodes)


class _Splitter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._writers: dict[Value, Node] = {}
        self._places: dict[Value, View | None] = {}
        self._split_results: dict[Value, Value] = {}

    def add(self, node: Node) -> None:
        if isinstance(node.layer, Reshape) and node.inputs[0] in self._split_results:
            node = replace(node, inputs=(self._split_results[node.inputs[0]],))
        elif (
            isinstance(node.layer, Multiply | Attention)
            and node.output.rank == 3
            and not node.output.info.is_empty
        ):
            node = self._split(node)
        if isinstance(node.layer, Reshape | Transpose | Slice | Broadcast):
            self._places[node.output] = _through(self._place(node.inputs[0]), [node])
        self._writers.update(dict.fromkeys(node.outputs, node))
        self.nodes.append(node)

    def _split(self, node: Node) -> Node:
        """Adds the new product, and gives the reshape that stands for the old one."""
        layer, old = node.layer, node.output
        assert isinstance(layer, Multiply | Attention)
        operands = node.inputs[: layer.operands]
        unmerged = [self._unmerged(x, node) if x.rank == 3 else None for x in operands]
        operands = tuple(own or x for x, own in zip(operands, unmerged, strict=True))
        if (batch := next((x.shape[:-2] for x in operands if x.rank > 3), None)) is None:
            return node
        new = self._split_results[old] = Value(old.info.with_shape(*batch, *old.shape[1:]))
        if isinstance(layer, Multiply):  # Attention's scores and operands have batches of their own shapes.
            operands = tuple(self._reshaped(x, (*batch, *x.shape[-2:]), node) for x in operands)
            place = reshaped_index(axes_of(new.shape), new.shape, old.shape)
            layer = replace(layer, expression=layer.expression.at(old.shape, place))
        self.add(layer.node(operands, new, node.name, node.origins))
        return replace(node, layer=Reshape(old.shape), inputs=(new,))

    def _unmerged(self, x: Value, reader: Node) -> Value | None:
        """The same matrices with several axes for their batch, if those need no copy and the one axis does."""
        run, source = list[Node](), x
        while (node := self._writers.get(source)) and only_moves(node):
            run.insert(0, node)
            source = node.inputs[0]
        if _through(self._place(source), run) or not (steps := as_one_transpose(run)):
            return None
        view = _through(self._place(source), steps[:2])
        if (
            view is None
            or (shape := _with_split_batch(steps[1].output.shape, x.shape)) is None
            or not view.reshaped(shape)
        ):
            return None
        for step in steps[:2]:
            self.add(step)
        return self._reshaped(steps[1].output, shape, reader)

    def _place(self, x: Value) -> View:
        """Where it would lie, if each kernel wrote densely."""
        return self._places.get(x) or View.unplaced(x.shape)

    def _reshaped(self, x: Value, shape: Shape, reader: Node) -> Value:
        self.add(
            Node(Reshape(shape), (x,), (y := Value(x.info.with_shape(*shape)),), reader.name, reader.origins)
        )
        return y


def _through(view: View | None, nodes: Sequence[Node]) -> View | None:
    for node in nodes:
        view = view and view.through(node.layer, node.output.shape)
    return view


def _with_split_batch(pieces: Shape, shape: Shape) -> Shape | None:
    """That shape, with its first axis cut wherever one of the same elements' leading `pieces` ends within it."""
    batch, left = list[int](), shape[0]
    for size in pieces:
        if left % size != 0 or left == size:
            break
        batch.append(size)
        left //= size
    return (*batch, left, *shape[1:]) if batch else None
