"""The backend's own rewrites, of a graph that is already primitives."""

from dataclasses import replace

from ulna.backends.opencl import rows
from ulna.backends.opencl.product.separable import joined
from ulna.backends.opencl.reductions import split_reductions
from ulna.backends.opencl.target import Target
from ulna.backends.opencl.winograd import by_winograd
from ulna.core import limits
from ulna.graph import Graph, Node
from ulna.primitives import Convolve, ConvolveColors, Depthwise
from ulna.rewrites.rows import join_rows

# Elements for each compute unit. Past this, a depthwise kernel's own reuse saves more than its launch costs.
_MOST_FUSED = 4096


def rewrite(graph: Graph, fast_math: bool, target: Target) -> Graph:
    if target.is_gpu:
        graph = graph.derive(
            [own for node in _separable(graph, target) for own in split_reductions(node, target.units)]
        )
    nodes = join_rows(graph, rows.suits).nodes
    if fast_math:
        most_bytes = min(limits.tensor_bytes, target.limits.buffer_bytes)
        nodes = [own for node in nodes for own in by_winograd(node, most_bytes) or [node]]
    return graph.derive(list(map(_by_colors, nodes)))


def _by_colors(node: Node) -> Node:
    if type(node.layer) is Convolve and node.inputs[0].shape[-1] <= ConvolveColors.most_channels:
        return replace(node, layer=ConvolveColors(**vars(node.layer)))
    return node


def _separable(graph: Graph, target: Target) -> list[Node]:
    """A depthwise node that has been taken in is left with no reader, and so is dropped."""
    users, replacements = graph.users(), {}
    for node in (node for node in graph.nodes if isinstance(node.layer, Depthwise)):
        readers = users[node.output] if node.output not in graph.outputs.values() else []
        is_small = node.output.info.size <= _MOST_FUSED * target.units
        if len(readers) == 1 and is_small and (both := joined(node, readers[0])):
            replacements[readers[0]] = both
    return [replacements.get(node, node) for node in graph.nodes]
