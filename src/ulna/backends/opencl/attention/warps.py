"""Attention of float16 on tensor cores, after Dao's FlashAttention-2.

A warp keeps its queries and sums in registers, in fragments of 16 rows. The work-group brings blocks of keys and values
into local memory, one block ahead of their use. The scores come out of `mma` in the layout that it takes them back in,
so they never leave the registers: lane 4g + t has rows g and g + 8, and columns 2t and 2t + 1 of every eight.
"""

import math
from itertools import product
from typing import NamedTuple

from ulna.backends.base import Workload
from ulna.backends.opencl.attention.softmax import (
    LOWEST,
    Matrix,
    Sizes,
    finished,
    largest,
    matrices,
)
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import LOG2_E, OpenclFrame, barrier, exp2
from ulna.backends.opencl.isa.nvidia import StagedTensorCore
from ulna.backends.opencl.target import Target
from ulna.core import ceil_divide, round_up
from ulna.kernels.evaluator import fold
from ulna.kernels.formula import Scores
from ulna.kernels.frame import unravel
from ulna.loops import F16, F32, U32, Pointer, Value, join

_WARP, _STAGES = 32, 2
_SIDE, _CHUNK, _WORDS = 16, 8, 4
"""A fragment has this many rows, and a chunk that many elements, in so many words."""


class Blocks(NamedTuple):
    """The schedule: the warps of a work-group, the fragments of rows that each has, and the keys of a trip."""

    warps: int
    fragments: int
    keys: int

    @property
    def rows(self) -> int:
        return self.warps * self.fragments * _SIDE

    def local_words(self, sizes: Sizes) -> int:
        stages = min(_STAGES, ceil_divide(sizes.keys, self.keys))
        return stages * self.keys * (_pitch(sizes.depth) + _pitch(sizes.columns))


def _pitch(elements: int) -> int:
    """In words. An odd number of chunks puts neighboring rows in different banks."""
    return (round_up(elements, _SIDE) // _CHUNK + 1) * _WORDS


def attention(frame: OpenclFrame) -> None:
    k, block = frame.k, _Block(frame)
    (whole, rest), isa = divmod(block.sizes.keys, frame.schedule.keys), frame.target.isa
    block.fetch(k.index(0))
    block.load_queries()

    def step(trip: Value, count: int) -> None:
        isa.await_copies(k, 0)
        barrier(k)
        with k.when(trip + 1 < whole + bool(rest)):
            block.fetch(trip + 1)
        block.attend(trip, count)

    if whole:
        with k.loop(whole) as trip:
            step(trip, frame.schedule.keys)
    if rest:
        step(k.index(whole), rest)
    block.store()


class _Block:
    """The rows of one work-group, as one of its work-items sees them. A line is a row that it has a part of."""

    def __init__(self, frame: OpenclFrame) -> None:
        self.frame, self.k, self.isa, self.blocks = frame, frame.k, frame.target.isa, frame.schedule
        core = frame.target.multiplier(F16, staged=True)
        assert isinstance(core, StagedTensorCore)
        self.core, self.scores, self.sizes = core, Scores(frame), Sizes.of(frame.node)
        k, sizes, blocks = self.k, self.sizes, self.blocks
        extents = sizes.matrices, ceil_divide(sizes.rows, blocks.rows)
        group, self.item = frame.groups(math.prod(extents), blocks.warps * _WARP)
        self.number, block = unravel(group, extents)
        self.lane, self.column = self.item % _WARP, self.item % 4 * 2
        top = block * blocks.rows + self.item // _WARP * (blocks.fragments * _SIDE) + self.lane // 4
        covered = extents[1] * blocks.rows
        self.lines = [within(top + 8 * line, sizes.rows, covered) for line in range(2 * blocks.fragments)]
        self.queries, self.keys, self.values, self.results = matrices(frame, self.number)
        self.memory = frame.local(U32, blocks.local_words(sizes))
        self.tops, self.weights = ([k.variable(k.literal(x, F32)) for _ in self.lines] for x in (LOWEST, 0))
        tiles = range(round_up(sizes.columns, _SIDE) // _CHUNK)
        self.sums = [[k.variable(k.literal(0, F32, 4)) for _ in tiles] for _ in range(blocks.fragments)]

    def load_queries(self) -> None:
        def word(line: int, depth: int) -> Value:
            if depth >= self.sizes.depth:
                return self.k.literal(0, U32)
            return self.queries.row(self.lines[line][0]).load(self.column + depth, 2).reinterpret(U32)

        self.operands = [
            [
                join([word(line + lower, depth + later) for later, lower in product((0, _CHUNK), (0, 1))])
                for depth in range(0, self.sizes.depth, _SIDE)
            ]
            for line in range(0, len(self.lines), 2)
        ]

    def _stage(self, trip: Value) -> tuple[Pointer, Pointer]:
        keys, values = (self.blocks.keys * _pitch(size) for size in (self.sizes.depth, self.sizes.columns))
        start = self.memory + trip % _STAGES * (keys + values)
        return start, start + keys

    def fetch(self, trip: Value) -> None:
        keys, values = self._stage(trip)
        self._copy(keys, self.keys, trip * self.blocks.keys, self.sizes.depth)
        self._copy(values, self.values, trip * self.blocks.keys, self.sizes.columns)
        self.isa.end_copies(self.k)

    def _copy(self, target: Pointer, source: Matrix, first: Value, width: int) -> None:
        """With zeros past the last key, and past the end of each."""
        size, chunks, count = self.blocks.warps * _WARP, round_up(width, _SIDE) // _CHUNK, self.blocks.keys
        for start in range(0, count * chunks, size):
            number, exists = within(self.item + start, count * chunks, start + size)
            if size % chunks:
                row, chunk = number // chunks, number % chunks
            else:  # The same, in a form that shares its arithmetic among the copies.
                row, chunk = self.item // chunks + start // chunks, self.item % chunks
            has_key = within(first + row, self.sizes.keys, round_up(self.sizes.keys, count))[1]
            has_chunk = within(chunk, width // _CHUNK, chunks)[1]
            with self.k.when(exists):
                place = target + (row * _pitch(width) + chunk * _WORDS)
                self.isa.copy(place, source.row(first + row) + chunk * _CHUNK, has_key & has_chunk)

    def attend(self, trip: Value, count: int) -> None:
        """To the first `count` keys of that trip's block."""
        keys, values = self._stage(trip)
        tiles = self._products(keys, round_up(count, _SIDE))
        shares = [
            self._weigh(
                line,
                trip * self.blocks.keys,
                count,
                [tile.part(line % 2 * 2, 2) for tile in tiles[line // 2]],
            )
            for line in range(len(self.lines))
        ]
        sums = [
            [total.value * join([upper[1], upper[1], lower[1], lower[1]]) for total in totals]
            for totals, upper, lower in zip(self.sums, shares[::2], shares[1::2], strict=True)
        ]
        pitch, lane = _pitch(self.sizes.columns), self.lane
        values += lane % _SIDE * pitch + lane // _SIDE * _WORDS
        for key in range(0, count, _SIDE):
            pairs = list(product((key // _CHUNK, key // _CHUNK + 1), (0, 1)))
            left = [
                join([self.core.pack(shares[line + lower][0][tile]) for tile, lower in pairs])
                for line in range(0, len(self.lines), 2)
            ]
            for tile in range(0, len(sums[0]), 2):
                self._multiply(
                    left, self.core.read_columns(values + (key * pitch + tile * _WORDS)), sums, tile
                )
        for totals, found in zip(self.sums, sums, strict=True):
            for total, value in zip(totals, found, strict=True):
                total.value = value

    def _multiply(self, left: list[Value], right: Value, sums: list[list[Value]], tile: int) -> None:
        """Each fragment of rows by two neighboring tiles of columns."""
        for (rows, totals), second in product(zip(left, sums, strict=True), (0, 1)):
            totals[tile + second] = self.core.mma(rows, right.part(2 * second, 2), totals[tile + second])

    def _products(self, keys: Pointer, count: int) -> list[list[Value]]:
        """By fragment, and by tile of eight keys."""
        pitch, lane = _pitch(self.sizes.depth), self.lane
        keys += (lane // _SIDE * _CHUNK + lane % _CHUNK) * pitch + lane // _CHUNK % 2 * _WORDS
        tiles = [[self.k.literal(0, F32, 4)] * (count // _CHUNK) for _ in self.operands]
        for step, tile in product(range(len(self.operands[0])), range(0, count // _CHUNK, 2)):
            right = self.core.read_row(keys + (tile * _CHUNK * pitch + 2 * step * _WORDS))
            self._multiply([own[step] for own in self.operands], right, tiles, tile)
        return tiles

    def _weigh(self, line: int, first: Value, count: int, products: list[Value]) -> tuple[list[Value], Value]:
        """The weights for a line's products, and the factor that brings its earlier sums to their scale."""
        factor, top, weight = self.scores.factor, self.tops[line], self.weights[line]
        scores = [self._scores(line, first, tile * _CHUNK, count, x) for tile, x in enumerate(products)]
        before, found = top.value, largest(top.value, *scores)
        for mask in (1, 2):
            found = largest(found, self.isa.exchange(found, mask))
        top.value, scale = found, (factor or 1) * LOG2_E
        shares = [exp2((x - found) * scale) for x in scores]
        correction = exp2((before - found) * scale)
        weight.value = weight.value.multiply_add(correction, fold("sum", join(shares)))
        return shares, correction

    def _scores(self, line: int, first: Value, offset: int, count: int, products: Value) -> Value:
        """Of two neighboring keys, less any plain factor. Those past `count` are masked."""
        lanes, found = 2 if count % 2 == 0 and self.sizes.keys % 2 == 0 else 1, []
        for lane in range(0, 2, lanes):
            key, exists = within(self.column + (offset + lane), count, offset + _CHUNK, lanes)
            x = products.part(lane, lanes)
            x = x if self.scores.factor else self.scores.at(self.number, self.lines[line][0], first + key, x)
            found.append(exists.select(x, -math.inf))
        return join(found)

    def store(self) -> None:
        for line, (row, exists) in enumerate(self.lines):
            weight = self.weights[line].value
            for mask in (1, 2):
                weight += self.isa.exchange(weight, mask)
            tiles = self.sums[line // 2][: self.sizes.columns // _CHUNK]
            means = [finished(self.frame, total.value.part(line % 2 * 2, 2), weight) for total in tiles]
            with self.k.when(exists):
                for tile, mean in enumerate(means):
                    self.results.row(row).store(self.column + tile * _CHUNK, mean)


def schedules(workload: Workload, target: Target) -> list[Blocks]:
    """The likely best first. There are none unless the device has tensor cores, and the rows are whole chunks."""
    sizes, operands = Sizes.of(workload.node), workload.node.inputs[:3]
    steps = (
        number for view in workload.inputs[:3] for number in (view.offset, *view.strides[:-1], view.shape[-1])
    )
    if (
        not isinstance(target.multiplier(F16, staged=True), StagedTensorCore)
        or any(x.dtype != F16.dtype for x in operands)
        or any(number % _CHUNK for number in steps)
    ):
        return []
    depth, columns = (round_up(size, _SIDE) for size in (sizes.depth, sizes.columns))

    def registers(blocks: Blocks) -> int:
        return blocks.fragments * (depth // 4 + columns // 2 + blocks.keys // 2 + 8) + 36

    def cycles(blocks: Blocks) -> float:
        """A warp's trip is bound by its products, its exponentials, and its reads of local memory."""
        area, trips = (depth + columns) / 128, ceil_divide(sizes.keys, blocks.keys)
        each = round_up(sizes.keys, _SIDE) * (blocks.fragments * (6 * area + 3) + 3 * area)
        each += trips * (blocks.fragments * columns + 60 + 10 * blocks.keys * area / blocks.warps) + 600
        groups = ceil_divide(sizes.matrices * ceil_divide(sizes.rows, blocks.rows), target.units)
        return each * math.hypot(groups * blocks.warps / 4, 1.5)

    warps = (
        [target.work_group // _WARP]
        if target.chained
        else [n for n in (4, 8, 2, 1) if n * _WARP <= target.work_group]
    )
    every = map(Blocks._make, product(warps, (1, 2), (64, 32, 16)))
    return sorted(
        (
            own
            for own in every
            if registers(own) <= target.registers and own.local_words(sizes) * 4 <= target.limits.local_bytes
        ),
        key=cycles,
    )
