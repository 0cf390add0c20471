"""Attention of float16 on tensor cores, after Dao's FlashAttention-2.

A warp keeps its queries and sums in registers, in fragments of 16 rows. The work-group brings blocks of keys and values
into local memory, one block ahead of their use. The scores come out of `mma` in the layout that it takes them back in,
so they never leave the registers: lane 4g + t has rows g and g + 8, and columns 2t and 2t + 1 of every eight.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import product
from typing import NamedTuple

from ulna.backends.opencl.attention.softmax import (
    LOWEST,
    Extents,
    HeadMatrix,
    finished,
    largest,
    matrices,
)
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import OpenclFrame, barrier
from ulna.backends.opencl.functions import LOG2_E, exp2
from ulna.backends.opencl.isa.hopper import WarpGroup
from ulna.backends.opencl.isa.nvidia import StagedTensorCore
from ulna.core import ceil_divide, common_divisor, round_up
from ulna.core.sizes import is_open
from ulna.kernels.evaluator import fold
from ulna.kernels.frame import unravel
from ulna.kernels.scores import Scores
from ulna.loops import F16, F32, U32, Pointer, Register, join
from ulna.primitives import View

WARP, _STAGES = 32, 2
SIDE, CHUNK, WORDS = 16, 8, 4
"""A fragment has this many rows, and a chunk that many elements, in so many words."""

Tiles = list[list[Register]]
"""Sums, by fragment of rows and by tile of eight columns."""


class Blocks(NamedTuple):
    """The schedule: the warps of a work-group, the fragments of rows that each has, and the keys of a trip."""

    warps: int
    fragments: int
    keys: int
    wide: int = 0
    """Whether warps multiply in groups, by `wgmma`."""

    @property
    def rows(self) -> int:
        return self.warps * self.fragments * SIDE

    def pitch(self, elements: int) -> int:
        """The words that a key or a value takes. An odd number of chunks puts neighboring ones in different banks."""
        return (round_up(elements, SIDE) // CHUNK + (not self.wide)) * WORDS

    def local_words(self, sizes: Extents) -> int:
        stages = _STAGES if is_open(sizes.keys) else min(_STAGES, ceil_divide(sizes.keys, self.keys))
        spare = WarpGroup.spare_words * self.wide
        return stages * self.keys * (self.pitch(sizes.depth) + self.pitch(sizes.columns)) + spare


def piece(views: Sequence[View]) -> int:
    """How many elements of those tensors' rows can be copied at once: a chunk, if all are aligned for it."""
    return common_divisor(
        CHUNK, *(x for view in views for x in (view.offset, *view.strides[:-1], view.shape[-1]))
    )


class QueryBlock:
    """The rows of one work-group, as one of its work-items sees them. A line is a row that it has a part of."""

    def __init__(self, frame: OpenclFrame) -> None:
        self.frame, self.k, self.isa, self.blocks = frame, frame.k, frame.target.isa, frame.schedule
        core = frame.target.multiplier(F16, staged=True)
        assert isinstance(core, StagedTensorCore)
        self.core, self.scores, self.sizes = core, Scores(frame), Extents.of(frame.node)
        k, sizes, blocks = self.k, self.sizes, self.blocks
        extents = sizes.matrices, ceil_divide(sizes.rows, blocks.rows)
        group, self.item = frame.groups(math.prod(extents), blocks.warps * WARP)
        self.number, block = unravel(group, extents)
        if self.scores.band:  # In causal order the last rows take longest, so they start first.
            block = extents[1] - 1 - block
        self.first_row = block * blocks.rows
        self.lane, self.column = self.item % WARP, self.item % 4 * 2
        top = self.first_row + self.item // WARP * (blocks.fragments * SIDE) + self.lane // 4
        covered = extents[1] * blocks.rows
        self.lines = [within(top + 8 * line, sizes.rows, covered) for line in range(2 * blocks.fragments)]
        self.queries, self.keys, self.values, self.results = matrices(frame, self.number)
        self.memory = frame.local(U32, blocks.local_words(sizes))
        self.tops, self.weights = ([k.variable(k.literal(x, F32)) for _ in self.lines] for x in (LOWEST, 0))
        tiles = range(round_up(sizes.columns, SIDE) // CHUNK)
        self.sums = [[k.variable(k.literal(0, F32, 4)) for _ in tiles] for _ in range(blocks.fragments)]

    def attend_to_all(self) -> None:
        """With open keys the last block is always the masked one, so that no branch lies round its products."""
        k, keys = self.k, self.sizes.keys
        whole = (keys - is_open(keys)) // self.blocks.keys
        rest = keys - whole * self.blocks.keys
        first, stop = self._trips(whole + (rest != 0))
        self._fetch(first)
        self._load_queries()

        def step(trip: Register, count: int) -> None:
            self.await_block()
            with k.when(trip + 1 < stop):
                self._fetch(trip + 1)
            self._attend(trip, count)

        if whole != 0:
            with k.loop(stop.minimum(whole) if self.scores.band else whole, first) as trip:
                step(trip, self.blocks.keys)
        if rest != 0:
            with k.when(stop > whole) if self.scores.band else nullcontext():
                step(k.index(whole), rest)
        self._store()

    def _trips(self, count: int) -> tuple[Register, Register]:
        """The first block of keys that its rows can see, and the one after the last."""
        if not (band := self.scores.band):
            return self.k.index(0), self.k.index(count)
        first, last = self.first_row + band[0], self.first_row + (self.blocks.rows - 1 + band[1])
        return first.maximum(0) // self.blocks.keys, (last // self.blocks.keys + 1).minimum(count)

    def await_block(self) -> None:
        self.isa.await_copies(self.k, 0)
        barrier(self.k)

    def place(self, row: Register, chunk: Register, width: int) -> Register:
        """The offset of a chunk of a key or a value, in words from the start of their block."""
        return row * self.blocks.pitch(width) + chunk * WORDS

    def _load_queries(self) -> None:
        def word(line: int, depth: int) -> Register:
            if depth >= self.sizes.depth:
                return self.k.literal(0, U32)
            column, exists = within(self.column + depth, self.sizes.depth, depth + CHUNK, 2)
            return exists.select(self.queries.row(self.lines[line][0]).load(column, 2).reinterpret(U32), 0)

        self.operands = [
            [
                join([word(line + lower, depth + later) for later, lower in product((0, CHUNK), (0, 1))])
                for depth in range(0, self.sizes.depth, SIDE)
            ]
            for line in range(0, len(self.lines), 2)
        ]

    def _stage(self, trip: Register) -> tuple[Pointer, Pointer]:
        keys, values = (
            self.blocks.keys * self.blocks.pitch(size) for size in (self.sizes.depth, self.sizes.columns)
        )
        start = self.memory + trip % _STAGES * (keys + values)
        return start, start + keys

    def _fetch(self, trip: Register) -> None:
        keys, values = self._stage(trip)
        self._copy(keys, self.keys, trip * self.blocks.keys, self.sizes.depth)
        self._copy(values, self.values, trip * self.blocks.keys, self.sizes.columns)
        self.isa.end_copies(self.k)

    def _copy(self, target: Pointer, source: HeadMatrix, first: Register, width: int) -> None:
        """With zeros past the last key, and past the end of each."""
        size, count, each = self.blocks.warps * WARP, self.blocks.keys, piece(self.frame.inputs[1:3])
        pieces, in_chunk = round_up(width, SIDE) // each, CHUNK // each
        for start in range(0, count * pieces, size):
            number, exists = within(self.item + start, count * pieces, start + size)
            if size % pieces:
                row, own = number // pieces, number % pieces
            else:  # The same, in a form that shares its arithmetic among the copies.
                row, own = self.item // pieces + start // pieces, self.item % pieces
            has_key = within(first + row, self.sizes.keys, round_up(self.sizes.keys, count))[1]
            has_piece = within(own, width // each, pieces)[1]
            with self.k.when(exists):
                place = target + self.place(row, own // in_chunk, width) + own % in_chunk * (each // 2)
                self.isa.copy(place, source.row(first + row) + own * each, has_key & has_piece, each // 2)

    def _attend(self, trip: Register, count: int) -> None:
        """To the first `count` keys of that trip's block."""
        keys, values = self._stage(trip)
        tiles = self.products(keys, self.blocks.keys if is_open(count) else round_up(count, SIDE))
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
        corners = list(product((0, 1), (0, 1)))
        weights = [
            [
                join([self.core.pack(shares[line + lower][0][tile + later]) for later, lower in corners])
                for line in range(0, len(self.lines), 2)
            ]
            for tile in range(0, len(tiles[0]), 2)
        ]
        for totals, found in zip(self.sums, self.add_values(sums, weights, values), strict=True):
            for total, value in zip(totals, found, strict=True):
                total.value = value

    def add_values(self, sums: Tiles, weights: list[list[Register]], values: Pointer) -> Tiles:
        """`weights` is by step of 16 keys, and by fragment."""
        pitch, lane = self.blocks.pitch(self.sizes.columns), self.lane
        values += lane % SIDE * pitch + lane // SIDE * WORDS
        for (step, left), tile in product(enumerate(weights), range(0, len(sums[0]), 2)):
            self._multiply(
                left, self.core.read_columns(values + (step * SIDE * pitch + tile * WORDS)), sums, tile
            )
        return sums

    def _multiply(self, left: list[Register], right: Register, sums: Tiles, tile: int) -> None:
        """Each fragment of rows by two neighboring tiles of columns."""
        for (rows, totals), second in product(zip(left, sums, strict=True), (0, 1)):
            totals[tile + second] = self.core.mma(rows, right.part(2 * second, 2), totals[tile + second])

    def products(self, keys: Pointer, count: int) -> Tiles:
        pitch, lane = self.blocks.pitch(self.sizes.depth), self.lane
        keys += (lane // SIDE * CHUNK + lane % CHUNK) * pitch + lane // CHUNK % 2 * WORDS
        tiles = [[self.k.literal(0, F32, 4)] * (count // CHUNK) for _ in self.operands]
        for step, tile in product(range(len(self.operands[0])), range(0, count // CHUNK, 2)):
            right = self.core.read_row(keys + (tile * CHUNK * pitch + 2 * step * WORDS))
            self._multiply([own[step] for own in self.operands], right, tiles, tile)
        return tiles

    def _weigh(
        self, line: int, first: Register, count: int, products: list[Register]
    ) -> tuple[list[Register], Register]:
        """The weights for a line's products, and the factor that brings its earlier sums to their scale."""
        factor, top, weight = self.scores.factor, self.tops[line], self.weights[line]
        scores = [self._scores(line, first, tile * CHUNK, count, x) for tile, x in enumerate(products)]
        before, found = top.value, largest(top.value, *scores)
        for mask in (1, 2):
            found = largest(found, self.isa.exchange(found, mask))
        top.value, scale = found, (factor or 1) * LOG2_E
        shares = [exp2((x - found) * scale) for x in scores]
        correction = exp2((before - found) * scale)
        weight.value = weight.value.multiply_add(correction, fold("sum", join(shares)))
        return shares, correction

    def _scores(self, line: int, first: Register, offset: int, count: int, products: Register) -> Register:
        """The scores of two neighboring keys, less any plain factor. Keys past `count` are masked."""
        lanes, found = 2 if count % 2 == 0 and self.sizes.keys % 2 == 0 else 1, []
        for lane in range(0, 2, lanes):
            key, exists = within(self.column + (offset + lane), count, offset + CHUNK, lanes)
            x = products.part(lane, lanes)
            x = x if self.scores.factor else self.scores.at(self.number, self.lines[line][0], first + key, x)
            found.append(exists.select(x, -math.inf))
        return join(found)

    def _store(self) -> None:
        for line, (row, exists) in enumerate(self.lines):
            weight = self.weights[line].value
            for mask in (1, 2):
                weight += self.isa.exchange(weight, mask)
            tiles = self.sums[line // 2][: ceil_divide(self.sizes.columns, CHUNK)]
            means = [finished(self.frame, total.value.part(line % 2 * 2, 2), weight) for total in tiles]
            with self.k.when(exists):
                for tile, mean in enumerate(means):
                    column = self.column + tile * CHUNK
                    with self.k.when(within(column, self.sizes.columns, (tile + 1) * CHUNK)[1]):
                        self.results.row(row).store(column, mean)
