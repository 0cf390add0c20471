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


_LEAST_ROOM = 1 << 16
_FAST_CALL = 0x80
_make_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
# Python reads a builtin's definition as it frees it, so there is one for each driver and it is never freed.
_drivers: dict[bytes, tuple[Code, _MethodDefinition]] = {}


def _driver(program: Program) -> tuple[Code, _MethodDefinition]:
    objects = {name: program.objects[name] for name in DRIVER if name in program.objects}
    key = b"".join(objects.values())
    if key not in _drivers:
        code = Code(objects)
        _drivers.setdefault(key, (code, _MethodDefinition(b"run", code.addresses[DRIVER[0]], _FAST_CALL)))
    return _drivers[key]


class Compiled(Executable):
    """A program that is not loaded, since it may be for another processor."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def run(self, *arrays: Array) -> None:
        raise DeviceError("this code was compiled only to be stored")


class Runner(Compiled):
    """A program with its memory. A run is one call of a builtin, which is the cheapest way into native code."""

    def __init__(self, program: Program, cpu: Owner) -> None:
        super().__init__(program)
        self._name, calls = cpu.name, program.calls
        self._workers, self._words = cpu.workers, calls.words.copy()
        self._kernels = np.array([program.code.addresses[name] for name in calls.kernels], np.int64)
        self._loops = Action.TRIP in calls.actions or program.repeats
        self.threads = min(calls.most_threads, len(cpu.workers.mailboxes))
        self._faults = np.zeros(1 + len(program.faults), np.int32)
        constants = (constant.address for constant in program.constants)
        self._bases = np.array([0, address(self._faults), *[0] * program.arrays, *constants], np.int64)
        self._context = context = np.zeros(Context.COUNT, np.int64)
        context[Context.STEPS], context[Context.STEP_COUNT] = address(self._words), calls.steps
        context[Context.KERNELS], context[Context.THREADS] = address(self._kernels), self.threads
        context[Context.ADVANCE] = program.code.addresses.get(ADVANCE, 0)
        context[Context.BASES] = address(self._bases)
        context[Context.MAILBOXES] = address(cpu.workers.mailboxes)
        context[Context.FUNCTIONS] = ctypes.addressof(abi.FUNCTION_TABLE)
        code, definition = _driver(program)
        self._builtin: Callable[..., object] = _make_builtin(
            ctypes.addressof(definition), np.int64(address(context)).tobytes(), None
        )
        if self.threads > 1:
            cpu.workers.start(code)
        self._is_open, self._has_memory = calls.is_open, False
        self._sizes: Sequence[int] | None = None
        self._arena_bytes = self._nbytes = 0
        self._times: list[Array] = []
        """While it is profiled: blocks of steps' numbers and times, of which the last is being filled."""
        self._profiled: list[int] = []
        if not self._is_open:
            self._fill(())
        self._arena = cpu.options.pool.arena("host", aligned)
        self._arena.join(self, self._nbytes)

    def resize(self, sizes: Sequence[int]) -> None:
        if self._is_open and sizes != self._sizes:
            self._sizes = None  # Until all the words are in step, whatever interrupts it.
            self._fill(sizes)
            self._sizes = sizes

    def _fill(self, sizes: Sequence[int]) -> None:
        self._arena_bytes, scratch_bytes = self.program.calls.fill(self._words, sizes)
        self._nbytes = self._arena_bytes + self.threads * scratch_bytes
        self._context[Context.SCRATCH] = self._bases[abi.Base.ARENA] + self._arena_bytes
        self._context[Context.SCRATCH_BYTES] = scratch_bytes

    def move_in(self, memory: Array | None) -> None:
        if memory is not None:
            self._bases[abi.Base.ARENA] = start = address(memory)
            self._context[Context.SCRATCH] = start + self._arena_bytes
        self._has_memory = memory is not None

    def run(self, *arrays: Array) -> None:
        if self._is_open:
            self._arena.follow(self._nbytes)
        if not self._has_memory:
            self._arena.acquire()
        if self._loops:
            self._run_in_turns(arrays)
        else:
            self._builtin(*arrays)
        if self.program.faults:
            self._report_faults()

    def _report_faults(self) -> None:
        if self._faults[0]:
            first, self._faults[:] = int(self._faults[1:].argmax()), 0
            raise InputError(self.program.faults[first])

    def make_room(self) -> int:
        """For a repeated run, whose sizes may grow. Gives the bytes that the arena has."""
        self._arena.follow(max(self._nbytes, _LEAST_ROOM))
        if not self._has_memory:
            self._arena.acquire()
        return self._arena.nbytes

    def repeat(self, arrays: Sequence[int], repetition: int, trips: Trips) -> list[int]:
        """Runs on the arrays at those addresses, and gives where they are afterwards. See `Repeater`."""
        context, places = self._context, self._bases[abi.Base.COUNT :][: len(arrays)]
        places[:], self._sizes = arrays, None
        context[[Context.TRIPS, Context.WORK]] = trips.count, min(trips.work, abi.LARGEST_COUNT)
        self._run_in_turns((), repetition)
        self._report_faults()
        trips.count, trips.work = context[[Context.TRIPS, Context.WORK]].tolist()
        trips.check()
        return places.tolist()

    def _run_in_turns(self, arrays: Sequence[Array], repetition: int = 0) -> None:
        """Python handles signals between the turns, so the run before may have been cut short anywhere."""
        context, self._faults[:] = self._context, 0
        context[Context.POSITION] = context[Context.TURN] = 0
        context[Context.REPETITION] = repetition
        context[Context.MOST_TRIPS] = min(limits.loop_trips, abi.LARGEST_COUNT)
        context[Context.MOST_WORK] = min(limits.work, abi.LARGEST_COUNT)
        while not self._builtin(*arrays) and context[Context.OUTCOME] != Outcome.FAULTED:
            Trips(int(context[Context.TRIPS]), int(context[Context.WORK])).check()
            context[Context.TURN] = 0
            if self._times:
                self._add_times()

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
        return Runner(self.program, named(backends, self._name))

    def close(self) -> None:
        self._arena.leave(self)
