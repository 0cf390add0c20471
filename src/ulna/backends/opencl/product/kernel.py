"""A blocked matrix product. The multiplier, the operands and the tile are all parameters of this one kernel."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from ulna.backends.opencl.edges import Run, store_runs, within
from ulna.backends.opencl.frame import Bands, OpenclFrame, barrier
from ulna.backends.opencl.isa.base import SUMS
from ulna.backends.opencl.isa.hopper import WARPS, WarpGroup
from ulna.backends.opencl.product.operands import Bundle, Columns, Rows
from ulna.backends.opencl.product.ring import Ring, Stage
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core import ceil_divide, common_divisor
from ulna.kernels.frame import unravel
from ulna.loops import BOOL, U32, Pointer, Register, join

_ONES = 0x01010101

_Source = Callable[[int, int], Register]
"""A work-item's chunk for one of its steps in the trip, by fragment, or for weights by load and fragment."""
Mend = Callable[[list[Run]], list[Run]]
"""Changes sums, or their place, before the epilogue."""


class Block:
    """The part of the output that a work-group computes, as one of its work-items sees it."""

    def __init__(self, frame: OpenclFrame, tiling: Tiling, number: Register, item: Register) -> None:
        self.frame, self.k, self.isa, self.item = frame, frame.k, frame.target.isa, item
        self.tiling, self.tile, self.multiplier = tiling, tiling.tile, tiling.multiplier
        tile, multiplier = self.tile, self.multiplier
        # Neighboring blocks share their rows, which are then read from memory only once.
        self.batch, row_block, self.column_block = unravel(number, tiling.blocks)
        self.top = row_block * tiling.height
        self.part, self.down, self.across, self.lane = unravel(
            item, (tile.split, tile.down, tile.across, multiplier.unit)
        )
        self.own_row, self.own_depth = multiplier.row_place(self.lane)
        self.column_lane = self.across * multiplier.column_lanes + multiplier.sum_lane(self.lane)

    @classmethod
    def of_work_group(cls, frame: OpenclFrame, tiling: Tiling) -> "Block":
        """For a kernel with a work-group for each block."""
        bands = Bands(tiling.problem.rows, tiling.height, tiling.blocks[2]) if tiling.blocks[0] == 1 else None
        return cls(frame, tiling, *frame.groups(math.prod(tiling.blocks), tiling.work_group, bands))

    @cached_property
    def local(self) -> Pointer:
        return self.frame.local(self.multiplier.word, self.tiling.local_words)

    def compute(self, rows: Rows, columns: Columns, mend: Mend = list) -> None:
        self.rows = rows
        self.begin(columns)
        if isinstance(self.multiplier, WarpGroup):
            self._in_background(self.multiplier)
        elif self.tile.stages:
            self._through_local_memory()
        else:
            self._from_global_memory()
        self.finish(mend)

    def begin(self, columns: Columns) -> None:
        self.columns, zero = columns, self.k.literal(0, self.multiplier.total, SUMS)
        initial = self._bias(columns.bias) if columns.bias else [zero] * self.tile.columns
        # A last fragment, of ones, sums each row for the weights' zero points.
        initial += [zero] if columns.zero_points else []
        self.sums = [list(map(self.k.variable, initial)) for _ in range(self.tile.rows)]

    def finish(self, mend: Mend) -> None:
        runs = self._joined(self._runs()) if self.tile.split > 1 else self._runs()
        store_runs(self.frame, mend(list(map(self._placed, runs))))

    def _by_column(self, numbers: Pointer) -> Register:
        """For each of the work-item's columns."""
        tiling = self.tiling
        firsts = range(0, tiling.own_columns, tiling.run)
        return join([numbers.load(tiling.column(self.column_lane, first), tiling.run) for first in firsts])

    def _bias(self, numbers: Pointer) -> list[Register]:
        bias, multiplier = self._by_column(numbers), self.multiplier
        bias = self.part.equal(0).select(bias, 0)
        own = [multiplier.sum_place(0, position)[1] for position in range(SUMS)]
        return [
            bias.shuffle(j * multiplier.columns + column for column in own) for j in range(self.tile.columns)
        ]

    def _fragment_top(self, fragment: int) -> Register:
        return (self.down + fragment * self.tile.down) * self.multiplier.row_lanes

    def row(self, index: Register) -> tuple[Register, Register]:
        """The product's row, and whether it exists. One past the end stands for the last, and its sums are dropped."""
        tiling = self.tiling
        return within(self.top + index, tiling.problem.rows, tiling.blocks[1] * tiling.height)

    def _step(self, own: int) -> Register:
        return self.part + own * self.tile.split

    def _slot(self, number: int) -> Register:
        return (self.across + number * self.tile.across) * self.multiplier.unit + self.lane

    def _trip(self, row_chunk: _Source, weights_chunk: _Source) -> None:
        tile, multiplier = self.tile, self.multiplier
        ones = [self.k.literal(_ONES, U32, multiplier.words)] if self.columns.zero_points else []
        sums = [[total.value for total in row] for row in self.sums]
        for own in range(tile.steps):
            chunks = [row_chunk(own, i) for i in range(tile.rows)]
            for load in range(multiplier.loads):
                weights = [weights_chunk(own, load * tile.columns + j) for j in range(tile.columns)] + ones
                sums = [
                    [
                        multiplier.multiply_add(chunk, w, load, total)
                        for w, total in zip(weights, row, strict=True)
                    ]
                    for chunk, row in zip(chunks, sums, strict=True)
                ]
        for variables, values in zip(self.sums, sums, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.value = value

    def _from_global_memory(self) -> None:
        """The caches do all the sharing, so work-items never wait for each other."""
        multiplier = self.multiplier
        rows = [
            self.rows.row(self.row(self._fragment_top(i) + self.own_row)[0]) for i in range(self.tile.rows)
        ]
        with self.k.loop(self.tiling.trips) as trip:
            # All the loads come first, so that they are on their way together.
            steps = [trip * self.tiling.steps + self._step(own) for own in range(self.tile.steps)]
            weights = [self._own_weights(step) for step in steps]
            depths = (step * multiplier.step + self.own_depth * multiplier.chunk for step in steps)
            chunks = [[self.rows.chunk(row, depth) for row in rows] for depth in depths]
            self._trip(lambda own, i: chunks[own][i], lambda own, number: weights[own][number])

    def _own_weights(self, step: Register) -> dict[int, Register]:
        """The work-item's chunks in that step, by load and fragment."""
        (size, stride), (loads, fragments, units, lanes) = self.columns.bundle, self.tiling.slots
        bundle, found = Bundle(size, ceil_divide(stride, units * lanes)), dict[int, Register]()
        for numbers in map(bundle.slots, range(loads * fragments // size)):
            found.update(zip(numbers, self.columns.chunks(step, self._slot(numbers[0])), strict=True))
        return found

    def _through_local_memory(self) -> None:
        """A ring of stages: while one is multiplied, the others are being filled."""
        k, tiling, words, lanes = self.k, self.tiling, self.multiplier.words, self.multiplier.depth_lanes
        ring = Ring(self.frame, tiling, self.local, self.item, self.row, self.rows, self.columns)
        for early in range(ring.ahead):
            ring.deliver(ring.fetch(k.index(early)))
        with k.loop(tiling.trips) as trip:
            self.isa.await_copies(k, ring.ahead - 1)
            barrier(k)
            pending = ring.fetch(trip + ring.ahead)
            rows, weights = ring.stage(trip)
            self._trip(
                lambda own, i: self.multiplier.read_row(
                    rows
                    + ring.place(
                        self._fragment_top(i) + self.own_row, self._step(own) * lanes + self.own_depth
                    )
                ),
                lambda own, number: weights.load(
                    (self._step(own) * math.prod(tiling.slots) + self._slot(number)) * words, words
                ),
            )
            ring.deliver(pending)

    def _in_background(self, multiplier: WarpGroup) -> None:
        """The tensor cores read the ring themselves. With enough stages, they run on from one trip into the next."""
        k, tiling, unfinished = self.k, self.tiling, int(self.tiling.stages > 3)
        memory = multiplier.aligned(self.local)
        ring = Ring(self.frame, tiling, memory, self.item, self.row, self.rows, self.columns, 1 + unfinished)
        for early in range(ring.ahead):
            ring.deliver(ring.fetch(k.index(early)))
        sums = WideSums(self, multiplier)
        with k.loop(tiling.trips) as trip:
            self.isa.await_copies(k, ring.ahead - 1)
            multiplier.publish(k)
            barrier(k)
            with sums.adding(ring.stage(trip), unfinished):
                ring.deliver(ring.fetch(trip + ring.ahead))
        sums.hand_back()

    def _runs(self) -> list[Run]:
        """The work-item's sums, as neighboring columns with their row and column in the block."""
        tiling, multiplier, runs = self.tiling, self.multiplier, []
        places = [multiplier.sum_place(0, position) for position in range(SUMS)]
        always = self.k.literal(True, BOOL)
        zero_points = self._by_column(self.columns.zero_points) if self.columns.zero_points else None
        for i, variables in enumerate(self.sums):
            values = [variable.value for variable in variables]
            for row in dict.fromkeys(row for row, _ in places):
                positions = [places.index((row, column)) for column in range(multiplier.columns)]
                total = join([value.shuffle(positions) for value in values[: self.tile.columns]])
                if zero_points is not None:
                    total -= zero_points * values[-1].part(positions[0])
                index = self._fragment_top(i) + multiplier.sum_place(self.lane, positions[0])[0]
                runs += [
                    Run(index, tiling.column(self.column_lane, first), total.part(first, tiling.run), always)
                    for first in range(0, tiling.own_columns, tiling.run)
                ]
        return runs

    def _joined(self, runs: list[Run]) -> list[Run]:
        """Adds up the parts of a split sum in a fixed order, with the whole work-group sharing the block."""
        tiling, parts, multiplier = self.tiling, self.local, self.multiplier
        pitch, lanes, joined = tiling.partial_pitch, common_divisor(tiling.problem.columns, 4), []
        if self.tile.stages:
            barrier(self.k)
        for row, column, total, _ in runs:
            parts.store(
                (self.part * tiling.height + row) * pitch + column, total.reinterpret(multiplier.word)
            )
        barrier(self.k)
        across = tiling.width // lanes
        for first in range(0, tiling.height * across, tiling.work_group):
            row, exists = within(
                (self.item + first) // across, tiling.height, ceil_divide(first + tiling.work_group, across)
            )
            column = (self.item + first) % across * lanes
            source = parts + (row * pitch + column)
            each = [
                source.load(part * tiling.height * pitch, lanes).reinterpret(multiplier.total)
                for part in range(self.tile.split)
            ]
            joined.append(Run(row, column, sum(each[1:], each[0]), exists))
        return joined

    def _placed(self, run: Run) -> Run:
        """From the block to the output. A convolution's batches are groups of columns, and others are of rows."""
        tiling, problem, left = self.tiling, self.tiling.problem, self.column_block * self.tiling.width
        row, has_row = within(self.top + run.row, problem.rows, tiling.blocks[1] * tiling.height)
        column, has_column = within(
            left + run.column, problem.columns, tiling.blocks[2] * tiling.width, run.total.lanes
        )
        if problem.packed:
            column += self.batch * problem.columns
        else:
            row += self.batch * problem.rows
        return Run(row, column, run.total, run.wanted & has_row & has_column)


class WideSums:
    """A block's sums while the tensor cores add to them in the background, with one vector for each tile of rows."""

    def __init__(self, block: Block, multiplier: WarpGroup) -> None:
        self._block, self._multiplier, tile = block, multiplier, block.tile
        self._totals = [block.k.variable(join([total.value for total in row])) for row in block.sums]
        first = block.down // WARPS * WARPS
        self._tops = [(first + i * tile.down) * multiplier.row_lanes for i in range(tile.rows)]

    @contextmanager
    def adding(self, stage: Stage, unfinished: int) -> Iterator[None]:
        """Starts on the stage's products. Afterwards it waits for all but that many of the latest stages."""
        multiplier, tiling = self._multiplier, self._block.tiling
        rows = [stage.rows + top * (tiling.row_chunks * multiplier.words) for top in self._tops]
        started = multiplier.start([total.value for total in self._totals], rows, stage.weights, tiling.steps)
        yield
        for total, value in zip(self._totals, multiplier.wait(started, unfinished), strict=True):
            total.value = value

    def hand_back(self) -> None:
        """Waits for them all, and gives the block its sums."""
        finished = self._multiplier.wait([total.value for total in self._totals], 0)
        for row, value in zip(self._block.sums, finished, strict=True):
            for j, total in enumerate(row):
                total.value = value.part(j * SUMS, SUMS)
