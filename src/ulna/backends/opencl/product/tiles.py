"""How a product is divided among work-groups and work-items."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from ulna.backends.opencl.isa.base import SUMS, Multiplier
from ulna.backends.opencl.isa.specialization import PRODUCER_ITEMS, SIGNAL_WORDS
from ulna.backends.opencl.target import ALIGNMENT, Target
from ulna.core import ceil_divide, common_divisor, frozen
from ulna.core.sizes import hints, is_open
from ulna.loops import Type

_OTHER_REGISTERS = 28


class Problem(NamedTuple):
    """The sizes of a matrix product: for each of `batches`, [rows, depth] times [depth, columns]."""

    batches: int
    rows: int
    depth: int
    columns: int
    element: Type
    output_bytes: int
    pieces: int = 1
    """How many loads it takes to make 16 bytes of a row."""
    packed: bool = True
    """Whether the right side is constant, and so lies as the kernel wants it."""
    operations: int = 0
    residual_bytes: int = 0
    """What the epilogue computes and reads, for each element."""
    decoding: int = 0
    """The operations that it takes to make a weight from its code."""
    stored: bool = False
    """Whether the chunks of both sides lie in memory as they are multiplied, so that plain copies fetch them."""
    taps: int = 1
    """Of a convolution's window."""

    @property
    def typical(self) -> "Problem":
        """With a typical value for each open size."""
        batches, rows, depth, columns = hints(self[:4])
        return self._replace(batches=batches, rows=rows, depth=depth, columns=columns)


class TileSchedule(NamedTuple):
    """A product's schedule."""

    rows: int
    columns: int
    """The fragments that a unit sums."""
    down: int
    across: int
    split: int
    """The units in a work-group: along the rows, the columns and the depth."""
    steps: int
    """That a unit takes along the depth in each trip of its loop."""
    stages: int
    """Of local memory, each holding one trip's operands. With none, work-items load their own."""
    consumers: int = 0
    """In a persistent work-group, how many sets of those units take blocks in turn. See `persistent`."""

    @property
    def is_wide(self) -> bool:
        """Whether it is for the instruction set's `wide_multiplier`. No other has the registers for so many columns."""
        return self.columns >= 8

    def multiplier(self, element: Type, target: Target) -> Multiplier:
        wide = target.isa.wide_multiplier
        return wide if wide and self.is_wide else target.multiplier(element, self.stages > 0)


@frozen
class Tiling:
    """A tile applied to a problem. A block is what one work-group computes."""

    problem: Problem
    tile: TileSchedule
    multiplier: Multiplier

    @cached_property
    def work_group(self) -> int:
        """The work-items that compute a block. A persistent work-group has more."""
        return self.tile.down * self.tile.across * self.tile.split * self.multiplier.unit

    @property
    def fillers(self) -> int:
        """The work-items that copy its operands to local memory."""
        return PRODUCER_ITEMS if self.tile.consumers else self.work_group

    @cached_property
    def height(self) -> int:
        return self.tile.rows * self.tile.down * self.multiplier.row_lanes

    @property
    def own_columns(self) -> int:
        """How many columns each work-item computes."""
        return self.tile.columns * self.multiplier.columns

    @property
    def column_lanes(self) -> int:
        return self.tile.across * self.multiplier.column_lanes

    @cached_property
    def width(self) -> int:
        return self.own_columns * self.column_lanes

    @cached_property
    def run(self) -> int:
        """How many of a work-item's columns are neighbors. A run is wholly inside the output, or outside."""
        return common_divisor(self.own_columns, self.problem.columns, ALIGNMENT // self.problem.output_bytes)

    def column(self, lane: Any, own: Any) -> Any:
        """Within the block, of one of a work-item's columns. Neighboring lanes get neighboring runs."""
        return (own // self.run * self.column_lanes + lane) * self.run + own % self.run

    @cached_property
    def steps(self) -> int:
        """In one trip, by all the units."""
        return self.tile.steps * self.tile.split

    @cached_property
    def trips(self) -> int:
        return ceil_divide(self.problem.depth, self.steps * self.multiplier.step)

    @property
    def stages(self) -> int:
        """Those of the tile that the trips can fill."""
        fills_all = self.tile.consumers or is_open(self.trips)
        return self.tile.stages if fills_all else min(self.tile.stages, self.trips)

    @property
    def depth(self) -> int:
        """With its padding."""
        return self.trips * self.steps * self.multiplier.step

    @cached_property
    def blocks(self) -> tuple[int, int, int]:
        problem = self.problem
        return (
            problem.batches,
            ceil_divide(problem.rows, self.height),
            ceil_divide(problem.columns, self.width),
        )

    @property
    def slots(self) -> tuple[int, int, int, int]:
        """The chunks of weights in a step: by load, fragment, unit and lane."""
        return self.multiplier.loads, self.tile.columns, self.tile.across, self.multiplier.unit

    @property
    def row_chunks(self) -> int:
        """How many chunks of one row are read in one trip."""
        return self.steps * self.multiplier.depth_lanes

    @property
    def stage_chunks(self) -> int:
        return self.height * self.row_chunks + self.steps * math.prod(self.slots)

    @property
    def partial_pitch(self) -> int:
        """Words of local memory for each row of a split sum's parts."""
        return self.width + 4

    @property
    def ring_words(self) -> int:
        return self.stages * self.stage_chunks * self.multiplier.words

    @cached_property
    def local_words(self) -> int:
        signals = 3 * self.stages * SIGNAL_WORDS if self.tile.consumers else 0
        staging = self.ring_words + signals + self.multiplier.spare_words
        return max(staging, (self.tile.split > 1) * self.tile.split * self.height * self.partial_pitch)

    @property
    def registers(self) -> int:
        """An estimate, for each work-item."""
        tile, words = self.tile, self.multiplier.words
        operands = (tile.rows + tile.columns * 2) * words * (1 if tile.stages else tile.steps)
        operands *= not tile.is_wide
        # Chunks that are put together from many loads wait in registers for all of them.
        made = self.height * self.row_chunks / self.work_group if tile.stages else tile.rows * tile.steps
        gathering = math.ceil(made) * min(self.problem.pieces, 12) * (self.problem.pieces > 1)
        return SUMS * tile.rows * tile.columns + operands + gathering + _OTHER_REGISTERS
