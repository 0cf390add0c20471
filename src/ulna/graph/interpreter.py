"""Runs a graph by the definitions of its layers."""

from collections.abc import Iterator, Sequence

from ulna.core import Array, Rounding
from ulna.graph.graph import Graph
from ulna.graph.values import Node, Value


def interpret(graph: Graph, inputs: Sequence[Array], rounding: Rounding = "float") -> list[Array]:
    """The graph's outputs for these inputs, both in order."""
    held = dict(zip(graph.inputs.values(), inputs, strict=True))
    for _ in steps(graph, held, rounding):
        pass
    return [read(held, x) for x in graph.outputs.values()]


def steps(graph: Graph, held: dict[Value, Array], rounding: Rounding) -> Iterator[Node]:
    """Yields each node once its outputs are in `held`, which keeps a tensor only for its lifetime."""
    last_use: dict[Value, Node | None] = {x: node for node in graph.nodes for x in node.inputs + node.outputs}
    last_use.update(dict.fromkeys(graph.outputs.values()))
    for node in graph.nodes:
        held.update(
            zip(node.outputs, node.evaluate([read(held, x) for x in node.inputs], rounding), strict=True)
        )
        yield node
        for x in node.inputs + node.outputs:
            if last_use[x] is node:
                held.pop(x, None)


def read(held: dict[Value, Array], value: Value) -> Array:
    return held[value] if value.constant is None else value.constant
