"""Which pixels to read, and with what weights, for positions that are known only at run time."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from ulna.core import Shape
from ulna.core.sizes import equal, maximum
from ulna.importers.onnx.tensor import Tensor
from ulna.layers.resize import cubic_far, cubic_near
from ulna.layers.window import Window

Taps = list[tuple[Tensor, Tensor]]
"""Along one axis, the pixels that positions read, and the weights."""

MODES: dict[str, Literal["nearest", "linear", "cubic"]] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda x: x.unary("floor"),
    "ceil": lambda x: x.unary("ceil"),
    "round_up": lambda x: (x + 0.5).unary("floor"),
    "round_down": lambda x: (x - 0.5).unary("ceil"),
    "even": lambda x: x.unary("round"),
}


def spaced(start: Tensor, end: Tensor, count: int, extent: int) -> Tensor:
    """Positions from one fraction of an axis to another."""
    if equal(count, 1):
        return (start + end) * (start.like(extent - 1) * 0.5)
    offsets = start.arange(count, start.dtype) * (end - start) * (extent - 1) / (count - 1)
    return start * (extent - 1) + offsets


def tap_coordinates(like: Tensor, window: Window, extents: Shape) -> list[Tensor]:
    """For each axis, where each tap of a sliding window lies on it, as [taps, positions]."""
    positions, coordinates = window.positions(extents), []
    for axis, (before, _) in enumerate(window.padding):
        taps, starts = (
            (like.arange(shape[axis], np.int64) * step).along(axis, window.rank).broadcast(*shape).flatten()
            for shape, step in ((window.size, window.dilation[axis]), (positions, window.stride[axis]))
        )
        coordinates.append(taps.unsqueeze(1) + (starts - before))
    return coordinates


def taps_at(positions: Tensor, mode: str, nearest: str = "even", cubic: float = -0.75) -> Taps:
    """The pixels are floats, and may lie outside the image."""
    if mode == "nearest":
        return [(_ROUNDINGS[nearest](positions), positions.like(1))]
    below = positions.unary("floor")
    past = positions - below
    if mode == "linear":
        return [(below, 1 - past), (below + 1, past)]
    weights = (
        cubic_far(past + 1, cubic),
        cubic_near(past, cubic),
        cubic_near(1 - past, cubic),
        cubic_far(2 - past, cubic),
    )
    return [(below + offset, weight) for offset, weight in enumerate(weights, -1)]


def within(taps: Taps, extent: int, padding: str, corners: bool = False) -> Taps:
    """Brings each pixel inside the image, as an integer."""
    inside = []
    for pixel, weight in taps:
        if padding == "zeros":
            weight = weight.where((pixel >= 0) & (pixel < extent), 0)
        elif padding == "reflection":
            period = maximum(2 * (extent - corners), 1)
            pixel = pixel.binary("floor_modulo", period)
            pixel = pixel.binary("minimum", (period - (not corners)) - pixel)
        inside.append((pixel.cast(np.int32).clip(0, extent - 1), weight))
    return inside


def total(terms: Iterator[Tensor]) -> Tensor:
    return reduce(add, terms)
