"""Resizing, as one `Compute` for each axis."""

from functools import reduce
from operator import add

from ulna.core import Array, TensorInfo, arithmetic_type
from ulna.graph import Node, Value
from ulna.layers import Resize
from ulna.primitives import Expression, load, reduction
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.storage import Indices, look_up, real, stored
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

# Antialiasing takes more taps the more that an axis shrinks.
_MOST_UNROLLED_TAPS = 16


@lowerings.on(Resize)
def _resize(r: Rewriter, layer: Resize, node: Node) -> Value:
    x, floats = node.inputs[0], arithmetic_type(node.inputs[0].dtype)
    taps = layer.taps(x.shape, floats)
    if node.output.dtype.kind == x.dtype.kind == "f" and node.output.shape[-1] > x.shape[-1]:
        # The last axis has no vectors to load, so it goes first, while the others are small.
        taps = dict(sorted(taps.items(), key=lambda pair: pair[0] % x.rank != x.rank - 1))
    for number, (axis, (sources, weights)) in enumerate(taps.items(), 1):
        shape = (*x.shape[:axis], sources.shape[1], *x.shape[axis + 1 :])
        between = x.info.with_shape(*shape) if weights is None else TensorInfo(shape, floats)
        last = number == len(taps) and weights is not None
        x = _resample(r, x, axis, sources, weights, node.output.info if last else between)
    return converted(r, x, node.output)


def _resample(
    r: Rewriter, x: Value, axis: int, sources: Array, weights: Array | None, info: TensorInfo
) -> Value:
    def weighted(pixel: Indices, table: Array, *place: Expression) -> Expression:
        weight = look_up(table, *place)
        term = real(x, pixel) * weight
        return term if x.info.quantization or table.all() else weight.equal(0).select(0, term)

    def looped(*at: Expression) -> Expression:
        def term(tap: Expression) -> Expression:
            assert weights is not None
            source = look_up(sources, tap, at[axis])
            return weighted((*at[:axis], source, *at[axis + 1 :]), weights, tap, at[axis])

        return stored(reduction("sum", [len(sources)], term), info)

    def unrolled(*at: Expression) -> Expression:
        taps = [(*at[:axis], look_up(source, at[axis]), *at[axis + 1 :]) for source in sources]
        if weights is None:
            return load(x, taps[0])
        terms = (weighted(tap, weight, at[axis]) for tap, weight in zip(taps, weights, strict=True))
        return stored(reduce(add, terms), info)

    return r.compute(info, looped if len(sources) > _MOST_UNROLLED_TAPS else unrolled)
