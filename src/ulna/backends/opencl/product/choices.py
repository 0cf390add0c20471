"""The tiles that fit a device, ranked by a rough model of how long each takes."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

from ulna.backends.opencl.product.tiles import Problem, Tile, Tiling
from ulna.backends.opencl.target import COMPILING, SHARED_LOCAL_BYTES, Target
from ulna.core import ceil_divide

_POWERS = (1, 2, 4, 8, 16, 32, 64)
_LEAST_WORK_GROUP = 64

# A compute unit runs warps of work-items on several schedulers, and has room for so many of them.
_WARP, _SCHEDULERS = 32, 4
_REGISTERS, _LOCAL_WORDS, _WORK_ITEMS, _WORK_GROUPS = 65_536, 57_000, 2048, 32
# In a cycle it moves a line of its own cache or local memory, and fewer bytes to or from the shared cache.
_LINE_BYTES, _LOADED_BYTES, _STORED_BYTES = 128, 40, 32
# In cycles.
_LOAD_WAIT, _BARRIER_WAIT, _START = 600, 100, 1000


@lru_cache(maxsize=64)
def tiles(problem: Problem, target: Target) -> list[Tile]:
    """With the likely best first."""
    multipliers = [target.multiplier(problem.element, staged) for staged in (False, True)]
    every = [Tiling(problem, tile, multipliers[tile.stages > 0]) for tile in _tiles(problem, target)]
    if (wide := target.isa.wide_multiplier) and problem.element == wide.element and problem.packed:
        every += (Tiling(problem, tile, wide) for tile in _wide_tiles(problem, target))
    cost = _gpu_cycles if target.is_gpu else _processor_cycles
    return [own.tile for own in sorted((x for x in every if _fits(x, target)), key=lambda x: cost(x, target))]


def _up_to(sizes: Sequence[int], needed: float) -> list[int]:
    """Those that would not be half empty."""
    return [size for size in sizes if size < 2 * math.ceil(needed) or size == 1]


def _tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    multiplier = target.multiplier(problem.element)
    rows, steps = problem.rows / multiplier.row_lanes, problem.depth / multiplier.step
    columns = problem.columns / (multiplier.columns * multiplier.column_lanes)
    heights = _up_to((1, 2, 4, 8) if problem.rows % 7 else (1, 2, 4, 7, 8), rows)
    widths = _up_to(range(1, 4 if multiplier.unit == 1 else 7), columns)
    depths = (2, 3, 4) if target.isa.copies_in_background and problem.pieces == 1 else (2,)
    for height, width in product(heights, widths):
        for down, across, split in _arrangements(
            rows / height, columns / width, steps, multiplier.unit, target
        ):
            for count in _up_to((1, 2, 4), steps / split):
                trips = max(math.ceil(steps / (count * split)), 2)
                for stages in (0, *(own for own in depths if own <= trips and target.has_local_memory)):
                    yield Tile(height, width, down, across, split, count, stages)


def _wide_tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    """Of one or two groups of four warps, each with one or two tiles of 64 rows."""
    downs = [
        down
        for down in (4, 8)
        if down * _WARP == target.work_group or (down * _WARP < target.work_group and not target.chained)
    ]
    widths = [width for width in (8, 12, 16, 24, 32) if 4 * width < problem.columns]
    for rows, width, down, steps, stages in product((1, 2), widths, downs, (2, 1), (3, 4, 5)):
        if 8 * rows * down < problem.rows and (stages == 3 or stages * steps * 32 <= problem.depth):
            yield Tile(rows, width, down, 1, 1, steps, stages)


def _arrangements(
    rows: float, columns: float, steps: float, unit: int, target: Target
) -> list[tuple[int, int, int]]:
    """Of a work-group's units, given how many the whole product has work for."""
    most, splits = target.work_group // unit, _up_to(_POWERS, steps // 2) if target.is_gpu else [1]
    every = product(_up_to(_POWERS, rows), _up_to(_POWERS[:-1], columns), splits)
    shapes = [shape for shape in every if math.prod(shape) <= most]
    if target.chained:  # Any units that are left over repeat the last row.
        return sorted({(most // (across * split), across, split) for _, across, split in shapes})
    least = min(_LEAST_WORK_GROUP // unit, max(down * across for down, across, _ in shapes))
    return [shape for shape in shapes if math.prod(shape) >= least]


def _fits(own: Tiling, target: Target) -> bool:
    return (
        (not own.tile.stages or own.work_group % own.row_chunks == 0)
        and own.local_words * 4 <= target.limits.local_bytes
        and (own.tile.is_wide or own.local_words * 4 <= SHARED_LOCAL_BYTES)
        and own.registers <= target.registers
    )


def _processor_cycles(own: Tiling, target: Target) -> float:
    tile = own.tile
    instructions = tile.steps * 4 * (tile.rows * (own.problem.pieces + tile.columns) + tile.columns)
    return instructions * (math.prod(own.blocks) * own.work_group * own.trips + COMPILING) * (1 + tile.stages)


def _gpu_cycles(own: Tiling, target: Target) -> float:
    """A compute unit is bound by all its blocks' work, or else by how long each takes with its waits."""
    tile, problem, warps = own.tile, own.problem, ceil_divide(own.work_group, _WARP)
    wait = _BARRIER_WAIT + _LOAD_WAIT / (tile.stages - 1) if tile.stages else _LOAD_WAIT
    joining = tile.split / 12 if tile.split > 1 else 0
    trip = _trip_cycles(own, warps)
    finish = own.height * own.width * (problem.output_bytes / _STORED_BYTES + joining)
    busy = own.trips * trip + finish + 30 * warps
    alone = own.trips * max(trip * max(1, _SCHEDULERS / warps), wait) + finish + 30 * warps + _START
    room = _REGISTERS // (own.registers * warps * _WARP), _LOCAL_WORDS // max(own.local_words, 1)
    resident = max(1, min(*room, _WORK_ITEMS // own.work_group, _WORK_GROUPS))
    blocks = ceil_divide(math.prod(own.blocks), target.units)
    return math.hypot(blocks * busy, ceil_divide(blocks, resident) * alone)


def _trip_cycles(own: Tiling, warps: int) -> float:
    """Arithmetic, the lines that a compute unit moves, and its traffic with the shared cache mostly overlap."""
    tile, multiplier, pieces = own.tile, own.multiplier, own.problem.pieces
    depth, weight_loads = own.steps * multiplier.step, tile.columns * multiplier.loads
    row_bytes, weight_bytes = (size * depth * own.problem.element.bytes for size in (own.height, own.width))
    if tile.is_wide:
        reads = (own.height + own.height // 64 * own.width) * depth * own.problem.element.bytes
        lines = (reads + row_bytes * pieces + weight_bytes) / _LINE_BYTES / 1.5
    elif tile.stages:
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
