"""The caches of GroupQueryAttention, which are [batch, heads, rows, size]."""

import numpy as np

from ulna import layers
from ulna.core import frozen, require
from ulna.core.sizes import maximum, shapes_agree
from ulna.importers.onnx.tensor import Tensor, concat, stack


@frozen
class Coding:
    """How rows are stored: as they are, or as multiples of a scale. Two of 4 bits share a byte, with 8 added."""

    scale: Tensor | None
    bits: int

    def encoded(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        half = 2 ** (self.bits - 1)
        steps = (x.cast(np.float32) / self._scales(self.scale, x)).unary("round").clip(-half, half - 1)
        if self.bits == 8:
            return steps.cast(np.int8)
        return (steps[..., ::2] + 8 + (steps[..., 1::2] + 8) * 16).cast(np.uint8)

    def decoded(self, x: Tensor, dtype: np.dtype[np.generic]) -> Tensor:
        if self.scale is None:
            return x
        steps = x.cast(np.float32)
        if self.bits == 4:
            high = steps.binary("floor_divide", 16)
            steps = stack([steps - high * 16, high], -1).flatten(3) - 8
        return (steps * self._scales(self.scale, steps)).cast(dtype)

    @staticmethod
    def _scales(scale: Tensor, x: Tensor) -> Tensor:
        return scale.reshape() if scale.size == 1 else scale.reshape(x.shape[1], 1, x.shape[3])


def grown(past: Tensor | None, new: Tensor, length: int) -> Tensor:
    """With zeros after it, to that length at least."""
    past = new[:, :, :0] if past is None else past
    batch, heads, _, size = new.shape
    require(
        past.rank == 4 and shapes_agree((*past.shape[:2], past.shape[3]), (batch, heads, size)),
        f"its cache is {list(past.shape)}; it needs to be [{batch}, {heads}, length, {size}]",
    )
    return concat([past, new.full((batch, heads, maximum(length - past.shape[2], 0), size))], 2)


def with_rows(cache: Tensor, new: Tensor, positions: Tensor) -> Tensor:
    """With the new rows at their [batch, time] positions."""
    places = positions.reshape(new.shape[0], 1, new.shape[2], 1).broadcast(*new.shape)
    return cache.apply(layers.ScatterElements(2), places, new)


@frozen
class Sliding:
    """A cache of `room` rows that had `start` tokens, and comes to have `end`. Both of those are [batch, 1].

    It drops its oldest rows whenever it is full, as many at once as the window can spare.
    """

    room: int
    window: int
    start: Tensor
    end: Tensor

    def _positions(self, tokens: Tensor) -> Tensor:
        """Of its rows, once it has had so many tokens."""
        require(
            0 < self.window <= self.room, f"its cache has {self.room} rows, for a window of {self.window}"
        )
        spare = self.room - self.window + 1
        drops = ((tokens - self.room).binary("maximum", 0) + (spare - 1)) / spare
        return drops * spare + tokens.arange(self.room)

    def key_positions(self, time: int) -> Tensor:
        """For the past's rows and then the new ones. A row that is not in use lies beyond any query."""
        old = self._positions(self.start)
        return concat([old.where(old < self.start, np.iinfo(np.int32).max), self.start + old.arange(time)], 1)

    def present(self, both: Tensor) -> Tensor:
        """Given the past's rows and then the new ones."""
        wanted, oldest = self._positions(self.end), self._positions(self.start)[:, :1]
        sources = (wanted - oldest).where(wanted < self.start, wanted - self.start + self.room)
        return both.apply(layers.Gather(2, 1), sources.clip(0, both.shape[2] - 1))
