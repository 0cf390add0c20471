"""What samples show of a tensor: the range to give it, and its mean."""

import hashlib
import math
import warnings
from collections.abc import Mapping

import numpy as np

from ulna.core import Array, InputError, Quantization, is_float

FEWEST_SAMPLES = 20


class CalibrationWarning(UserWarning):
    """The samples are unlikely to show the values that the model will meet."""


class Observer:
    """Keeps the `tail` lowest and highest values seen. With one it is min-max, and with more an exact percentile."""

    def __init__(self, tail: int, averages: bool) -> None:
        self._tail, self._averages = tail, averages
        self._highest = [np.empty(0, np.float32)] * 2
        """Of the values negated, and of the values."""
        self._total: Array | float = 0.0
        self._count = 0

    @classmethod
    def of(cls, values: int, percentile: float | None, averages: bool) -> "Observer":
        """An observer for a tensor of which that many values will be seen in all."""
        return cls(1 + math.floor(values * (100 - (percentile or 100)) / 100), averages)

    def see(self, x: Array) -> None:
        x = x.astype(np.float32, copy=False)
        low, high = x.min(initial=0), x.max(initial=0)
        if not np.isfinite([low, high]).all():
            return self.see(np.where(np.isfinite(x), x, 0))
        if self._averages:
            self._total, self._count = self._total + x, self._count + 1
        for side, (sign, extreme) in enumerate([(-1, low), (1, high)]):
            kept = self._highest[side]
            least = kept[0] if len(kept) == self._tail else 0
            if sign * extreme > least:
                beyond = [extreme] if self._tail == 1 else x[x > least] if sign > 0 else x[x < -least]
                kept = np.concatenate([kept, np.multiply(sign, beyond)])
                cut = max(len(kept) - self._tail, 0)
                self._highest[side] = np.partition(kept, cut)[cut:].copy()
        return None

    @property
    def mean(self) -> Array:
        return np.asarray(self._total / self._count, np.float32)

    @property
    def range(self) -> tuple[float, float]:
        """The range to quantize, which includes zero.

        A tensor so sparse that the percentile would leave nothing keeps its whole range.
        """
        low, high = (float(kept[0]) if len(kept) == self._tail else 0.0 for kept in self._highest)
        if low == high == 0:
            low, high = (float(kept.max(initial=0)) for kept in self._highest)
        return -low, high

    @property
    def quantization(self) -> Quantization:
        """The int8 quantization of the observed range, in which zero is exact."""
        low, high = self.range
        scale = (high - low if high - low > 1e-12 else 1) / 255
        return Quantization(scale, round(-128 - low / scale))


class SampleCheck:
    """Looks at each sample as it passes, and at the end warns of what would make the ranges wrong."""

    def __init__(self) -> None:
        self._count = self._flat = 0
        self._distinct: set[bytes] = set()

    def see(self, feed: Mapping[str, Array]) -> None:
        self._count += 1
        for name, x in feed.items():
            if is_float(x.dtype) and np.isnan(x).any():
                raise InputError(f"sample {self._count} has NaN in {name!r}; a range needs numbers")
        self._distinct.add(hashlib.sha256(b"".join(x.tobytes() for x in feed.values())).digest())
        wide = [x for x in feed.values() if x.size > 1]
        # An image of one color is as flat as a gray one.
        self._flat += bool(wide) and all(
            len(np.unique(x)) <= (3 if x.ndim > 2 and 3 in x.shape else 1) for x in wide
        )

    def warn(self) -> None:
        advice = "Give 100 or more that are like the inputs that the model will meet."
        if 2 * self._flat >= self._count:
            _warn(
                f"{self._flat} of {self._count} calibration samples are constant. Each tensor's range is what the "
                f"samples reach, and these leave most layers idle, so real inputs will be clipped. {advice}"
            )
        if len(self._distinct) < FEWEST_SAMPLES:
            found = f"there are too few calibration samples ({self._count})"
            if len(self._distinct) < self._count:
                found = f"too few of the {self._count} calibration samples differ ({len(self._distinct)})"
            _warn(
                f"{found}. Each tensor's range is what the samples reach, so other inputs may be clipped, "
                f"and their error will be more than is measured on these. {advice}"
            )


def _warn(message: str) -> None:
    warnings.warn(message, CalibrationWarning, stacklevel=4)
