"""How an image's pixels become the values that a model takes."""

from typing import Any

import numpy as np

from ulna.core.errors import InputError
from ulna.core.records import frozen


@frozen
class PixelScaling:
    """The model takes (pixel - mean) / std, for pixels of 0 to 255.

    `mean` and `std` each have one number, or one for each channel in the model's order.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    def __init__(self, mean: Any = 0, std: Any = 1, bgr: bool = False) -> None:
        means, stds = _numbers("mean", mean), _numbers("std", std)
        if not all(stds):
            raise InputError(f"std is {std}; it needs to be finite, and not 0")
        vars(self).update(mean=means, std=stds, bgr=bool(bgr))

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:g}" for x in numbers) for numbers in (self.mean, self.std))
        return f"(pixel - {mean}) / {std}"

    @classmethod
    def onto(cls, black: Any, white: Any) -> "PixelScaling":
        """The scaling that takes 0 to `black` and 255 to `white`."""
        std = 255 / np.subtract(white, black)
        return cls(0 - black * std, std)

    @property
    def extent(self) -> tuple[float, float]:
        """The lowest and the highest value that any channel can take."""
        ends = (np.array([[0], [255]]) - self.mean) / self.std
        return float(ends.min()), float(ends.max())

    def blue_first(self) -> "PixelScaling":
        """The same for a model that takes BGR: each color keeps its own mean and std."""
        mean, std = (numbers[2::-1] + numbers[3:] for numbers in (self.mean, self.std))
        return PixelScaling(mean, std, bgr=True)


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    """Equal numbers become one, which suits any number of channels."""
    try:
        numbers = np.asarray(given, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"{name} is {given!r:.60}; it needs to be one or more finite numbers")
    return tuple((numbers[:1] if (numbers == numbers[0]).all() else numbers).tolist())


USUAL_SCALINGS = {
    "-1..1": PixelScaling.onto(-1, 1),
    "0..1": PixelScaling.onto(0, 1),
    "0..255": PixelScaling.onto(0, 255),
    "imagenet": PixelScaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
"""By the names that `--pixels` takes."""
