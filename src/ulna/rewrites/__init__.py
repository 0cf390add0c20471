"""Graph to graph: from a model's layers to the primitives that compiled backends implement."""

from ulna.core import Rounding
from ulna.graph import Graph
from ulna.rewrites.folding import fold_affine, fold_padding
from ulna.rewrites.fusion import fuse
from ulna.rewrites.idioms import recognize
from ulna.rewrites.layout import sink_views
from ulna.rewrites.lowering import expand, lower
from ulna.rewrites.lowering.compressed import without_rounding
from ulna.rewrites.repeats import merge_repeats
from ulna.rewrites.rotations import inline_halves
from ulna.rewrites.siblings import merge_siblings, nest_concatenations

__all__ = ["to_primitives"]


def to_primitives(graph: Graph, rounding: Rounding, fast_math: bool, whole_rows: bool) -> Graph:
    """Raises `Refusal` at a layer that has no lowering. For `whole_rows`, see `fuse`."""
    graph = graph if fast_math else without_rounding(graph)
    graph = fold_padding(sink_views(recognize(expand(graph), fast_math)))
    if fast_math:
        graph = fold_affine(graph)
    graph = fuse(nest_concatenations(lower(merge_siblings(graph), rounding)), whole_rows)
    return merge_repeats(inline_halves(graph, only_copied=True) if whole_rows else graph)
