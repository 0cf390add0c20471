"""Where a tensor's elements lie in memory."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ulna.core import Array, Shape, frozen
from ulna.graph import Layer, Order
from ulna.layers import Broadcast, Slice, Transpose
from ulna.layers.movement import Stretch


@dataclass(eq=False)
class Buffer:
    """A block of memory. `place` is an input's or output's position, or an offset in the arena."""

    kind: Literal["input", "output", "constant", "arena"]
    nbytes: int
    place: int = 0
    constant: Array | None = None


@frozen
class View:
    """A tensor within a buffer, counted in elements. An axis of size 1 has a stride of 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        strides = tuple(
            stride * _has_neighbors(size) for size, stride in zip(self.shape, self.strides, strict=True)
        )
        object.__setattr__(self, "strides", strides)

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> "View":
        return cls(buffer, shape, dense_strides(shape))

    @classmethod
    def unplaced(cls, shape: Shape) -> "View":
        """A dense one in no real memory, for asking what the views of a tensor would be."""
        return cls.dense(Buffer("arena", 0), shape)

    @property
    def has_dense_rows(self) -> bool:
        """Whether neighbors on the last axis are neighbors in memory."""
        return not self.shape or not _has_neighbors(self.shape[-1]) or self.strides[-1] == 1

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    def transposed(self, order: Order) -> "View":
        shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, stretches: list[Stretch]) -> "View":
        pairs = list(zip(stretches, self.strides, strict=True))
        offset = self.offset + sum(taken.start * stride for taken, stride in pairs)
        strides = tuple(taken.step * stride for taken, stride in pairs)
        return View(self.buffer, tuple(taken.count for taken in stretches), strides, offset)

    def broadcast(self, shape: Shape) -> "View":
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides can say it."""
        if 0 in shape:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        runs = self.runs()
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if left % size != 0:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def through(self, layer: Layer, shape: Shape) -> "View | None":
        """After a Transpose, a Slice, a Broadcast or a Reshape, whose output has that shape."""
        if isinstance(layer, Transpose):
            return self.transposed(layer.order)
        if isinstance(layer, Slice):
            return self.sliced(layer.stretches(self.shape))
        return self.broadcast(shape) if isinstance(layer, Broadcast) else self.reshaped(shape)

    def runs(self, axes: slice = slice(None)) -> list[tuple[int, int]]:
        """The size and stride of each axis, with neighbors merged wherever one stride covers both."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape[axes], self.strides[axes], strict=True):
            if runs and runs[-1][1] == size * stride and _has_neighbors(size):
                runs[-1] = runs[-1][0] * size, stride
            elif _has_neighbors(size):
                runs.append((size, stride))
        return runs


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * _has_neighbors(size) for axis, size in enumerate(shape))


def _has_neighbors(size: int) -> bool:
    """An open size may turn out to be 1, and its stride then does no harm."""
    return size not in (0, 1)
