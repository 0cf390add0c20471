"""Resampling, one axis after another."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import (
    Array,
    Shape,
    TensorInfo,
    arithmetic_type,
    ceil_divide,
    frozen,
    limits,
    normalize_axis,
    require,
)
from ulna.core.budget import BYTES_TO_COMPUTE
from ulna.core.sizes import maximum
from ulna.graph import Layer, Order, Types
from ulna.layers.checks import require_countable, require_per_tensor, require_real, require_within_limits

# Where output positions lie in the input, given the input's size, the output's, and the scale.
COORDINATES: dict[str, Callable[[Array, int, int, float], Array]] = {
    "asymmetric": lambda i, old, new, scale: i / scale,
    "half_pixel": lambda i, old, new, scale: (i + 0.5) / scale - 0.5,
    "align_corners": lambda i, old, new, scale: i * (old - 1) / max(new - 1, 1),
    "pytorch_half_pixel": lambda i, old, new, scale: ((i + 0.5) / scale - 0.5) * (new > 1),
    "half_pixel_symmetric": lambda i, old, new, scale: (i + (1 - new) / 2) / scale + (old - 1) / 2,
    "half_pixel_centers": lambda i, old, new, scale: (i + 0.5) / scale,
}
NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_up": lambda position: np.floor(position + 0.5),
    "round_down": lambda position: np.ceil(position - 0.5),
}
RADII = {"nearest": 0, "linear": 1, "cubic": 2}
# Sums of 8-bit pixels are exact in float32 with whole weights up to the first, and of 12-bit ones up to the second.
MOST_DENOMINATOR, MOST_JOINT_DENOMINATOR = 2**16, 2**12
FLOAT32_SLACK = 1e-6
"""A position in float32 that is this near to midway between two pixels is taken to be there."""


class Taps(NamedTuple):
    """How one axis is resampled: the inputs that each output reads, and their weights, as [taps, outputs]."""

    sources: Array
    weights: Array | None = None
    divisors: Array | None = None
    """For each output's weighted sum. A weight of a third is 1/4 and a divisor of 3/4, which floats hold exactly."""
    denominator: int = 1
    """The greatest that its weights have, where they are exact."""


def dividing_last(taps: Mapping[int, Taps]) -> dict[int, Taps]:
    """With one division after the last axis, if the sums can be kept exact until then."""
    result, divisors = dict(taps), [own.divisors for own in taps.values() if own.divisors is not None]
    denominator = math.prod(own.denominator for own in taps.values())
    if divisors and denominator <= MOST_JOINT_DENOMINATOR and not any(map(np.ptp, divisors)):
        *earlier, (axis, last) = taps.items()
        result = {axis: own._replace(divisors=None) for axis, own in earlier}
        result[axis] = last._replace(
            divisors=np.full(last.sources.shape[1], math.prod(x[0] for x in divisors))
        )
    return result


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic kernel, up to a distance of 1."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic kernel, at distances from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


@frozen
class Resize(Layer):
    """Resamples `axes` to `sizes`. `scales` are the sizes' ratios unless given.

    `nearest` says which way that mode rounds a position, and `cubic` is that kernel's coefficient.
    `antialias` widens the kernel on an axis that shrinks. Taps outside the input read its edge, unless
    `exclude_outside` shares their weight among the others. A tap of weight 0 adds nothing, even from a NaN.
    """

    sizes: Shape
    mode: Literal["nearest", "linear", "cubic"] = "linear"
    coordinates: str = "half_pixel"
    nearest: str = "round_up"
    axes: tuple[int, ...] = (1, 2)
    scales: tuple[float, ...] = ()
    cubic: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.mode in RADII, f"there is no resizing by {self.mode!r}")
        require(self.coordinates in COORDINATES, f"the coordinates are not one of {list(COORDINATES)}")
        require(self.nearest in NEAREST, f"nearest is not one of {list(NEAREST)}")
        require_per_tensor(x)
        if self.mode != "nearest":
            require_real(x)
        axes = [normalize_axis(axis, x.rank) for axis in self.axes]
        require(
            len(set(axes)) == len(axes) == len(self.sizes) == len(self.scales or axes),
            f"each of the axes {list(self.axes)} needs one size",
        )
        require(
            all(0 < scale < np.inf for scale in self.scales), f"the scales {self.scales} must be positive"
        )
        require(all(x.shape[axis] for axis in axes), f"{x} has nothing to resample")
        for axis, size, scale in zip(axes, self.sizes, self.scales, strict=False):
            require(x.shape[axis] >= 0.5 / scale or not size, f"the scale {scale} leaves nothing of {x}")
        for count, size in zip(self.tap_counts(x.shape), self.sizes, strict=True):
            limits.check(
                "tensor_bytes", BYTES_TO_COMPUTE * count * size, "the memory to compute its taps in bytes"
            )
        shape = list(x.shape)
        for axis, size in zip(axes, self.sizes, strict=True):
            require_countable(shape[axis], f"values on axis {axis}")
            shape[axis] = size
            require_within_limits(shape, x.dtype)
        return x.with_shape(*shape)

    def _scales(self, shape: Shape) -> tuple[float, ...]:
        return self.scales or tuple(
            max(new, 1) / shape[axis] for axis, new in zip(self.axes, self.sizes, strict=True)
        )

    def tap_counts(self, shape: Shape) -> list[int]:
        """For each axis, how many inputs an output reads."""
        reach = RADII[self.mode]
        if not self.antialias:
            radii = [reach] * len(self.sizes)
        elif self.scales:
            radii = [
                self._radius(1 if new == 0 else scale)
                for scale, new in zip(self.scales, self.sizes, strict=True)
            ]
        else:
            pairs = zip(self.axes, self.sizes, strict=True)
            radii = [maximum(ceil_divide(reach * shape[axis], maximum(new, 1)), reach) for axis, new in pairs]
        return [maximum(2 * radius, 1) for radius in radii]

    def taps(self, shape: Shape, dtype: DTypeLike = np.float32, exact: bool = False) -> dict[int, Taps]:
        """By axis. With `exact`, linear weights that are fractions of small whole numbers are not rounded."""
        taps = {}
        for axis, new, scale in zip(self.axes, self.sizes, self._scales(shape), strict=True):
            old = shape[axis]
            own = self._exact_taps(old, new, scale, dtype) if exact else None
            own = own or self._rounded_taps(old, new, scale, dtype)
            taps[axis % len(shape)] = own._replace(sources=np.clip(own.sources, 0, old - 1).astype(np.int32))
        return taps

    def _rounded_taps(self, old: int, new: int, scale: float, dtype: DTypeLike) -> Taps:
        positions = self._positions(old, new, scale, dtype)
        if self.mode == "nearest":
            return Taps(NEAREST[self.nearest](positions)[None])
        sources, weights = self._weighted(positions, old, scale)
        if self.antialias or self.exclude_outside:
            weights = weights / _totals(weights)
        return Taps(sources, weights.astype(dtype))

    def _exact_taps(self, old: int, new: int, scale: float, dtype: DTypeLike) -> Taps | None:
        if self.mode != "linear" or not new:
            return None
        ratio = Fraction(scale) if self.scales else Fraction(new, old)
        parts = max(new - 1, 1) if self.coordinates == "align_corners" else 2 * ratio.numerator
        parts *= ratio.denominator if self.antialias and scale < 1 else 1
        if parts * old > 2**44:  # Float64's positions would not show how many parts a weight has.
            return None
        sources, weights = self._weighted(self._positions(old, new, scale, np.float64), old, scale)
        whole = np.rint(weights * parts).astype(np.int64)
        whole //= max(np.gcd.reduce(whole, axis=None), 1)
        if (denominator := int((totals := _totals(whole)).max())) > MOST_DENOMINATOR:
            return None
        # Powers of two keep the sums no larger than the pixels, and leave nothing to divide by at 2 or 4 times.
        units = 2.0 ** np.ceil(np.log2(totals))
        divisors = None if (totals == units).all() else (totals / units).astype(dtype)
        return Taps(sources, (whole / units).astype(dtype), divisors, denominator)

    def locates_in_float32(self, scale: float, dtype: DTypeLike) -> bool:
        """Whether rounded positions are worked out in float32, and so not from a ratio of whole numbers."""
        is_stated = bool(self.scales) and scale == float(np.float32(min(scale, 2.0**127)))
        return (
            is_stated
            and self.coordinates != "align_corners"
            and (self.mode == "nearest" or dtype == np.float32)
        )

    def _positions(self, old: int, new: int, scale: float, dtype: DTypeLike) -> Array:
        """Where the outputs lie in the input. One that is on a pixel, or midway between two, is exactly there."""
        locate = COORDINATES[self.coordinates]
        if self.locates_in_float32(scale, dtype):
            # A scale such as 0.3 has lost digits in float32. It is taken as ONNX Runtime takes it.
            positions = locate(np.arange(new, dtype=np.float32), old, new, scale).astype(np.float64)
            marks, slack = np.floor(positions) + 0.5, FLOAT32_SLACK
        else:
            # This is a few roundings, and far less than any other ratio of such sizes is from a mark.
            positions = locate(np.arange(new, dtype=np.float64), old, new, scale)
            marks, slack = np.rint(2 * positions) / 2, old * 2.0**-50
        return np.where(np.abs(positions - marks) <= slack, marks, positions)

    def _radius(self, scale: float) -> int:
        return math.ceil(RADII[self.mode] / (min(scale, 1) if self.antialias else 1))

    def _weighted(self, positions: Array, old: int, scale: float) -> tuple[Array, Array]:
        shrink = min(scale, 1) if self.antialias and positions.size else 1
        radius = self._radius(shrink)
        sources = np.floor(positions) + np.arange(1 - radius, radius + 1)[:, None]
        distances = np.minimum(np.abs(sources - positions) * shrink, RADII[self.mode])
        weights = 1 - distances
        if self.mode == "cubic":
            weights = np.where(
                distances <= 1, cubic_near(distances, self.cubic), cubic_far(distances, self.cubic)
            )
        if self.exclude_outside:
            weights = weights * ((sources >= 0) & (sources < old))
        return sources, weights

    def evaluate(self, x: Array, exact: bool = True) -> Array:
        taps = dividing_last(self.taps(x.shape, arithmetic_type(x.dtype), exact))
        for axis, (sources, weights, divisors, _) in taps.items():
            later_axes = [1] * (x.ndim - 1 - axis)
            terms: Iterable[Array] = map(partial(x.take, axis=axis), sources)
            if weights is not None:
                spread = weights.reshape(*weights.shape, *later_axes)
                terms = (np.where(w == 0, 0, term * w) for term, w in zip(terms, spread, strict=True))
            x = reduce(np.add, terms)
            x = x if divisors is None else x / divisors.reshape(-1, *later_axes)
        return x

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """Quantized tensors take rounded weights, and so no division."""
        exact = not (types.inputs[0].quantization or types.output.quantization)
        return [types.output.quantize(self.evaluate(types.inputs[0].dequantize(inputs[0]), exact))]

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axes=tuple(order[axis] for axis in self.axes))


def _totals(weights: Array) -> Array:
    """Each output's, or 1 if it has no weights."""
    return np.where((totals := weights.sum(axis=0)) == 0, 1, totals)
