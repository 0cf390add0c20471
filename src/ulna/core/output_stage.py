"""How a quantized product's sums become its output, defined so exactly that every backend gives the same bytes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ulna.core.quantization import Bounds, Quantization, Rounding
from ulna.core.types import Array

_FLOAT32 = np.finfo(np.float32)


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
        if not large.any():
            return bias.astype(dtype), np.zeros(bias.shape, wide)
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
