"""The product of two matrices that are both known only at run time. Each panel is packed just before its use."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.tasks import divide_work, for_each_panel
from ulna.backends.cpu.kernels.tiles import Tiler, for_each_tile
from ulna.core import ceil_divide, round_up
from ulna.core.sizes import hint, is_open, known
from ulna.kernels.compute import SQUARE, transposed
from ulna.kernels.evaluator import lanes_within
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import flat_offset, unravel
from ulna.loops import F32, Index, Pointer, Register

# Packing a panel costs about as much as multiplying it by this many rows.
PACKING_ROWS = 8
# Open sizes are often small, so their tiles are too.
_OPEN_VECTORS, _OPEN_TILE_ROWS, _OPEN_BLOCK_UNIT = 2, 8, 24


class DenseRows(NamedTuple):
    """Dense rows of float32."""

    start: Pointer
    stride: int
    rows: Index


Store = Callable[[Register, Register, Register, Register | None], None]
"""Takes a row, the first of some columns, their sums, and if the columns are open, how many of them exist."""


class MatrixPanels:
    """A matrix of [depth, columns], cut into panels that blocks of up to `height` rows are multiplied by.

    Where the columns are open every panel is whole, and the last one repeats some. Open rows do likewise.
    """

    def __init__(self, frame: CpuFrame, height: int, depth: int, columns: int) -> None:
        self.frame, self.k, self.lanes = frame, frame.k, frame.isa.lanes
        self.height, self.depth, self.columns = height, depth, columns
        self.tiler = Tiler(frame.isa, FLOAT)
        self.width = self.tiler.panel_width(
            height, _OPEN_VECTORS * self.lanes if is_open(columns) else columns
        )

    @property
    def pitch(self) -> int:
        """The columns, with those that fill the last panel."""
        return round_up(self.columns, self.width if is_open(self.columns) else self.lanes)

    def _present(self, column: Register) -> Register | None:
        return (self.columns - column).minimum(self.width) if is_open(self.columns) else None

    def pack(
        self, panel: Pointer, matrix: Pointer, strides: tuple[int, int], column: Register, count: int
    ) -> None:
        """`count` columns from `column` on, of a matrix with those strides along its depth and its columns."""
        k, pitch, (down, across) = self.k, round_up(count, self.lanes), strides
        source, present = matrix + column * across, self._present(column)
        if down == 1 and count >= SQUARE and known(SQUARE, self.depth):
            self._pack_turned(panel, source, across, count, present)
        elif across == 1 or not is_open(across, self.columns):
            with k.loop(self.depth) as step:
                line = source.load(step * down, count, across, present)
                panel.store(step * pitch, line.cast(F32).widened(pitch))
        else:
            with k.loop(pitch) as place, k.loop(self.depth) as step:
                own = place.minimum(k.index(count if present is None else present) - 1)
                panel.store(step * pitch + place, source.load(step * down + own * across).cast(F32))

    def _pack_turned(
        self, panel: Pointer, source: Pointer, across: int, count: int, present: Register | None
    ) -> None:
        k, pitch = self.k, round_up(count, self.lanes)
        if count < pitch:  # Whatever was left there might be subnormal, and so slow to multiply.
            with k.loop(self.depth) as step:
                panel.store(step * pitch + (pitch - self.lanes), k.literal(0, F32, self.lanes))
        with k.loop(count, step=SQUARE) as column:
            left = column.minimum(count - SQUARE)
            columns = [
                left + j if present is None else (left + j).minimum(present - 1) for j in range(SQUARE)
            ]
            starts = [source + own * across for own in columns]
            with k.loop(self.depth, step=SQUARE) as step:
                top = step.minimum(self.depth - SQUARE)
                for i, line in enumerate(transposed([start.load(top, SQUARE).cast(F32) for start in starts])):
                    panel.store((top + i) * pitch + left, line)

    def multiply(
        self,
        x: DenseRows,
        panel: Pointer,
        column: Register,
        count: int,
        store: Store,
        steps: tuple[Index, Index] | None = None,
    ) -> None:
        """The rows of `x` by the panel of `count` columns that starts at `column`.

        `steps` has the first and the count of the places along the depth to sum, if not all.
        """
        k, lanes, vectors, present = self.k, self.lanes, ceil_divide(count, self.lanes), self._present(column)
        skipped, depth = steps or (0, self.depth)
        x, panel = x._replace(start=x.start + skipped), panel + skipped * (vectors * lanes)

        def sums(rows: Sequence[Register]) -> list[Register]:
            return self.tiler.multiply(
                [x.start + row * x.stride for row in rows],
                [(depth, 1)],
                lambda step, vector: panel.load((step * vectors + vector) * lanes, lanes),
                [[k.literal(0, F32, lanes)] * len(rows)] * vectors,
            )

        def tile(first: Register, tall: int) -> None:
            rows = [
                first + i if isinstance(x.rows, int) else (first + i).minimum(x.rows - 1) for i in range(tall)
            ]
            for row, total in zip(rows, sums(rows), strict=True):
                store(row, column, total.part(0, count), present)

        if isinstance(x.rows, int):
            for_each_tile(k, x.rows, self.tiler.heights(x.rows, vectors), tile)
        else:
            with k.loop(x.rows, step=(tall := min(self.tiler.tallest(vectors), _OPEN_TILE_ROWS))) as first:
                tile(first, tall)

    def pack_all(self, matrix: Pointer, strides: tuple[int, int]) -> Pointer:
        packed = self.frame.scratch(F32, self.depth * self.pitch)
        self.for_each(lambda at, count: self.pack(packed + at * self.depth, matrix, strides, at, count))
        return packed

    def for_each(self, panel: Callable[[Register, int], None], share: Index = 0, shares: int = 1) -> None:
        """Calls `panel(first column, columns)` for one of `shares` shares of the panels."""
        k = self.k
        if not is_open(self.columns):
            for_each_panel(k, self.columns, self.width, k.index(share), shares, panel)
            return
        with k.loop(self.columns, k.index(share) * self.width, shares * self.width) as column:
            panel(column, self.width)


class RowBlocks:
    """Cuts rows into blocks of `height`. The last overlaps the one before, or if the rows are open, it is short."""

    def __init__(self, rows: Index, height: int) -> None:
        self.rows, self.height = rows, height

    def at(self, start: Register) -> tuple[Register, Index]:
        """The first row of the block that would start there, and how many it has."""
        if isinstance(self.rows, int):
            return start.minimum(self.rows - self.height), self.height
        return start, (self.rows - start).minimum(self.height)


def open_height(most: int) -> int:
    """For blocks of open rows: whole tiles, whatever their height is."""
    return max(most - most % _OPEN_BLOCK_UNIT, _OPEN_BLOCK_UNIT)


def multiply(frame: CpuFrame) -> None:
    (left, right), epilogue = frame.inputs[:2], Epilogue(frame)
    (*batch, rows, depth), columns = left.shape, right.shape[-1]
    count = ceil_divide(hint(columns), MatrixPanels(frame, hint(rows), depth, columns).width)
    most = max(64, frame.isa.level2_bytes // (8 * hint(depth)))
    height, shares = divide_work(hint(rows), most, count, hint(math.prod(batch)), frame.threads, PACKING_ROWS)
    height = open_height(min(most, 2 * height)) if is_open(rows) else height
    panels = MatrixPanels(frame, height, depth, columns)
    extents = math.prod(batch), ceil_divide(rows, height), shares
    packed = frame.scratch(F32, depth * panels.width)
    with frame.tasks(math.prod(extents)) as task:
        number, block, share = unravel(task, extents)
        first, present = RowBlocks(frame.k.index(rows) if is_open(rows) else rows, height).at(block * height)
        start = frame.input(0) + flat_offset(left, number, slice(-2)) + first * left.strides[-2]
        x = float_rows(frame, start, present, height)
        y = frame.input(1) + flat_offset(right, number, slice(-2))

        def store(row: Register, column: Register, total: Register, count: Register | None) -> None:
            epilogue.store(number * rows + first + row, column, total, count)

        def panel(column: Register, count: int) -> None:
            panels.pack(packed, y, (right.strides[-2], right.strides[-1]), column, count)
            panels.multiply(x, packed, column, count, store)

        panels.for_each(panel, share, shares)


def float_rows(frame: CpuFrame, x: Pointer, rows: Index, most: int) -> DenseRows:
    """Some rows of the first input, as float32."""
    k, depth, stride = frame.k, frame.inputs[0].shape[-1], frame.inputs[0].strides[-2]
    if x.element == F32:
        return DenseRows(x, stride, rows)
    lanes = lanes_within(depth, frame.lanes(F32))
    wide = frame.scratch(F32, most * (pitch := round_up(depth, lanes)))
    with k.loop(rows) as row, k.loop(depth, step=lanes) as index:
        count = None if depth % lanes == 0 else (depth - index).minimum(lanes)
        wide.store(row * pitch + index, x.load(row * stride + index, lanes, count=count).cast(F32))
    return DenseRows(wide, pitch, rows)
