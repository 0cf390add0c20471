"""Shares the work of layers with the same inputs: attention's three products, and DenseNet's concatenations."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Concat, FullyConnected, Reshape, Slice, Transpose


def merge_siblings(graph: Graph) -> Graph:
    """Only of results that are next split into heads. Any other would lose what fuses into its product."""
    readers, families = graph.users(), dict[object, list[Node]]()
    for node in graph.nodes:
        if _can_merge(node) and all(
            isinstance(own.layer, Reshape | Transpose) for own in readers[node.output]
        ):
            key = node.layer, node.inputs[0], node.inputs[1].dtype, node.output.dtype
            families.setdefault(key, []).append(node)
    replaced: dict[Node, list[Node]] = {}
    for family in (own for own in families.values() if len(own) > 1):
        replaced |= {**{node: [] for node in family}, family[0]: _merged(family)}
    return graph.derive([own for node in graph.nodes for own in replaced.get(node, [node])])


def _can_merge(node: Node) -> bool:
    return (
        isinstance(node.layer, FullyConnected)
        and all(x.dtype in (np.float16, np.float32) for x in node.inputs + node.outputs)
        and all(x.constant is not None for x in node.inputs[1:])
        and node.output.shape[-1] % 8 == 0
    )


def _bias(node: Node) -> np.ndarray:
    return np.asarray(
        node.inputs[2].constant if len(node.inputs) > 2 else np.zeros(node.output.shape[-1]), np.float32
    )


def _merged(family: list[Node]) -> list[Node]:
    first, constant = family[0], Graph().constant
    weights = constant(np.concatenate([np.asarray(node.inputs[1].constant) for node in family]))
    bias = constant(np.concatenate(list(map(_bias, family))))
    *rows, _ = first.output.shape
    whole = Value(first.output.info.with_shape(*rows, weights.shape[0]))
    origins = origins_of(*family)
    starts = accumulate((node.output.shape[-1] for node in family), initial=0)
    return [
        replace(first, inputs=(first.inputs[0], weights, bias), outputs=(whole,), origins=origins),
        *(
            replace(node, layer=Slice((*[0] * len(rows), start), node.output.shape), inputs=(whole,))
            for node, start in zip(family, starts, strict=False)
        ),
    ]


def nest_concatenations(graph: Graph) -> Graph:
    """One that only adds a part to an earlier one takes that one's result, so that both can lie in one place."""
    earlier: dict[object, Value] = {}

    def nested(node: Node) -> Node:
        if not isinstance(node.layer, Concat) or node.layer.origins:
            return node
        axis, parts = node.layer.axis % node.output.rank, node.inputs
        earlier[axis, parts] = node.output
        if len(parts) > 2 and (start := earlier.get((axis, parts[:-1]))):
            return replace(node, inputs=(start, parts[-1]))
        return node

    return graph.derive(list(map(nested, graph.nodes)))
