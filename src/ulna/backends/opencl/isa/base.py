"""What an instruction set decides: how to multiply a fragment, and how to fill local memory."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

from ulna.core import frozen
from ulna.loops import F32, I32, U8, U32, Kernel, Pointer, Register, Type

SUMS = 4
"""How many sums of a fragment each work-item holds."""


@frozen
class Multiplier:
    """Multiplies a fragment of rows by a fragment of columns, for one step along the depth.

    A unit of work-items does that together. Each of them gives one chunk of a row, and `loads` chunks of
    weights, and holds `SUMS` of the sums. Here a unit is one work-item: a row of four words times four columns.
    """

    element: Type
    """Of the rows. Weights have the same, except that 8-bit ones always have a sign."""
    rate: int = 128
    """Multiplications that a compute unit does in a cycle, roughly."""
    row_lanes: int = 1
    depth_lanes: int = 1
    column_lanes: int = 1
    """How a unit's work-items divide the rows and depth that they read, and the columns that they sum."""
    loads: int = 4
    columns: int = 4
    """Of a fragment, for each work-item."""
    spare_words: ClassVar[int] = 0
    """Of local memory, which it needs for aligning the operands."""

    @property
    def unit(self) -> int:
        return self.row_lanes * self.depth_lanes

    @property
    def chunk(self) -> int:
        """In elements."""
        return 4 if self.element.is_float else 16

    @property
    def step(self) -> int:
        return self.chunk * self.depth_lanes

    @property
    def word(self) -> Type:
        """Chunks move as vectors of these."""
        return F32 if self.element == F32 else U32

    @property
    def words(self) -> int:
        return self.chunk * self.element.bytes // 4

    @property
    def total(self) -> Type:
        return F32 if self.element.is_float else I32

    @property
    def shift(self) -> int:
        """What `multiply_add` subtracts from the rows' elements."""
        return 128 if self.element == U8 else 0

    @property
    def read_lanes(self) -> int:
        """How many neighboring chunks of one row are read from local memory at the same moment."""
        return self.depth_lanes

    def row_place(self, lane: Register) -> list[Register]:
        """The row of the fragment and the chunk of the step that a work-item gives the address of."""
        return [lane // self.depth_lanes % self.row_lanes, lane % self.depth_lanes]

    def read_row(self, source: Pointer) -> Register:
        """A work-item's chunk, from local memory."""
        return source.load(0, self.words)

    def weight_place(self, load: Any, lane: Any, element: int) -> tuple[Any, Any, Any]:
        """For an element of a chunk of weights: its depth, the lane that sums it, and which of its columns."""
        each = self.chunk // self.columns
        return load * each + element % each, 0, element // each

    def sum_lane(self, lane: Register) -> Any:
        """Which of the unit's `column_lanes` a work-item sums for."""
        return self.weight_place(0, lane, 0)[1]

    def sum_place(self, lane: Any, position: int) -> tuple[Any, int]:
        """For one of a work-item's sums: its row in the fragment, and which of the work-item's columns."""
        return 0, position

    def multiply_add(self, row: Register, weights: Register, load: int, sums: Register) -> Register:
        if self.element.is_float:
            x, weights = (chunk.reinterpret(self.element).cast(F32) for chunk in (row, weights))
            return x.part(load).multiply_add(weights, sums)
        x = row.part(load) ^ 0x80808080 if self.shift else row.part(load)
        return row.kernel.intrinsic("dot_bytes", (x, weights, sums), I32, SUMS)


@frozen
class InstructionSet:
    """Plain OpenCL C. Others replace functions of the renderer, add multipliers, or copy in the background."""

    name: str = "portable"
    functions: Mapping[str, str] = field(default_factory=dict, hash=False)
    extension: str = ""
    """It is tried only on a device that lists this."""
    enables: tuple[str, ...] = ()
    """The extensions that its functions need a pragma for."""
    language: str = "CL1.2"
    registers: int = 128
    """The most that a work-item should use."""
    copies_in_background: bool = False
    chains: bool = False
    """Whether its `await_count` and `publish` make one work-group see what another has stored."""
    copies_beside_kernels: bool = False
    """Whether one queue may copy a part of a buffer while another's kernels use it. OpenCL does not promise that."""
    local_bytes: int = 0
    """What a work-group may be able to have, beyond what the device reports."""
    work_group: int = 0
    """A size that can always be launched, whatever the driver reports of a kernel."""
    warp: int = 1
    """How many neighboring work-items can `exchange` values."""
    wide_multiplier: Multiplier | None = None
    """For large tiles of float16, if it has a faster one for those."""

    def multiplier(self, element: Type, staged: bool) -> Multiplier:
        """For rows of that type, which come from local memory if they are `staged`."""
        return Multiplier(element, 128 if element.is_float else 256)

    def exchange(self, x: Register, mask: int) -> Register:
        """What `x` is in the work-item whose number differs from this one's in those bits. All the warp takes part."""
        raise AssertionError(f"{self.name} has no warps")

    def copy(self, target: Pointer, source: Pointer, wanted: Register, words: int = 4) -> None:
        """Starts to copy 1, 2 or 4 words to local memory, or zeros if they are not `wanted`."""
        raise AssertionError(f"{self.name} does not copy in the background")

    def end_copies(self, k: Kernel) -> None:
        """The copies since the last call form a batch."""

    def await_copies(self, k: Kernel, unfinished: int) -> None:
        """Waits for all but that many of the latest batches."""
