"""How a part's inputs and outputs get between the caller's arrays and the device."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.copying import Copiers, HostCopy
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.overlap import LEAST_OVERLAPPED, BatchShare
from ulna.backends.opencl.target import ALIGNMENT
from ulna.core import Array
from ulna.core.pool import Arena

# Below this, a copy costs less than having the driver take in the caller's memory.
_LEAST_IMPORTED = 1 << 16
# Below this, NumPy stages an array sooner than a `HostCopy` would.
_LEAST_SHARED = 1 << 20
# Each transfer over the bus has a fixed cost.
_LEAST_SENT, _LEAST_FETCHED, _MOST_TRANSFERS = 2 << 20, 1 << 20, 16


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
        self, device: Device, queue: cl.CommandQueue, nbytes: int, is_output: bool, copiers: Copiers
    ) -> None:
        self.device, self.queue, self.nbytes, self.is_output = device, queue, nbytes, is_output
        self._is_staged = False
        self._is_imported = False
        self._transfers: list[tuple[cl.Event, int]] = []
        """This run's, with where each ends. pyopencl waits for a transfer as soon as its event is dropped."""
        self._copiers = copiers
        self._copy: HostCopy | None = None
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
        self._transfers.clear()
        self.nbytes, self._is_staged, self._is_imported, self._copy = array.nbytes, False, False, None
        self._arena.follow(self.nbytes)
        if not isinstance(array, np.ndarray):
            return array.base_data if self.nbytes else self._acquired().on_device
        self._is_imported = self._can_import(array, earlier)
        if self._is_imported:
            access = cl.mem_flags.READ_WRITE if self.is_output else cl.mem_flags.READ_ONLY
            return cl.Buffer(self.device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        self._is_staged = self.nbytes > 0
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

    @property
    def copies_much(self) -> bool:
        return self._is_staged and self.nbytes >= LEAST_OVERLAPPED

    def _left(self, share: BatchShare) -> tuple[int, int]:
        """The bytes in that share of the array that are not yet on their way."""
        start = self._transfers[-1][1] if self._transfers else 0
        return start, self.nbytes * share.numerator // share.denominator

    def send(self, array: Any, share: BatchShare, queue: cl.CommandQueue) -> None:
        """Starts that share of an input on its way, ahead of the next launch. The bus moves what is staged so far."""
        if not self._is_staged:
            return
        room, (start, stop) = self._acquired(), self._left(share)
        if not start and self.nbytes < _LEAST_SHARED:
            room.pinned[: self.nbytes] = _bytes_of(array)
        elif not start:
            self._copy = self._copiers.start(_bytes_of(array), room.pinned, streams=True, ready=self.nbytes)
        while start < stop:
            wanted = min(start + _LEAST_SENT, stop)
            end = min(self._copy.advance(wanted, self.nbytes), stop) if self._copy else stop
            event = cl.enqueue_copy(
                queue, room.on_device, room.pinned[start:end], dst_offset=start, is_blocking=False
            )
            self._transfers.append((event, start := end))
            if self._copy or queue is not self.queue:
                queue.flush()
        if queue is not self.queue:
            cl.enqueue_barrier(self.queue, wait_for=[self._transfers[-1][0]])

    def fetch(self, buffer: cl.Buffer, share: BatchShare, queue: cl.CommandQueue) -> None:
        """Starts that share of an output on its way, after the launches so far."""
        if self._is_imported and share == 1:  # Mapping it is what makes the device's writes visible.
            _mapped(self.queue, buffer, cl.map_flags.READ).base.release(self.queue)
        if not self._is_staged:
            return
        pinned, (start, stop) = self._acquired().pinned, self._left(share)
        launched = None if queue is self.queue else [cl.enqueue_marker(self.queue)]
        count = min(_MOST_TRANSFERS, max(1, (stop - start) // _LEAST_FETCHED))
        for first, end in pairwise(start + (stop - start) * edge // count for edge in range(count + 1)):
            event = cl.enqueue_copy(
                queue, pinned[first:end], buffer, src_offset=first, is_blocking=False, wait_for=launched
            )
            self._transfers.append((event, end))
        if launched:
            self.queue.flush()
            queue.flush()

    def receive(self, array: Any) -> None:
        """Waits for its transfers. It is a transfer's event, and not the queue, that tells of a failure."""
        if self.is_output and self._is_staged:
            self._unstage(_bytes_of(array))
        else:
            for event, _ in self._transfers:
                event.wait()
        self.finish()

    def _unstage(self, contents: Array) -> None:
        """The helpers wake while the device works, and take the bytes that have arrived while this thread waits."""
        pinned, start = self._acquired().pinned[: self.nbytes], 0
        if self.nbytes >= _LEAST_SHARED:
            self._copy = self._copiers.start(pinned, contents, streams=False, ready=0)
        for event, end in self._transfers:
            event.wait()
            if self._copy:
                self._copy.advance(0, ready=end)
                self._copy.summon()
            else:
                contents[start:end] = pinned[start:end]
            start = end

    def finish(self) -> None:
        """However a run ends, no helper may go on touching the caller's array."""
        if self._copy:
            self._copy.finish()
            self._copy = None


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
