"""The backend's own rewrites, of a graph that is already primitives."""

from ulna.backends.opencl import rows
from ulna.backends.opencl.product import compressed, gated, grouped, separable
from ulna.backends.opencl.product.interleaved import interleaved
from ulna.backends.opencl.product.shuffles import fuse_shuffles
from ulna.backends.opencl.reductions import split_reductions
from ulna.backends.opencl.staging import staged
from ulna.backends.opencl.target import Target
from ulna.backends.opencl.winograd import by_winograd
from ulna.core.sizes import hint
from ulna.graph import Graph, Node
from ulna.loops import F16
from ulna.primitives import ConvolveColors
from ulna.rewrites.batches import split_batches
from ulna.rewrites.masks import shrink_constants
from ulna.rewrites.remapping import remap
from ulna.rewrites.reshapes import fuse_across_reshapes
from ulna.rewrites.rotations import inline_halves
from ulna.rewrites.rows import join_rows

# Elements for each compute unit. Past this, a depthwise kernel's own reuse saves more than its launch costs.
_MOST_FUSED = 4096


def rewrite(graph: Graph, fast_math: bool, target: Target) -> Graph:
    graph = compressed.narrow_rows(split_batches(fuse_across_reshapes(graph)))
    has_tensor_cores = target.multiplier(F16).unit > 1
    if target.is_gpu:
        ready = (own for node in _with_producers(graph, target) for own in staged(node, target.rounds_halves))
        graph = graph.derive([own for node in ready for own in split_reductions(node, target.units)])
    nodes = shrink_constants(inline_halves(remap(join_rows(graph, rows.suits)))).nodes
    if fast_math:
        nodes = [own for node in nodes for own in by_winograd(node, target) or [node]]
    if has_tensor_cores:
        nodes = list(map(grouped.bundled, nodes))
    nodes = list(map(compressed.FewRows.where_suited, nodes))
    if fast_math and has_tensor_cores:
        nodes = list(map(compressed.HalfCodes.where_suited, nodes))
    graph = interleaved(graph.derive(list(map(ConvolveColors.where_suited, nodes))))
    return fuse_shuffles(graph, target.units)


def _with_producers(graph: Graph, target: Target) -> list[Node]:
    """Pointwise convolutions take in the node before them, which is left with no reader, and so is dropped."""
    users, outputs, replacements = graph.users(), set(graph.outputs.values()), dict[Node, Node | None]()
    for node in graph.nodes:
        if len(readers := users[node.output]) == 1 and node.output not in outputs:
            is_small = hint(node.output.info.size) <= _MOST_FUSED * target.units
            both = gated.joined(node, readers[0]) or (
                separable.joined(node, readers[0]) if is_small else None
            )
            replacements[readers[0]] = both or replacements.get(readers[0])
    return [replacements.get(node) or node for node in graph.nodes]
