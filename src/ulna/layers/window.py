"""The geometry that convolution and pooling share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ulna.core import Array, Shape, ceil_divide, frozen, require
from ulna.core.sizes import as_size, maximum
from ulna.layers.checks import require_within_limits

Steps = int | tuple[int, ...]
"""One number for every spatial axis, or one for each."""
Pairs = tuple[tuple[int, int], ...]
"""(before, after) for each axis."""
Padding = Literal["valid", "same"] | Pairs
"""Of the spatial axes. "same" puts an odd pixel after."""


@frozen
class Window:
    """A window that slides over the axes between a tensor's batch axes and its channels."""

    size: Shape = ()
    stride: Shape = ()
    dilation: Shape = ()
    padding: Pairs = ()

    @classmethod
    def over(cls, shape: Shape, size: Steps, stride: Steps, dilation: Steps, padding: Padding) -> "Window":
        """Checks and resolves a layer's parameters, for an input of [batch, *spatial, channels]."""
        require(
            len(shape) >= 3, f"the input is {list(shape)}; it needs a batch axis, spatial axes and channels"
        )
        extents = shape[1:-1]
        window = cls(
            for_each_axis("size", size, len(extents)),
            for_each_axis("stride", stride, len(extents)),
            for_each_axis("dilation", dilation, len(extents)),
        )
        if isinstance(padding, str):
            require(padding in ("same", "valid"), f"the padding is {padding!r}, not 'same', 'valid' or pairs")
            totals = window.shortfall(extents) if padding == "same" else [0] * len(extents)
            padding = tuple((total // 2, total - total // 2) for total in totals)
        pairs = tuple((as_size(before), as_size(after)) for before, after in padding)
        require(
            len(pairs) == len(extents) and all(amount >= 0 for pair in pairs for amount in pair),
            f"the padding is {list(pairs)}; it needs {len(extents)} pairs that are not negative",
        )
        return replace(window, padding=pairs)

    def fitting(self, shape: Shape) -> "Window":
        """Itself, if it has a position in an input of that shape."""
        padded = self.padded(shape[1:-1])
        require_within_limits((shape[0], *padded, shape[-1]), np.uint8)
        require(
            all(extent >= span for extent, span in zip(padded, self.reach, strict=True)),
            f"a window of {list(self.reach)} does not fit in {list(padded)}",
        )
        return self

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def reach(self) -> Shape:
        """The size with its dilation."""
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True))

    @property
    def pads(self) -> bool:
        """Whether it has padding, in any run."""
        return any(pair != (0, 0) for pair in self.padding)

    def shortfall(self, extents: Sequence[int]) -> Shape:
        """The padding that each axis needs in all, for a position at every stride of the input."""
        return tuple(
            maximum(0, (ceil_divide(extent, step) - 1) * step + span - extent)
            for extent, step, span in zip(extents, self.stride, self.reach, strict=True)
        )

    def padded(self, extents: Sequence[int]) -> Shape:
        return tuple(extent + sum(pair) for extent, pair in zip(extents, self.padding, strict=True))

    def positions(self, extents: Sequence[int]) -> Shape:
        """The spatial shape of the output."""
        return tuple(
            (extent - span) // step + 1
            for extent, span, step in zip(self.padded(extents), self.reach, self.stride, strict=True)
        )

    def taps(self) -> Iterator[Shape]:
        """Each position within the window."""
        return itertools.product(*map(range, self.size))

    def slide(self, x: Array, fill: Any) -> Iterator[tuple[Shape, Array]]:
        """Each tap, and what it sees of `x` at all the window's positions."""
        positions = self.positions(x.shape[1:-1])
        x = np.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        for tap in self.taps():
            seen = (
                slice(index * gap, index * gap + (count - 1) * step + 1, step)
                for index, gap, count, step in zip(tap, self.dilation, positions, self.stride, strict=True)
            )
            yield tap, x[:, *seen]


def for_each_axis(name: str, steps: Steps, rank: int) -> Shape:
    each = (int(steps),) * rank if isinstance(steps, int | np.integer) else tuple(map(int, steps))
    require(
        len(each) == rank and all(0 < step < 2**31 for step in each),
        f"the {name} is {steps}; it needs {rank} positive numbers",
    )
    return each
