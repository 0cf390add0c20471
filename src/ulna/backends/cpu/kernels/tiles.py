"""The register tile at the heart of every matrix product: its shape and its loop.

Depth is counted in words. A word is 32 bits: one float, or the few integers that a `Dot` takes at once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from operator import itemgetter
from typing import TypeGuard

from ulna.backends.cpu.isa.base import Dot, InstructionSet, TileSums
from ulna.core import ceil_divide, frozen, round_up
from ulna.core.sizes import hint, is_open
from ulna.loops import Index, Kernel, Pointer, Register, Variable, join

# Each row of a tile may need a general register for its address.
_MOST_ROWS = 10
MANY = 840
"""Stands for any large number of rows or vectors. Every size of tile up to 8 divides it."""
_PLANNED_ROWS, _HEIGHT_BITS = 14, 4
"""The tiles for the last of an open number of rows are looked up in the bits of one integer."""
_LOADS_A_CYCLE = 2
_UNROLLED = 4
_LEAST_LOOPED_ROWS = 3
_UNROLLED_PRODUCTS = 112
# A first load takes as long as its code is large, so these two spend code only where it buys speed.
_TRIP_PRODUCTS, _INTEGER_TRIP_PRODUCTS = 40, 20
"""Enough to hide a loop's own instructions. The second was measured to lose nothing for integers, and 2% for floats."""
_SECOND_HEIGHT_GAIN = 1.02
"""How much faster two heights of tile must be than one, for they take twice the code."""

Walk = Sequence[tuple[Index, int]]
"""Nested loops over a row of x: the count of each and its stride in elements. The last steps word by word.

Any of them may be open.
"""
Heights = list[tuple[int, int]]
"""How many tiles there are of each height, tallest first."""
Loader = Callable[[Register, int], Register]
Tile = Callable[[Register, int], Sequence[Register]]
"""Takes the first row and the height, and gives each row's sums."""
Finish = Callable[[Register, Register], None]
"""Takes a row and its sums."""


def is_fixed(count: Index) -> TypeGuard[int]:
    """Whether it is known as the kernel is written, unlike a register or an open size."""
    return not (isinstance(count, Register) or is_open(count))


@frozen
class Tiler:
    isa: InstructionSet
    dot: Dot
    fold: int = 1
    """How many neighboring lanes share a column, each taking its own word. It fills vectors when columns are few."""
    finishes_in_a_loop: bool = False
    """Whether a tile's sums pass through memory, so that the code to finish a row is there only once."""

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

    def for_each_tile(
        self, k: Kernel, rows: Index, vectors: int, tile: Tile, finish: Finish, often_few: bool = True
    ) -> None:
        """Multiplies any number of rows. An open number that is `often_few` is worth the code for more heights."""
        if not is_fixed(rows):
            self._open_tiles(k.index(rows), vectors, tile, finish, often_few)
            return

        def whole(row: Register, height: int) -> None:
            self.finish_rows(row, tile(row, height), finish)

        for_each_tile(k, rows, self.heights(rows, vectors), whole)

    def finish_rows(self, first: Register, totals: Sequence[Register], finish: Finish) -> None:
        """A core that works in order needs the epilogues of a few rows interleaved."""
        k, lanes = first.kernel, totals[0].lanes
        if self.isa.in_order or not self.finishes_in_a_loop or len(totals) < _LEAST_LOOPED_ROWS:
            with k.batched_stores(4) if self.isa.in_order else nullcontext():
                for i, total in enumerate(totals):
                    finish(first + i, total)
            return
        sums = k.array(totals[0].type, len(totals) * (pitch := round_up(lanes, self.isa.lanes)))
        for i, total in enumerate(totals):
            sums.store(i * pitch, total)
        with k.loop(len(totals)) as row:
            finish(first + row, sums.load(row * pitch, lanes))

    def _open_tiles(self, rows: Register, vectors: int, tile: Tile, finish: Finish, often_few: bool) -> None:
        """Tiles of every height leave their sums in memory, so that the code to finish a row is there only once."""
        k, tallest, pitch = rows.kernel, self.tallest(vectors), vectors * self.isa.lanes
        heights = self._open_heights(vectors) if often_few else sorted({1, tallest})
        # A tile may overlap the one before it only if there are as many rows as it is tall.
        overlapping, exact = (k.index(self._next_heights(heights, vectors, own)) for own in (True, False))
        choices = (rows >= tallest).select(overlapping, exact)
        sums, done = k.array(self.dot.sums, tallest * pitch), k.variable(k.index(0))
        with k.loop(None):
            row = done.value
            k.leave_if((left := rows - row) <= 0)
            height = choices >> (left.minimum(_PLANNED_ROWS + 1) - 1) * _HEIGHT_BITS & (1 << _HEIGHT_BITS) - 1
            first = row.minimum(rows - height)
            with ExitStack() as others:
                for own in reversed(heights):
                    with k.when(height.equal(own)) if own > 1 else nullcontext():
                        for i, total in enumerate(tile(first, own)):
                            sums.store(i * pitch, total)
                    if own > 1:
                        others.enter_context(k.otherwise())
            with k.loop(height, row - first) as number:
                finish(first + number, sums.load(number * pitch, total.lanes))
            done.value = first + height

    def _open_heights(self, vectors: int) -> list[int]:
        """The tallest, two short ones, and the one between that leaves the worst number of rows best served."""
        tallest, step = self.tallest(vectors), self.tile.rows if self.tile else 1
        counts = range(tallest, _PLANNED_ROWS + 1)

        def worst(heights: Sequence[int]) -> float:
            plans = self._plans(heights, vectors, True)
            return max(plans[rows][0] / self.cycles(rows, vectors) for rows in counts)

        between = [own for own in range(3, tallest) if own % step == 0] or [1]
        return min((sorted({1, min(2, tallest), own, tallest}) for own in between), key=worst)

    def _plans(self, heights: Sequence[int], vectors: int, overlap: bool) -> list[tuple[float, int]]:
        """For each number of rows that are left: the fewest cycles that cover them, and the first tile's height."""
        plans, costs = [(0.0, 0)], {own: self._cycles([(1, own)], vectors) for own in reversed(heights)}
        for left in range(1, _PLANNED_ROWS + 1):
            fitting = (own for own in costs if overlap or own <= left)
            plans.append(
                min(((costs[own] + plans[max(left - own, 0)][0], own) for own in fitting), key=itemgetter(0))
            )
        return plans

    def _next_heights(self, heights: Sequence[int], vectors: int, overlap: bool) -> int:
        """Those of `_plans` as the digits of a number, from one row on. The last is for any more rows."""
        chosen = [*(own for _, own in self._plans(heights, vectors, overlap)[1:]), heights[-1]]
        return sum(own << at * _HEIGHT_BITS for at, own in enumerate(chosen))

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
        return self._cycles(self._exact_heights(hint(rows), vectors), vectors)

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
        rows = rows if is_fixed(rows) and rows <= _MOST_ROWS else MANY
        needed = ceil_divide(hint(columns) * self.fold, self.isa.lanes)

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
        unrolled: bool = True,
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

        words = _trip_words(self.dot, walk[-1][0], len(rows) * len(initial)) if unrolled else 1
        self._walk(rows[0].kernel, walk, words, steps)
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
            words = k.index(run)
            pieces, rest = words // size, words % size

            def piece(index: Register, word: Register, count: int) -> None:
                chain = number * ((words + (size - 1)) // size) + index
                steps(offset + word * word_stride, number * words + word, chain, count)

            if pieces.known != 0:
                with k.loop(pieces) as index:
                    piece(index, index * size, size)
            if rest.known is None:
                with k.loop(words, pieces * size) as word:
                    piece(pieces, word, 1)
            elif rest.known:
                piece(pieces, pieces * size, rest.known)


def _trip_words(dot: Dot, run: Index, products: int) -> int:
    """How many words of a run one trip of the loop takes, in a tile with so many products for each."""
    if is_fixed(run) and run * products <= _UNROLLED_PRODUCTS:
        return run
    enough = _TRIP_PRODUCTS if dot.x.is_float else _INTEGER_TRIP_PRODUCTS
    return next((words for words in (1, 2) if words * products >= enough), _UNROLLED)


def for_each_tile(k: Kernel, rows: int, heights: Heights, tile: Callable[[Register, int], None]) -> None:
    """Calls `tile(first row, height)` inside a loop for each height."""
    start = 0
    for count, height in heights:
        stop = start + count * height
        with k.loop(stop, start, height) as row:
            tile(row.minimum(rows - height) if stop > rows else row, height)
        start = stop
