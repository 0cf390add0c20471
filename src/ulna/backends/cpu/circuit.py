"""Runs the stages of loops one after another in native code, with their sizes bound anew each time.

Each compiled stage is a *stop*, and each tensor that the stages hand on has a *slot*. A *link* leads from one stop to
another if the deciders pass its tests and the sizes pass the other's guards. `advancing` follows the links, and comes
back to Python where there is none, or where a tensor has outgrown its memory.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.cpu.abi import LARGEST_COUNT, Context
from ulna.backends.cpu.records import CircuitField, LinkField, OutputField, SlotField, StopField, TestField
from ulna.backends.cpu.runner import Driver, Runner, Tables
from ulna.backends.cpu.sizing import SizeTable
from ulna.core import Array, Shape, TensorInfo
from ulna.core.sizes import Formulas
from ulna.core.trips import Trips
from ulna.native.memory import address

_MOST_AXES = 64


def _record(count: int, fields: dict[int, int], rest: Sequence[int] = ()) -> Array:
    return np.array([*(fields.get(field, 0) for field in range(count)), *rest], np.int64)


class TensorSlot:
    """Where a tensor is, and two blocks that its next values take turns in."""

    def __init__(self) -> None:
        self._words = np.zeros(SlotField.COUNT + _MOST_AXES, np.int64)
        self.address = address(self._words)
        self._words[SlotField.SHAPE] = self.address + 8 * SlotField.COUNT
        self.writers: dict[int, TensorInfo] = {}
        """By the address of each output's record. Different branches may hand on different types."""

    def hold(self, x: Array | None, blocks: Sequence[Array]) -> None:
        """The array may lie at the start of the first block, and must not lie in the second."""
        rooms = [word for block in blocks for word in (address(block), block.size)] or [0] * 4
        present = (0, 0) if x is None else (address(x), x.nbytes)
        self._words[: SlotField.SHAPE] = *present, *rooms, 0
        if x is not None:
            self._words[SlotField.COUNT :][: x.ndim] = x.shape

    def written(self) -> tuple[int, Shape, np.dtype[Any]] | None:
        """The address, shape and type of the latest value, unless it is still the one that it was given to hold."""
        if not (writer := int(self._words[SlotField.WRITER])):
            return None
        info = self.writers[writer]
        shape = self._words[SlotField.COUNT :][: info.rank].tolist()
        return int(self._words[SlotField.ADDRESS]), tuple(shape), info.dtype


class Output(NamedTuple):
    slot: TensorSlot
    info: TensorInfo
    appends: bool
    """Whether it is only the rows to add to what the slot holds."""


class Conditions(NamedTuple):
    guards: Formulas
    """None may be negative."""
    demands: Formulas
    """None may pass its ceiling."""
    work: Formulas
    ends_trip: bool


class Stop:
    """It has its own copy of a runner's tables, and with no runner it does nothing.

    `shapes` gives all the sizes of the outputs, except for fixed ones at the end.
    """

    def __init__(
        self,
        runner: Runner | None,
        inputs: Sequence[TensorSlot],
        outputs: Sequence[Output],
        shapes: Formulas,
        conditions: Conditions,
    ) -> None:
        self.tables = Tables(runner.program) if runner else None
        table = SizeTable()
        arena_bytes, scratch_bytes = table.patch(runner.program.calls) if runner else [table.number(0)] * 2
        threads = runner.threads if runner else 1
        # An empty tensor's other axes still make strides and loops, so each demand is also taken with 1 for 0.
        demands = zip(table.add(conditions.demands), table.add(conditions.demands, least=1), strict=True)
        table.bound(table.line("max", table.line("max", *both), table.number(0)) for both in demands)
        table.bound(table.add(conditions.guards))
        fixed = [size for x in outputs for size in x.info.shape][len(shapes) :]
        extents = iter([*table.add(shapes), *map(table.number, fixed)])
        self._outputs = [_output(x, list(islice(extents, x.info.rank)), table) for x in outputs]
        fields = {
            StopField.THREADS: threads,
            StopField.ARENA_LINE: arena_bytes,
            StopField.SCRATCH_LINE: scratch_bytes,
            StopField.MEMORY_LINE: table.line("add", arena_bytes, table.product(threads, [scratch_bytes])),
            StopField.WORK_LINE: table.add(conditions.work)[0],
            StopField.TRIPS: conditions.ends_trip,
            StopField.INPUTS: len(inputs),
            StopField.OUTPUTS: len(outputs),
        }
        self._table, self._values = table.words(), np.zeros(len(table.lines), np.int64)
        self.ceilings = self._table[1 + len(table.lines) :][: len(conditions.demands), 1]
        """The most that each demand may be."""
        self._idle = np.zeros(1, np.int64)
        self._bases = self.tables.bases if self.tables else np.array([0, address(self._idle)], np.int64)
        fields |= {
            StopField.STEPS: address(self.tables.words) if self.tables else 0,
            StopField.STEP_COUNT: runner.program.calls.steps if runner else 0,
            StopField.KERNELS: address(self.tables.kernels) if self.tables else 0,
            StopField.BASES: address(self._bases),
            StopField.SIZE_TABLE: address(self._table),
            StopField.VALUES: address(self._values),
        }
        ports = [*(x.address for x in inputs), *map(address, self._outputs)]
        self.record = _record(StopField.COUNT, fields, ports)
        self._links: list[tuple[Array, Stop]] = []

    def link(self, target: "Stop", kept: int, tests: Sequence["Test"]) -> None:
        """The target's symbols are the first `kept` of this one's, and then those that the tests find."""
        fields = {
            LinkField.NEXT: int(self.record[StopField.LINKS]),
            LinkField.STOP: address(target.record),
            LinkField.KEPT: kept,
            LinkField.TESTS: len(tests),
        }
        record = _record(LinkField.COUNT, fields, [word for test in tests for word in test.words()])
        self._links.append((record, target))
        self.record[StopField.LINKS] = address(record)

    @property
    def has_links(self) -> bool:
        return bool(self._links)

    def forget_links(self) -> None:
        self.record[StopField.LINKS] = 0
        self._links.clear()


def _output(x: Output, extents: Sequence[int], table: SizeTable) -> Array:
    fields = {
        OutputField.SLOT: x.slot.address,
        OutputField.APPENDS: x.appends,
        OutputField.BYTES_LINE: table.product(x.info.dtype.itemsize, extents),
        OutputField.RANK: x.info.rank,
    }
    x.slot.writers[address(record := _record(OutputField.COUNT, fields, extents))] = x.info
    return record


class Test(NamedTuple):
    """Whether an integer of a slot's tensor, or of its shape, is among the `values`. If those are many, it gives
    the next symbol: itself, or if it is negative, how far it is below -2.
    """

    slot: TensorSlot
    of_shape: bool
    position: int
    itemsize: int
    values: range

    def words(self) -> Array:
        fields = {
            TestField.POINTER: self.slot.address
            + 8 * (SlotField.SHAPE if self.of_shape else SlotField.ADDRESS),
            TestField.OFFSET: self.position * self.itemsize,
            TestField.ITEMSIZE: self.itemsize,
            TestField.LEAST: self.values[0],
            TestField.MOST: self.values[-1],
        }
        return _record(TestField.COUNT, fields)


class Circuit:
    """It takes its driver and its arena from a runner that ends a trip, which has the code to go from stop to stop."""

    def __init__(self, runner: Runner) -> None:
        self._driver, self._arena = Driver(runner.program, runner.backend), runner.arena
        self._record = np.zeros(CircuitField.COUNT, np.int64)
        self._driver.context[Context.CIRCUIT] = address(self._record)
        none, zero = Formulas.of([]), Formulas.of([0])
        self._entrance = Stop(None, [], [], none, Conditions(none, none, zero, False))
        self._stops: dict[int, Stop] = {address(self._entrance.record): self._entrance}
        self._symbols = np.zeros(0, np.int64)
        self._record[CircuitField.STOP] = address(self._entrance.record)
        self._arena.join(self, 0)

    def add(self, stop: Stop, symbols: int) -> None:
        if symbols > self._symbols.size:
            self._symbols = np.zeros(symbols, np.int64)
        self._stops[address(stop.record)] = stop

    def move_in(self, memory: Array | None) -> None:
        place = (0, -1) if memory is None else (address(memory), memory.size)
        self._record[[CircuitField.ARENA, CircuitField.ARENA_BYTES]] = place

    def run(
        self, first: Stop, sizes: Sequence[int], nbytes: int, trips: Trips
    ) -> tuple[list[Stop], list[int]]:
        """Starts at a stop that needs so much of the arena. Gives the stops that it took, and the symbols' values.

        The stops are in the order that it met them, and then comes the one that it took last. There are none if the
        first one's sizes are too large for native code to work out.
        """
        self._arena.follow(nbytes)
        if self._record[CircuitField.ARENA_BYTES] < 0:
            self._arena.acquire()
        if (latest := self._latest).tables:
            latest.tables.faults[:] = 0  # Ctrl-C may have kept one from being reported.
        for stop in self._stops.values():
            stop.record[StopField.VISIT] = 0
        self._entrance.forget_links()
        self._entrance.link(first, len(sizes), ())
        self._symbols[: len(sizes)] = sizes
        fields = [CircuitField.STOP, CircuitField.SYMBOLS, CircuitField.VISITS]
        self._record[fields] = address(self._entrance.record), address(self._symbols), 0
        context, counts = self._driver.context, [Context.TRIPS, Context.WORK]
        context[[Context.STEP_COUNT, Context.BASES]] = 0, self._entrance.record[StopField.BASES]
        context[counts] = trips.count, min(trips.work, LARGEST_COUNT)
        self._driver.run_in_turns(())
        if (latest := self._latest).tables:
            latest.tables.report_faults()
        trips.count, trips.work = context[counts].tolist()
        trips.check()
        visits = {visit: stop for stop in self._stops.values() if (visit := stop.record[StopField.VISIT])}
        return [*map(visits.__getitem__, sorted(visits)), latest] if visits else [], self._symbols.tolist()

    @property
    def _latest(self) -> Stop:
        return self._stops[int(self._record[CircuitField.STOP])]

    def close(self) -> None:
        self._arena.leave(self)
