"""Attention, a few rows at a time.

The scores grow with the square of a sequence's length. This way they never leave the cache. A task packs its keys and
values once, for all its rows. With very few rows, as for a decoder's token, it reads them where they lie.
"""

import math

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.kernels.multiply import (
    PACKING_ROWS,
    Matrix,
    MatrixPanels,
    RowBlocks,
    float_rows,
    open_height,
)
from ulna.backends.cpu.kernels.tasks import divide_work
from ulna.core import ceil_divide, round_up
from ulna.core.sizes import hint, is_open
from ulna.kernels.evaluator import fold, lanes_within
from ulna.kernels.formula import Scores
from ulna.kernels.frame import flat_offset, unravel
from ulna.loops import F32, Index, Pointer, Register, join
from ulna.loops.mathematics import decay
from ulna.primitives import Attention

# A panel of keys stays in the first cache for this many rows, and their scores in the second.
_LEAST_ROWS, _MOST_ROWS = 24, 96
_FEW_ROWS = 3
"""Up to here, packing the keys would take longer than multiplying by them."""
_LONGEST_HELD, _MOST_HELD_VECTORS = 256, 8
_PREFETCHED_KEYS = 16


def attention(frame: CpuFrame) -> None:
    primitive, k = frame.node.layer, frame.k
    assert isinstance(primitive, Attention)
    *batch, rows, _ = primitive.scores
    share = divide_work(hint(rows), hint(rows), 1, hint(math.prod(batch)), frame.threads, 2 * PACKING_ROWS)[0]
    extents = math.prod(batch), ceil_divide(hint(rows), share)
    with frame.tasks(math.prod(extents)) as task:
        number, part = unravel(task, extents)
        head = _Head(frame, primitive, number)
        if is_open(rows):
            first, stop = (k.index(rows) * edge // extents[1] for edge in (part, part + 1))
        else:
            stop = (first := (part * share).minimum(rows - share)) + share
        if is_open(head.depth, head.columns) or max(head.depth, head.columns) > _LONGEST_HELD:
            head.by_tiles(first, stop - first if is_open(rows) else share)
        elif is_open(rows):
            with k.when(k.index(rows) <= _FEW_ROWS):
                head.row_by_row(first, stop)
            with k.otherwise():
                head.by_tiles(first, stop - first)
        elif rows <= _FEW_ROWS:
            head.row_by_row(first, stop)
        else:
            head.by_tiles(first, share)


class _Head:
    """One matrix of the batch."""

    def __init__(self, frame: CpuFrame, primitive: Attention, number: Register) -> None:
        self.frame, self.k, self.number, self.guarded = frame, frame.k, number, primitive.guarded
        self.scores, (keys, values) = Scores(frame), frame.inputs[1:3]
        self.length, self.depth, self.columns = *keys.shape[-2:], values.shape[-1]
        self.queries, self.keys, self.values, self.output = (
            frame.tensor(at) + flat_offset(view, number, slice(-2))
            for at, view in (*enumerate(frame.inputs[:3]), (len(frame.inputs), frame.outputs[0]))
        )
        self.query_stride, self.key_stride, self.value_stride = (x.strides[-2] for x in frame.inputs[:3])

    def by_tiles(self, start: Register, rows: Index) -> None:
        frame, k, lanes = self.frame, self.k, self.frame.lanes(F32)
        most = min(max(frame.isa.level2_bytes // (32 * hint(self.length)), _LEAST_ROWS), _MOST_ROWS)
        height = ceil_divide(rows, ceil_divide(rows, most)) if isinstance(rows, int) else open_height(most)
        by_key = MatrixPanels(frame, height, self.depth, self.length)
        by_column = MatrixPanels(frame, height, self.length, self.columns)
        pitch = round_up(by_key.pitch, lanes) + lanes * is_open(self.length)
        weights, sums = frame.scratch(F32, height * pitch), frame.scratch(F32, height)
        packed_keys = by_key.pack_all(self.keys, (1, self.key_stride))
        packed_values = by_column.pack_all(self.values, (self.value_stride, 1))
        with k.loop(rows, step=height) as block:
            first, present = RowBlocks(rows, height).at(block)
            first += start

            def keep(row: Register, column: Register, products: Register, count: Register | None) -> None:
                weights.store(
                    row * pitch + column, self.scores.at(self.number, first + row, column, products, count)
                )

            def store(row: Register, column: Register, total: Register, count: Register | None) -> None:
                self._store(first + row, column, total, sums.load(row), count)

            queries = float_rows(frame, self.queries + first * self.query_stride, present, height)
            by_key.multiply_all(queries, packed_keys, keep)
            with k.loop(present) as row:
                sums.store(row, self._exponentiate(weights + row * pitch))
            by_column.multiply_all(Matrix(weights, pitch, present), packed_values, store)

    def row_by_row(self, first: Register, stop: Register) -> None:
        """Reading the keys and the values takes longest, so it asks for them ahead."""
        k, lanes = self.k, lanes_within(self.length, self.frame.isa.lanes)
        weights = self.frame.scratch(F32, self.length + 2 * self.frame.lanes(F32))
        with k.loop(stop, first) as row:
            query = self._vectors(self.queries + row * self.query_stride, 0, self.depth)
            with k.loop(self.length) as key:
                pairs = zip(
                    query, self._vectors(self.keys + key * self.key_stride, 0, self.depth), strict=True
                )
                self._prefetch(self.keys, key, self.key_stride, self.depth)
                by_width: dict[int, Register] = {}
                for x, y in pairs:
                    by_width[x.lanes] = x.multiply_add(y, by_width[x.lanes]) if x.lanes in by_width else x * y
                weights.store(key, fold("sum", join([fold("sum", x) for x in by_width.values()])))
            with k.loop(self.length, step=lanes) as key:
                count = None if self.length % lanes == 0 else (self.length - key).minimum(lanes)
                weights.store(
                    key, self.scores.at(self.number, row, key, weights.load(key, lanes, count=count), count)
                )
            divisor = self._exponentiate(weights)
            for column in range(0, self.columns, width := _MOST_HELD_VECTORS * self.frame.isa.lanes):
                self._store(
                    row,
                    k.index(column),
                    self._mix(weights, column, min(width, self.columns - column)),
                    divisor,
                )

    def _vectors(self, line: Pointer, start: int, count: int) -> list[Register]:
        lanes = self.frame.isa.lanes
        return [line.load(start + at, min(lanes, count - at)).cast(F32) for at in range(0, count, lanes)]

    def _prefetch(self, matrix: Pointer, key: Register, stride: int, count: int) -> None:
        for at in range(0, count, 64 // matrix.element.bytes):
            matrix.prefetch((key + _PREFETCHED_KEYS) * stride + at)

    def _mix(self, weights: Pointer, column: int, count: int) -> Register:
        """The weighted sum of the values, in some of their columns."""
        k, lanes = self.k, self.frame.isa.lanes
        totals = [k.variable(k.literal(0, F32, min(lanes, count - at))) for at in range(0, count, lanes)]
        with k.loop(self.length) as key:
            weight, line = weights.load(key), self.values + key * self.value_stride
            self._prefetch(self.values + column, key, self.value_stride, count)
            for total, x in zip(totals, self._vectors(line, column, count), strict=True):
                total.value = x.multiply_add(weight, total.value)
        return join([total.value for total in totals])

    def _store(
        self,
        row: Register,
        column: Register,
        total: Register,
        divisor: Register,
        count: Register | None = None,
    ) -> None:
        mean = total / divisor
        mean = divisor.is_nan().select(0, mean) if self.guarded else mean
        mean = divisor.equal(0).select(0, mean) if is_open(self.length) else mean  # There are no keys.
        place = row * self.frame.outputs[0].strides[-2] + column
        self.output.store(place, mean.cast(self.output.element), count=count)

    def _exponentiate(self, row: Pointer) -> Register:
        """Replaces the scores by their exponentials, less the largest, and gives the sum. A NaN reaches that."""
        k, lanes, length = self.k, self.frame.lanes(F32), self.length
        if padding := lanes if is_open(length) else -length % lanes:
            row.store(length, k.literal(-math.inf, F32, padding))
        tops = k.variable(k.literal(-math.inf, F32, lanes))
        with k.loop(length, step=lanes) as index:
            x = row.load(index, lanes)
            tops.value = (x > tops.value).select(x, tops.value)
        top, total = fold("max", tops.value), k.variable(k.literal(0, F32, lanes))
        with k.loop(length, step=lanes) as index:
            weights = decay(row.load(index, lanes) - top)
            row.store(index, weights)
            total.value += weights
        return fold("sum", total.value)
