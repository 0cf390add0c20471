"""The tiles that fit a device, ranked by a rough model of how long each takes."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product

from ulna.backends.opencl.isa.base import Multiplier
from ulna.backends.opencl.isa.specialization import CONSUMER_ITEMS, WORK_GROUP
from ulna.backends.opencl.product import costs
from ulna.backends.opencl.product.tiles import Problem, TileSchedule, Tiling
from ulna.backends.opencl.target import Target
from ulna.loops import F16

_POWERS = (1, 2, 4, 8, 16, 32, 64)
_LEAST_WORK_GROUP = 64
_SHARED_LOCAL_BYTES = 98 << 10
"""The most that leaves room for a second work-group on a compute unit."""
_MOST_STAGES, _MOST_FRAGMENTS = 8, 40
"""Of a persistent work-group. Its consumers have fewer registers than the work-items of other kernels."""
_SHALLOW = 32
"""A product no deeper than this is all loads and stores, whatever multiplies it."""


@lru_cache(maxsize=64)
def tiles(problem: Problem, target: Target) -> list[TileSchedule]:
    """With the likely best first, at typical sizes. They all suit every size."""
    typical = problem.typical
    multipliers = [target.multiplier(problem.element, staged) for staged in (False, True)]
    every = [Tiling(problem, tile, multipliers[tile.stages > 0]) for tile in _tiles(typical, target)]
    cost = costs.gpu_cycles if target.is_gpu else costs.processor_cycles
    if (
        problem.element == F16
        and multipliers[0].unit > 1
        and problem.pieces <= 2
        and typical.depth > _SHALLOW
    ):
        cost = costs.tensor_core_cycles
        if (wide := target.isa.wide_multiplier) and problem.packed:
            every += (Tiling(problem, tile, wide) for tile in _wide_tiles(typical, target, wide.unit))
            every += _persistent(problem, target, wide)
    fitting = [own for own in every if _fits(own, target)]
    if typical != problem:
        fitting = [Tiling(typical, own.tile, own.multiplier) for own in fitting]
    return [own.tile for own in sorted(fitting, key=lambda own: cost(own, target))]


def _up_to(sizes: Sequence[int], needed: float) -> list[int]:
    """The sizes that `needed` would fill more than half of, and 1."""
    return [size for size in sizes if size < 2 * math.ceil(needed) or size == 1]


def _tiles(problem: Problem, target: Target) -> Iterator[TileSchedule]:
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
                    yield TileSchedule(height, width, down, across, split, count, stages)


def _wide_tiles(problem: Problem, target: Target, warp: int) -> Iterator[TileSchedule]:
    """Schedules for one or two groups of four warps, each with one or two tiles of 64 rows."""
    most = target.work_group // warp
    downs = [down for down in (4, 8) if down == most or (down < most and not target.chained)]
    for rows, width, down, steps, stages in product((1, 2), (8, 12, 16, 24, 32), downs, (2, 1), (3, 4)):
        if _half_fills(problem, rows * down, width) and (stages == 3 or stages * steps * 32 <= problem.depth):
            yield TileSchedule(rows, width, down, 1, 1, steps, stages)


def _half_fills(problem: Problem, down: int, across: int) -> bool:
    """Whether it fills more than half of a block that has so many wide fragments each way."""
    return 8 * down < problem.rows and 4 * across < problem.columns


def _persistent(problem: Problem, target: Target, wide: Multiplier) -> Iterator[Tiling]:
    """Each has as many stages as fit. A slice of a launch is a range of work-groups, which these do not keep to."""
    if not problem.stored or target.chained or target.sliced or target.limits.work_group < WORK_GROUP:
        return
    for consumers, rows, width in product((1, 2), (1, 2, 3), range(8, 33, 4)):
        down = CONSUMER_ITEMS // consumers // wide.unit
        if rows * width <= _MOST_FRAGMENTS and _half_fills(problem.typical, rows * down, width):
            deepest_first = (
                Tiling(problem, TileSchedule(rows, width, down, 1, 1, 2, stages, consumers), wide)
                for stages in range(_MOST_STAGES, 3, -1)
            )
            yield from islice((own for own in deepest_first if _fits(own, target)), 1)


def _arrangements(
    rows: float, columns: float, steps: float, unit: int, target: Target
) -> list[tuple[int, int, int]]:
    """The ways to arrange a work-group's units, given how many the whole product has work for."""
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
        and (own.tile.is_wide or target.chained or own.local_words * 4 <= _SHARED_LOCAL_BYTES)
        and own.registers <= target.registers
    )
