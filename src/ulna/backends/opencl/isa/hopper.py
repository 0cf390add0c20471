"""NVIDIA's Hopper: `wgmma`, by which four warps multiply whole tiles straight from local memory, in the background.

The driver compiles OpenCL C for `sm_90`, which lacks the instruction. But a program's binary is PTX text. So each such
instruction is written as a comment, and `uncovered` turns the binary into one for `sm_90a`, which is built in its turn.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ulna.backends.opencl.isa.base import Multiplier
from ulna.loops import F16, F32, I32, INDEX, Kernel, Pointer, Value

COVER = "//sm_90a "
LOCAL_BYTES = 226 << 10
WARPS = 4
_PATTERN_BYTES = 1024
"""The swizzle of rows follows their addresses, and repeats after this many."""


def uncovered(binary: bytes) -> bytes:
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(COVER.encode(), b"")


@dataclass(frozen=True)
class WarpGroup(Multiplier):
    """A warp has 16 of the 64 rows. A fragment is those by 8 columns, over a depth of 32 float16s.

    The rows lie in local memory as `Ring` swizzles them. The weights are packed as 8 x 8 matrices, one after another.
    """

    row_lanes: int = 16
    depth_lanes: int = 4
    column_lanes: int = 4
    loads: int = 1
    columns: int = 2
    spare_words = _PATTERN_BYTES // 4

    @property
    def unit(self) -> int:
        return 32

    @property
    def chunk(self) -> int:
        return 8

    @property
    def read_lanes(self) -> int:
        return 1

    def weight_place(self, load: Any, lane: Any, element: int) -> tuple[Any, Any, Any]:
        return lane // 8 * 8 + element, lane % 8 // 2, lane % 2

    def sum_lane(self, lane: Value) -> Value:
        return lane % 4

    def sum_place(self, lane: Any, position: int) -> tuple[Any, int]:
        return lane // 4 + position // 2 * 8, position % 2

    def aligned(self, memory: Pointer) -> Pointer:
        """Within `spare_words` of it."""
        address = memory.kernel.effect("assembly", (memory.address,), I32, 1, "mov.b32 %0, %1;")
        return memory + (-address & _PATTERN_BYTES - 1).cast(INDEX) // 16 * 4

    def publish(self, k: Kernel) -> None:
        """Lets the tensor cores see what this work-item has put in local memory, once it passes a barrier."""
        k.effect("assembly", (), data=f"{COVER}fence.proxy.async.shared::cta;")

    def start(
        self, sums: Sequence[Value], rows: Sequence[Pointer], weights: Pointer, steps: int
    ) -> list[Value]:
        """Starts to add the products of that many steps. `sums` has a vector for each of the tiles of `rows`."""
        k, columns, sums = weights.kernel, 2 * sums[0].lanes, list(sums)
        k.effect("assembly", (), data=f"{COVER}wgmma.fence.sync.aligned;")
        for half in range(2 * steps):
            right = weights + (half // 2 * columns * 16 + half % 2 * 64)
            for tile, left in enumerate(rows):
                args = sums[tile], (left + half * 8).address, right.address
                sums[tile] = k.effect("update", args, F32, sums[tile].lanes, _product(columns, 64 * steps))
        k.effect("assembly", (), data=f"{COVER}wgmma.commit_group.sync.aligned;")
        return sums

    def wait(self, sums: Sequence[Value], unfinished: int) -> list[Value]:
        """For all but that many of the latest starts. The sums pass through it, so that no use can come earlier."""
        k = sums[0].kernel
        k.effect("assembly", (), data=f"{COVER}wgmma.wait_group.sync.aligned {unfinished};")
        return [k.effect("update", (x,), F32, x.lanes, "") for x in sums]


def _product(columns: int, row_bytes: int) -> str:
    """A descriptor has an address, the bytes to the next matrix along the depth and along the rows, and the swizzle."""
    count = columns // 2

    def descriptor(name: str, operand: int, deeper: int, lower: int, swizzle: int) -> str:
        return (
            f"bfe.u32 low, %{operand}, 4, 14; or.b32 low, low, {deeper // 16 << 16}; "
            f"mov.b32 high, {lower // 16 | swizzle << 30}; mov.b64 {name}, {{low, high}};"
        )

    left = descriptor("left", count, 16, 8 * row_bytes, {128: 1, 64: 2}[row_bytes])
    right = descriptor("right", count + 1, 128, 512, 0)
    sums = ", ".join(f"%{at}" for at in range(count))
    return (
        f"{COVER}{{ .reg .b32 low, high; .reg .b64 left, right; {left} {right} "
        f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{sums}}}, left, right, 1, 1, 1, 0, 0; }}"
    )


WIDE = WarpGroup(F16, 4096)
