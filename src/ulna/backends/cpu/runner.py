"""Runs a compiled part."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from ulna.backends.base import Backend, Executable, named
from ulna.backends.cpu import abi
from ulna.backends.cpu.abi import Action, Context, Outcome
from ulna.backends.cpu.program import ADVANCE, DRIVER, Program
from ulna.backends.cpu.threads import Workers
from ulna.core import Array, DeviceError, InputError, limits
from ulna.core.trips import Trips
from ulna.native import clock
from ulna.native.code import Code
from ulna.native.memory import address, aligned
from ulna.options import Options


class Owner(Protocol):
    """What a runner needs of its backend."""

    name: str
    options: Options
    workers: Workers


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_FAST_CALL = 0x80
_make_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
# Python reads a builtin's definition as it frees it, so there is one for each driver and it is never freed.
_drivers: dict[bytes, tuple[Code, _MethodDefinition]] = {}


def _driver(program: Program) -> tuple[Code, _MethodDefinition]:
    key = b"".join(program.driver.blocks)
    if key not in _drivers:
        code = Code(program.driver)
        _drivers.setdefault(key, (code, _MethodDefinition(b"run", code.addresses[DRIVER[0]], _FAST_CALL)))
    return _drivers[key]


class Compiled(Executable):
    """A program that is not loaded, since it may be for another processor."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def run(self, *arrays: Array) -> None:
        raise DeviceError("this code was compiled only to be stored")


class Tables:
    """What the driver reads of one program. Whoever runs it changes them, so each has its own."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.words = program.calls.words.copy()
        self.kernels = np.array([program.code.addresses[name] for name in program.calls.kernels], np.int64)
        self.faults = np.zeros(1 + len(program.faults), np.int32)
        constants = (constant.address for constant in program.constants)
        self.bases = np.array([0, address(self.faults), *[0] * program.arrays, *constants], np.int64)

    def report_faults(self) -> None:
        if self.faults[0]:
            first, self.faults[:] = int(self.faults[1:].argmax()), 0
            raise InputError(self._program.faults[first])


class Driver:
    """A `Context`, and the builtin that takes its steps, which is the cheapest way into native code."""

    def __init__(self, program: Program, cpu: Owner) -> None:
        self._owners = program, cpu.workers
        self.context = context = np.zeros(Context.COUNT, np.int64)
        context[Context.ADVANCE] = program.code.addresses.get(ADVANCE, 0)
        context[Context.MAILBOXES] = address(cpu.workers.mailboxes)
        context[Context.FUNCTIONS] = ctypes.addressof(abi.FUNCTION_TABLE)
        self.code, definition = _driver(program)
        self.builtin: Callable[..., object] = _make_builtin(
            ctypes.addressof(definition), np.int64(address(context)).tobytes(), None
        )

    def run_in_turns(self, arrays: Sequence[Array], between: Callable[[], None] | None = None) -> None:
        """For steps that loop. Python handles signals between the turns, so a run may be cut short anywhere."""
        context = self.context
        context[Context.POSITION] = context[Context.TURN] = 0
        context[Context.MOST_TRIPS] = min(limits.loop_trips, abi.LARGEST_COUNT)
        context[Context.MOST_WORK] = min(limits.work, abi.LARGEST_COUNT)
        while not self.builtin(*arrays) and context[Context.OUTCOME] != Outcome.FAULTED:
            Trips(int(context[Context.TRIPS]), int(context[Context.WORK])).check()
            context[Context.TURN] = 0
            if between:
                between()


class Runner(Compiled):
    """A program with its memory. A run is one call of the driver."""

    def __init__(self, program: Program, cpu: Owner) -> None:
        super().__init__(program)
        self.backend, calls = cpu, program.calls
        self._tables = tables = Tables(program)
        self._driver = Driver(program, cpu)
        self._builtin, self._context = self._driver.builtin, self._driver.context
        self._loops = Action.TRIP in calls.actions
        self.threads = min(calls.most_threads, len(cpu.workers.mailboxes))
        fields = [Context.STEPS, Context.STEP_COUNT, Context.KERNELS, Context.BASES, Context.THREADS]
        values = (
            address(tables.words),
            calls.steps,
            address(tables.kernels),
            address(tables.bases),
            self.threads,
        )
        self._context[fields] = values
        if self.threads > 1:
            cpu.workers.start(self._driver.code)
        self._is_open, self._has_memory = calls.is_open, False
        self._sizes: Sequence[int] | None = None
        self._arena_bytes = self.nbytes = 0
        self._times: list[Array] = []
        """While it is profiled: blocks of steps' numbers and times, of which the last is being filled."""
        self._profiled: list[int] = []
        if not self._is_open:
            self._fill(())
        self.arena = cpu.options.pool.arena("host", aligned)
        self.arena.join(self, self.nbytes)

    def resize(self, sizes: Sequence[int]) -> None:
        if self._is_open and sizes != self._sizes:
            self._sizes = None  # Until all the words are in step, whatever interrupts it.
            self._fill(sizes)
            self._sizes = sizes

    def _fill(self, sizes: Sequence[int]) -> None:
        self._arena_bytes, scratch_bytes = self.program.calls.fill(self._tables.words, sizes)
        self.nbytes = self._arena_bytes + self.threads * scratch_bytes
        self._context[Context.SCRATCH] = self._tables.bases[abi.Base.ARENA] + self._arena_bytes
        self._context[Context.SCRATCH_BYTES] = scratch_bytes

    def move_in(self, memory: Array | None) -> None:
        if memory is not None:
            self._tables.bases[abi.Base.ARENA] = start = address(memory)
            self._context[Context.SCRATCH] = start + self._arena_bytes
        self._has_memory = memory is not None

    def run(self, *arrays: Array) -> None:
        if self._is_open:
            self.arena.follow(self.nbytes)
        if not self._has_memory:
            self.arena.acquire()
        if self._loops:
            self._tables.faults[:] = 0  # Ctrl-C may have kept one from being reported.
            self._driver.run_in_turns(arrays, self._add_times if self._times else None)
        else:
            self._builtin(*arrays)
        if self.program.faults:
            self._tables.report_faults()

    def _add_times(self) -> None:
        """Room for the start, for each step once, and for one more, so that only a loop fills it."""
        self._times.append(
            times := np.full(
                (self.program.calls.steps + 2 + 1024 * self._loops, abi.TIME_WORDS), -1, np.int64
            )
        )
        self._context[[Context.TIMES, Context.TIMES_END]] = address(times), address(times) + times.nbytes

    def profile(self, *arrays: Array) -> list[tuple[int, int]]:
        try:
            self._add_times()
            self.run(*arrays)
            times = np.concatenate(self._times)
        finally:
            self._context[Context.TIMES], self._times = 0, []
        # The workloads are called in their order. Rows that start a turn, or that were not used, have the number -1.
        steps = np.flatnonzero(self.program.calls.actions == Action.CALL).tolist()
        workloads = {step: number for number, step in enumerate(steps)}
        spans = zip(times[1:, 0].tolist(), pairwise(clock.nanoseconds(times[:, 1:])), strict=True)
        calls = [(workloads[step], span) for step, span in spans if step in workloads]
        self._profiled = [number for number, _ in calls]
        return [span for _, span in calls]

    def profiled_workloads(self) -> Sequence[int]:
        return self._profiled

    def clone(self, backends: Sequence[Backend]) -> Executable:
        return Runner(self.program, named(backends, self.backend.name))

    def close(self) -> None:
        self.arena.leave(self)
