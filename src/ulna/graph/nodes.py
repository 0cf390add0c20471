"""Goes through a graph's nodes, and cuts some of them out."""

from collections.abc import Iterator, Sequence

from ulna.graph.graph import Graph
from ulna.graph.values import Node, Value


def every_node(graph: Graph) -> Iterator[Node]:
    """In running order, with the nodes of a layer's subgraphs after it. This is the order of `Plan.placement`."""
    for node in graph.nodes:
        yield node
        for inner in node.layer.subgraphs:
            yield from every_node(inner)


def origins_of(*nodes: Node) -> tuple[Node, ...]:
    """The `origins` of a node that does the work of all these. Each appears once, in the order given."""
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def producer(graph: Graph, value: Value) -> Node | None:
    """The node that gives the value. It looks from the end, since importers ask about what they just added."""
    if value.constant is not None or value in graph.inputs.values():
        return None
    return next((node for node in reversed(graph.nodes) if value in node.outputs), None)


def excerpt(nodes: Sequence[Node], outputs: Sequence[Value], inputs: Sequence[Value] | None = None) -> Graph:
    """Some nodes as a graph. Its inputs are whatever else they read, unless those are given."""
    if inputs is None:
        written = {x for node in nodes for x in node.outputs}
        read = dict.fromkeys(x for node in nodes for x in node.inputs)
        inputs = [x for x in read if x.constant is None and x not in written]
    graph = Graph()
    graph.nodes = list(nodes)
    graph.inputs = {f"input {position}": x for position, x in enumerate(inputs)}
    graph.outputs = {f"output {position}": x for position, x in enumerate(outputs)}
    return graph
