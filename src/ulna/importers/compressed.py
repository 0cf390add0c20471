"""What the importers share in keeping weights compressed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ulna.core import Array, ModelError, Shape, ceil_divide
from ulna.core.budget import current_budget
from ulna.core.errors import WeightsError
from ulna.graph import Graph, Value
from ulna.layers import Decompress, Gather
from ulna.layers.compressed import WEIGHTS_AT_ONCE, packed, unpacked


class Codes:
    """Integers of 2, 4 or 8 bits as files store them: one run of bytes, with nothing between the rows."""

    def __init__(self, data: Array, shape: Shape, bits: int, signed: bool) -> None:
        self.data, self.shape, self.bits, self.signed = data, shape, bits, signed

    def _lines(self, start: int, stop: int) -> Array:
        """Those rows of a matrix, with a byte for each code."""
        width, each = self.shape[1], 8 // self.bits
        first, skipped = divmod(start * width, each)
        levels = unpacked(self.data[first : ceil_divide(stop * width, each)], self.bits)
        return levels[skipped : skipped + (stop - start) * width].reshape(stop - start, width)

    def _spans(self) -> list[tuple[int, int]]:
        """Rows to take at once. They are a multiple of 64, so they fill whole bytes of a column."""
        step = ceil_divide(WEIGHTS_AT_ONCE, 64 * max(self.shape[1], 1)) * 64
        return [(start, min(start + step, self.shape[0])) for start in range(0, self.shape[0], step)]

    def _new(self, rows: int, depth: int) -> Array:
        current_budget().spend(rows * ceil_divide(depth * self.bits, 8))
        return np.empty((rows, ceil_divide(depth * self.bits, 8)), np.uint8)

    @cached_property
    def rows(self) -> Array:
        """A matrix as the codes of a `Compressed` layer. It is a view, if its rows are whole bytes."""
        if self.shape[1] * self.bits % 8 == 0:
            return self.data.reshape(self.shape[0], self.shape[1] * self.bits // 8)
        codes = self._new(*self.shape)
        for start, stop in self._spans():
            codes[start:stop] = packed(self._lines(start, stop), self.bits)
        return codes

    @cached_property
    def columns(self) -> Array:
        """The `rows` of its transpose."""
        codes = self._new(*self.shape[::-1])
        for start, stop in self._spans():
            own = packed(self._lines(start, stop).T, self.bits)
            codes[:, start * self.bits // 8 :][:, : own.shape[1]] = own
        return codes


@contextmanager
def checking_weights(*parts: Value) -> Iterator[None]:
    """Goes round checks of those alone. If they are constant, a fault is raised at load even where axes are open."""
    try:
        yield
    except ModelError as error:
        if any(part.constant is None for part in parts):
            raise
        raise WeightsError(str(error)) from None


def looked_up(graph: Graph, layer: Decompress, parts: list[Value], indices: Value) -> Value:
    """Some rows of a compressed table. Only they become floats."""
    with checking_weights(*parts):
        layer.infer(*(part.info for part in parts))
    return graph.add(layer, *(graph.add(Gather(), part, indices) for part in parts))
