"""The kernels of `MultiplyCodes`. A task is one panel of weights and one block of rows."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.compressed.integers import IntegerTiles, prefetch
from ulna.backends.cpu.kernels.tiles import Tiler, is_fixed
from ulna.core import ceil_divide, frozen
from ulna.core.sizes import hint
from ulna.kernels.codes import CodePanels
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.loops import F32, Index, Register, Variable, join
from ulna.primitives.compressed import GRAIN

_VECTORS = 2
_FEW_ROWS, _FEW_OPEN_ROWS = 4, 2
"""Up to so many rows, decoding in registers costs less than decoding a panel into memory."""
_ROWS_UNIT = 120
"""Whole tiles of any height, and enough of them to pay for decoding a panel."""
_BYTES_A_CYCLE = 12


@frozen
class _LimitedTiler(Tiler):
    """Deals out rows to tiles that need more registers than those of floats."""

    most_rows: int = 1

    def tallest(self, vectors: int) -> int:
        return self.most_rows


class _Product:
    def __init__(self, frame: CpuFrame, by_bytes: bool) -> None:
        self.frame, self.k, self.lanes = frame, frame.k, frame.isa.lanes
        self.panels = CodePanels(frame, _VECTORS * self.lanes, frame.isa.converts_halves, by_bytes)
        self.epilogue, self.depth = Epilogue(frame), self.panels.blocks * self.panels.primitive.block
        self.rows = self.epilogue.rows

    def write(self, x_bytes: int, block: Callable[[Register, Register, Index], None]) -> None:
        """Calls `block(panel, first row, rows)` in each task. A block's rows stay in the cache as panels pass."""
        frame, panels = self.frame, self.panels
        height = max(frame.isa.level2_bytes // (2 * x_bytes * self.depth * _ROWS_UNIT), 1) * _ROWS_UNIT
        extents = ceil_divide(self.rows, height), panels.count
        frame.least_cycles = panels.columns * self.depth * panels.bits // 8 // _BYTES_A_CYCLE
        products = hint(self.rows) * self.depth * panels.count * _VECTORS
        frame.cycles = frame.least_cycles + products * x_bytes / 6
        with frame.tasks(math.prod(extents)) as task:
            number, panel = unravel(task, extents)
            rows = self.rows if extents[0] == 1 else (self.rows - number * height).minimum(height)
            block(panel, number * height, rows)

    def store(self, panel: Register, first: Register, row: Register, sums: Register) -> None:
        whole, rest = divmod(self.panels.columns, self.panels.width)
        store = partial(self.epilogue.store, first + row, panel * self.panels.width)
        if not (whole and rest):
            store(sums.part(0, rest or sums.lanes))
            return
        with self.k.when(panel < whole):
            store(sums)
        with self.k.otherwise():
            store(sums.part(0, rest))

    def in_integers(self, panel: Register, first: Register, rows: Index) -> None:
        tiles = IntegerTiles(self.frame, self.panels)
        _LimitedTiler(self.frame.isa, FLOAT, most_rows=tiles.tallest).for_each_tile(
            self.k,
            rows,
            _VECTORS,
            lambda row, height: tiles.multiply(panel, first + row, height),
            partial(self.store, panel, first),
        )

    def in_floats(self, panel: Register, first: Register, rows: Index) -> None:
        k = self.k
        if not is_fixed(self.rows):
            with k.when(k.index(self.rows) <= _FEW_OPEN_ROWS), k.loop(rows) as row:
                self.store(panel, first, row, *self._from_registers(panel, first + row, 1))
            with k.otherwise():
                self._from_memory(panel, first, rows)
        elif self.rows <= _FEW_ROWS:
            for number, sums in enumerate(self._from_registers(panel, first, self.rows)):
                self.store(panel, first, k.index(number), sums)
        else:
            self._from_memory(panel, first, rows)

    def _decode(
        self, panel: Register, block: Register, use: Callable[[Register, list[Register]], None]
    ) -> None:
        """For each code of a block, calls `use(its depth, each vector of codes less their zero points)`."""
        panels, lanes, words = self.panels, self.lanes, GRAIN // self.panels.fields
        zeros = [panels.zero_points(panel, block, v * lanes, lanes, signed=True) for v in range(_VECTORS)]
        with self.k.loop(panels.block_words, step=words) as at:
            start = block * panels.block_words + at
            prefetch(panels.codes + panels.place(panel, start), words * panels.width)
            for word in range(words):
                line = panels.place(panel, start + word)
                stored = [panels.load(line + v * lanes, lanes, signed=True) for v in range(_VECTORS)]
                for field in range(panels.fields):
                    steps = [panels.steps(own, field, zero) for own, zero in zip(stored, zeros, strict=True)]
                    use((start + word) * panels.fields + field, steps)

    def _scales(self, panel: Register, block: Register) -> list[Register]:
        return [self.panels.scales(panel, block, v * self.lanes, self.lanes) for v in range(_VECTORS)]

    def _from_registers(self, panel: Register, first: Register, height: int) -> list[Register]:
        x, zero = self.frame.input(0) + first * self.depth, self.k.literal(0, F32, self.lanes)
        totals = [[Variable(zero) for _ in range(_VECTORS)] for _ in range(height)]
        chains = 2 if height == 1 else 1  # One row alone would wait for its own last sum.
        with self.k.loop(self.panels.blocks) as block:
            sums = deque([[Variable(zero) for _ in row] for row in totals] for _ in range(chains))

            def add(depth: Register, steps: list[Register]) -> None:
                sums.rotate()
                for i, row in enumerate(sums[0]):
                    element = x.load(depth + i * self.depth)
                    for total, own in zip(row, steps, strict=True):
                        total.value = self.frame.isa.pinned(own.multiply_add(element, total.value))

            self._decode(panel, block, add)
            for vector, scales in enumerate(self._scales(panel, block)):
                for chain in sums:
                    for i, row in enumerate(totals):
                        row[vector].value = chain[i][vector].value.multiply_add(scales, row[vector].value)
        return [join([total.value for total in row]) for row in totals]

    def _from_memory(self, panel: Register, first: Register, rows: Index) -> None:
        k, width, lanes, tiler = self.k, self.panels.width, self.lanes, Tiler(self.frame.isa, FLOAT)
        weights = self.frame.scratch(F32, self.depth * width)
        with k.loop(self.panels.blocks) as block:
            scales = self._scales(panel, block)

            def put(depth: Register, steps: list[Register]) -> None:
                for vector, own in enumerate(steps):
                    weights.store(depth * width + vector * lanes, own * scales[vector])

            self._decode(panel, block, put)

        def tile(row: Register, height: int) -> list[Register]:
            return tiler.multiply(
                [self.frame.input(0) + (first + row + i) * self.depth for i in range(height)],
                [(self.depth, 1)],
                lambda depth, vector: weights.load(depth * width + vector * lanes, lanes),
                [[k.literal(0, F32, lanes)] * height] * _VECTORS,
            )

        tiler.for_each_tile(k, rows, _VECTORS, tile, partial(self.store, panel, first))


def multiply_codes(frame: CpuFrame) -> None:
    product = _Product(frame, by_bytes=True)
    frame.write_once((), partial(product.write, F32.bytes, product.in_floats))


def multiply_levels(frame: CpuFrame) -> None:
    product = _Product(frame, by_bytes=False)
    frame.write_once((), partial(product.write, frame.node.inputs[4].dtype.itemsize, product.in_integers))
