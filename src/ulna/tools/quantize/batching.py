"""Keeps a model's batch axis open once its graph has parted from the importer."""

from dataclasses import replace

import numpy as np

from ulna.core import Error
from ulna.graph import Graph, Node, Value
from ulna.graph.ports import inputs_of
from ulna.layers import Reshape


def with_open_batch(graph: Graph, declared: Graph) -> Graph:
    """`graph` is `declared` for some sizes. It comes back as it is if its batch has no bearing, or cannot change.

    An importer gives each layer its sizes. Where one for a larger batch differs only in one size of each
    Reshape, those become -1, and then the graph can be resized without the importer.
    """
    names = [name for name, x in declared.inputs.items() if 0 in x.info.open_axes]
    shapes = {info.name: info.shape for info in inputs_of(graph)}
    larger = shapes | {name: (shapes[name][0] + 1, *shapes[name][1:]) for name in names}
    try:
        other = declared.resized(larger) if names else None
    except Error:
        return graph
    if not other or len(other.nodes) != len(graph.nodes) or graph.states:
        return graph
    nodes = [node for node in map(_for_both, graph.nodes, other.nodes) if node]
    if len(nodes) != len(graph.nodes):
        return graph
    new = {graph.inputs[name]: Value(graph.inputs[name].info.named(name, [0])) for name in names}
    nodes = [replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)) for node in nodes]
    result = graph.derive(nodes, {name: new.get(x, x) for name, x in graph.outputs.items()})
    result.inputs = {name: new.get(x, x) for name, x in graph.inputs.items()}
    result.open_output_axes = {
        name: dict.fromkeys(_differing(x, other.outputs[name])) for name, x in graph.outputs.items()
    }
    return result


def _differing(x: Value, y: Value) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(x.shape) if (size,) != y.shape[axis : axis + 1])


def _for_both(node: Node, other: Node) -> Node | None:
    """A node that does the work of either, if there is one."""
    constants = ([x.constant for x in each.inputs] for each in (node, other))
    if len(node.inputs) != len(other.inputs) or not all(map(np.array_equal, *constants)):
        return None
    if node.layer == other.layer:
        return node
    x, y = node.output, other.output
    if isinstance(node.layer, Reshape) and isinstance(other.layer, Reshape) and x.rank == y.rank:
        axes = _differing(x, y)
        shape = tuple(-1 if axis in axes else size for axis, size in enumerate(x.shape))
        return replace(node, layer=Reshape(shape)) if len(axes) == 1 else None
    return None
