"""Attention, a few rows at a time.

The scores grow with the square of a sequence's length. This way they never leave the cache. A task packs its keys and
values once, for all its rows. With very few rows, as for a decoder's token, it reads them where they lie.
Heads that share their keys and values are a group, and one task takes several of its members.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.kernels.multiply import (
    PACKING_ROWS,
    DenseRows,
    MatrixPanels,
    RowBlocks,
    float_rows,
    open_height,
)
from ulna.backends.cpu.kernels.tasks import divide_work
from ulna.core import ceil_divide, round_up
from ulna.core.sizes import hint, is_open, known
from ulna.kernels.evaluator import fold, lanes_within
from ulna.kernels.frame import flat_offset, unravel
from ulna.kernels.scores import HIDDEN, Scores
from ulna.loops import F32, I32, Index, Pointer, Register, join
from ulna.loops.mathematics import decay
from ulna.primitives import Attention

# A panel of keys stays in the first cache for this many rows, and their scores in the second.
_LEAST_ROWS, _MOST_ROWS = 24, 96
_FEW_ROWS = 3
"""Up to here, packing the keys would take longer than multiplying by them."""
_LONGEST_HELD, _MOST_HELD_VECTORS = 256, 8
_PREFETCHED_KEYS = 16
_MOST_GROUPED = 16
_LEAST_SKIPPING = 64
"""For tiles with no more keys than this, looking for hidden ones takes longer than it saves."""

Span = tuple[Index, Index]
"""The first of some neighbors, and how many they are."""


def attention(frame: CpuFrame) -> None:
    primitive, k = frame.node.layer, frame.k
    assert isinstance(primitive, Attention)
    *batch, rows, _ = primitive.scores
    group = _group(frame, hint(math.prod(batch)))
    groups = math.prod(batch) // group
    share = divide_work(hint(rows), hint(rows), 1, hint(groups), frame.threads, 2 * PACKING_ROWS)[0]
    extents = groups, ceil_divide(hint(rows), share)
    with frame.tasks(math.prod(extents)) as task:
        number, part = unravel(task, extents)
        heads = _Heads(frame, primitive, number * group, group)
        if is_open(rows):
            first, stop = (k.index(rows) * edge // extents[1] for edge in (part, part + 1))
        else:
            stop = (first := (part * share).minimum(rows - share)) + share
        if is_open(heads.depth, heads.columns) or max(heads.depth, heads.columns) > _LONGEST_HELD:
            heads.by_tiles(first, stop - first if is_open(rows) else share)
        elif is_open(rows):
            with k.when(k.index(rows) <= _FEW_ROWS):
                heads.row_by_row(first, stop)
            with k.otherwise():
                heads.by_tiles(first, stop - first)
        elif rows <= _FEW_ROWS:
            heads.row_by_row(first, stop)
        else:
            heads.by_tiles(first, share)


def _group(frame: CpuFrame, matrices: int) -> int:
    """How many neighboring matrices a task takes. They share keys and values, and leave a task for each thread."""
    innermost = ((view.runs(slice(-2)) or [(1, 0)])[-1] for view in frame.inputs[1:3])
    sharing = math.gcd(*(size if stride == 0 and not is_open(size) else 1 for size, stride in innermost))
    most = max(1, min(matrices // frame.threads, _MOST_GROUPED))
    return next(count for count in range(most, 0, -1) if sharing % count == 0)


class _Heads:
    """The `group` matrices of the batch from the number `first` on."""

    def __init__(self, frame: CpuFrame, primitive: Attention, first: Register, group: int) -> None:
        self.frame, self.k, self.guarded = frame, frame.k, primitive.guarded
        self.first, self.group = first, group
        self.scores, (keys, values) = Scores(frame), frame.inputs[1:3]
        self.length, self.depth, self.columns = *keys.shape[-2:], values.shape[-1]
        self.skips = self.scores.may_hide and not known(self.length, frame.lanes(F32))
        self.keys, self.values = self._matrix(1, 0), self._matrix(2, 0)
        self.query_stride, self.key_stride, self.value_stride = (x.strides[-2] for x in frame.inputs[:3])

    def _matrix(self, position: int, member: Index) -> Pointer:
        view = (*self.frame.inputs, *self.frame.outputs)[position]
        return self.frame.tensor(position) + flat_offset(view, self.first + member, slice(-2))

    def by_tiles(self, start: Register, rows: Index) -> None:
        frame, k, lanes = self.frame, self.k, self.frame.lanes(F32)
        most = min(max(frame.isa.level2_bytes // (32 * hint(self.length)), _LEAST_ROWS), _MOST_ROWS)
        height = ceil_divide(rows, ceil_divide(rows, most)) if isinstance(rows, int) else open_height(most)
        by_key = MatrixPanels(frame, height, self.depth, self.length)
        by_column = MatrixPanels(frame, height, self.length, self.columns)
        pitch = round_up(by_key.pitch, lanes) + lanes * (is_open(self.length) or self.skips)
        weights, sums = frame.scratch(F32, height * pitch), frame.scratch(F32, height)
        packed_keys = by_key.pack_all(self.keys, (1, self.key_stride))
        packed_values = by_column.pack_all(self.values, (self.value_stride, 1))
        with k.loop(self.group) as member, k.loop(rows, step=height) as block:
            first, present = RowBlocks(rows, height).at(block)
            first += start

            def keep(row: Register, column: Register, products: Register, count: Register | None) -> None:
                weights.store(
                    row * pitch + column,
                    self.scores.at(self.first + member, first + row, column, products, count),
                )

            def store(row: Register, column: Register, total: Register, count: Register | None) -> None:
                self._store(member, first + row, column, total, sums.load(row), count)

            queries = float_rows(frame, self._matrix(0, member) + first * self.query_stride, present, height)
            used = begin, length = self._keys_in_use(
                (member, 1), (first, present), math.lcm(by_key.width, lanes), _LEAST_SKIPPING
            )

            def score(column: Register, count: int) -> None:
                with k.when((column >= begin) & (column < begin + length)) if self.skips else nullcontext():
                    by_key.multiply(queries, packed_keys + column * self.depth, column, count, keep)

            def mix(column: Register, count: int) -> None:
                panel = packed_values + column * self.length
                by_column.multiply(DenseRows(weights, pitch, present), panel, column, count, store, used)

            by_key.for_each(score)
            with k.loop(present) as row:
                sums.store(row, self._exponentiate(weights + row * pitch + begin, length))
            by_column.for_each(mix)

    def row_by_row(self, first: Register, stop: Register) -> None:
        """Reading the keys and the values takes longest, so it takes only those in use, and asks for them ahead."""
        frame, k, group = self.frame, self.k, self.group
        pitch = round_up(self.length, frame.lanes(F32)) + 2 * frame.lanes(F32)
        weights, sums = frame.scratch(F32, group * pitch), frame.scratch(F32, group)
        totals, width = frame.scratch(F32, group * self.columns), _MOST_HELD_VECTORS * frame.isa.lanes
        spans = [(column, min(width, self.columns - column)) for column in range(0, self.columns, width)]
        with k.loop(stop, first) as row:
            start, length = self._keys_in_use((0, group), (row, 1), frame.lanes(F32))
            with self._sweep(length) as (member, begin, end):
                query = self._matrix(0, member) + row * self.query_stride
                self._multiply(
                    query, self.keys + start * self.key_stride, begin, end, weights + member * pitch
                )
            with k.loop(group) as member:
                own = weights + member * pitch
                with self._vectors_of_keys(length) as (key, lanes, count):
                    products = own.load(key, lanes, count=count)
                    own.store(key, self.scores.at(self.first + member, row, key + start, products, count))
                sums.store(member, self._exponentiate(own, length))
                for column, size in spans:
                    totals.store(member * self.columns + column, k.literal(0, F32, size))
            with self._sweep(length) as (member, begin, end):
                for column, size in spans:
                    values, own = (
                        self.values + (start * self.value_stride + column),
                        totals + member * self.columns,
                    )
                    self._mix(weights + member * pitch, values, begin, end, own + column, size)
            with k.loop(group) as member:
                for column, size in spans:
                    total = totals.load(member * self.columns + column, size)
                    self._store(member, row, k.index(column), total, sums.load(member))

    def _keys_in_use(self, members: Span, rows: Span, unit: int, fewest: int = 0) -> Span:
        """Leaves out the keys at both ends that the mask hides from all those rows, in multiples of `unit`.

        Every key then keeps its lane, so the sums are the same whichever rows are taken together. With up to
        `fewest` keys it does not look.
        """
        if not self.skips:
            return 0, self.length
        k, length = self.k, self.k.index(self.length)
        units, is_long = (length + (unit - 1)) // unit, length > fewest
        start, stop = k.variable(is_long.select(units, 0)), k.variable(is_long.select(k.index(0), units))
        count = rows[1] if self.scores.hides_by_row else 1
        with k.loop(members[0] + members[1], members[0]) as member, k.loop(rows[0] + count, rows[0]) as row:
            k.leave_if(start.value.equal(0) & stop.value.equal(units))
            first, last = k.variable(units), k.variable(k.index(0))
            for edge, is_last in (first, False), (last, True):
                with k.loop(units) as step:
                    at = units - 1 - step if is_last else step
                    with k.when(shows := self._shows_any(member, row, at * unit, unit)):
                        edge.value = at + 1 if is_last else at
                    k.leave_if(shows)
            is_blind = last.value.equal(0)  # Its softmax gives NaN, or the mean of all the values.
            start.value = is_blind.select(0, start.value.minimum(first.value))
            stop.value = is_blind.select(units, stop.value.maximum(last.value))
        return start.value * unit, (stop.value * unit).minimum(length) - start.value * unit

    def _shows_any(self, member: Register, row: Register, first: Register, count: int) -> Register:
        k, length, lanes = self.k, self.k.index(self.length), self.frame.isa.lanes
        shown = k.variable(k.literal(0, I32, lanes))
        with k.loop((first + count).minimum(length), first, lanes) as key:
            bias = self.scores.bias(self.first + member, row, key, lanes, (length - key).minimum(lanes))
            shown.value |= (~(bias <= HIDDEN)).cast(I32)
        return fold("max", shown.value) > 0

    @contextmanager
    def _vectors_of_keys(self, length: Index) -> Iterator[tuple[Register, int, Register | None]]:
        lanes = lanes_within(self.length, self.frame.isa.lanes)
        is_whole = not isinstance(length, Register) and length % lanes == 0
        with self.k.loop(length, step=lanes) as key:
            yield key, lanes, None if is_whole else (self.k.index(length) - key).minimum(lanes)

    @contextmanager
    def _sweep(self, length: Index) -> Iterator[tuple[Register, Index, Index]]:
        """Each member takes a block of keys in turn, so that only the first has to wait for it."""
        k = self.k
        if self.group == 1:
            yield k.index(0), 0, length
            return
        with k.loop(length, step=_PREFETCHED_KEYS) as key, k.loop(self.group) as member:
            yield member, key, (key + _PREFETCHED_KEYS).minimum(k.index(length))

    def _multiply(self, line: Pointer, keys: Pointer, begin: Index, end: Index, products: Pointer) -> None:
        query = self._vectors(line, self.depth)
        with self.k.loop(end, begin) as key:
            pairs = zip(query, self._vectors(keys + key * self.key_stride, self.depth), strict=True)
            self._prefetch(keys, key, self.key_stride, self.depth)
            by_width: dict[int, Register] = {}
            for x, y in pairs:
                by_width[x.lanes] = x.multiply_add(y, by_width[x.lanes]) if x.lanes in by_width else x * y
            products.store(key, fold("sum", join([fold("sum", x) for x in by_width.values()])))

    def _vectors(self, line: Pointer, count: int) -> list[Register]:
        lanes = self.frame.isa.lanes
        return [line.load(at, min(lanes, count - at)).cast(F32) for at in range(0, count, lanes)]

    def _prefetch(self, matrix: Pointer, key: Register, stride: int, count: int) -> None:
        for at in range(0, count, 64 // matrix.element.bytes):
            matrix.prefetch((key + _PREFETCHED_KEYS) * stride + at)

    def _mix(
        self, weights: Pointer, values: Pointer, begin: Index, end: Index, sums: Pointer, count: int
    ) -> None:
        """Adds to the weighted sum of the values, in so many of their columns."""
        k = self.k
        totals = list(map(k.variable, self._vectors(sums, count)))
        with k.loop(end, begin) as key:
            weight = weights.load(key)
            self._prefetch(values, key, self.value_stride, count)
            for total, x in zip(totals, self._vectors(values + key * self.value_stride, count), strict=True):
                total.value = x.multiply_add(weight, total.value)
        sums.store(0, join([total.value for total in totals]))

    def _store(
        self,
        member: Register,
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
        output = self._matrix(len(self.frame.inputs), member)
        output.store(place, mean.cast(output.element), count=count)

    def _exponentiate(self, row: Pointer, length: Index) -> Register:
        """Replaces the scores by their exponentials, less the largest, and gives the sum. A NaN reaches that."""
        k, lanes = self.k, self.frame.lanes(F32)
        if padding := lanes if isinstance(length, Register) or is_open(length) else -length % lanes:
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
