"""Quantized arithmetic, defined so exactly that every backend gives the same bytes."""

import math
from typing import Any, Literal

import numpy as np

from ulna.core.errors import ModelError, require
from ulna.core.limits import limits
from ulna.core.records import frozen
from ulna.core.types import Array, ArrayLike, Shape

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
        if not (scales.size and valid.all()):  # Printing an array is slow.
            raise ModelError(f"scales must be positive and finite, not {scales[~valid][:4]}")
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

    def block(self, shape: Shape) -> Shape:
        """The part of such a tensor that shares each scale."""
        return tuple(1 if axis == self.axis else size for axis, size in enumerate(shape))

    def center(self, stored: Array) -> Array:
        """The stored values less their zero points, as integers that cannot overflow."""
        wide = np.int32 if stored.dtype.itemsize < 4 else np.int64
        return stored.astype(wide) - self.spread(stored.ndim)[1]

    def has_byte_levels(self, stored: Array) -> bool:
        """Whether the stored values are bytes, and fit int8 once their zero points are taken away."""
        if stored.dtype.itemsize > 1 or not stored.size:
            return False
        if stored.dtype == np.int8 and not any(self.zero_points):
            return True
        others = tuple(axis for axis in range(stored.ndim) if axis != self.axis)
        low, high = (self.center(extreme(others, keepdims=True)) for extreme in (stored.min, stored.max))
        return bool(low.min() >= -128 and high.max() <= 127)

    def levels(self, stored: Array) -> Array:
        """As `center`, in int8, for values that `has_byte_levels`."""
        zero_points = self.spread(stored.ndim)[1].astype(np.int8)
        return stored.view(np.int8) - zero_points if zero_points.any() else stored.view(np.int8)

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
