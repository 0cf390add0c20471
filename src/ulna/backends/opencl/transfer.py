"""How a part's inputs and outputs get between the caller's arrays and the device."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.device import Device
from ulna.backends.opencl.target import ALIGNMENT
from ulna.core import Array, ceil_divide, round_up
from ulna.core.pool import Arena

# Below this, a copy costs less than having the driver take in the caller's memory.
_LEAST_IMPORTED = 1 << 16
# Each piece of a copy has a fixed cost, and so has each thread.
_LEAST_PIECE, _LARGE_PIECE, _STAGERS = 1 << 20, 5 << 20, 4


class _Room:
    """A port's memory. Each kind is allocated when it is first needed, since many runs need neither."""

    def __init__(self, device: Device, queue: cl.CommandQueue, nbytes: int) -> None:
        self._device, self._queue, self._nbytes = device, queue, nbytes

    @cached_property
    def on_device(self) -> cl.Buffer:
        return self._device.allocate_up_to(self._nbytes)

    @cached_property
    def pinned(self) -> Array:
        """Host memory that the device reaches at the full speed of its bus."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self._device.context, flags, self.on_device.size)
        return _mapped(self._queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE)


def _mapped(queue: cl.CommandQueue, buffer: cl.Buffer, access: Any) -> Any:
    return cl.enqueue_map_buffer(queue, buffer, access, 0, (buffer.size,), np.dtype(np.uint8))[0]


class Port:
    """One input or output. An array is used where it lies, if the device can reach it, and else copied.

    It starts with room for `nbytes`, and then follows the sizes of the recent arrays as an arena does.
    """

    def __init__(
        self, device: Device, queue: cl.CommandQueue, nbytes: int, is_output: bool, stagers: "Stagers"
    ) -> None:
        self.device, self.queue, self.nbytes, self.is_output = device, queue, nbytes, is_output
        self._copies: list[cl.Event] = []
        """Those of the latest run. pyopencl waits for a copy as soon as its event is dropped."""
        self._is_imported = False
        self._stagers, self._pieces = stagers, _cut(nbytes)
        self._room: _Room | None = None
        self._arena = Arena(partial(_Room, device, queue))
        self._arena.join(self, nbytes)

    def move_in(self, memory: _Room | None) -> None:
        self._room = memory

    def _acquired(self) -> _Room:
        if self._room is None:
            self._arena.acquire()
        assert self._room
        return self._room

    def open(self, array: Any, earlier: Iterable[Any]) -> cl.Buffer:
        """The buffer that stands for the array in this run."""
        self._copies.clear()
        if array.nbytes != self.nbytes:
            self._pieces, self.nbytes = _cut(array.nbytes), array.nbytes
        self._arena.follow(self.nbytes)
        if not isinstance(array, np.ndarray):
            return array.base_data if self.nbytes else self._acquired().on_device
        self._is_imported = self._can_import(array, earlier)
        if self._is_imported:
            access = cl.mem_flags.READ_WRITE if self.is_output else cl.mem_flags.READ_ONLY
            return cl.Buffer(self.device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        return self._acquired().on_device

    def _can_import(self, array: Array, earlier: Iterable[Any]) -> bool:
        """Two buffers over the same host memory are undefined, even if both are only read."""
        return (
            self.device.shares_host_memory
            and self.nbytes >= _LEAST_IMPORTED
            and array.flags.writeable
            and array.ctypes.data % ALIGNMENT == 0
            and not any(isinstance(x, np.ndarray) and np.may_share_memory(x, array) for x in earlier)
        )

    def send(self, array: Any) -> None:
        """Starts an input on its way. The bus moves each piece while the host's threads stage the next ones."""
        if not self._is_staged(array):
            return
        room = self._acquired()
        contents, pinned, own = array.reshape(-1).view(np.uint8), room.pinned, room.on_device

        def stage(number: int) -> None:
            piece = self._pieces[number]
            pinned[piece] = contents[piece]
            copy = cl.enqueue_copy(self.queue, own, pinned[piece], dst_offset=piece.start, is_blocking=False)
            self._copies.append(copy)

        self._stagers.share(stage, len(self._pieces))

    def _is_staged(self, array: Any) -> bool:
        return isinstance(array, np.ndarray) and self.nbytes > 0 and not self._is_imported

    def fetch(self, array: Any, buffer: cl.Buffer) -> None:
        """Starts an output on its way to the array."""
        if not isinstance(array, np.ndarray) or not self.nbytes:
            return
        if self._is_imported:  # Mapping it is what makes the device's writes visible.
            _mapped(self.queue, buffer, cl.map_flags.READ).base.release(self.queue)
        else:
            pinned = self._acquired().pinned
            self._copies += (
                cl.enqueue_copy(self.queue, pinned[piece], buffer, src_offset=piece.start, is_blocking=False)
                for piece in self._pieces
            )

    def receive(self, array: Any) -> None:
        """Waits for its copies. It is a copy's event, and not the queue, that tells of a failure."""
        if not self.is_output or not self._is_staged(array):
            for copy in self._copies:
                copy.wait()
            return
        contents, pinned = array.reshape(-1).view(np.uint8), self._acquired().pinned

        def unstage(number: int) -> None:
            self._copies[number].wait()
            contents[self._pieces[number]] = pinned[self._pieces[number]]

        self._stagers.share(unstage, len(self._pieces))


def _cut(nbytes: int) -> list[slice]:
    """Into as many pieces for each thread, unless they would be small."""
    count = max(1, min(nbytes // _LEAST_PIECE, _STAGERS), round_up(nbytes // _LARGE_PIECE, _STAGERS))
    size = round_up(ceil_divide(max(nbytes, 1), count), ALIGNMENT)
    return [slice(start, min(start + size, nbytes)) for start in range(0, nbytes, size)]


class Stagers:
    """Threads that copy large arrays to and from pinned memory, since one core is slower than the bus."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_STAGERS - 1, "ulna-stager")

    def share(self, job: Callable[[int], None], count: int) -> None:
        """Does the job for each number below `count`, on this thread and on any others that can be had."""
        if count == 1:
            job(0)
            return
        numbers, started = iter(range(count)), []

        def work() -> None:
            for number in numbers:
                job(number)

        try:
            with suppress(RuntimeError):  # No thread can be had, as when the main one has ended.
                for _ in range(min(count, _STAGERS) - 1):
                    started.append(self._pool.submit(work))
            work()
        finally:
            wait(started)
        for own in started:
            own.result()

    def close(self) -> None:
        self._pool.shutdown()
