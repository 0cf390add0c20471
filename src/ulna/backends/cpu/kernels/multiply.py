"""The product of two matrices that are both known only at run time. Each panel is packed just before its use."""

import math
from collections.abc import Callable

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.image import for_each_vector
from ulna.backends.cpu.kernels.tiles import Tiler, divide_work, for_each_panel, for_each_tile
from ulna.core import ceil_divide, round_up
from ulna.kernels.compute import SQUARE, transposed
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import flat_offset, unravel
from ulna.loops import F32, Pointer, Register

# Packing a panel costs about as much as multiplying it by this many rows.
PACKING_ROWS = 8

Store = Callable[[Register, Register, Register], None]
"""Takes a row, the first of some columns, and their sums."""


class MatrixPanels:
    """A matrix of [depth, columns], cut into panels that blocks of `height` rows are multiplied by."""

    def __init__(self, frame: CpuFrame, height: int, depth: int, columns: int) -> None:
        self.frame, self.k, self.lanes = frame, frame.k, frame.isa.lanes
        self.height, self.depth, self.columns = height, depth, columns
        self.tiler = Tiler(frame.isa, FLOAT)
        self.width = self.tiler.panel_width(height, columns)

    def pack(self, panel: Pointer, source: Pointer, strides: tuple[int, int], count: int) -> None:
        """`count` columns, from a matrix with those strides along its depth and its columns."""
        k, pitch, (down, across) = self.k, round_up(count, self.lanes), strides
        if down != 1 or min(count, self.depth) < SQUARE:
            with k.loop(self.depth) as step:
                panel.store(step * pitch, source.load(step * down, count, across).cast(F32).widened(pitch))
            return
        if count < pitch:  # Whatever was left there might be subnormal, and so slow to multiply.
            with k.loop(self.depth) as step:
                panel.store(step * pitch + (pitch - self.lanes), k.literal(0, F32, self.lanes))
        with k.loop(count, step=SQUARE) as column, k.loop(self.depth, step=SQUARE) as step:
            left, top = column.minimum(count - SQUARE), step.minimum(self.depth - SQUARE)
            square = [source.load((left + j) * across + top, SQUARE).cast(F32) for j in range(SQUARE)]
            for i, line in enumerate(transposed(square)):
                panel.store((top + i) * pitch + left, line)

    def multiply(
        self, x: Pointer, stride: int, panel: Pointer, column: Register, count: int, store: Store
    ) -> None:
        """The rows of `x` by the panel of `count` columns that starts at `column`."""
        k, lanes, vectors = self.k, self.lanes, ceil_divide(count, self.lanes)

        def tile(row: Register, tall: int) -> None:
            sums = self.tiler.multiply(
                [x + (row + i) * stride for i in range(tall)],
                [(self.depth, 1)],
                lambda step, vector: panel.load((step * vectors + vector) * lanes, lanes),
                [[k.literal(0, F32, lanes)] * tall] * vectors,
            )
            for i, total in enumerate(sums):
                store(row + i, column, total.part(0, count))

        for_each_tile(k, self.height, self.tiler.heights(self.height, vectors), tile)

    def pack_all(self, source: Pointer, strides: tuple[int, int]) -> Pointer:
        packed = self.frame.scratch(F32, self.depth * round_up(self.columns, self.lanes))
        self._each(
            lambda at, count: self.pack(packed + at * self.depth, source + at * strides[1], strides, count)
        )
        return packed

    def multiply_all(self, x: Pointer, stride: int, packed: Pointer, store: Store) -> None:
        self._each(lambda at, count: self.multiply(x, stride, packed + at * self.depth, at, count, store))

    def _each(self, panel: Callable[[Register, int], None]) -> None:
        for_each_panel(self.k, self.columns, self.width, self.k.index(0), 1, panel)


def multiply(frame: CpuFrame) -> None:
    (left, right), epilogue = frame.inputs[:2], Epilogue(frame)
    (*batch, rows, depth), columns = left.shape, right.shape[-1]
    count = ceil_divide(columns, MatrixPanels(frame, rows, depth, columns).width)
    most = max(64, frame.isa.level2_bytes // (8 * depth))
    height, shares = divide_work(rows, most, count, math.prod(batch), frame.threads, PACKING_ROWS)
    panels = MatrixPanels(frame, height, depth, columns)
    extents = math.prod(batch), ceil_divide(rows, height), shares
    packed = frame.scratch(F32, depth * panels.width)
    with frame.tasks(math.prod(extents)) as task:
        number, block, share = unravel(task, extents)
        first = (block * height).minimum(rows - height)
        x = frame.input(0) + flat_offset(left, number, slice(-2)) + first * left.strides[-2]
        x, stride = float_rows(frame, x, height)
        y = frame.input(1) + flat_offset(right, number, slice(-2))

        def store(row: Register, column: Register, total: Register) -> None:
            epilogue.store(number * rows + first + row, column, total)

        def panel(column: Register, count: int) -> None:
            panels.pack(packed, y + column * right.strides[-1], (right.strides[-2], right.strides[-1]), count)
            panels.multiply(x, stride, packed, column, count, store)

        for_each_panel(frame.k, columns, panels.width, share, shares, panel)


def float_rows(frame: CpuFrame, x: Pointer, rows: int) -> tuple[Pointer, int]:
    """Rows of the first input as float32, and their stride."""
    depth, stride = frame.inputs[0].shape[-1], frame.inputs[0].strides[-2]
    if x.element == F32:
        return x, stride
    wide = frame.scratch(F32, rows * depth)
    with frame.k.loop(rows) as row:

        def widen(index: Register, lanes: int) -> None:
            wide.store(row * depth + index, x.load(row * stride + index, lanes).cast(F32))

        for_each_vector(frame, depth, frame.lanes(F32), widen)
    return wide, depth
