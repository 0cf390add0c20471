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


class Ring:
    """A stage has the rows one after another, and then the weights by step and slot."""

    def __init__(
        self,
        frame: OpenclFrame,
        tiling: Tiling,
        memory: Pointer,
        item: Register,
        row: Callable[[Register], tuple[Any, Register]],
        rows: Rows,
        columns: Columns,
        busy: int = 1,
    ) -> None:
        """As the work-items start to fill a stage, `busy` others may still be in use."""
        self.k, self.isa, self.tiling, self.multiplier = frame.k, frame.target.isa, tiling, tiling.multiplier
        self.memory, self.item, self.rows, self.columns = memory, item, rows, columns
        self.stages = tiling.stages
        self.ahead = max(self.stages - busy, 1)
        self._in_background = self.isa.copies_in_background and self.multiplier.words == 4
        # Neighboring work-items take neighboring chunks of a row, and each keeps to its own few rows.
        self._chunks = tiling.row_chunks
        together = tiling.work_group // self._chunks
        own = [
            within(item // self._chunks + first, tiling.height, first + together)
            for first in range(0, tiling.height, together)
        ]
        self._own_rows = [(index, exists, *row(index)) for index, exists in own]

    def stage(self, trip: Register) -> tuple[Pointer, Pointer]:
        """Pointers to the rows and the weights of that trip, in the ring buffer."""
        tiling, words = self.tiling, self.multiplier.words
        start = self.memory + trip % self.stages * (tiling.stage_chunks * words)
        return start, start + tiling.height * self._chunks * words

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
        depth = (trip * self._chunks + self.item % self._chunks) * multiplier.chunk
        copies: list[tuple[Pointer, Register, Callable[[], tuple[Pointer, Register]], int]] = []
        loads: list[tuple[list[Pointer], Register, Callable[[], list[Register]]]] = []
        for index, exists, row, is_real in self._own_rows:
            target = rows + self.place(index, self.item % self._chunks)
            if self._in_background and self.rows.is_stored:
                copies.append((target, exists, partial(self._stored, row, is_real, depth), self.rows.padding))
            else:
                loads.append(([target], exists, partial(self._loaded, row, depth)))
        slots, bundle = math.prod(self.tiling.slots), self.columns.bundle
        bundles = self.tiling.steps * slots // bundle.size
        for first in range(0, bundles, self.tiling.work_group):
            which, exists = within(self.item + first, bundles, first + self.tiling.work_group)
            numbers = bundle.slots(which)
            number, targets = numbers[0], [weights + own * multiplier.words for own in numbers]
            if self._in_background and self.columns.packed:
                copies.append(
                    (
                        targets[0],
                        exists,
                        partial(self._packed, trip * (self.tiling.steps * slots) + number),
                        0,
                    )
                )
            else:
                step = trip * self.tiling.steps + number // slots
                loads.append((targets, exists, partial(self.columns.chunks, step, number % slots)))
        places = [(target, exists) for targets, exists, _ in loads for target in targets]
        held = [k.variable(k.literal(0, multiplier.word, multiplier.words)) for _ in places]
        with k.when(wanted):
            for target, exists, place, padding in copies:
                self._copy(target, exists, *place(), padding)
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

    def _loaded(self, row: Any, depth: Register) -> list[Register]:
        return [self.rows.chunk(row, depth)]

    def _stored(self, row: Any, is_real: Register, depth: Register) -> tuple[Pointer, Register]:
        """A row past the end is not read: copies bypass the first cache, and would all queue for the last row."""
        source, inside = self.rows.place(row, depth)
        return source, inside if self.rows.padding else inside & is_real

    def _packed(self, number: Register) -> tuple[Pointer, Register]:
        assert self.columns.packed
        return self.columns.packed + number * self.multiplier.words, self.k.literal(True, BOOL)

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
