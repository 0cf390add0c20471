"""How a part's inputs and outputs get between the caller's arrays and the device."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.device import Device
from ulna.backends.opencl.target import ALIGNMENT
from ulna.core import Array, ceil_divide, round_up

# Below this, a copy costs less than having the driver take in the caller's memory.
_LEAST_IMPORTED = 1 << 16
# The device moves one piece while the host stages another, in shares. Each has a fixed cost.
_PIECE, _LEAST_SHARE, _STAGERS = 6 << 20, 1 << 19, 4


class Port:
    """One input or output. An array is used where it lies, if the device can reach it, and else copied."""

    def __init__(
        self, device: Device, queue: cl.CommandQueue, nbytes: int, is_output: bool, stagers: "Stagers"
    ) -> None:
        self.device, self.queue, self.nbytes, self.is_output = device, queue, nbytes, is_output
        self._copies: list[cl.Event] = []
        """Those of the latest run. pyopencl waits for a copy as soon as its event is dropped."""
        self._is_imported = False
        self._stagers, self._pieces = stagers, _cut(nbytes, nbytes // _PIECE)

    @cached_property
    def _own(self) -> cl.Buffer:
        return self.device.allocate(self.nbytes)

    @cached_property
    def _pinned(self) -> Array:
        """Host memory that the device reaches at the full speed of its bus."""
        buffer = cl.Buffer(
            self.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, self.nbytes
        )
        return self._mapped(buffer, cl.map_flags.READ | cl.map_flags.WRITE)

    def _mapped(self, buffer: cl.Buffer, access: Any) -> Any:
        return cl.enqueue_map_buffer(self.queue, buffer, access, 0, (self.nbytes,), np.dtype(np.uint8))[0]

    def open(self, array: Any, earlier: Iterable[Any]) -> cl.Buffer:
        """The buffer that stands for the array in this run. An input's contents are on their way to it."""
        self._copies.clear()
        if not isinstance(array, np.ndarray):
            return array.base_data if self.nbytes else self._own
        self._is_imported = self._can_import(array, earlier)
        if self._is_imported:
            access = cl.mem_flags.READ_WRITE if self.is_output else cl.mem_flags.READ_ONLY
            return cl.Buffer(self.device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        if self.nbytes and not self.is_output:
            self._send(array.reshape(-1).view(np.uint8))
        return self._own

    def _can_import(self, array: Array, earlier: Iterable[Any]) -> bool:
        """Two buffers over the same host memory are undefined, even if both are only read."""
        return (
            self.device.shares_host_memory
            and self.nbytes >= _LEAST_IMPORTED
            and array.flags.writeable
            and array.ctypes.data % ALIGNMENT == 0
            and not any(isinstance(x, np.ndarray) and np.may_share_memory(x, array) for x in earlier)
        )

    def _send(self, contents: Array) -> None:
        for piece in self._pieces:
            self._stagers.copy(self._pinned[piece], contents[piece])
            self._copies.append(
                cl.enqueue_copy(
                    self.queue, self._own, self._pinned[piece], dst_offset=piece.start, is_blocking=False
                )
            )

    def fetch(self, array: Any, buffer: cl.Buffer) -> None:
        """Starts an output on its way to the array."""
        if not isinstance(array, np.ndarray) or not self.nbytes:
            return
        if self._is_imported:  # Mapping it is what makes the device's writes visible.
            self._mapped(buffer, cl.map_flags.READ).base.release(self.queue)
        else:
            self._copies += (
                cl.enqueue_copy(
                    self.queue, self._pinned[piece], buffer, src_offset=piece.start, is_blocking=False
                )
                for piece in self._pieces
            )

    def receive(self, array: Any) -> None:
        """Waits for its copies. It is a copy's event, and not the queue, that tells of a failure."""
        for copy, piece in zip(self._copies, self._pieces, strict=False):
            copy.wait()
            if self.is_output:
                self._stagers.copy(array.reshape(-1).view(np.uint8)[piece], self._pinned[piece])


def _cut(nbytes: int, count: int) -> list[slice]:
    size = round_up(ceil_divide(max(nbytes, 1), max(count, 1)), ALIGNMENT)
    return [slice(start, start + size) for start in range(0, nbytes, size)]


class Stagers:
    """Threads that copy large arrays to and from pinned memory, since one core is slower than the bus."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_STAGERS - 1, "ulna-stager")

    def copy(self, target: Array, source: Array) -> None:
        started = []
        own, *others = _cut(source.size, min(source.size // _LEAST_SHARE, _STAGERS))
        try:
            for share in others:
                try:
                    started.append(self._pool.submit(np.copyto, target[share], source[share]))
                except RuntimeError:  # No thread can be had, as when the main one has ended.
                    target[share] = source[share]
            target[own] = source[own]
        finally:
            wait(started)

    def close(self) -> None:
        self._pool.shutdown()
