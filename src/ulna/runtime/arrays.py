"""The few things that the runtime does to an array, whether it is NumPy's or lies on an OpenCL device."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import Array, Shape


def is_on_device(x: Any) -> bool:
    """None can be, unless the caller has imported `pyopencl.array`."""
    return (module := sys.modules.get("pyopencl.array")) is not None and isinstance(x, module.Array)


def queue_among(arrays: Iterable[Any]) -> Any:
    """That of the first one that is on a device, or None."""
    return next((x.queue for x in arrays if not isinstance(x, np.ndarray)), None)


def empty(queue: Any, shape: Shape, dtype: DTypeLike) -> Any:
    """On that queue's device, or with no queue, in the host's memory."""
    return (
        np.empty(shape, dtype) if queue is None else sys.modules["pyopencl.array"].empty(queue, shape, dtype)
    )


def on_host(x: Any) -> Array:
    return x if isinstance(x, np.ndarray) else x.get()


def copy(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        np.copyto(target, on_host(source))
    elif isinstance(source, np.ndarray):
        target.set(np.ascontiguousarray(source).reshape(target.shape))
    elif target.size:
        sys.modules["pyopencl"].enqueue_copy(
            target.queue, target.base_data, source.base_data, byte_count=target.nbytes
        ).wait()
