"""Quantized arithmetic, defined so exactly that every backend gives the same bytes."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ulna.core.errors import require
from ulna.core.limits import limits
from ulna.core.records import frozen
from ulna.core.types import Array, ArrayLike, DTypeLike

Rounding = Literal["float", "fixed_point"]
Bounds = tuple[float, float]
"""The real range that a fused activation clamps to: (0, inf) is ReLU, and (0, 6) is ReLU6."""
UNBOUNDED: Bounds = (-math.inf, math.inf)

_FLOAT32 = np.finfo(np.float32)
_BYTES_FOR_A_CHANNEL = 64
"""A scale and a zero point, as Python holds them."""


@frozen
class Quantization:
    """real = scale * (stored - zero point), for the whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> None:
        limits.check("tensor_bytes", _BYTES_FOR_A_CHANNEL * np.size(scale), "the size of its scales in bytes")
        with np.errstate(invalid="ignore"):
            scales, zero_points = np.ravel(scale).astype(np.float64), np.ravel(zero_point).astype(np.int64)
        valid = (scales >= _FLOAT32.smallest_subnormal) & (scales <= _FLOAT32.max)
        require(scales.size and valid.all(), f"scales must be positive and finite, not {scales[~valid][:4]}")
        require(zero_points.size in (1, scales.size), f"{scales.size} scales, {zero_points.size} zero points")
        require(scales.size == 1 or axis is not None, f"{scales.size} scales need an axis")
        object.__setattr__(self, "scales", tuple(scales.astype(np.float32).tolist()))
        object.__setattr__(self, "zero_points", tuple(np.broadcast_to(zero_points, scales.shape).tolist()))
        object.__setattr__(self, "axis", axis if scales.size > 1 else None)

    def __str__(self) -> str:
        if self.axis is not None:
            return f"{len(self.scales)} scales on axis {self.axis}"
        return f"scale {self.scale:.6g}, zero point {self.zero_point}"

    @property
    def scale(self) -> float:
        require(self.axis is None, "this tensor needs one scale, not one for each channel")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        require(self.axis is None, "this tensor needs one zero point, not one for each channel")
        return self.zero_points[0]

    def spread(self, rank: int) -> tuple[Array, Array]:
        """The float32 scales and int32 zero points, shaped to broadcast over a tensor of that rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return (
            np.array(self.scales, np.float32).reshape(shape),
            np.array(self.zero_points, np.int32).reshape(shape),
        )

    def center(self, stored: Array) -> Array:
        """The stored values less their zero points, as integers that cannot overflow."""
        wide = np.int32 if stored.dtype.itemsize < 4 else np.int64
        return stored.astype(wide) - self.spread(stored.ndim)[1]

    def dequantize(self, stored: Array) -> Array:
        return np.asarray(self.center(stored).astype(np.float32) * self.spread(stored.ndim)[0])

    def quantize(self, real: ArrayLike, dtype: np.dtype[Any]) -> Array:
        """Multiplies by the scale's float32 reciprocal, since not every device divides exactly."""
        real = np.asarray(real, np.float32)
        with np.errstate(all="ignore"):
            return self.round(real * (np.float32(1) / self.spread(real.ndim)[0]), dtype)

    def round(self, steps: Array, dtype: np.dtype[Any]) -> Array:
        """Rounds ties to even, adds the zero point and saturates. NaN becomes the lowest value."""
        held = np.iinfo(dtype)
        stored = np.rint(steps).astype(np.float64) + self.spread(np.ndim(steps))[1]
        return np.asarray(np.fmin(np.fmax(stored, held.min), held.max)).astype(dtype)

    def stored_bounds(self, bounds: Bounds, dtype: np.dtype[Any]) -> tuple[int, int]:
        """The stored values that a fused activation clamps to. Ties round away from zero, as in LiteRT."""
        with np.errstate(over="ignore"):
            steps = (np.array(bounds, np.float32) / np.float32(self.scale)).astype(np.float64)
        low, high = self.round(np.trunc(steps + np.copysign(0.5, steps)), dtype)
        return int(low), int(high)


class OutputStage(NamedTuple):
    """Turns the exact integer sums of a product into its output, with channels on the last axis."""

    x: Quantization
    weights: Quantization
    output: Quantization
    weights_dtype: np.dtype[Any]

    def scales(self) -> Array:
        """The multipliers of the "float" stage."""
        with np.errstate(over="ignore"):
            products = np.float32(self.x.scale) * np.array(self.weights.scales, np.float32)
            return np.minimum(products / np.float32(self.output.scale), _FLOAT32.max)

    @property
    def keeps_sums(self) -> bool:
        """With every scale 1 there is nothing to round, so a wide output gets the sums exactly."""
        return {*self.x.scales, *self.weights.scales, *self.output.scales} == {1}

    def fixed_point(self) -> tuple[Array, Array, Array]:
        """The "fixed_point" stage's left shifts, 31-bit multipliers and right shifts."""
        products = self.x.scale * np.array(self.weights.scales, np.float64)
        if self.weights_dtype == np.uint8:  # LiteRT rounds this product to float32, for uint8 alone.
            products = np.minimum(products, _FLOAT32.max).astype(np.float32).astype(np.float64)
        fractions, exponents = np.frexp(products / self.output.scale)
        multipliers = np.floor(fractions * 2**31 + 0.5).astype(np.int64)
        carried = multipliers == 2**31
        multipliers, exponents = multipliers >> carried, exponents + carried
        multipliers[exponents < -31] = 0
        left, right = np.clip(exponents, 0, 30), np.clip(-exponents, 0, 31)
        return left.astype(np.int32), multipliers.astype(np.int32), right.astype(np.int32)

    def split_bias(self, bias: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        """Whole steps as two parts, one of them 0 in each channel: to add in the sums' `dtype`, and the excess.

        Quantizers give a channel of tiny weights a bias at the limit of int32, which the products would carry
        past it. So a bias beyond half the range is added later, in float32, or in int64 if the sums are kept.
        """
        large = ~(np.abs(bias.astype(np.float64)) <= largest_bias(dtype))
        wide, most = (np.int64, largest_bias(np.int64)) if self.keeps_sums else (np.float32, _FLOAT32.max)
        excess = np.nan_to_num(np.where(large, bias, 0).astype(np.float64)).clip(-most, most)
        return np.where(large, 0, bias).astype(dtype), excess.astype(wide)

    def apply(
        self, sums: Array, dtype: np.dtype[Any], bounds: Bounds, rounding: Rounding, excess: Array | int = 0
    ) -> Array:
        """int64 sums, and channels with an `excess` of bias, take the "float" stage under either rounding."""
        if self.keeps_sums:
            steps = sums + excess
        else:
            steps = (sums.astype(np.float32) + excess) * self.scales()
            if rounding == "fixed_point" and sums.dtype == np.int32:
                steps = np.where(excess != 0, steps, self._in_fixed_point(sums))
        return np.clip(self.output.round(steps, dtype), *self.output.stored_bounds(bounds, dtype))

    def _in_fixed_point(self, sums: Array) -> Array:
        left, multipliers, right = self.fixed_point()
        shifted = (sums.astype(np.int64) << left).clip(-(2**31), 2**31 - 1)
        high = (shifted * multipliers + 2**30) >> 31
        # gemmlowp's rounding shift: ties go away from zero.
        return np.asarray(np.sign(high) * ((np.abs(high) + (np.int64(1) << right >> 1)) >> right))


def largest_bias(dtype: DTypeLike) -> int:
    """That is added to sums of this type. It leaves the other half of their range for the products."""
    return 1 << 8 * np.dtype(dtype).itemsize - 2
