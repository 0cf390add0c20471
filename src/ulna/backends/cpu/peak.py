"""This machine's limits, measured: a register tile whose operands stay in cache, and reads of the caches and memory."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import numpy as np

from ulna.backends.cpu import isa as instruction_sets
from ulna.backends.cpu.isa.base import FLOAT, Dot, InstructionSet
from ulna.backends.cpu.kernels.tiles import MANY, Tiler
from ulna.core import Array, ceil_divide, frozen
from ulna.loops import I16, I32, INDEX, Kernel, Register
from ulna.loops.llvm import module, render
from ulna.native.code import Code, machine_code
from ulna.native.memory import address, aligned

_WORDS = 96
_TILES = 2000
_TILE_BYTES = 64 << 10
# Several times the largest share of a last-level cache that one process is likely to get.
_MEMORY_BYTES = 256 << 20
_CACHED_BYTES = [16 << 10 << shift for shift in range(0, 12, 2)]
"""For each thread. They span the sizes of the caches."""
_LEAST_BYTES_READ = 32 << 20
_STREAMS = 4
_ATTEMPTS = 5
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@frozen
class Peak:
    """All are for one second. A multiply and an add count as two operations."""

    float32: float
    int8: float
    bandwidth: float
    """Bytes that are read from main memory."""
    cache_bandwidth: dict[int, float]
    """The same for so few bytes, read over and over, that a cache may hold them."""


def measure(threads: int = 1) -> Peak:
    """Takes about half a second, the first time."""
    return _measure(instruction_sets.host(), threads)


@cache
def _measure(isa: InstructionSet, threads: int) -> Peak:
    def operations(dot: Dot) -> float:
        kernel, count = bare_tile(isa, dot)
        blocks = [_zeros(_TILE_BYTES) for _ in range(threads)]
        return threads * _TILES * count / _seconds(_compiled(kernel, isa), blocks, _TILES)

    def bandwidth(nbytes: int) -> float:
        passes = ceil_divide(_LEAST_BYTES_READ, nbytes)
        return threads * passes * nbytes / _seconds(reading, memory, nbytes // 4 // _STREAMS)

    share = _MEMORY_BYTES // threads // 4096 * 4096
    reading, memory = _compiled(_read(), isa), np.split(_zeros(share * threads), threads)
    cached = {threads * nbytes: bandwidth(nbytes) for nbytes in _CACHED_BYTES if nbytes < share}
    return Peak(operations(FLOAT), max(map(operations, (isa.pairs, *isa.quads))), bandwidth(share), cached)


def bare_tile(isa: InstructionSet, dot: Dot) -> tuple[Kernel, int]:
    """A kernel that takes memory and a number of times to multiply the best tile, and a tile's operations."""
    k, tiler, lanes = Kernel(), Tiler(isa, dot), isa.lanes
    memory, times = k.buffer(dot.sums), k.parameter(INDEX)
    vectors = tiler.panel_width(1 << 10, MANY * lanes) // lanes
    height, zero = tiler.tallest(vectors), k.literal(0, dot.sums, lanes)
    rows = [(memory + row * _WORDS).reinterpret(dot.x) for row in range(height)]
    panel = memory + height * _WORDS
    results, walk = panel + _WORDS * vectors * lanes, [(_WORDS, dot.depth)]

    def weights(word: Register, vector: int) -> Register:
        return panel.load((word * vectors + vector) * lanes, lanes)

    with k.loop(times):
        if dot.saturating:
            sums = tiler.multiply_chains(
                rows,
                walk,
                weights,
                [lambda: [zero] * height] * vectors,
                lambda word, count: None,
                lambda chain, vector: weights(chain, vector).reinterpret(I16),
            )
        else:
            sums = tiler.multiply(rows, walk, weights, [[zero] * height] * vectors)
        for row, total in enumerate(sums):
            results.store(row * vectors * lanes, total)
    return k, 2 * height * vectors * lanes * _WORDS * dot.depth


def _read() -> Kernel:
    """Several streams at once keep more lines on their way than one does."""
    k = Kernel()
    memory, length = k.buffer(I32), k.parameter(INDEX)
    totals = [k.variable(k.literal(0, I32, 16)) for _ in range(_STREAMS)]
    passes = (length + (_LEAST_BYTES_READ // 4 // _STREAMS - 1)) // length
    with k.loop(passes), k.loop(length, step=16) as index:
        for stream, total in enumerate(totals):
            total.value += memory.load(length * stream + index, 16)
    for stream, total in enumerate(totals):
        memory.store(16 * stream, total.value)
    return k


def _zeros(nbytes: int) -> Array:
    """Written, since pages that are only read would all be one page."""
    block = aligned(nbytes)
    block.fill(0)
    return block


def _compiled(kernel: Kernel, isa: InstructionSet) -> Code:
    text = module({"measured": render(kernel)})
    return Code({"measured": machine_code(text, isa.triple, isa.cpu, isa.features)})


def _seconds(code: Code, blocks: Sequence[Array], count: int) -> float:
    """The least time in which a thread for each block calls the kernel."""
    call: Callable[[int, int], None] = _FUNCTION(code.addresses["measured"])
    together = Barrier(len(blocks))

    def attempts(block: Array) -> list[tuple[float, float]]:
        spans = []
        for _ in range(_ATTEMPTS):
            together.wait()
            start = time.perf_counter()
            call(address(block), count)
            spans.append((start, time.perf_counter()))
        return spans

    with ThreadPoolExecutor(len(blocks)) as threads:
        starts, ends = np.array(list(threads.map(attempts, blocks))).T
    return float((ends.max(axis=1) - starts.min(axis=1)).min())
