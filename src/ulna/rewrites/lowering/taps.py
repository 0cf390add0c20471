"""`Resize.taps` for open sizes: kernels make the tables in each run.

Positions are ratios of integers, so they need no float64 to fall on the right side of a pixel's edge.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import TensorInfo, arithmetic_type
from ulna.core.sizes import is_open, maximum, minimum
from ulna.graph import Value
from ulna.layers import Resize
from ulna.layers.resize import (
    COORDINATES,
    FLOAT32_SLACK,
    MOST_DENOMINATOR,
    MOST_JOINT_DENOMINATOR,
    cubic_far,
    cubic_near,
)
from ulna.loops import F32, I32, I64, Type
from ulna.primitives import Expression, literal, load, reduction
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.tracing import traced
from ulna.rewrites.rewriter import Rewriter

_EXPONENT = 0x7F80_0000
"""The bits of a float32 that hold its power of two."""
_MOST_EUCLID_STEPS = 96
"""Enough for any two 64-bit integers."""


class _Position(NamedTuple):
    """Past the pixel `below` by `behind`, and short of the next by `ahead`. The two add up to `whole`."""

    below: Expression
    behind: Expression
    ahead: Expression
    whole: Expression


def has_open_taps(layer: Resize, floats: DTypeLike, exact: bool) -> bool:
    """Quantized results need the definition's very weights, and only plain linear ones are made to the last bit."""
    ratios = [scale for scale in layer.scales if not _is_taken_as_float(layer, scale, floats, exact)]
    has_long_ratio = any(max(scale.as_integer_ratio()) >= 2**31 for scale in ratios)
    return not has_long_ratio and (exact or not _is_filter(layer))


def _is_taken_as_float(layer: Resize, scale: float, floats: DTypeLike, exact: bool) -> bool:
    """Whether positions come from the scale in float32, and not from a ratio of integers."""
    has_whole_weights = (
        exact and layer.mode == "linear" and 2 * scale.as_integer_ratio()[0] <= MOST_DENOMINATOR
    )
    return layer.locates_in_float32(scale, floats) and not has_whole_weights


def _is_filter(layer: Resize) -> bool:
    """Whether it does more than choose a pixel, or blend the two nearest."""
    return layer.mode == "cubic" or (layer.mode == "linear" and (layer.antialias or layer.exclude_outside))


class OpenTaps:
    """Of one axis. `sources` and `weights` are [taps, outputs].

    A filter's sums are divided by its `totals`, which are [1, outputs]. Exact linear ones have one `divisor` for all.
    """

    def __init__(self, r: Rewriter, layer: Resize, number: int, x: Value, exact: bool) -> None:
        self._layer, self._old, self._new = layer, x.shape[layer.axes[number]], layer.sizes[number]
        self._floats = Type.of(floats := arithmetic_type(x.dtype))
        scale = layer.scales[number] if layer.scales else None
        above, below = scale.as_integer_ratio() if scale else _ratio(self._new, self._old)
        self._line = _line(layer.coordinates, self._old, self._new, above, below)
        self._widening = (maximum(above, below), above) if layer.antialias else (1, 1)
        self._float_scale = scale if scale and _is_taken_as_float(layer, scale, floats, exact) else None
        exact = exact and layer.mode == "linear" and not self._float_scale
        self._common = _greatest_common_divisor(r, self._line) if exact else literal(1, I64)
        self.denominator = literal(1, I64)
        self.divisor: Expression | None = None
        self._unit: Expression | None = None
        if exact and not _is_filter(layer):
            self._make_exact()
        self._count = layer.tap_counts(x.shape)[number]
        self.sources = r.compute(TensorInfo((self._count, self._new), np.int32), self._source)
        self.weights = self.totals = None
        if layer.mode != "nearest":
            weight = self._filter_weight if _is_filter(layer) else self._linear_weight
            self.weights = r.compute(self.sources.info.with_type(floats), weight)
        if self.weights and (layer.antialias or layer.exclude_outside):
            self.totals = r.compute(TensorInfo((1, self._new), floats), partial(_total, self.weights))

    def _make_exact(self) -> None:
        """Whole weights in lowest terms, over the next power of two."""
        parts = self._line[2]
        self.denominator = literal(parts, I64) // self._common
        smeared = self.denominator - 1
        for bits in (1, 2, 4, 8):
            smeared |= smeared >> bits
        unit = (self.denominator <= MOST_DENOMINATOR).select(smeared + 1, self.denominator)
        self._unit = unit * self._common
        if is_open(parts) or parts & (parts - 1):
            self.divisor = self.denominator.cast(self._floats) / unit.cast(self._floats)

    def _position(self, index: Expression) -> _Position:
        if (scale := self._float_scale) is None:
            slope, offset, parts = (literal(size, I64) for size in self._line)
            # A position may lie up to one pixel before the first, and division truncates.
            shifted = index.cast(I64) * slope + offset + parts
            return _Position(shifted // parts - 1, shifted % parts, parts - shifted % parts, parts)
        locate, sizes = (
            COORDINATES[self._layer.coordinates],
            (literal(self._old, F32), literal(self._new, F32)),
        )
        position = traced(lambda i, old, new: locate(i, old, new, scale), index.cast(F32), *sizes)
        below = position.floor()
        position = (abs(position - (below + 0.5)) <= FLOAT32_SLACK).select(below + 0.5, position)
        return _Position(below.cast(I32).cast(I64), position - below, below + 1 - position, below.like(1))

    def _pixel(self, tap: Expression, at: _Position) -> Expression:
        if self._layer.mode != "nearest":
            return at.below + tap.cast(I64) + (1 - self._count // 2)
        if self._layer.nearest == "floor":
            return at.below
        goes_up = {
            "ceil": at.behind > 0,
            "round_up": at.behind >= at.ahead,
            "round_down": at.behind > at.ahead,
        }
        return at.below + goes_up[self._layer.nearest].cast(I64)

    def _source(self, tap: Expression, index: Expression) -> Expression:
        return self._pixel(tap, self._position(index)).clamp(0, self._old - 1).cast(I32)

    def _linear_weight(self, tap: Expression, index: Expression) -> Expression:
        at = self._position(index)
        unit = (at.whole if self._unit is None else self._unit).cast(self._floats)
        return tap.equal(0).select(at.ahead, at.behind).cast(self._floats) / unit

    def _filter_weight(self, tap: Expression, index: Expression) -> Expression:
        at, floats, layer = self._position(index), self._floats, self._layer
        pixel, common = self._pixel(tap, at), self._common.cast(floats)
        distance = abs((pixel - at.below).cast(at.whole.type) * at.whole - at.behind).cast(floats) / common
        wider, narrower = (literal(size, floats) for size in self._widening)
        span = at.whole.cast(floats) / common * wider / narrower
        if layer.mode == "linear":
            # Whole numbers over a power of two, which is large enough to keep the sums no larger than the pixels.
            unit = ((span * self._count).cast(F32).reinterpret(I32) & _EXPONENT).reinterpret(F32)
            weight = (span - distance).maximum(0) / (unit.cast(floats) * 2)
        else:
            distance = (distance / span).minimum(2)
            weight = (distance <= 1).select(
                cubic_near(distance, layer.cubic), cubic_far(distance, layer.cubic)
            )
        return ((pixel >= 0) & (pixel < self._old)).select(weight, 0) if layer.exclude_outside else weight


def _total(weights: Value, _: Expression, index: Expression) -> Expression:
    total = reduction("sum", weights.shape[:1], lambda tap: load(weights, [tap, index]))
    return total.equal(0).select(1, total)


def open_divisors(taps: Sequence[OpenTaps]) -> list[Expression | None]:
    """What each axis's sums are divided by, as `dividing_last` has it."""
    divisors = [own.divisor for own in taps]
    if len(given := [x for x in divisors if x is not None]) == 0 or len(taps) == 1:
        return divisors
    denominator = reduce(mul, (own.denominator.minimum(2 * MOST_JOINT_DENOMINATOR).cast(F32) for own in taps))
    is_joint, (*earlier, last) = denominator <= MOST_JOINT_DENOMINATOR, divisors
    return [
        *(None if x is None else is_joint.select(1, x) for x in earlier),
        is_joint.select(reduce(mul, given), 1 if last is None else last),
    ]


def _ratio(new: int, old: int) -> tuple[int, int]:
    """In plain numbers, where one size is a multiple of the other."""
    if new % old == 0 and not is_open(new // old):
        return new // old, 1
    if old % new == 0 and not is_open(old // new):
        return 1, old // new
    return maximum(new, 1), old


def _line(coordinates: str, old: int, new: int, above: int, below: int) -> tuple[int, int, int]:
    """`COORDINATES` at a scale of `above / below`: output i lies at (slope * i + offset) / parts."""
    match coordinates:
        case "asymmetric":
            return below, 0, above
        case "align_corners":
            return old - 1, 0, maximum(new - 1, 1)
        case "half_pixel":
            offset = below - above
        case "pytorch_half_pixel":
            offset = (below - above) * minimum(maximum(new - 1, 0), 1)
        case "half_pixel_symmetric":
            offset = (1 - new) * below + (old - 1) * above
        case _:
            offset = below
    return 2 * below, offset, 2 * above


def _greatest_common_divisor(r: Rewriter, sizes: Sequence[int]) -> Expression:
    if not is_open(*sizes):
        return literal(math.gcd(*sizes), I64)
    scan = ScanBuilder(r, 1, 2 * _MOST_EUCLID_STEPS)
    held = [scan.tensor((), np.int64) for _ in sizes]
    x, y, z = (load(own, []) for own in held)
    scan.assign(
        (), lambda: {own: abs(literal(size, I64)) for own, size in zip((x, y, z), sizes, strict=True)}
    )
    scan.repeat(until=(y | z).equal(0))
    # Euclid's algorithm on the first two. Once that ends, the third takes the second's place.
    has_ended = y.equal(0)
    following = {
        x: has_ended.select(x, y),
        y: has_ended.select(z, x % y.maximum(1)),
        z: has_ended.select(0, z),
    }
    scan.assign((), lambda: following)
    return load(scan.finish(held[0])[0], [])
