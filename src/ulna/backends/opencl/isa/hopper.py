"""NVIDIA's Hopper: `wgmma`, by which four warps multiply whole tiles straight from local memory, in the background.

The driver compiles OpenCL C for `sm_90`, which lacks the instruction. But a program's binary is PTX text. So each such
instruction is written as a comment, and `uncovered` turns the binary into one for `sm_90a`, which is built in its turn.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from ulna.backends.opencl.isa.base import Multiplier
from ulna.backends.opencl.isa.specialization import COVER, Specialization, covered
from ulna.core import frozen
from ulna.loops import F16, F32, I32, INDEX, Kernel, Pointer, Register

LOCAL_BYTES = 226 << 10
WARPS = 4
_DRAIN = b"wgmma.wait_group.sync.aligned 0;"
_PATTERN_BYTES = 1024
"""The swizzle of rows follows their addresses, and repeats after this many."""


def uncovered(binary: bytes) -> bytes:
    text = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(COVER.encode(), b"")
    text = b".entry".join(map(_with_register_bound, text.split(b".entry")))
    *pieces, last = text.split(_DRAIN)
    # The assembler runs a loop's products one at a time, unless the last wait is the very first thing after it.
    return _DRAIN.join([*map(_with_drain_first, pieces), last])


def _with_register_bound(kernel: bytes) -> bytes:
    """Warps can pass registers to each other only in a kernel that is declared to have a compute unit to itself."""
    return kernel.replace(b")", b")\n.minnctapersm 1\n", 1) if b"setmaxnreg" in kernel else kernel


def _with_drain_first(text: bytes) -> bytes:
    """Ahead of its last basic block, unless that starts products itself."""
    start = max(
        (found.end() for found in re.finditer(rb"\bbra\b[^;]*;|^\$\w+:", text, re.MULTILINE)), default=0
    )
    return text if b"wgmma" in text[start:] else text[:start] + b"\n" + _DRAIN + text[start:]


@frozen
class WarpGroup(Multiplier):
    """A warp has 16 of the 64 rows. A fragment is those by 8 columns, over a depth of 32 float16s.

    The rows lie in local memory as `Ring` swizzles them. The weights are packed as 8 x 8 matrices, one after another.
    """

    row_lanes: int = 16
    depth_lanes: int = 4
    column_lanes: int = 4
    loads: int = 1
    columns: int = 2
    specialization: Specialization = Specialization()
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

    def sum_lane(self, lane: Register) -> Register:
        return lane % 4

    def sum_place(self, lane: Any, position: int) -> tuple[Any, int]:
        return lane // 4 + position // 2 * 8, position % 2

    def aligned(self, memory: Pointer) -> Pointer:
        """Within `spare_words` of it."""
        address = memory.kernel.effect("assembly", (memory.address,), I32, 1, "mov.b32 %0, %1;")
        return memory + (-address & _PATTERN_BYTES - 1).cast(INDEX) // 16 * 4

    def publish(self, k: Kernel) -> None:
        """Lets the tensor cores see what this work-item has put in local memory, once it passes a barrier."""
        covered(k, "fence.proxy.async.shared::cta")

    def start(
        self, sums: Sequence[Register], rows: Sequence[Pointer], weights: Pointer, steps: int
    ) -> list[Register]:
        """Starts to add the products of that many steps. `sums` has a vector for each of the tiles of `rows`."""
        k, sums, count = weights.kernel, list(sums), sums[0].lanes
        descriptors = _descriptor("left", count, 16, 512 * steps, 64 * steps) + _descriptor(
            "right", count + 1, 128, 512
        )
        with self.batch(k):
            for half, (tile, left) in product(range(2 * steps), enumerate(rows)):
                right = weights + (half // 2 * count * 32 + half % 2 * 64)
                args = sums[tile], (left + half * 8).address, right.address
                sums[tile] = k.effect(
                    "update", args, F32, count, _product(count, descriptors, "left, right, 1, 1, 1, 0, 0")
                )
        return sums

    def multiply(self, sums: Register | int, left: Register, right: Pointer, turned: bool) -> Register:
        """Within a `batch`: starts on one fragment in registers, as `mma` has it, times swizzled rows of 128 bytes.

        Each of those rows is a column of the product, or if they are `turned`, a step of its depth. In place of
        sums to add to, it takes how many each work-item is to get.
        """
        adds = isinstance(sums, Register)
        count = sums.lanes if isinstance(sums, Register) else sums
        registers = ", ".join(f"%{count + at}" for at in range(4))
        operands = f"{{{registers}}}, right, {adds:d}, 1, 1, {turned:d}"
        text = _product(count, _descriptor("right", count + 4, 1024, 1024, 128), operands)
        if isinstance(sums, Register):
            return left.kernel.effect("update", (sums, left, right.address), F32, count, text)
        return left.kernel.effect("assembly", (left, right.address), F32, count, text)

    @contextmanager
    def batch(self, k: Kernel) -> Iterator[None]:
        """Goes round products that are started together, and that `wait` counts as one."""
        covered(k, "wgmma.fence.sync.aligned")
        yield
        covered(k, "wgmma.commit_group.sync.aligned")

    def settled(self, sums: Sequence[Register]) -> list[Register]:
        """The same values, which the compiler can neither compute later than this nor use earlier."""
        return [x.kernel.effect("update", (x,), F32, x.lanes, "") for x in sums]

    def wait(self, sums: Sequence[Register], unfinished: int) -> list[Register]:
        """For all but that many of the latest batches."""
        covered(sums[0].kernel, f"wgmma.wait_group.sync.aligned {unfinished}")
        return self.settled(sums)


def _descriptor(name: str, operand: int, leading: int, stride: int, swizzled_bytes: int = 0) -> str:
    """PTX that makes the descriptor of a matrix in local memory.

    That holds its address, the bytes between its 8 x 8 parts each way, and its swizzle.
    """
    high = stride // 16 | {0: 0, 128: 1, 64: 2}[swizzled_bytes] << 30
    return (
        f"bfe.u32 low, %{operand}, 4, 14; or.b32 low, low, {leading // 16 << 16}; "
        f"mov.b32 high, {high}; mov.b64 {name}, {{low, high}}; "
    )


def _product(count: int, descriptors: str, operands: str) -> str:
    """With that many sums in each work-item. It is one line, so that one comment covers it."""
    sums = ", ".join(f"%{at}" for at in range(count))
    return (
        f"{COVER}{{ .reg .b32 low, high; .reg .b64 left, right; {descriptors}"
        f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.f16.f16 {{{sums}}}, {operands}; }}"
    )


WIDE = WarpGroup(F16, 4096)
