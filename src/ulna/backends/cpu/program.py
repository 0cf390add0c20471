"""A compiled part, and how to run it."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.backends.base import Backend, Executable, named
from ulna.backends.cpu import abi
from ulna.core import Array, InputError
from ulna.core.properties import cached_property
from ulna.native.code import Code
from ulna.native.memory import Constant, address, aligned

if TYPE_CHECKING:
    from ulna.backends.cpu.backend import Cpu

DRIVER = ("ulna_run", "ulna_work", "ulna_stop")


@dataclass(frozen=True)
class KernelCall:
    kernel: str
    tasks: int
    threads: int
    pieces: int
    table: Sequence[int]


@dataclass(frozen=True)
class Program:
    """It holds no address, so it can be stored, and shared by any number of runners."""

    objects: dict[str, bytes]
    constants: Sequence[Constant]
    steps: Sequence[KernelCall]
    arrays: int
    arena_bytes: int
    scratch_bytes: int
    """For each thread."""
    faults: Sequence[str]
    """The message for each flag that a kernel can raise."""

    @cached_property
    def code(self) -> Code:
        return Code(self.objects)

    def flatten(self) -> tuple[dict[str, Any], list[Array]]:
        """What JSON can hold, and blocks of bytes."""
        description = {
            name: getattr(self, name) for name in ("arrays", "arena_bytes", "scratch_bytes", "faults")
        }
        description |= {
            "objects": list(self.objects),
            "constants": [constant.digest for constant in self.constants],
            "steps": list(map(asdict, self.steps)),
        }
        objects = [np.frombuffer(contents, np.uint8) for contents in self.objects.values()]
        return description, objects + [constant.block for constant in self.constants]

    @classmethod
    def unflatten(cls, description: dict[str, Any], blocks: list[Array]) -> "Program":
        names = description["objects"]
        parts: dict[str, Any] = {
            "objects": {name: block.tobytes() for name, block in zip(names, blocks, strict=False)},
            "constants": list(map(Constant.of, blocks[len(names) :], description["constants"])),
            "steps": [KernelCall(**step) for step in description["steps"]],
        }
        return cls(**description | parts)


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
    key = program.objects[DRIVER[0]]
    if key not in _drivers:
        code = Code({name: program.objects[name] for name in DRIVER})
        _drivers.setdefault(key, (code, _MethodDefinition(b"run", code.addresses[DRIVER[0]], _FAST_CALL)))
    return _drivers[key]


class Runner(Executable):
    """A program with its memory. A run is one call of a builtin, which is the cheapest way into native code."""

    def __init__(self, program: Program, cpu: "Cpu") -> None:
        self.program, self._name, self._workers = program, cpu.name, cpu.workers
        self._threads = min(
            max((step.threads for step in program.steps), default=1), len(cpu.workers.mailboxes)
        )
        self._tables = [np.array(step.table, np.int64) for step in program.steps]
        rows = zip(program.steps, self._tables, strict=True)
        self._steps = np.array(
            [
                (
                    program.code.addresses[step.kernel],
                    address(table),
                    step.tasks,
                    min(step.threads, self._threads),
                    step.pieces,
                )
                for step, table in rows
            ],
            np.int64,
        )
        self._faults = np.zeros(len(program.faults), np.int32)
        constants = (address(constant.block) for constant in program.constants)
        self._bases = np.array([0, address(self._faults), *constants, *[0] * program.arrays], np.int64)
        self._call: Callable[..., object] | None = None
        if self._threads > 1:
            self._workers.start(_driver(program)[0])
        self._arena = cpu.options.pool.arena("host", aligned)
        self._arena.join(self, program.arena_bytes + self._threads * program.scratch_bytes)

    def move_in(self, memory: Array | None) -> None:
        if memory is not None:
            self._bases[abi.Base.ARENA] = address(memory)
        self._call = None if memory is None else self._builtin()

    def _builtin(self, times: Array | None = None) -> Callable[..., object]:
        program, field = self.program, abi.Context
        context = np.zeros(len(field), np.int64)
        context[field.STEPS], context[field.STEP_COUNT] = address(self._steps), len(self._steps)
        context[field.BASES] = address(self._bases)
        context[field.ARRAYS] = address(self._bases) + 8 * (len(self._bases) - program.arrays)
        context[field.SCRATCH] = self._bases[abi.Base.ARENA] + program.arena_bytes
        context[field.SCRATCH_BYTES] = program.scratch_bytes
        context[field.MAILBOXES] = address(self._workers.mailboxes)
        context[field.TIMES] = 0 if times is None else address(times)
        context[field.FUNCTIONS] = ctypes.addressof(abi.FUNCTION_TABLE)
        return _make_builtin(ctypes.addressof(_driver(program)[1]), context.tobytes(), None)

    def run(self, *arrays: Array) -> None:
        if self._call is None:
            self._arena.acquire()
        self._call(*arrays)  # type: ignore[misc]
        if self.program.faults:
            self._report_faults()

    def _report_faults(self) -> None:
        if (first := self._faults.tobytes().find(1)) >= 0:
            self._faults[:] = 0
            raise InputError(self.program.faults[first // 4])

    def profile(self, *arrays: Array) -> list[tuple[int, int]]:
        if self._call is None:
            self._arena.acquire()
        times = np.zeros(len(self._steps) + 1, np.int64)
        self._builtin(times)(*arrays)
        self._report_faults()
        return list(pairwise(times.tolist()))

    def clone(self, backends: Sequence[Backend]) -> Executable:
        return Runner(self.program, named(backends, self._name))

    def close(self) -> None:
        self._arena.leave(self)
