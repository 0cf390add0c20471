"""A program with its memory. Arguments are bound when sizes change, and a run is a list of launches and one wait."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Protocol

import numpy as np
import pyopencl as cl

from ulna.backends.base import Backend, Executable, named
from ulna.backends.opencl.chain import COUNTER_BYTES, stepping
from ulna.backends.opencl.compiler import DeviceProgram, Launch
from ulna.backends.opencl.constants import Constant
from ulna.backends.opencl.copying import Copiers
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.driver import translating
from ulna.backends.opencl.overlap import LaunchGroup, SliceLaunch, in_slices, launch_groups
from ulna.backends.opencl.replay import Replay
from ulna.backends.opencl.sizing import Sizing, needs_sizing
from ulna.backends.opencl.target import Target
from ulna.backends.opencl.timing import time_launches
from ulna.backends.opencl.transfer import Port
from ulna.core import InputError
from ulna.core.sizes import is_open, value_of
from ulna.options import Options


class Owner(Protocol):
    """What a runner needs of its backend."""

    name: str
    options: Options

    @property
    def device(self) -> Device: ...

    @property
    def queue(self) -> cl.CommandQueue: ...

    @property
    def target(self) -> Target: ...


_Steps = Sequence[tuple[LaunchGroup, Callable[[], object]]]


def _unless_open(size: int) -> int:
    """An open size is 0 until `Runner.resize` gives its value."""
    return 0 if is_open(size) else size


class Runner(Executable):
    takes_device_arrays = True

    def __init__(self, program: DeviceProgram, backend: Owner) -> None:
        self.program = program
        self._name = backend.name
        self._device = backend.device
        self.queue = backend.queue
        self._users: dict[Hashable, list[tuple[cl.Kernel, int]]] = {}
        """The arguments that each buffer is bound to."""
        self._bound: dict[Hashable, Any] = {}
        with translating("bind a kernel's arguments"):
            self._kernels = list(map(self._kernel, program.launches))
            self._whole = self._steps(list(map(SliceLaunch, program.launches)))
            self._sliced = self._steps(in_slices(program)) if program.stretches else self._whole
        self._copies_aside = backend.target.isa.copies_beside_kernels
        self._sizing = Sizing(program, self._kernels) if needs_sizing(program) else None
        self._sizes: Sequence[int] | None = None
        self._arena_bytes = _unless_open(program.arena_bytes)
        self._copiers = Copiers()
        self._ports = [
            Port(self._device, self.queue, _unless_open(nbytes), position >= program.inputs, self._copiers)
            for position, nbytes in enumerate(program.array_bytes)
        ]
        self._faults = np.zeros(1 + len(program.faults), np.int32)
        self._has_clear_flags = False
        self._clear("counters", COUNTER_BYTES)
        self._arena = backend.options.pool.arena(self._device, self._device.allocate_up_to)
        self._arena.join(self, self._arena_bytes)

    def _kernel(self, launch: Launch) -> cl.Kernel:
        """A kernel object for this launch alone, since two threads must not set one kernel's arguments.

        It does not keep its buffers alive.
        """
        assert self.program.built
        kernel, positions = cl.Kernel(self.program.built, launch.kernel), count()
        for memory, offset in launch.arguments:
            if isinstance(memory, Constant):
                kernel.set_arg(next(positions), memory.buffer)
            elif memory is not None:
                self._users.setdefault(memory, []).append((kernel, next(positions)))
            if offset is not None:
                kernel.set_arg(next(positions), np.int64(_unless_open(offset)))
        return kernel

    def _steps(self, slices: Sequence[SliceLaunch]) -> list[tuple[LaunchGroup, Replay]]:
        made = dict(zip(map(id, self.program.launches), self._kernels, strict=True))
        launches = [
            (made.get(id(own)) or self._kernel(own), _unless_open(own.groups) * own.size, own.size)
            for own, *_ in slices
        ]
        return [
            (own, Replay(self.queue, launches[own.launches])) for own in launch_groups(self.program, slices)
        ]

    @cached_property
    def _side_queues(self) -> tuple[cl.CommandQueue, cl.CommandQueue]:
        """For inputs and for outputs, so that the bus works both ways while the kernels run."""
        return self._device.queue(), self._device.queue()

    def resize(self, sizes: Sequence[int]) -> None:
        if self._sizing and sizes != self._sizes:
            self._sizes = None  # Until all the kernels are in step, whatever interrupts it.
            self._arena_bytes, global_sizes = self._sizing(sizes)
            for group, replay in self._whole:
                replay.resize(global_sizes[group.launches])
            self._sizes = sizes

    def move_in(self, memory: cl.Buffer | None) -> None:
        if memory is None:
            self._bound.pop("arena", None)  # A kernel's arguments keep nothing alive.
        else:
            self._bind("arena", memory)

    def _bind(self, name: Hashable, buffer: cl.Buffer) -> None:
        if self._bound.get(name) is not buffer:
            self._bound.pop(name, None)  # Ctrl-C may leave only some of the kernels bound.
            for kernel, position in self._users.get(name, ()):
                kernel.set_arg(position, buffer)
            self._bound[name] = buffer

    def _clear(self, name: str, nbytes: int) -> None:
        if name in self._users:
            with translating("bind a kernel's arguments"):
                self._bind(name, self._device.copy_of(np.zeros(nbytes, np.uint8)))

    def run(self, *arrays: Any) -> None:
        """Each array may also be a `pyopencl` array that is dense and starts its buffer."""
        self._run(arrays, self._whole, self._sliced)

    def _run(self, arrays: Sequence[Any], whole: _Steps, sliced: _Steps) -> None:
        with translating("run the network"):
            if self._sizing:
                self._arena.follow(self._arena_bytes)
            if self._bound.get("arena") is None:
                self._arena.acquire()
            if not self._has_clear_flags:
                self._clear("faults", self._faults.nbytes)
            self._has_clear_flags = False  # Until the run is seen to end with none raised.
            queues = self.queue, self.queue
            try:
                steps, copies_much = whole, False
                for position, (port, array) in enumerate(zip(self._ports, arrays, strict=True)):
                    self._bind(position, port.open(array, arrays[:position]))
                    copies_much |= port.copies_much
                if copies_much and len(steps := sliced) > 1 and self._copies_aside:
                    queues = self._side_queues
                self._take(steps, arrays, *queues)
            finally:
                for queue in dict.fromkeys((self.queue, *queues)):
                    queue.finish()
                for port in self._ports:
                    port.finish()
                if self._device.shares_host_memory:  # An imported array is the caller's again.
                    for position in range(len(arrays)):
                        self._bound.pop(position, None)
        if self._faults[0]:
            raise InputError(self.program.faults[int(self._faults[1:].argmax())])
        self._has_clear_flags = True

    def _take(
        self, steps: _Steps, arrays: Sequence[Any], sending: cl.CommandQueue, fetching: cl.CommandQueue
    ) -> None:
        for group, launch in steps:
            for position, share in group.inputs:
                port = self._ports[position]
                port.send(arrays[position], share, sending if port.copies_much else self.queue)
            launch()
            for position, share in group.outputs:
                port = self._ports[position]
                port.fetch(self._bound[position], share, fetching if port.copies_much else self.queue)
            if len(steps) > 1:  # A driver may hold commands back until it is told to start.
                self.queue.flush()
        for port, array in zip(self._ports, arrays, strict=True):
            port.receive(array)
        # This blocks, so it comes after the outputs, which are unstaged as they arrive.
        if self.program.faults:
            cl.enqueue_copy(self.queue, self._faults, self._bound["faults"])

    def profile(self, *arrays: Any) -> list[tuple[int, int]]:
        timed, spans = self._device.queue(profiling=True), []
        pairs = zip(self._kernels, self.program.launches, strict=True)
        each = [
            (kernel, value_of(groups, self._sizes or ()) * own.size, own.size)
            for kernel, own in pairs
            for groups in own.steps
        ]

        def launch() -> None:
            self._bind("counters", self._device.copy_of(stepping()))
            self.queue.finish()
            spans.extend(time_launches(self._device, timed, each))

        try:
            every = [(position, 1) for position in range(len(arrays))]
            steps = [
                (LaunchGroup(every[: self.program.inputs], slice(None), every[self.program.inputs :]), launch)
            ]
            self._run(arrays, steps, steps)
        finally:  # An interruption may have left a chain part of the way through its tickets.
            timed.finish()
            self._clear("counters", COUNTER_BYTES)
        return spans

    def clone(self, backends: Sequence[Backend]) -> Executable:
        return Runner(self.program, named(backends, self._name))

    def close(self) -> None:
        self._arena.leave(self)
        self._copiers.close()
        vars(self).clear()
