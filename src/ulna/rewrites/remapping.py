"""Folds the views that would need a copy, such as rolls and partitions into windows, into a neighbor's indices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ulna.core.sizes import known
from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Concat, Reshape, Slice, Transpose
from ulna.layers.movement import inverse
from ulna.primitives import Compute, Convolve, Expression, Fusing, Rows, View, axes_of, load
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.fusion import is_too_large

Place = tuple[Value, tuple[Expression, ...]]
"""A tensor, and an index into it."""

_MOST_STEPS = 12


def remap(graph: Graph) -> Graph:
    """Takes a fused graph. Only whole rows move, so that the kernels keep their vectors."""
    writers = {x: node for node in graph.nodes for x in node.outputs}
    users, outputs = graph.users(), set(graph.outputs.values())
    replaced: dict[Node, Node] = {}
    for node in (node for node in graph.nodes if isinstance(node.layer, Reshape | Transpose | Concat)):
        x, steps = node.output, list[Node]()
        is_last = x in outputs or not all(_keeps_rows(reader) for reader in users[x])
        if not is_last or x.info.is_empty or not _keeps_rows(node):
            continue
        place = _traced((x, axes_of(x.shape)), writers, steps)
        if place[0] is not x and _needs_copy(steps):
            origins = origins_of(*reversed(steps))
            replaced[node] = Compute(load(*place)).node([], x, node.name, origins)
    return _join_neighbors(graph, replaced) if replaced else graph


def _keeps_rows(node: Node) -> bool:
    """Whether it is a view or a concatenation that leaves the last axis as it is."""
    layer, shape = node.layer, node.output.shape
    if not isinstance(layer, Reshape | Transpose | Slice | Concat) or len(shape) < 2:
        return False
    if isinstance(layer, Transpose):
        return layer.order[-1] == len(shape) - 1
    is_forward = not isinstance(layer, Slice) or layer.stretches(node.inputs[0].shape)[-1] == (
        0,
        shape[-1],
        1,
    )
    return is_forward and all(x.shape[-1:] == shape[-1:] and not x.info.is_empty for x in node.inputs)


def _traced(place: Place, writers: Mapping[Value, Node], steps: list[Node]) -> Place:
    """Where that element comes from. The nodes on the way are added to `steps`, the latest first."""
    while (node := writers.get(place[0])) and _keeps_rows(node) and len(steps) < _MOST_STEPS:
        if (earlier := _before(node, place[1], writers)) is None:
            break
        steps.append(node)
        place = earlier
    return place


def _before(node: Node, at: Sequence[Expression], writers: Mapping[Value, Node]) -> Place | None:
    layer, x = node.layer, node.inputs[0]
    if isinstance(layer, Transpose):
        return x, tuple(at[axis] for axis in inverse(layer.order))
    if isinstance(layer, Slice):
        return x, tuple(
            index * own.step + own.start for index, own in zip(at, layer.stretches(x.shape), strict=True)
        )
    if isinstance(layer, Reshape):
        return x, (*reshaped_index(at[:-1], node.output.shape[:-1], x.shape[:-1]), at[-1])
    assert isinstance(layer, Concat)
    parts = [writers.get(part) for part in node.inputs]
    slices = [own for own in parts if own and isinstance(own.layer, Slice) and _keeps_rows(own)]
    if layer.origins or len(slices) < len(parts) or len({own.inputs[0] for own in slices}) > 1:
        return None
    axis, found = layer.axis % len(at), tuple(at)
    for part, origin in zip(slices, layer.places([own.shape for own in node.inputs]), strict=True):
        inside = _before(part, [index - start for index, start in zip(at, origin, strict=True)], writers)
        assert inside
        chosen = at[axis] >= origin[axis]
        found = tuple(
            new if new is old or origin[axis] == 0 else chosen.select(new, old)
            for new, old in zip(inside[1], found, strict=True)
        )
    return slices[0].inputs[0], found


def _needs_copy(steps: Sequence[Node]) -> bool:
    view: View | None = View.unplaced(steps[-1].inputs[0].shape)
    for node in reversed(steps):
        if view is None or isinstance(node.layer, Concat):
            return True
        view = view.through(node.layer, node.output.shape)
    return view is None


def _join_neighbors(graph: Graph, copies: Mapping[Node, Node]) -> Graph:
    """A copy joins the kernels that read it, if all can take it, or else the normalization that only it reads.

    If neither can take it, the views stay, since the memory plan may yet have their writer put its rows in order.
    """
    nodes, outputs = {node: copies.get(node, node) for node in graph.nodes}, set(graph.outputs.values())
    users, writers = (
        graph.derive(list(nodes.values())).users(),
        {x: node for node in nodes for x in node.outputs},
    )
    for view, copy in copies.items():
        assert isinstance(copy.layer, Compute)
        moved, readers = copy.layer.expression, [] if copy.output in outputs else users.get(copy.output, [])
        joined = {own: new for own in readers if own in nodes and (new := _reading(nodes[own], copy, moved))}
        if readers and joined.keys() == set(readers):
            nodes.update(joined)
        elif moved.data in writers and users.get(moved.data) == [copy] and moved.data not in outputs:
            nodes[view] = _writing(nodes[writers[moved.data]], copy, moved) or view
        else:
            nodes[view] = view
    return graph.derive(list(nodes.values()))


def _reading(reader: Node, copy: Node, moved: Expression) -> Node | None:
    """A convolution takes it only into its epilogue, as a residual."""
    if (
        not isinstance(reader.layer, Compute | Rows | Convolve)
        or copy.output in reader.inputs[: reader.layer.operands]
    ):
        return None
    expression = reader.layer.expression.rewrite(
        lambda part: moved.at(copy.output.shape, part.args) if part.data is copy.output else None
    )
    return _joined(replace(reader.layer, expression=expression), reader, copy, reader.output)


def _writing(source: Node, copy: Node, moved: Expression) -> Node | None:
    """The `Rows` node fused with the copy that follows it, so that it computes its rows in the copy's order."""
    layer, shape = source.layer, source.output.shape
    if (
        not isinstance(layer, Rows)
        or layer.along != axes_of(shape)[-1:]
        or not known(copy.output.info.size, math.prod(shape))
    ):
        return None
    rows = Rows(layer.expression.at(shape, moved.args), axes_of(copy.output.shape)[-1:])
    return _joined(rows, source, copy, copy.output)


def _joined(primitive: Fusing, node: Node, copy: Node, output: Value) -> Node | None:
    joined = primitive.node(node.inputs[: primitive.operands], output, node.name, origins_of(node, copy))
    return None if is_too_large(joined) else joined
