"""Turns a run of reshapes and transposes that would take several copies, as into patches, into one transpose."""

from collections.abc import Sequence
from dataclasses import replace

from ulna.core.sizes import hint
from ulna.graph import Graph, Node, Value, origins_of
from ulna.graph.layer import stored_type
from ulna.layers import Reshape, Transpose
from ulna.primitives import View


def merge_shuffles(graph: Graph) -> Graph:
    users, outputs = graph.users(), set(graph.outputs.values())
    runs: dict[Value, list[Node]] = {}
    for node in filter(only_moves, graph.nodes):
        x = node.inputs[0]
        runs[node.output] = [*(runs.pop(x, []) if len(users[x]) == 1 and x not in outputs else []), node]
    merged = {run[-1]: as_one_transpose(run) for run in runs.values() if _copies(run) > 1}
    if not merged:
        return graph
    return graph.derive([own for node in graph.nodes for own in merged.get(node) or [node]])


def only_moves(node: Node) -> bool:
    if not isinstance(node.layer, Reshape | Transpose):
        return False
    x, y = node.inputs[0].info, node.output.info
    is_per_axis = x.quantization is not None and x.quantization.axis is not None
    return hint(x.size) > 1 and not is_per_axis and stored_type(x) == stored_type(y)


def _copies(run: Sequence[Node]) -> int:
    """That it takes to make its result dense."""
    view, count = View.unplaced(run[0].inputs[0].shape), 0
    for node in run:
        through = view.through(node.layer, node.output.shape)
        view, count = through or View.unplaced(node.output.shape), count + (through is None)
    return count + (not view.is_dense)


def as_one_transpose(run: Sequence[Node]) -> list[Node] | None:
    """A reshape, a transpose and a reshape. None if a transpose cuts across the axes of an earlier one."""
    x, last = run[0].inputs[0], run[-1]
    view: View | None = View.unplaced(x.shape)
    for node in run:
        if view and isinstance(node.layer, Transpose):
            view = _transposed(view, node.inputs[0].shape, node.layer.order)
    if view is None:
        return None
    axes = view.runs()
    # Each stride is a multiple of the smaller ones, which orders open ones too.
    stored = sorted(axes, key=lambda axis: -sum(axis[1] % stride == 0 for _, stride in axes))
    split, turned = (Value(x.info.with_shape(*(size for size, _ in own))) for own in (stored, axes))
    last = replace(last, origins=origins_of(*run))
    return [
        replace(last, layer=Reshape(split.shape), inputs=(x,), outputs=(split,)),
        replace(last, layer=Transpose(tuple(map(stored.index, axes))), inputs=(split,), outputs=(turned,)),
        replace(last, layer=Reshape(last.output.shape), inputs=(turned,)),
    ]


def _transposed(view: View, shape: Sequence[int], order: Sequence[int]) -> View | None:
    """Of the view's elements in that shape. Each of its axes may take several of the result's."""
    runs, factors = view.runs(), [list[tuple[int, int]]() for _ in shape]
    for size, own in zip(reversed(shape), reversed(factors), strict=True):
        while size != 1:
            if not runs:  # Open sizes can be equal and be spelled differently.
                return None
            length, stride = runs.pop()
            taken = length if size % length == 0 else size
            if length % taken != 0:
                return None
            own.insert(0, (taken, stride))
            runs += [(length // taken, stride * taken)] * (length != taken)
            size //= taken
    sizes, strides = zip(*(factor for axis in order for factor in factors[axis]), strict=True)
    return replace(view, shape=sizes, strides=strides)
