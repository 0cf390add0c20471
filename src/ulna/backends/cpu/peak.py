"""This machine's limits, measured: a register tile whose operands stay in cache, and a read of much memory."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Barrier

import numpy as np

from ulna.backends.cpu import isa as instruction_sets
from ulna.backends.cpu.isa.base import FLOAT, Dot, InstructionSet
from ulna.backends.cpu.kernels.tiles import MANY, Tiler
from ulna.core import Array
from ulna.loops import I16, I32, INDEX, Kernel, Register
from ulna.loops.llvm import module, render
from ulna.native.code import Code, machine_code
from ulna.native.memory import address, aligned

_WORDS = 96
_TILES = 2000
_TILE_BYTES = 64 << 10
# Several times the largest share of a last-level cache that one process is likely to get.
_MEMORY_BYTES = 256 << 20
_STREAMS = 4
_ATTEMPTS = 5
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Peak:
    """All are for one second. A multiply and an add count as two operations."""

    float32: float
    int8: float
    bandwidth: float
    """Bytes that are read from main memory."""


def measure(threads: int = 1) -> Peak:
    """Takes about half a second, the first time."""
    return _measure(instruction_sets.host(), threads)


@cache
def _measure(isa: InstructionSet, threads: int) -> Peak:
    def operations(dot: Dot) -> float:
        kernel, count = bare_tile(isa, dot)
        blocks = [_zeros(_TILE_BYTES) for _ in range(threads)]
        return threads * _TILES * count / _seconds(kernel, isa, blocks, _TILES)

    share = _MEMORY_BYTES // threads // 4096 * 4096
    reading = _seconds(_read(), isa, np.split(_zeros(share * threads), threads), share // 4 // _STREAMS)
    return Peak(operations(FLOAT), max(map(operations, (isa.pairs, *isa.quads))), share * threads / reading)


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
    total = k.variable(k.literal(0, I32, 16))
    with k.loop(length, step=16) as index:
        for stream in range(_STREAMS):
            total.value |= memory.load(length * stream + index, 16)
    memory.store(0, total.value)
    return k


def _zeros(nbytes: int) -> Array:
    """Written, since pages that are only read would all be one page."""
    block = aligned(nbytes)
    block.fill(0)
    return block


def _seconds(kernel: Kernel, isa: InstructionSet, blocks: Sequence[Array], count: int) -> float:
    """The least time in which a thread for each block calls the kernel."""
    text = module({"measured": render(kernel)})
    code = Code({"measured": machine_code(text, isa.triple, isa.cpu, isa.features)})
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
