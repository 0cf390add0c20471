"""The few things that the runtime does to an array, whether it is NumPy's or lies on an OpenCL device."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ulna.backends.base import Backend
from ulna.core import Array, DeviceError, Shape
from ulna.core.forks import delaying_forks
from ulna.core.types import DTypeLike

_LEAST_ROOM = 1 << 16
_ON_HOST = np.ndarray, np.generic


def is_on_device(x: Any) -> bool:
    """None can be, unless the caller has imported `pyopencl.array`."""
    return (module := sys.modules.get("pyopencl.array")) is not None and isinstance(x, module.Array)


def is_resident(given: Any) -> bool:
    """Whether a feed or `out` has an array on a device."""
    return "pyopencl.array" in sys.modules and any(map(is_on_device, members(given)))


def members(given: Any) -> list[Any]:
    """The names and the arrays of a feed or `out`."""
    return [*given, *given.values()] if isinstance(given, Mapping) else [given]


def queue_of(backends: Sequence[Backend]) -> Any:
    for backend in backends:
        if (queue := backend.command_queue()) is not None:
            return queue
    raise DeviceError("the network does not use opencl, so it has no queue; load it with backends=['opencl']")


def queue_for_arrays(backends: Sequence[Backend]) -> Any:
    """That of the first backend that is present and has one, or None."""
    queues = (backend.command_queue() for backend in backends if not backend.obstacle())
    if (queue := next((own for own in queues if own is not None), None)) is not None:
        with delaying_forks():
            import pyopencl.array  # noqa: F401
    return queue


def queue_among(arrays: Iterable[Any]) -> Any:
    """That of the first one that is on a device, or None."""
    return next((x.queue for x in arrays if not isinstance(x, np.ndarray)), None)


def empty(queue: Any, shape: Shape, dtype: DTypeLike) -> Any:
    """On that queue's device, or with no queue, in the host's memory."""
    return (
        np.empty(shape, dtype) if queue is None else sys.modules["pyopencl.array"].empty(queue, shape, dtype)
    )


def cleared(spare: Any, queue: Any, shape: Shape, dtype: DTypeLike) -> Any:
    """Zeros. A device is slow to allocate, so there they take the memory of `spare`, if that is such an array."""
    if queue is None:
        return np.zeros(shape, dtype)
    x = spare if is_on_device(spare) and spare.shape == shape else empty(queue, shape, dtype)
    if x.size:
        sys.modules["pyopencl"].enqueue_fill_buffer(queue, x.base_data, x.dtype.type(0), 0, x.nbytes)
    return x


def write_bytes(x: Any, offset: int, data: Array) -> None:
    """Into a dense array."""
    if isinstance(x, np.ndarray):
        x.reshape(-1).view(np.uint8)[offset : offset + data.size] = data
    else:
        sys.modules["pyopencl"].enqueue_copy(x.queue, x.base_data, data, dst_offset=offset)


def on_host(x: Any) -> Any:
    return x if isinstance(x, _ON_HOST) else x.get()


def copy(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        np.copyto(target, on_host(source))
    elif target.size and isinstance(source, np.ndarray):
        sys.modules["pyopencl"].enqueue_copy(target.queue, target.base_data, np.ascontiguousarray(source))
    elif target.size:
        sys.modules["pyopencl"].enqueue_copy(
            target.queue, target.base_data, source.base_data, byte_count=target.nbytes
        ).wait()


def grown(x: Any, queue: Any, shape: Shape) -> Any:
    """An array that starts with the values of `x`. It shares their memory where that has room."""
    nbytes = math.prod(shape) * x.dtype.itemsize
    is_local = isinstance(x, np.ndarray)
    block = x.base if is_local else x.base_data
    if (
        block is not None
        and is_local == (queue is None)
        and nbytes <= (block.nbytes if is_local else block.size)
    ):
        return _within(block, queue, shape, x.dtype)
    room = empty(queue, (max(nbytes + nbytes // 2, _LEAST_ROOM),), np.uint8)
    block = room if queue is None else room.base_data
    copy(_within(block, queue, x.shape, x.dtype), x)
    return _within(block, queue, shape, x.dtype)


def _within(block: Any, queue: Any, shape: Shape, dtype: DTypeLike) -> Any:
    if queue is None:
        return np.ndarray(shape, dtype, block)
    return sys.modules["pyopencl.array"].Array(queue, shape, dtype, data=block)
