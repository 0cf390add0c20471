"""The stages of local memory that a work-group fills with operands, some trips ahead of their use."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.product.operands import Columns, Rows
from ulna.backends.opencl.product.tiles import Tiling
from ulna.loops import BOOL, Pointer, Register, Variable

# How many chunks the banks of local memory give at once.
_BANKED_CHUNKS = 8


class Pending(NamedTuple):
    """A chunk that is on its way to local memory through registers."""

    target: Pointer
    chunk: Variable
    wanted: Register


class Stage(NamedTuple):
    rows: Pointer
    """One after another."""
    weights: Pointer
    """By step and slot."""

    @classmethod
    def of(cls, tiling: Tiling, ring: Pointer, trip: Register) -> "Stage":
        words = tiling.multiplier.words
        start = ring + trip % tiling.stages * (tiling.stage_chunks * words)
        return cls(start, start + tiling.height * tiling.row_chunks * words)


class Ring:
    """As one of the work-items that fill it sees it."""

    def __init__(
        self,
        frame: OpenclFrame,
        tiling: Tiling,
        memory: Pointer,
        item: Register,
        row: Callable[[Register], tuple[Register, Register]],
        rows: Rows,
        columns: Columns,
        busy: int = 1,
    ) -> None:
        """As the work-items start to fill a stage, `busy` others may still be in use."""
        self.k, self.isa, self.tiling, self.multiplier = frame.k, frame.target.isa, tiling, tiling.multiplier
        self.memory, self.item, self.rows, self.columns = memory, item, rows, columns
        self.ahead = max(tiling.stages - busy, 1)
        self._in_background = self.isa.copies_in_background and self.multiplier.words == 4
        # Neighboring work-items take neighboring chunks of a row, and each keeps to its own few rows.
        self._chunks = tiling.row_chunks
        together = tiling.fillers // self._chunks
        own = [
            within(item // self._chunks + first, tiling.height, first + together)
            for first in range(0, tiling.height, together)
        ]
        places = [(index, exists, *row(index)) for index, exists in own]
        self._own_rows = [(index, exists, rows.row(at), is_real) for index, exists, at, is_real in places]

    def stage(self, trip: Register) -> Stage:
        return Stage.of(self.tiling, self.memory, trip)

    def place(self, row: Register, chunk: Register) -> Register:
        """A chunk's offset in words. Each row's chunks are swizzled, so that neighbors read different banks."""
        lanes, passes = self.multiplier.read_lanes, min(self._chunks, _BANKED_CHUNKS)
        swizzle = row // (_BANKED_CHUNKS // passes) % (passes // lanes) * lanes
        return (
            row * self._chunks + (chunk if swizzle.known == 0 else chunk ^ swizzle)
        ) * self.multiplier.words

    def fetch(self, trip: Register) -> list[Pending]:
        """Starts on that trip's operands, if there is such a trip."""
        k, multiplier, wanted = self.k, self.multiplier, trip < self.tiling.trips
        if wanted.known is False:
            return []
        rows, weights = self.stage(trip)
        copies: list[tuple[Pointer, Register, Register]] = []
        loads: list[tuple[list[Pointer], Register, Callable[[], list[Register]]]] = []
        copies_rows = self._in_background and self.rows.is_stored
        if not copies_rows:
            for index, exists, row, _ in self._own_rows:
                loads.append(([rows + self._own_place(index)], exists, partial(self._loaded, row, trip)))
        slots, bundle = math.prod(self.tiling.slots), self.columns.bundle
        bundles = self.tiling.steps * slots // bundle.size
        for first in range(0, bundles, self.tiling.work_group):
            which, exists = within(self.item + first, bundles, first + self.tiling.work_group)
            numbers = bundle.slots(which)
            number, targets = numbers[0], [weights + own * multiplier.words for own in numbers]
            if self._in_background and self.columns.packed:
                copies.append((targets[0], exists, trip * (self.tiling.steps * slots) + number))
            else:
                step = trip * self.tiling.steps + number // slots
                loads.append((targets, exists, partial(self.columns.chunks, step, number % slots)))
        places = [(target, exists) for targets, exists, _ in loads for target in targets]
        held = [k.variable(k.literal(0, multiplier.word, multiplier.words)) for _ in places]
        with k.when(wanted):
            if copies_rows:
                self.copy_rows(rows, trip)
            for target, exists, number in copies:
                assert self.columns.packed
                source = self.columns.packed + number * multiplier.words
                self._copy(target, exists, source, k.literal(True, BOOL), 0)
            for variable, chunk in zip(held, (own for *_, load in loads for own in load()), strict=True):
                variable.value = chunk
        self.isa.end_copies(k)
        return [
            Pending(target, own, wanted & exists) for own, (target, exists) in zip(held, places, strict=True)
        ]

    def deliver(self, pending: list[Pending]) -> None:
        for target, chunk, wanted in pending:
            with self.k.when(wanted):
                target.store(0, chunk.value)

    def copy_rows(self, target: Pointer, trip: Register) -> None:
        """A row past the end is not read: copies bypass the first cache, and would all queue for the last row."""
        padding = self.rows.padding
        for index, exists, row, is_real in self._own_rows:
            source, inside = self.rows.place(row, self._own_depth(trip))
            inside = inside if padding else inside & is_real
            self._copy(target + self._own_place(index), exists, source, inside, padding)

    def _own_place(self, row: Register) -> Register:
        return self.place(row, self.item % self._chunks)

    def _own_depth(self, trip: Register) -> Register:
        return (trip * self._chunks + self.item % self._chunks) * self.multiplier.chunk

    def _loaded(self, row: Any, trip: Register) -> list[Register]:
        return [self.rows.chunk(row, self._own_depth(trip))]

    def _copy(
        self, target: Pointer, wanted: Register, source: Pointer, inside: Register, padding: int
    ) -> None:
        """The copy itself can pad only with zeros."""
        with self.k.when(wanted & inside if padding else wanted):
            self.isa.copy(target, source, inside)
        if padding and not inside.known:
            with self.k.when(wanted & ~inside):
                chunk = self.k.literal(padding, self.multiplier.element, self.multiplier.chunk)
                target.store(0, chunk.reinterpret(self.multiplier.word))
