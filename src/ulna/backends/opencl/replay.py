"""Enqueues a list of launches in one native call, with no Python and no event between them."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast

import numpy as np
import pyopencl as cl

from ulna.core import DeviceError
from ulna.loops import I32, INDEX, Kernel
from ulna.native.code import Code, machine_code

_NAME = "ulna_replay"
_WORDS = 3
"""For each launch: its kernel, its global size and its work-group size."""


class Replay:
    def __init__(self, queue: cl.CommandQueue, launches: Sequence[tuple[cl.Kernel, int, int]]) -> None:
        self._queue, self._launches = queue, launches
        self._table = np.array([(kernel.int_ptr, *sizes) for kernel, *sizes in launches], np.int64)
        self._native = _native()
        self._arguments = queue.int_ptr, self._table.ctypes.data, len(launches)

    def __call__(self) -> None:
        if self._native is None:
            for kernel, items, size in self._launches:
                cl.enqueue_nd_range_kernel(self._queue, kernel, (items,), (size,))
        elif status := self._native(*self._arguments):
            cause = cast(Any, cl.status_code).to_string(status, "status %d")
            short = cause in ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY")
            raise DeviceError(
                f"OpenCL failed to launch a kernel: {cause}{'; the device has too little memory' * short}"
            )


def _kernel() -> Kernel:
    """Gives the first status that is not success."""
    k = Kernel()
    enqueue, queue, table, count = (k.parameter(INDEX) for _ in range(4))
    status, null = k.variable(k.literal(0, I32)), k.index(0)
    with k.loop(count) as number:
        row = k.pointer(table, INDEX) + number * _WORDS
        sizes = (row + 1).address, (row + 2).address
        args = enqueue, queue, row.load(), k.literal(1, I32), null, *sizes, k.literal(0, I32), null, null
        status.value = k.effect("call", args, I32)
        k.leave_if(status.value.not_equal(0))
    k.result = status.value
    return k


@cache
def _native() -> Callable[[int, int, int], int] | None:
    """None where a process may not run generated code, or OpenCL's library is not to be found."""
    try:
        # The library that pyopencl is linked to is found through pyopencl's own handle.
        library = ctypes.CDLL("OpenCL" if sys.platform == "win32" else inspect.getfile(cl.Kernel))
        enqueue = ctypes.cast(library.clEnqueueNDRangeKernel, ctypes.c_void_p).value
        code = Code({_NAME: _machine_code()})
    except (OSError, AttributeError, DeviceError):
        return None
    replay = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)(code.addresses[_NAME])
    replay.code = code  # type: ignore[attr-defined]  # It must outlive the calls.
    return partial(replay, enqueue)


def _machine_code() -> bytes:
    from ulna.loops.llvm import module, render
    from ulna.native import toolchain

    return machine_code(module({_NAME: render(_kernel())}), toolchain.host().triple)
