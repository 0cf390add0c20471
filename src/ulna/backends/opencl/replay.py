"""Enqueues a list of launches in one native call, with no Python and no event between them. Another sets arguments."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.host import address_of, host_function
from ulna.core import Array, DeviceError
from ulna.loops import I32, I64, INDEX, Kernel, Pointer, Register, Variable

_WORDS = 3
"""In a row of a table: a kernel, and two numbers."""


class Replay:
    """Each launch is a kernel, its global size and its work-group size. One whose global size is 0 is left out."""

    def __init__(self, queue: cl.CommandQueue, launches: Sequence[tuple[cl.Kernel, int, int]]) -> None:
        self._queue, self._kernels, self._table = queue, [x[0] for x in launches], _table(launches)
        self._native = _native("clEnqueueNDRangeKernel", _enqueue)
        self._arguments = queue.int_ptr, self._table.ctypes.data, len(launches)

    def resize(self, global_sizes: Array) -> None:
        self._table[:, 1] = global_sizes

    def __call__(self) -> None:
        if self._native is None:
            for kernel, (_, items, size) in zip(self._kernels, self._table.tolist(), strict=True):
                if items:
                    cl.enqueue_nd_range_kernel(self._queue, kernel, (items,), (size,))
        elif status := self._native(*self._arguments):
            raise _failure("launch a kernel", status)


class Settings:
    """Arguments that change together. Each is a kernel, a position, and the place of its value in an int64 array."""

    def __init__(self, arguments: Sequence[tuple[cl.Kernel, int, int]]) -> None:
        self._arguments, self._table = arguments, _table(arguments)
        self._native, self._address = _native("clSetKernelArg", _set_argument), self._table.ctypes.data

    def __call__(self, values: Array) -> None:
        if self._native is None:
            for kernel, position, place in self._arguments:
                kernel.set_arg(position, values[place])
        elif status := self._native(values.ctypes.data, self._address, len(self._table)):
            raise _failure("bind a kernel's arguments", status)


def _table(rows: Sequence[tuple[cl.Kernel, int, int]]) -> Array:
    return np.array([(kernel.int_ptr, *numbers) for kernel, *numbers in rows], np.int64).reshape(-1, _WORDS)


def _failure(action: str, status: int) -> DeviceError:
    cause = cast(Any, cl.status_code).to_string(status, "status %d")
    short = cause in ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY")
    return DeviceError(f"OpenCL failed to {action}: {cause}{'; the device has too little memory' * short}")


_Call = Callable[[Register, Register, Pointer, Variable], None]
"""Writes the call for one row, given OpenCL's function, the word that all rows share, the row and the status."""


def _enqueue(function: Register, queue: Register, row: Pointer, status: Variable) -> None:
    k, sizes = row.kernel, ((row + 1).address, (row + 2).address)
    null = k.index(0)
    with k.when(row.load(1) > 0):
        args = function, queue, row.load(), k.literal(1, I32), null, *sizes, k.literal(0, I32), null, null
        status.value = k.effect("call", args, I32)


def _set_argument(function: Register, values: Register, row: Pointer, status: Variable) -> None:
    k = row.kernel
    value = k.pointer(values, I64) + row.load(2)
    args = function, row.load(), row.load(1).cast(I32), k.index(I64.bytes), value.address
    status.value = k.effect("call", args, I32)


def _kernel(call: _Call) -> Kernel:
    """Gives the first status that is not success."""
    k = Kernel()
    function, shared, table, count = (k.parameter(INDEX) for _ in range(4))
    status = k.variable(k.literal(0, I32))
    with k.loop(count) as number:
        call(function, shared, k.pointer(table, INDEX) + number * _WORDS, status)
        k.leave_if(status.value.not_equal(0))
    k.result = status.value
    return k


@cache
def _native(name: str, call: _Call) -> Callable[[int, int, int], int] | None:
    """None where a process may not run generated code, or OpenCL's library is not to be found."""
    try:
        # The library that pyopencl is linked to is found through pyopencl's own handle.
        library = ctypes.CDLL("OpenCL" if sys.platform == "win32" else inspect.getfile(cl.Kernel))
        function = address_of(getattr(library, name))
    except (OSError, AttributeError):
        return None
    replay = host_function(_kernel(call))
    return replay and partial(replay, function)
