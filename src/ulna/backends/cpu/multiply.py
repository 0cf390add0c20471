"""The product of two matrices that are both known only at run time. Each panel is packed just before its use."""

import math

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.image import for_each_vector
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.tiles import Tiler, divide_work, for_each_panel, for_each_tile
from ulna.core import ceil_divide
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import flat_offset, unravel
from ulna.loops import F32, Pointer, Value

# Packing a panel costs about as much as multiplying it by this many rows.
PACKING_ROWS = 8


def multiply(frame: CpuFrame) -> None:
    (*batch, rows, depth), columns = frame.inputs[0].shape, frame.inputs[1].shape[-1]
    panels = ceil_divide(columns, Tiler(frame.isa, FLOAT).panel_width(rows, columns))
    most = max(64, frame.isa.level2_bytes // (8 * depth))
    height, shares = divide_work(rows, most, panels, math.prod(batch), frame.threads, PACKING_ROWS)
    extents = math.prod(batch), ceil_divide(rows, height), shares
    with frame.tasks(math.prod(extents)) as task:
        number, block, share = unravel(task, extents)
        multiply_block(frame, number, (block * height).minimum(rows - height), height, share, shares)


def multiply_block(
    frame: CpuFrame, number: Value, first: Value, height: int, share: Value, shares: int
) -> None:
    """Of the matrix with that number: `height` rows from `first`, for one share of the columns."""
    k, lanes, (left, right) = frame.k, frame.isa.lanes, frame.inputs[:2]
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    tiler, epilogue = Tiler(frame.isa, FLOAT), Epilogue(frame)
    width = tiler.panel_width(rows, columns)
    packed = frame.scratch(F32, depth * width)
    x = frame.input(0) + flat_offset(left, number, slice(-2)) + first * left.strides[-2]
    x, row_stride = (x, left.strides[-2]) if x.element == F32 else (_widened(frame, x, height), depth)
    y = frame.input(1) + flat_offset(right, number, slice(-2))

    def panel(column: Value, count: int) -> None:
        vectors = ceil_divide(count, lanes)
        with k.loop(depth) as step:
            line = y.load(step * right.strides[-2] + column * right.strides[-1], count, right.strides[-1])
            packed.store(step * (vectors * lanes), line.cast(F32).widened(vectors * lanes))

        def tile(row: Value, tall: int) -> None:
            sums = tiler.multiply(
                [x + (row + i) * row_stride for i in range(tall)],
                [(depth, 1)],
                lambda step, vector: packed.load((step * vectors + vector) * lanes, lanes),
                [[k.literal(0, F32, lanes)] * tall] * vectors,
            )
            for i, total in enumerate(sums):
                epilogue.store(number * rows + first + row + i, column, total.part(0, count))

        for_each_tile(k, height, tiler.heights(height, vectors), tile)

    for_each_panel(k, columns, width, share, shares, panel)


def _widened(frame: CpuFrame, x: Pointer, rows: int) -> Pointer:
    """Rows of float16 as dense float32."""
    depth, stride = frame.inputs[0].shape[-1], frame.inputs[0].strides[-2]
    wide = frame.scratch(F32, rows * depth)
    with frame.k.loop(rows) as row:

        def widen(index: Value, lanes: int) -> None:
            wide.store(row * depth + index, x.load(row * stride + index, lanes).cast(F32))

        for_each_vector(frame, depth, frame.lanes(F32), widen)
    return wide
