"""Constant weights, packed once in the order that tiles read them, and the tile that multiplies by them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import WIDENING_STEPS, Dot, InstructionSet
from ulna.backends.cpu.kernels.narrowing import BFLOAT16, load_bfloat16, narrowed, pack_bfloat16, widen
from ulna.backends.cpu.kernels.splitting import Split, chain_starts, count_leftovers, split
from ulna.backends.cpu.kernels.tiles import MANY, Finish, Heights, Tiler, Walk, is_fixed
from ulna.core import Array, ceil_divide, frozen
from ulna.core.sizes import Assumptions, hint, is_open
from ulna.core.sizes.size import judge
from ulna.loops import F32, INDEX, Index, Pointer, Register, Variable
from ulna.native.memory import Constant

# With no more rows than this, reading the weights takes longer than multiplying by them.
FEW_ROWS = 4
_LEAST_NARROWED = 1 << 10
_SAMPLED_VECTORS = 4
# What a leftover word costs, and the start and end of a tile's chains, in steps of the plain product.
_LEFTOVER_STEPS, _SETUP_STEPS = 1.825, 4.76
_OFTEN_FEW_ROWS = 1 << 10
"""Open rows that are typically no more than this, such as tokens, are in some runs very few."""
_FRACTION_BITS = 16
_STREAMED_BYTES = 8 << 10


@frozen
class _Prefetch:
    """The weights that a tile asks for: `pace` of them for each word, up to `most`, from `start` past its panel's."""

    start: Register
    pace: Index
    most: int


def _are_few(rows: int) -> bool:
    return is_fixed(rows) and rows <= FEW_ROWS


def as_words(weights: Array, lanes: int, depth: int) -> Array:
    """[groups, columns, runs, run] as [groups, vectors, runs, words, lanes, depth], with zeros to fill them."""
    groups, columns, runs, run = weights.shape
    if columns % lanes or run % depth:
        weights = np.pad(weights, ((0, 0), (0, -columns % lanes), (0, 0), (0, -run % depth)))
    return np.moveaxis(weights.reshape(groups, -1, lanes, runs, ceil_divide(run, depth), depth), 2, 4)


def integer_dot(isa: InstructionSet, weights: Array, rows: int) -> tuple[Dot, float]:
    """The fastest for these weights of [columns, runs, run], and its cycles for a vector. A sample decides."""
    columns, runs, run = weights.shape
    sample = weights[:: max(1, columns // (_SAMPLED_VECTORS * isa.lanes))]
    words = as_words(sample[None, : _SAMPLED_VECTORS * isa.lanes], isa.lanes, 4)[0]

    def cycles(dot: Dot, least: float) -> float:
        """Exact if it is under the `least` so far."""
        steps = runs * ceil_divide(run, dot.depth)
        main, leftover = steps * dot.cycles, 2 * dot.cycles
        if dot.saturating:
            chains = runs * math.ceil(steps / runs / dot.chain)
            chained = (steps + WIDENING_STEPS * chains) / (1 + WIDENING_STEPS / dot.chain) * dot.cycles
            main, leftover = chained + _SETUP_STEPS * isa.pairs.cycles, _LEFTOVER_STEPS * isa.pairs.cycles
        each = leftover / len(words)
        return main + each * count_leftovers(words, dot, (least - main) / each)

    best = isa.pairs, runs * ceil_divide(run, isa.pairs.depth) * isa.pairs.cycles
    for dot in isa.quads:
        if not ((dot.saturating or dot.tile) and _are_few(rows)) and (own := cycles(dot, best[1])) < best[1]:
            best = dot, own
    return best


def packed_rows(frame: CpuFrame, rows: int) -> int:
    """The rows to pack weights for. In a model with open axes large ones suit any number, so variants share them."""
    return MANY if _serves_any_rows(frame) else rows


def _serves_any_rows(frame: CpuFrame) -> bool:
    """Whether it is a large fully connected layer, not over an image, to which runs may give one row or many."""
    x, weights = frame.node.inputs[:2]
    has_open_axes = isinstance(assumptions := judge.get(None), Assumptions) and assumptions.sizes != ()
    return (
        has_open_axes
        and x.rank <= 3
        and weights.rank == 2
        and 4 * weights.info.size > frame.isa.level2_bytes // 4
    )


def best_fold(tiler: Tiler, rows: int, columns: int, runs: int, run: int) -> tuple[Tiler, float]:
    """The tiler with the fold that suits so many columns, and its cycles for a row."""
    lanes, depth = tiler.isa.lanes, tiler.dot.depth

    def cycles(fold: int) -> float:
        unfolding = (fold > 1) * (1.5 * ceil_divide(columns * fold, lanes) + fold.bit_length())
        return (
            replace(tiler, fold=fold).row_cycles(rows, columns) * runs * ceil_divide(run, fold * depth)
            + unfolding
        )

    folds = (
        fold for fold in (2, 4, 8, 16) if fold <= lanes and not run % (fold * depth) and columns < 3 * lanes
    )
    # A tile of the instruction's own gives every column the same word.
    fold = 1 if tiler.dot.tile else min((1, *folds), key=cycles)
    return replace(tiler, fold=fold), cycles(fold)


class WeightPanels:
    """Takes weights of [groups, columns, runs, run], and a bias of [groups, columns].

    The weights are floats or int16, or else they are hybrid, and stay int8.

    `outer` walks from run to run. A panel is `width` columns, with all the vectors of one word together.
    """

    def __init__(
        self, frame: CpuFrame, tiler: Tiler, weights: Array, bias: Array | None, outer: Walk, rows: int
    ) -> None:
        dot, fold, (groups, columns, runs, _) = tiler.dot, tiler.fold, weights.shape
        self.frame, self.tiler, self.dot, self.lanes = frame, tiler, dot, frame.isa.lanes
        self.width, self._often_few = tiler.panel_width(rows, columns), hint(rows) <= _OFTEN_FEW_ROWS
        if fold > 1:
            by_lane = np.moveaxis(weights.reshape(groups, columns, runs, -1, fold, dot.depth), 4, 2)
            weights = by_lane.reshape(groups, columns * fold, runs, -1)
        self._stored = dot.weights.dtype
        has_few_rows = _serves_any_rows(frame) or (_are_few(rows) and weights.size >= _LEAST_NARROWED)
        self.widens = weights.dtype == np.int8 and not has_few_rows
        """Whether hybrid weights serve so many rows that they are worth widening in scratch memory."""
        if weights.dtype == np.int8 or (dot.depth != 4 and has_few_rows):
            weights, self._stored = narrowed(weights, self._stored, frame.isa)
        words = as_words(weights, self.lanes, dot.depth)
        self.groups, self.vectors = words.shape[:2]
        self.words, self.walk = runs * words.shape[3], [*outer, (words.shape[3], fold * dot.depth)]
        self._columns = columns
        self._starts = self._leftovers = None
        if bias is not None:
            by_lane = np.zeros((groups, self.vectors * self.lanes), bias.dtype)
            by_lane[:, : columns * fold : fold] = bias
            bias = by_lane.reshape(-1, self.lanes)
        if dot.depth == 4:
            parts = split(words.reshape(-1, *words.shape[2:]), dot)
            words = parts.main
            self._leftovers = self._list(parts) if parts.words.size else None
        if dot.saturating:
            assert bias is not None
            starts = chain_starts(words, dot.chain)
            bias = bias - starts.sum(axis=(1, 2, 4), dtype=np.int64)
            self._chains = starts.shape[1] * starts.shape[2]
            self._starts = frame.constant(self._pack(starts, starts.dtype))
        packed = self._pack(tiler.tile.arrange(words) if tiler.tile else words, self._stored)
        self._weights = frame.constant(packed)
        self.group_bytes = packed[0].size * (F32.bytes if self.widens else packed.itemsize)
        self._bias = None if bias is None else frame.constant(bias.astype(dot.sums.dtype))

    def _vectors(self, columns: int) -> int:
        return ceil_divide(columns * self.tiler.fold, self.lanes)

    def heights(self, rows: int, columns: int) -> Heights:
        return self.tiler.heights(rows, self._vectors(columns))

    def size(self, columns: int) -> int:
        """How many weights a panel of so many columns has."""
        return self._vectors(columns) * self.words * self.lanes * self.dot.depth

    def _first_vector(self, group: Index, column: Register) -> Register:
        return column // (self.lanes // self.tiler.fold) + group * self.vectors

    def panel(self, group: Index, column: Register) -> Pointer:
        """The one that starts at that column."""
        return self._weights + self._first_vector(group, column) * (self.words * self.lanes * self.dot.depth)

    def widen_all(self) -> None:
        """Has the kernel start by widening every panel, for weights that then stay in the cache."""
        count = self.groups * self.size(self._columns)
        self._weights = widen(self.frame, self._weights, count, self.frame.scratch(F32, count))
        self.widens = False

    def _pack(self, words: Array, dtype: np.dtype[np.generic]) -> Array:
        words = words.reshape(self.groups, self.vectors, *words.shape[-4:])
        size, step = math.prod(words.shape[2:]), self._vectors(self.width)
        packed = Constant.blank((self.groups, self.vectors * size), dtype)
        for first in range(0, self.vectors, step):
            panel = np.moveaxis(words[:, first : first + step], 1, 3)
            target = packed[:, first * size : (first + step) * size].reshape(panel.shape)
            if dtype == BFLOAT16:
                pack_bfloat16(panel[..., 0], target[..., 0])
            else:
                target[...] = panel
        return packed

    def _list(self, parts: Split) -> tuple[Pointer, list[tuple[Pointer, int]], Pointer]:
        """Where each vector's leftovers begin, and for each leftover its offset in a row and its weights.

        The offset is a sum of tables times factors, of which all but the first are open strides.
        """
        counts, strides = zip(*self.walk, strict=True)
        axes = list(zip(np.unravel_index(parts.words, counts), strides, strict=True))
        terms = [(sum(at * stride for at, stride in axes if is_fixed(stride)), 1)]
        terms += [(at, stride) for at, stride in axes if is_open(stride)]
        firsts = np.searchsorted(parts.vectors, np.arange(self.groups * self.vectors + 1))
        constant = self.frame.constant
        return (
            constant(firsts.astype(np.int32)),
            [(constant(np.asarray(table, np.int64)), factor) for table, factor in terms],
            constant(parts.leftovers.astype(np.int8)),
        )

    def _load(self, weights: Pointer, vector: Index) -> Register:
        count = self.lanes * self.dot.depth
        loaded = weights.load(vector * count, count)
        return loaded.cast(self.dot.weights).reinterpret(self.dot.sums)

    def multiply_block(
        self,
        count: Index,
        rows: Callable[[Register, int], Sequence[Pointer]],
        group: Register,
        column: Register,
        columns: int,
        finish: Finish,
        prefetch: bool,
        source: Pointer | None = None,
    ) -> None:
        """`count` rows by one panel. `rows(first, height)` gives a tile's, and each may prefetch part of the next.

        A `source` is read in the panel's place, and has its layout.
        """
        k, vectors = self.frame.k, self._vectors(columns)
        word = vectors * self.lanes * self.dot.depth
        if prefetch and not is_fixed(count):
            each_row = (word << _FRACTION_BITS) // k.index(count).maximum(1)
            # A lone tile streams its own panel. So do those of the last, which nothing follows.
            is_last = group.equal(self.groups - 1) & (column + columns >= self._columns)
            near = k.index(min(_STREAMED_BYTES // self._stored.itemsize, word * self.words))
            ahead = (is_last | (k.index(count) <= 2)).select(near, word * self.words)

        def share(row: Register, height: int) -> _Prefetch:
            if is_fixed(count):
                each = ceil_divide(word, ceil_divide(count, height))
                return _Prefetch(((row + (height - 1)) // height * each + word) * self.words, each, each)
            most = word if self._often_few else ceil_divide(word, 4)
            pace = ((each_row * height >> _FRACTION_BITS) + 1).minimum(most)
            return _Prefetch(ahead + (each_row * row >> _FRACTION_BITS) * self.words, pace, most)

        def tile(row: Register, height: int) -> list[Register]:
            # The short tiles of open rows wait for memory or for their sums, which hides their loop.
            unrolled = is_fixed(count) or height == self.tiler.tallest(vectors)
            own = share(row, height) if prefetch else None
            return self.multiply(rows(row, height), group, column, columns, own, unrolled, source)

        self.tiler.for_each_tile(k, count, vectors, tile, finish, self._often_few)

    def multiply(
        self,
        rows: Sequence[Pointer],
        group: Register,
        column: Register,
        columns: int,
        share: _Prefetch | None = None,
        unrolled: bool = True,
        source: Pointer | None = None,
    ) -> list[Register]:
        """Each row's sums for one panel."""
        k, lanes, vectors = self.frame.k, self.lanes, self._vectors(columns)
        first, panel = self._first_vector(group, column), self.panel(group, column)
        bias = [
            self._bias.load((first + v) * lanes, lanes) if self._bias else k.literal(0, self.dot.sums, lanes)
            for v in range(vectors)
        ]
        initial = [partial(self._add_leftovers, rows, first + v, bias[v]) for v in range(vectors)]

        def weights(word: Register, vector: int) -> Register:
            if self._stored == BFLOAT16:
                return load_bfloat16(panel + word * (vectors * lanes), vector, vectors, lanes)
            return self._load((source or panel) + word * (vectors * lanes * self.dot.depth), vector)

        def prefetch(word: Register, count: int) -> None:
            if share:
                ahead = panel + share.start
                for extra in range(0, count * share.most, 64 // panel.element.bytes):
                    ahead.prefetch(word * share.pace + extra)

        if self._starts:
            starts = self._starts + first * (self._chains * 2 * lanes)

            def start(chain: Register, vector: int) -> Register:
                return starts.load((chain * vectors + vector) * 2 * lanes, 2 * lanes)

            totals = self.tiler.multiply_chains(rows, self.walk, weights, initial, prefetch, start)
        else:
            totals = self.tiler.multiply(
                rows, self.walk, weights, [sums() for sums in initial], prefetch, unrolled
            )
        for _ in range(self.tiler.fold.bit_length() - 1):
            totals = [x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2)) for x in totals]
        return totals

    def _add_leftovers(self, rows: Sequence[Pointer], vector: Register, bias: Register) -> list[Register]:
        if not self._leftovers:
            return [bias] * len(rows)
        (firsts, offsets, weights), sums = self._leftovers, [Variable(bias) for _ in rows]
        with self.frame.k.loop(
            firsts.load(vector + 1).cast(INDEX), firsts.load(vector).cast(INDEX)
        ) as leftover:
            terms = (table.load(leftover).cast(INDEX) * factor for table, factor in offsets)
            offset, column = sum(terms, self.frame.k.index(0)), self._load(weights, leftover)
            for row, total in zip(rows, sums, strict=True):
                x = self.tiler.words(row + offset, 0)
                total.value = self.frame.isa.pinned(self.dot.accumulate(total.value, x, column))
        return [total.value for total in sums]
