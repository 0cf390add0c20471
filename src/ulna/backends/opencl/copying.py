"""Copies a large array in the host's memory on several threads, since one core is slower than a GPU's bus.

Each thread claims the next piece, in native code, so the copy grows from its start, and a thread that wakes late holds
up nothing. The caller copies too whenever it would otherwise wait.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from enum import IntEnum
from functools import cache

import numpy as np

from ulna.backends.opencl.host import address_of, host_function
from ulna.core import Array, ceil_divide, round_up
from ulna.core.resources import usable_cores
from ulna.loops import BOOL, I32, INDEX, U32, Kernel, Pointer, Register
from ulna.native.memory import address
from ulna.native.system import present_core, yielding_function

_LEAST_PIECE_BYTES = 1 << 18
_MOST_PIECES_OF_NEW_MEMORY = 16
"""Threads that first touch one huge page together would each have the system clear it."""
_BYTES_FOR_A_THREAD, _BYTES_FOR_A_FURTHER_THREAD = 1 << 20, 16 << 20
_STREAMING_HELPERS, _FIRST_HELPERS, _MOST_HELPERS = 3, 5, 7
"""The first few about match the bus. Each takes the GIL as it wakes, so further ones pay only for a long copy."""
_LINE_BYTES, _VECTOR_BYTES = 64, 16
_PATIENCE = 20_000
"""How often a helper offers its core, while there is no piece to claim, before it leaves the rest to the others."""


class _Word(IntEnum):
    """The record that a copy's threads share. After `DONE` comes a flag for each piece."""

    SOURCE = 0
    TARGET = 1
    BYTES = 2
    PIECE_BYTES = 3
    STREAMS = 4
    COPY = 5
    YIELD = 6
    READY = 7
    """How many pieces the source has so far."""
    CLAIMED = 8
    DONE = 9


class HostCopy:
    """One under way, between arrays of bytes. Whoever starts one must `finish` it."""

    def __init__(self, source: Array, target: Array, streams: bool, ready: int) -> None:
        """A target that `streams` is a device's to read, which it does at half its speed from a core's cache.

        So those stores bypass the caches. Any other target is likely to be new memory.
        """
        self._arrays, self._nbytes, self._copied = [source, target], source.size, 0
        least = 1 if streams else ceil_divide(source.size, _MOST_PIECES_OF_NEW_MEMORY)
        self._piece_bytes = round_up(least, _LEAST_PIECE_BYTES)
        self._native, self._pieces = _native(), ceil_divide(source.size, self._piece_bytes)
        self._record = np.zeros(_Word.DONE + self._pieces, np.int64)
        streams = streams and address(target) % _LINE_BYTES == 0
        places = address(source), address(target)
        self._record[: _Word.CLAIMED] = (
            *places,
            source.size,
            self._piece_bytes,
            streams,
            *_functions(),
            self._whole_pieces(ready),
        )
        self._address = address(self._record)
        self.helpers: dict[_Helper, Future[None] | None] = {}

    def summon(self) -> None:
        """Sets its helpers to work, and again any that have tired of waiting for the source."""
        core = present_core()
        with suppress(RuntimeError):  # No thread can be had, as when the main one has ended.
            for helper, task in self.helpers.items():
                if task is None or task.done():
                    self.helpers[helper] = helper.thread.submit(helper.help, self, core)

    def _whole_pieces(self, nbytes: int) -> int:
        return self._pieces if nbytes >= self._nbytes else nbytes // self._piece_bytes

    def advance(self, wanted: int, ready: int) -> int:
        """Waits for the `wanted` bytes, in whole pieces of those that are `ready`, and gives how many are copied."""
        if self._native is None:
            (source, target), new = self._arrays, slice(self._copied, wanted)
            target[new], self._copied = source[new], max(self._copied, wanted)
            return self._copied
        pieces = self._whole_pieces(ready)
        done = self._native(self._address, pieces, min(ceil_divide(wanted, self._piece_bytes), pieces))
        return min(done * self._piece_bytes, self._nbytes)

    def finish(self) -> None:
        """A helper that has yet to wake will touch only the record, so the arrays are let go."""
        self.advance(self._nbytes, self._nbytes)
        self._arrays.clear()

    def help(self) -> None:
        if self._native:
            self._native(self._address, -1, self._pieces)


class Copiers:
    """The threads that help. They start when they are first needed."""

    def __init__(self) -> None:
        self._helpers: list[_Helper] = []

    def start(self, source: Array, target: Array, streams: bool, ready: int) -> HostCopy:
        """The helpers go on with it in the background, as far as the source is ready."""
        copy, size = HostCopy(source, target, streams, ready), source.size
        first = _STREAMING_HELPERS if streams else _FIRST_HELPERS
        count = min(size // _BYTES_FOR_A_THREAD - 1, first + size // _BYTES_FOR_A_FURTHER_THREAD)
        if count > 0:
            self._helpers = self._helpers or _helpers()
            copy.helpers = dict.fromkeys(self._helpers[:count])
            copy.summon()
        return copy

    def close(self) -> None:
        for helper in self._helpers:
            helper.thread.shutdown()


class _Helper:
    """It keeps to its own share of the cores, without the caller's.

    In a virtual machine, Linux may wake threads on one core while others sleep, and they would then copy in turn.
    """

    def __init__(self, number: int, count: int, cores: list[int]) -> None:
        self.thread = ThreadPoolExecutor(1, "ulna-copier")
        self._number, self._count, self._cores = number, count, cores
        self._avoided: int | None = None

    def help(self, copy: HostCopy, callers_core: int | None) -> None:
        if callers_core != self._avoided and self._cores:
            self._avoided = callers_core
            others = [core for core in self._cores if core != callers_core]
            first, last = (len(others) * edge // self._count for edge in (self._number, self._number + 1))
            with suppress(OSError):
                os.sched_setaffinity(0, others[first:last])
        copy.help()


def _helpers() -> list[_Helper]:
    count = min(_MOST_HELPERS, usable_cores() - 1)
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return [_Helper(number, count, cores) for number in range(count)]


@cache
def _functions() -> tuple[int, int]:
    return address_of(ctypes.memmove), address_of(yielding_function())


@cache
def _native() -> Callable[..., int] | None:
    """Takes the record, how many pieces are ready (-1 from a helper) and how many to wait for. Gives those done."""
    k = Kernel()
    record, ready, wanted = k.buffer(INDEX), k.parameter(INDEX), k.parameter(INDEX)
    pieces = (record.load(_Word.BYTES) - 1) // record.load(_Word.PIECE_BYTES) + 1
    done, waits = k.variable(k.index(0)), k.variable(k.index(0))

    def watch(word: Register | int) -> Register:
        return k.effect("atomic_load", [(record + word).address], INDEX)

    with k.when(ready >= 0):
        k.effect("exchange", [(record + _Word.READY).address, ready], INDEX)
    with k.loop(None):
        with k.loop(pieces, done.value) as piece:
            k.leave_if(watch(piece + _Word.DONE).equal(0))
            done.value = piece + 1
        piece = watch(_Word.CLAIMED)
        k.leave_if((done.value >= wanted) | ((ready < 0) & ((piece >= pieces) | (waits.value > _PATIENCE))))
        with k.when(piece < watch(_Word.READY)):
            with k.when(
                k.effect("compare_exchange", [(record + _Word.CLAIMED).address, piece, piece + 1], BOOL)
            ):
                _copy_piece(record, piece)
            waits.value = k.index(0)
        with k.otherwise():
            k.effect("call", [record.load(_Word.YIELD)])
            waits.value += 1
    k.result = done.value.cast(I32)
    return host_function(k)


def _copy_piece(record: Pointer, piece: Register) -> None:
    k, size = record.kernel, record.load(_Word.PIECE_BYTES)
    start = piece * size
    source, target = (record.load(word) + start for word in (_Word.SOURCE, _Word.TARGET))
    nbytes = (record.load(_Word.BYTES) - start).minimum(size)
    streamed = nbytes // _LINE_BYTES * _LINE_BYTES * record.load(_Word.STREAMS)
    with k.loop(streamed, step=_LINE_BYTES) as line:
        places = [line + offset for offset in range(0, _LINE_BYTES, _VECTOR_BYTES)]
        vectors = [k.pointer(source + place, U32).load(0, _VECTOR_BYTES // U32.bytes) for place in places]
        for place, vector in zip(places, vectors, strict=True):
            k.effect("stream", [k.pointer(target + place, U32).address, vector])
    k.effect("call", [record.load(_Word.COPY), target + streamed, source + streamed, nbytes - streamed])
    # On x86 a plain store could pass the streamed ones, and a locked instruction cannot.
    k.effect("atomic_add", [(record + (piece + _Word.DONE)).address, k.index(1)], INDEX)
