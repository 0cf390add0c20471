"""Does work only once that an exporter repeats for each block, such as building attention's mask."""

from collections.abc import Hashable
from dataclasses import replace

from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Broadcast, Reshape, Slice, Transpose
from ulna.primitives import Compute, Expression, Fusing, load


def merge_repeats(graph: Graph) -> Graph:
    """Takes a fused graph. Before fusion, a second reader would keep cheap work from being inlined."""
    earlier: dict[Value, Value] = {}
    positions: dict[Hashable, int] = {}
    nodes, outputs = list[Node](), set(graph.outputs.values())
    for node in graph.nodes:
        node = _reading(node, earlier)
        if type(node.layer) in (Compute, Broadcast, Reshape, Slice, Transpose) and node.output not in outputs:
            at = positions.setdefault((node.layer, node.inputs, node.output.info), len(nodes))
            if at < len(nodes):
                earlier[node.output] = nodes[at].output
                if isinstance(node.layer, Compute):
                    nodes[at] = replace(nodes[at], origins=origins_of(nodes[at], node))
                continue
        nodes.append(node)
    return graph.derive(nodes)


def _reading(node: Node, earlier: dict[Value, Value]) -> Node:
    """With the earlier of each pair of equal tensors."""
    if earlier.keys().isdisjoint(node.inputs):
        return node
    inputs = tuple(earlier.get(x, x) for x in node.inputs)
    if not isinstance(layer := node.layer, Fusing):
        return replace(node, inputs=inputs)

    def rule(part: Expression) -> Expression | None:
        return load(earlier[part.data], part.args) if part.op == "load" and part.data in earlier else None

    primitive = replace(layer, expression=layer.expression.rewrite(rule))
    return primitive.node(inputs[: layer.operands], node.output, node.name, node.origins)
