"""The register tile at the heart of every matrix product: its shape and its loop.

Depth is counted in words. A word is 32 bits: one float, or the few integers that a `Dot` takes at once.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product

from ulna.backends.cpu.isa.base import Dot, InstructionSet, TileSums
from ulna.core import ceil_divide
from ulna.loops import Kernel, Pointer, Register, Variable, join

# Each row of a tile may need a general register for its address.
_MOST_ROWS = 10
MANY = 840
"""Stands for any large number of rows or vectors. Every size of tile up to 8 divides it."""
MOST_ROUNDS = 4
"""How many tasks for each thread are enough for fast cores to relieve slow ones."""
_LOADS_A_CYCLE = 2
_STRAGGLING = 0.2
"""Cores are uneven, so a step waits for its last task: for this much of one at each doubling of the threads."""
_UNROLLED = 4
_UNROLLED_PRODUCTS = 112
# A first load takes as long as its code is large, so these two spend code only where it buys speed.
_TRIP_PRODUCTS = 40
"""Enough to hide a loop's own instructions."""
_SECOND_HEIGHT_GAIN = 1.02
"""How much faster two heights of tile must be than one, for they take twice the code."""

Walk = Sequence[tuple[int, int]]
"""Nested loops over a row of x: the count of each and its stride in elements. The last steps word by word."""
Heights = list[tuple[int, int]]
"""How many tiles there are of each height, tallest first."""
Loader = Callable[[Register, int], Register]


@dataclass(frozen=True)
class Tiler:
    isa: InstructionSet
    dot: Dot
    fold: int = 1
    """How many neighboring lanes share a column, each taking its own word. It fills vectors when columns are few."""

    def words(self, row: Pointer, step: int) -> Register:
        """What a row gives each lane at that step."""
        words = row.reinterpret(self.dot.sums).load(step * self.fold, self.fold)
        return words.shuffle([*range(self.fold)] * (self.isa.lanes // self.fold))

    @property
    def tile(self) -> type[TileSums] | None:
        return self.dot.tile or (self.isa.tile if self.fold == 1 else None)

    def tallest(self, vectors: int) -> int:
        """The sums and the weights stay in registers, with one more for x."""
        free = self.isa.registers - self.dot.spare_registers - vectors - 1
        return min(_MOST_ROWS, self.tile.tallest(vectors) if self.tile else free // vectors)

    def heights(self, rows: int, vectors: int) -> Heights:
        """The tiles that cover the rows. If they have one height, the last may overlap the one before."""
        exact = self._exact_heights(rows, vectors)
        if len(exact) == 1 or self._pairs_rows:
            return exact
        tallest = exact[0][1]
        uniform = ([(ceil_divide(rows, height), height)] for height in range(tallest, tallest * 2 // 3, -1))
        best = min(uniform, key=lambda heights: self._cycles(heights, vectors))
        near = self._cycles(best, vectors) <= _SECOND_HEIGHT_GAIN * self._cycles(exact, vectors)
        return best if near else exact

    @property
    def _pairs_rows(self) -> bool:
        return self.tile is not None and self.tile.rows > 1

    def _exact_heights(self, rows: int, vectors: int) -> Heights:
        """Tile heights that add up to `rows`. They differ by one at most, since a short tile wastes registers."""
        if self._pairs_rows:  # Several odd heights would each waste a row.
            whole, rest = divmod(rows, self.tallest(vectors))
            return [tiles for tiles in ((whole, self.tallest(vectors)), (1, rest)) if all(tiles)]
        tiles = ceil_divide(rows, self.tallest(vectors))
        short, taller = divmod(rows, tiles)
        return [(count, height) for count, height in ((taller, short + 1), (tiles - taller, short)) if count]

    def cycles(self, rows: int, vectors: int) -> float:
        """The estimated cycles for one word of depth."""
        return self._cycles(self._exact_heights(rows, vectors), vectors)

    def _cycles(self, heights: Heights, vectors: int) -> float:
        """A tile is bound by the multiplies, the loads, or the wait for the last sum."""
        row_loads = 0.25 if self.tile else 1
        return sum(
            count * (max(height * vectors * self.dot.cycles, loads, self.dot.latency) + 0.25 * loads)
            for count, height in heights
            for loads in [(height * row_loads + vectors) / _LOADS_A_CYCLE]
        )

    def panel_width(self, rows: int, columns: int) -> int:
        """In columns. Beyond a few rows it ignores their number, so that plans for many shapes share weights."""
        return self._panels(rows, columns)[1] * self.isa.lanes // self.fold

    def row_cycles(self, rows: int, columns: int) -> float:
        """The estimated cycles for one step of one row, across all the panels."""
        return self._panels(rows, columns)[0]

    def _panels(self, rows: int, columns: int) -> tuple[float, int]:
        rows, needed = rows if rows <= _MOST_ROWS else MANY, ceil_divide(columns * self.fold, self.isa.lanes)

        def cost(vectors: int) -> float:
            panels, rest = divmod(needed, vectors)
            return (panels * self.cycles(rows, vectors) + (self.cycles(rows, rest) if rest else 0)) / rows

        return min(
            (cost(vectors), vectors) for vectors in range(1, min(needed, 8) + 1) if self.tallest(vectors)
        )

    def multiply(
        self,
        rows: Sequence[Pointer],
        walk: Walk,
        weights: Loader,
        initial: Sequence[Sequence[Register]],
        each_step: Callable[[Register, int], None] = lambda word, count: None,
    ) -> list[Register]:
        """Each row's sums as one vector. `initial` is by vector, then row. `weights(word, vector)` loads."""
        if self.tile:
            return self._multiply_in(self.tile(self.dot, initial), rows, walk, weights, each_step)
        sums = [[Variable(vector) for vector in row] for row in zip(*initial, strict=True)]

        def steps(offset: Register, word: Register, _: Register, count: int) -> None:
            each_step(word, count)
            for row, x, columns in self._operands(rows, offset, word, count, weights, len(initial)):
                for total, column in zip(sums[row], columns, strict=True):
                    total.value = self.isa.pinned(self.dot.accumulate(total.value, x, column))

        self._walk(rows[0].kernel, walk, _trip_words(walk[-1][0], len(rows) * len(initial)), steps)
        return [join([total.value for total in row]) for row in sums]

    def _multiply_in(
        self,
        tile: TileSums,
        rows: Sequence[Pointer],
        walk: Walk,
        weights: Loader,
        each_step: Callable[[Register, int], None],
    ) -> list[Register]:
        def steps(offset: Register, word: Register, _: Register, count: int) -> None:
            each_step(word, count)
            words = [(row + offset).reinterpret(self.dot.sums) for row in rows]
            tile.add(words, count, lambda step, vector: weights(word + step, vector))

        self._walk(rows[0].kernel, walk, _UNROLLED, steps)
        return tile.totals()

    def multiply_chains(
        self,
        rows: Sequence[Pointer],
        walk: Walk,
        weights: Loader,
        initial: Sequence[Callable[[], Sequence[Register]]],
        each_step: Callable[[Register, int], None],
        starts: Loader,
    ) -> list[Register]:
        """As `multiply`, but the registers hold 16-bit sums, from `starts(chain, vector)`, and memory the totals."""
        k, saturating, lanes, vectors = rows[0].kernel, self.dot.saturating, self.isa.lanes, len(initial)
        assert saturating
        totals = k.array(self.dot.sums, len(rows) * vectors * lanes)
        for vector, column_sums in enumerate(initial):
            for row, total in enumerate(column_sums()):
                totals.store((row * vectors + vector) * lanes, total)

        def steps(offset: Register, word: Register, chain: Register, count: int) -> None:
            each_step(word, count)
            sums: dict[int, Register] = {}
            for row, x, columns in self._operands(rows, offset, word, count, weights, vectors):
                for vector, column in enumerate(columns):
                    place = row * vectors + vector
                    before = sums[place] if place in sums else starts(chain, vector)
                    sums[place] = self.isa.pinned(before + saturating.multiply(x, column))
            for place, narrow in sums.items():
                totals.store(place * lanes, totals.load(place * lanes, lanes) + saturating.widen(narrow))

        self._walk(k, walk, self.dot.chain, steps)
        return [totals.load(row * vectors * lanes, vectors * lanes) for row in range(len(rows))]

    def _operands(
        self,
        rows: Sequence[Pointer],
        offset: Register,
        word: Register,
        count: int,
        weights: Loader,
        vectors: int,
    ) -> Iterator[tuple[int, Register, list[Register]]]:
        """For each of `count` words and each row: its number, its word in every lane, and the weights."""
        starts = [row + offset for row in rows]
        for step in range(count):
            # Weights stay in registers across the rows: a broadcast costs less than a vector load.
            columns = [weights(word + step, vector) for vector in range(vectors)]
            for row, start in enumerate(starts):
                yield row, self.words(start, step), columns

    def _walk(
        self, k: Kernel, walk: Walk, size: int, steps: Callable[[Register, Register, Register, int], None]
    ) -> None:
        """Calls `steps(offset in a row, first word, number, words)` for each piece of `size` words of each run."""
        *outer, (run, word_stride) = walk
        with ExitStack() as loops:
            offset, number = k.index(0), k.index(0)
            for count, stride in outer:
                index = loops.enter_context(k.loop(count))
                offset, number = offset + index * stride, number * count + index
            # Otherwise LLVM keeps a pointer for each row in each loop.
            offset = offset.pinned("r") if outer else offset
            pieces, rest = divmod(run, size)

            def piece(index: Register, count: int) -> None:
                word = index * size
                steps(
                    offset + word * word_stride,
                    number * run + word,
                    number * ceil_divide(run, size) + index,
                    count,
                )

            if pieces:
                with k.loop(pieces) as index:
                    piece(index, size)
            if rest:
                piece(k.index(pieces), rest)


def _trip_words(run: int, products: int) -> int:
    """How many words of a run one trip of the loop takes, in a tile with so many products for each."""
    if run * products <= _UNROLLED_PRODUCTS:
        return run
    return 2 if 2 * products >= _TRIP_PRODUCTS else _UNROLLED


def tile_position(row: Register, height: int, rows: int) -> tuple[Register, int]:
    """The number of the tile that starts at that row, and the count of tiles, if all had that height."""
    return (row + (height - 1)) // height, ceil_divide(rows, height)


def for_each_tile(k: Kernel, rows: int, heights: Heights, tile: Callable[[Register, int], None]) -> None:
    """Calls `tile(first row, height)` inside a loop for each height."""
    start = 0
    for count, height in heights:
        stop = start + count * height
        with k.loop(stop, start, height) as row:
            tile(row.minimum(rows - height) if stop > rows else row, height)
        start = stop


def for_each_panel(
    k: Kernel, columns: int, width: int, share: Register, shares: int, panel: Callable[[Register, int], None]
) -> None:
    """Calls `panel(first column, columns)` for one of `shares` even shares of the panels."""
    panels, whole = ceil_divide(columns, width), columns - columns % width
    start, stop = (part * panels // shares * width for part in (share, share + 1))
    if whole:
        with k.loop(stop.minimum(whole), start, width) as column:
            panel(column, width)
    if whole < columns:
        with k.when(share.equal(shares - 1)):
            panel(k.index(whole), columns - whole)


def divide_work(
    units: int, most: int, panels: int, repeats: int, threads: int, overhead: float
) -> tuple[int, int]:
    """How many units, such as lines, go in a block, and into how many shares a block's panels go.

    Blocks are all alike, so the last overlaps the one before. `overhead` is a block's own cost, in units.
    """

    def cost(choice: tuple[int, int]) -> float:
        size, shares = choice
        rounds = ceil_divide(repeats * ceil_divide(units, size) * shares, threads)
        return (rounds + _STRAGGLING * math.log2(threads)) * (
            (size + overhead) * ceil_divide(panels, shares) / panels + 0.03 * size
        )

    most = max(1, min(units, most))
    least_blocks = ceil_divide(units, most)
    sizes = {
        ceil_divide(units, blocks) for blocks in range(least_blocks, least_blocks + MOST_ROUNDS * threads + 8)
    }
    most_shares = min(panels, MOST_ROUNDS * threads) if threads > 1 else 1
    return min(product(sorted(sizes, reverse=True), range(1, most_shares + 1)), key=cost)
