"""Gives a graph other outputs."""

from collections.abc import Sequence

from ulna.core import InputError
from ulna.core.selection import no_tensor
from ulna.graph.graph import Graph


def with_outputs(graph: Graph, names: Sequence[str | int]) -> Graph:
    """The layers that those tensors and the states need. A layer's name stands for its first output."""
    if graph.remainder:
        raise InputError("the graph's shapes depend on data; to choose its outputs, load its file")
    tensors = {node.name: node.output for node in graph.nodes} | graph.names | graph.inputs | graph.outputs
    known = {name: x for name, x in tensors.items() if name not in graph.states}
    for name in names:
        if name not in known:
            raise no_tensor(name, known)
    outputs = {str(name): known[str(name)] for name in names}
    cut = graph.derive(graph.nodes, outputs | {name: graph.outputs[name] for name in graph.states})
    cut.source = None
    return cut
