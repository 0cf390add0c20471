"""Memory that is full of garbage, and that ends the process if it is touched out of bounds."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pyopencl

from ulna.backends.cpu.abi import Context
from ulna.backends.cpu.circuit import Circuit
from ulna.backends.cpu.runner import Runner
from ulna.native.memory import address

_libc = ctypes.CDLL(None)
_NO_ACCESS = 0
_DEVICE_ALIGNMENT = 128


def guarded(nbytes, alignment=64, at_end=True):
    """Bytes between two pages that cannot be touched, and as close to one of them as the alignment allows."""
    inner = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    block[:] = 0xFF  # NaN as any float, and out of range as an index or a bool.
    for page in (block, block[-mmap.PAGESIZE :]):
        assert not _libc.mprotect(
            ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS
        )
    start = mmap.PAGESIZE + (inner - nbytes) // alignment * alignment * at_end
    return block[start : start + nbytes]


def guarded_array(shape, dtype, at_end, values=None):
    array = guarded(int(np.prod(shape)) * dtype.itemsize, dtype.itemsize, at_end).view(dtype).reshape(shape)
    if values is not None:
        array[...] = values
    return array


@contextmanager
def guarded_backends(at_end):
    """Puts the arena and the packed weights of `cpu` in such memory, and the buffers that `opencl` works in.

    Each run with open sizes gets an arena of just the size that it needs. Scratch memory lies apart from it.
    A loop's tensors start with little room, so that they outgrow it.
    """

    def allocate(nbytes, alignment=64):
        return guarded(nbytes, alignment, at_end)

    def allocate_on_device(device, nbytes):
        flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.USE_HOST_PTR
        return pyopencl.Buffer(device.context, flags, hostbuf=allocate(max(nbytes, 1), _DEVICE_ALIGNMENT))

    def follow(arena, nbytes):
        arena.release()
        arena.acquire(nbytes)

    def move_in(runner, memory, move_in=Runner.move_in):
        move_in(runner, memory)
        if memory is not None:
            runner.guarded = allocate(runner._arena_bytes), allocate(runner.nbytes - runner._arena_bytes)
            move_in(runner, runner.guarded[0])
            runner._context[Context.SCRATCH] = address(runner.guarded[1])

    def move_circuit_in(circuit, memory, move_in=Circuit.move_in):
        circuit.guarded = None if memory is None else allocate(memory.size)
        move_in(circuit, circuit.guarded)

    with (
        mock.patch.object(Circuit, "move_in", move_circuit_in),
        mock.patch("ulna.core.pool.Arena.follow", follow),
        mock.patch.object(Runner, "move_in", move_in),
        mock.patch("ulna.backends.opencl.device.Device.allocate", allocate_on_device),
        mock.patch("ulna.native.memory.aligned", allocate),
        mock.patch("ulna.runtime.repeating.aligned", allocate),
        mock.patch("ulna.runtime.repeating._LEAST_ROOM", 256),
        mock.patch("ulna.runtime.routes._LEAST_ARENA", 2048),
    ):
        yield
