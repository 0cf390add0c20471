"""How each layer becomes simpler layers or primitives, a file to a family.

Most lowerings say what one element of the output is. For a layer that

    is other layers in a row                   use `@expansions.on`, as the space and depth layers do;
    sums or compares along an axis             use `reduction` in its element, as pooling does;
    reads at an index from the data            use `Expression.checked`, as the gathers do;
    is defined by arithmetic, slices and sums  use a `Tracer` to run its definition, as the normalizations do;
    has steps that depend on each other        use a `ScanBuilder`, as `TopK` does.
"""

from collections.abc import Sequence

from ulna.core import Refusal, Rounding, reserve_table
from ulna.graph import Graph, Layer, Node, Value
from ulna.graph.layer import as_tuple
from ulna.layers.checks import is_real
from ulna.layers.compressed import Decompress
from ulna.layers.movement import inner_layer
from ulna.layers.product import Product
from ulna.layers.recurrent import Recurrent
from ulna.loops import Type
from ulna.loops.types import STORABLE
from ulna.rewrites.lowering import (  # noqa: F401
    attention,
    blocks,
    compressed,
    detection,
    elementwise,
    fourier,
    indexing,
    movement,
    normalization,
    ordering,
    phases,
    product,
    random,
    recurrent,
    reduction,
    resize,
)
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.rewriter import Rewriter, Rules


def expand(graph: Graph) -> Graph:
    """Spells out the layers that are defined by other layers."""
    for node in graph.nodes:
        for x in node.inputs + node.outputs:
            if Type.of(x.dtype) not in STORABLE:
                raise Refusal("type", f"generated kernels do not compute with {x.dtype}")
        _refuse_scaled_counts(node)
        _reserve_repeated(node)
    return Rewriter(expansions, recursive=True).rewrite(graph)


def _refuse_scaled_counts(node: Node) -> None:
    """Kernels give sizes, counts and indices as plain integers."""
    if any(y.info.quantization and y.dtype.itemsize > 2 for y in node.outputs):
        natural = as_tuple(node.layer.infer(*node.types().inputs))
        if any(
            y.info.quantization and not is_real(own) for y, own in zip(node.outputs, natural, strict=True)
        ):
            raise Refusal("type", "generated kernels do not quantize a result that is a plain integer")


def _reserve_repeated(node: Node) -> None:
    """A constant that repeats a few values costs a file nothing, but weights are converted and packed in full."""
    has_weights = isinstance(inner_layer(node.layer), Product | Recurrent | Decompress)
    for x in node.inputs:
        if x.is_repeated and (has_weights or x.info.quantization):
            reserve_table(*x.shape)


def lower(graph: Graph, rounding: Rounding) -> Graph:
    """Leaves only primitives, views and concatenations."""
    return Rewriter(Rules({Layer: _lower}), recursive=True, rounding=rounding).rewrite(graph)


def _lower(r: Rewriter, layer: Layer, node: Node) -> Value | Sequence[Value] | None:
    if all(x.info.is_empty for x in node.outputs):
        return [r.empty(x.info) for x in node.outputs]
    if (expansion := expansions.find(layer)) and (outputs := expansion(r, layer, node)) is not None:
        return outputs
    if lowering := lowerings.find(layer):
        return lowering(r, layer, node)
    raise Refusal("layer", f"{layer.kind} has no generated kernel")
