"""Rough models of how long a tile takes. They only rank tiles, and the tuner measures."""

import math

from ulna.backends.opencl.product.tiles import Tiling
from ulna.backends.opencl.target import COMPILING, Target
from ulna.core import ceil_divide

# A compute unit runs warps of work-items on several schedulers, and has room for so many of them.
_WARP, _SCHEDULERS = 32, 4
_REGISTERS, _LOCAL_WORDS, _WORK_ITEMS, _WORK_GROUPS = 65_536, 57_000, 2048, 32
# In a cycle it moves a line of its own cache or local memory, and fewer bytes to or from the shared cache.
_LINE_BYTES, _LOADED_BYTES, _STORED_BYTES = 128, 40, 32
# In cycles.
_LOAD_WAIT, _BARRIER_WAIT, _START, _PERSISTENT_START = 600, 100, 1000, 2500
_LOADS_AT_ONCE = 24


def processor_cycles(own: Tiling, target: Target) -> float:
    tile = own.tile
    instructions = tile.steps * 4 * (tile.rows * (own.problem.pieces + tile.columns) + tile.columns)
    return instructions * (math.prod(own.blocks) * own.work_group * own.trips + COMPILING) * (1 + tile.stages)


def gpu_cycles(own: Tiling, target: Target) -> float:
    """A compute unit is bound by all its blocks' work, or else by how long each takes with its waits."""
    tile, problem, warps = own.tile, own.problem, ceil_divide(own.work_group, _WARP)
    wait = _BARRIER_WAIT + _LOAD_WAIT / (tile.stages - 1) if tile.stages else _direct_wait(own)
    joining = tile.split / 12 if tile.split > 1 else 0
    trip = _trip_cycles(own, warps)
    finish = own.height * own.width * (problem.output_bytes / _STORED_BYTES + joining)
    busy = own.trips * trip + finish + 30 * warps
    alone = own.trips * max(trip * max(1, _SCHEDULERS / warps), wait) + finish + 30 * warps + _START
    blocks = ceil_divide(math.prod(own.blocks), target.units)
    return math.hypot(blocks * busy, ceil_divide(blocks, _resident(own, target)) * alone)


def _direct_wait(own: Tiling) -> float:
    """A work-item has only so many loads on their way at once."""
    loads = own.tile.steps * (own.tile.rows + own.tile.columns * own.multiplier.loads)
    return _LOAD_WAIT * max(1, loads / _LOADS_AT_ONCE)


def _trip_cycles(own: Tiling, warps: int) -> float:
    """Arithmetic, the lines that a compute unit moves, and its traffic with the shared cache mostly overlap."""
    tile, multiplier, pieces = own.tile, own.multiplier, own.problem.pieces
    depth, weight_loads = own.steps * multiplier.step, tile.columns * multiplier.loads
    row_bytes, weight_bytes = (size * depth * own.problem.element.bytes for size in (own.height, own.width))
    if tile.stages:
        reads = warps * tile.steps * (tile.rows + weight_loads) * (4 if multiplier.unit > 1 else 2)
        lines = reads + (row_bytes * pieces + weight_bytes) / _LINE_BYTES
    else:
        touched = multiplier.row_lanes if multiplier.unit > 1 else max(2, _WARP // tile.across)
        lines = warps * tile.steps * (tile.rows * touched * pieces + weight_loads * 4)
    arithmetic = own.height * own.width * depth / multiplier.rate
    return (
        max(arithmetic, lines, (row_bytes + weight_bytes) / _LOADED_BYTES)
        + min(arithmetic, lines) / 4
        + 8 * warps
    )


def _resident(own: Tiling, target: Target) -> int:
    """How many work-groups a compute unit runs at once."""
    if target.chained:
        return 1
    registers = (own.registers + 20 * own.tile.is_wide) * ceil_divide(own.work_group, _WARP) * _WARP
    room = _REGISTERS // registers, _LOCAL_WORDS // max(own.local_words, 1)
    return max(1, min(*room, _WORK_ITEMS // own.work_group, _WORK_GROUPS))


def tensor_core_cycles(own: Tiling, target: Target) -> float:
    """As `gpu_cycles`, for float16 on tensor cores, where the epilogue and the pipeline weigh as much as the products.

    Its numbers are a least-squares fit to 3,000 timings of the products of nine networks on an H100.
    """
    if own.tile.consumers:
        return _persistent_cycles(own, target)
    tile, problem, warps = own.tile, own.problem, own.work_group // _WARP
    trip = _tensor_core_trip(own, warps)
    ahead = max(min(tile.stages, own.trips) - 1 - (tile.is_wide and tile.stages > 3), 1)
    wait = 372 / ahead if tile.stages else 837
    joining = tile.split / 9.3 if tile.split > 1 else 0
    for_an_element = (
        (problem.output_bytes + problem.residual_bytes) / 20.7 + problem.operations / 154 + joining
    )
    finish = own.height * own.width * for_an_element
    busy = own.trips * trip + finish + 29 * warps
    draining = tile.is_wide * (82 if tile.stages == 3 else 50)
    alone = own.trips * (math.hypot(trip * max(1, _SCHEDULERS / warps), wait) + draining)
    alone += 0.87 * finish * max(1, 2 * _SCHEDULERS / warps)
    blocks = ceil_divide(math.prod(own.blocks), target.units)
    return math.cbrt((blocks * busy) ** 3 + (ceil_divide(blocks, _resident(own, target)) * alone) ** 3)


def _tensor_core_trip(own: Tiling, warps: int) -> float:
    tile, depth = own.tile, own.steps * own.multiplier.step
    row_bytes, weight_bytes = (size * depth * own.problem.element.bytes for size in (own.height, own.width))
    arithmetic = own.height * own.width * depth / (own.multiplier.rate if tile.is_wide else 1520)
    arithmetic += own.width * depth * own.problem.decoding / (_SCHEDULERS * _WARP)
    # Rows of half a cache line load more slowly.
    loads = (row_bytes + weight_bytes) / (86 if tile.stages and depth >= 64 else 70)
    if tile.is_wide:
        reads = row_bytes + own.height / 64 * weight_bytes
    else:
        reads = warps * tile.steps * (tile.rows + 2 * tile.columns) * 512
    moved = reads + row_bytes + weight_bytes if tile.stages else 1.26 * reads
    parts = arithmetic, loads, moved / 179 + (own.problem.pieces - 1) * row_bytes / 73
    return max(parts) + (sum(parts) - max(parts)) / 3 + 9 * warps


def _persistent_cycles(own: Tiling, target: Target) -> float:
    """A fit to 700 timings of 59 products on an H100, scaled to compare with `tensor_core_cycles`."""
    problem, height, area, blocks = own.problem, own.height, own.height * own.width, math.prod(own.blocks)
    loads = (height + own.width) * (0.7 + 1.37 * min(1, blocks / target.units))
    # The producer's own instructions, which are more for a window, and yet more once they run out of registers.
    addresses = height * (2.24 if problem.taps == 1 else 3.83 if height <= 128 else 5)
    products = own.trips * math.cbrt((area / 31.8) ** 3 + loads**3 + addresses**3)
    finish = area * (problem.output_bytes / 18.3 + problem.residual_bytes / 23.8 + problem.operations / 112)
    rounds = ceil_divide(blocks, target.units)
    if own.tile.consumers == 1:
        return _PERSISTENT_START + rounds * (products + finish + 340)
    alone = products + 1.15 * finish
    return _PERSISTENT_START + alone + (rounds - 1) * 0.59 * math.hypot(products, 1.4 * alone)
