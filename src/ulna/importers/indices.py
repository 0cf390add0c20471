"""NumPy's basic indexing, which every format's slices come down to."""

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeVar

from ulna.core import Shape, frozen, require
from ulna.layers import Slice
from ulna.layers.movement import Stretch

T = TypeVar("T")
Entry = int | slice | EllipsisType | None
Index = Entry | tuple[Entry, ...]


def resolve(shape: Shape, index: Index) -> tuple[Slice | None, Shape]:
    """What `x[index]` takes of a tensor of that shape, or None for all of it; and the result's shape."""
    slices: list[slice] = []
    sizes: list[int] = []
    for entry in _spelled_out(shape, index if isinstance(index, tuple) else (index,)):
        if entry is None:
            sizes.append(1)
            continue
        axis = len(slices)
        if isinstance(entry, slice):
            require(entry.step != 0, "a step is 0")
            sizes.append(Stretch.of(shape[axis], entry).count)
            slices.append(entry)
        else:
            require(
                -shape[axis] <= entry < shape[axis], f"index {entry} is outside axis {axis} of {list(shape)}"
            )
            slices.append(slice(entry, entry + 1 if entry >= 0 or entry < -1 else None))
    layer = Slice.of(shape, *slices)
    return None if layer == Slice.of(shape) else layer, tuple(sizes)


def _spelled_out(shape: Shape, entries: Sequence[T | EllipsisType]) -> list[T | slice]:
    """With an entry for each axis. An ellipsis takes up those that no entry names, and is implied at the end."""
    named = [entry for entry in entries if not isinstance(entry, EllipsisType)]
    spare = len(shape) - sum(entry is not None for entry in named)
    require(spare >= 0 and len(entries) - len(named) <= 1, f"{len(entries)} ranges do not fit {list(shape)}")
    at = [*entries, ...].index(...)
    return [*named[:at], *[slice(None)] * spare, *named[at:]]


@frozen
class Masks:
    """The masks of TensorFlow's strided slice, which TFLite and Arm NN took over. Each has a bit for each range."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink: int

    def index(
        self, shape: Shape, begins: Sequence[T], ends: Sequence[T], strides: Sequence[int]
    ) -> tuple[T | int | slice | None, ...]:
        """The ranges as an index with no ellipsis."""
        require(len(begins) == len(ends) == len(strides), "it needs as many begins as ends and strides")
        require(all(strides), "a stride is 0")

        def entry(number: int) -> T | int | slice | EllipsisType | None:
            if self.ellipsis >> number & 1:
                return ...
            if self.new_axis >> number & 1:
                return None
            if self.shrink >> number & 1:
                return 0 if self.begin >> number & 1 else begins[number]
            first = None if self.begin >> number & 1 else begins[number]
            return slice(first, None if self.end >> number & 1 else ends[number], strides[number])

        return tuple(_spelled_out(shape, [entry(number) for number in range(len(strides))]))
