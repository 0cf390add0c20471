"""Resizing, as one `Compute` for each axis."""

from functools import partial, reduce
from operator import add
from typing import TypeVar

from ulna.core import Array, TensorInfo, arithmetic_type
from ulna.core.sizes import hint, is_open
from ulna.graph import Node, Value
from ulna.layers import Resize
from ulna.layers.resize import Taps, dividing_last
from ulna.loops import mathematics
from ulna.primitives import Expression, load, reduction
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.storage import Indices, look_up, real, stored
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.lowering.taps import OpenTaps, has_open_taps, open_divisors
from ulna.rewrites.rewriter import Rewriter

# Antialiasing takes more taps the more that an axis shrinks.
_MOST_UNROLLED_TAPS = 16

T = TypeVar("T")


@lowerings.on(Resize)
def _resize(r: Rewriter, layer: Resize, node: Node) -> Value:
    x, floats = node.inputs[0], arithmetic_type(node.inputs[0].dtype)
    exact = not (x.info.quantization or node.output.info.quantization)
    if is_open(*layer.sizes, *(x.shape[axis] for axis in layer.axes)) and has_open_taps(layer, floats, exact):
        return _resize_open(r, layer, node, exact)
    taps = _in_order(layer.taps(x.shape, floats, exact), node)
    for number, (axis, own) in enumerate(dividing_last(taps).items(), 1):
        shape = (*x.shape[:axis], own.sources.shape[1], *x.shape[axis + 1 :])
        between = x.info.with_shape(*shape) if own.weights is None else TensorInfo(shape, floats)
        last = number == len(taps) and own.weights is not None
        x = _resample(r, x, axis, own, node.output.info if last else between)
    return converted(r, x, node.output)


def _in_order(by_axis: dict[int, T], node: Node) -> dict[int, T]:
    x, y = node.inputs[0], node.output
    if y.dtype.kind == x.dtype.kind == "f" and hint(y.shape[-1]) > hint(x.shape[-1]):
        # The last axis has no vectors to load, so it goes first, while the others are small.
        return dict(sorted(by_axis.items(), key=lambda pair: pair[0] != x.rank - 1))
    return by_axis


def _resize_open(r: Rewriter, layer: Resize, node: Node, exact: bool) -> Value:
    x, floats = node.inputs[0], arithmetic_type(node.inputs[0].dtype)
    taps = {axis % x.rank: OpenTaps(r, layer, number, x, exact) for number, axis in enumerate(layer.axes)}
    taps = _in_order(taps, node)
    divisors = open_divisors(list(taps.values()))
    for number, (axis, own) in enumerate(taps.items()):
        like = (
            x.info
            if own.weights is None
            else node.output.info
            if number == len(taps) - 1
            else TensorInfo((), floats)
        )
        shape = (*x.shape[:axis], own.sources.shape[1], *x.shape[axis + 1 :])
        x = _resample_open(r, x, axis, own, divisors[number], like.with_shape(*shape))
    return converted(r, x, node.output)


def _resample_open(
    r: Rewriter, x: Value, axis: int, taps: OpenTaps, divisor: Expression | None, info: TensorInfo
) -> Value:
    count, weights = taps.sources.shape[0], taps.weights

    def term(at: Indices, tap: Expression | int) -> Expression:
        pixel = (*at[:axis], load(taps.sources, [tap, at[axis]]), *at[axis + 1 :])
        if weights is None:
            return load(x, pixel)
        weight = load(weights, [tap, at[axis]])
        return weight.equal(0).select(0, real(x, pixel) * weight)

    def element(*at: Expression) -> Expression:
        if weights is None:
            return term(at, 0)
        if not is_open(count) and count <= _MOST_UNROLLED_TAPS:
            total = reduce(add, (term(at, tap) for tap in range(count)))
        else:
            total = reduction("sum", [count], partial(term, at))
        own = divisor if taps.totals is None else load(taps.totals, [0, at[axis]])
        return stored(total if own is None else mathematics.quotient(total, own, 1 / own), info)

    return r.compute(info, element)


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
