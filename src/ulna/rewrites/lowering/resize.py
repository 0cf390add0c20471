"""Resizing, as one `Compute` for each axis."""

from functools import reduce
from operator import add

from ulna.core import Array, TensorInfo, arithmetic_type
from ulna.graph import Node, Value
from ulna.layers import Resize
from ulna.layers.resize import Taps, dividing_last
from ulna.loops import mathematics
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
    taps = layer.taps(x.shape, floats, exact=not (x.info.quantization or node.output.info.quantization))
    if node.output.dtype.kind == x.dtype.kind == "f" and node.output.shape[-1] > x.shape[-1]:
        # The last axis has no vectors to load, so it goes first, while the others are small.
        taps = dict(sorted(taps.items(), key=lambda pair: pair[0] % x.rank != x.rank - 1))
    for number, (axis, own) in enumerate(dividing_last(taps).items(), 1):
        shape = (*x.shape[:axis], own.sources.shape[1], *x.shape[axis + 1 :])
        between = x.info.with_shape(*shape) if own.weights is None else TensorInfo(shape, floats)
        last = number == len(taps) and own.weights is not None
        x = _resample(r, x, axis, own, node.output.info if last else between)
    return converted(r, x, node.output)


def _resample(r: Rewriter, x: Value, axis: int, taps: Taps, info: TensorInfo) -> Value:
    sources, weights, divisors, _ = taps

    def finished(total: Expression, place: Expression) -> Expression:
        if divisors is not None:
            total = mathematics.quotient(total, look_up(divisors, place), look_up(1 / divisors, place))
        return stored(total, info)

    def weighted(pixel: Indices, table: Array, *place: Expression) -> Expression:
        weight = look_up(table, *place)
        term = real(x, pixel) * weight
        return term if x.info.quantization or table.all() else weight.equal(0).select(0, term)

    def looped(*at: Expression) -> Expression:
        def term(tap: Expression) -> Expression:
            assert weights is not None
            source = look_up(sources, tap, at[axis])
            return weighted((*at[:axis], source, *at[axis + 1 :]), weights, tap, at[axis])

        return finished(reduction("sum", [len(sources)], term), at[axis])

    def unrolled(*at: Expression) -> Expression:
        pixels = [(*at[:axis], look_up(source, at[axis]), *at[axis + 1 :]) for source in sources]
        if weights is None:
            return load(x, pixels[0])
        terms = (weighted(pixel, weight, at[axis]) for pixel, weight in zip(pixels, weights, strict=True))
        return finished(reduce(add, terms), at[axis])

    return r.compute(info, looped if len(sources) > _MOST_UNROLLED_TAPS else unrolled)
