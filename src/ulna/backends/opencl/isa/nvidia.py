"""NVIDIA from Ampere on, by inline PTX: tensor cores, and copies that bypass the registers.

The weights are `mma`'s left operand, so a chunk of them is one whole fragment as it was packed, and the rows
are its right operand, of which a chunk is two. A sum does not care in what order the depth comes, so from global
memory a chunk is simply the row's next 16 bytes, and the weights are packed to match. The columns are likewise
permuted so that each work-item ends up with neighbors, which it stores as one vector.
"""

from typing import Any

from ulna.backends.opencl.isa.base import SUMS, InstructionSet, Multiplier
from ulna.core import frozen
from ulna.loops import F16, F32, I8, I32, U8, Kernel, Pointer, Register, Type, join

LOCAL_BYTES = 98 << 10
_SHAPES = {
    F16: "m16n8k16.row.col.f32.f16.f16.f32",
    I8: "m16n8k32.row.col.s32.s8.s8.s32",
    U8: "m16n8k32.row.col.s32.s8.u8.s32",
}


@frozen
class TensorCore(Multiplier):
    """A warp multiplies 8 rows by 16 columns, over a depth of 64 bytes."""

    row_lanes: int = 8
    depth_lanes: int = 4
    column_lanes: int = 8
    loads: int = 2
    columns: int = 2

    @property
    def chunk(self) -> int:
        return 16 // self.element.bytes

    @property
    def shift(self) -> int:
        return 0

    def weight_place(self, load: Any, lane: Any, element: int) -> tuple[Any, Any, Any]:
        each = self.chunk // 4
        register, within = divmod(element, each)
        return self.depth_of(lane, load * 2 + register // 2) * each + within, lane // 4, register % 2

    def depth_of(self, lane: Any, word: Any) -> Any:
        """In words from the start of the step, of one of the four that a work-item has of a row."""
        return lane % 4 * 4 + word

    def sum_place(self, lane: Any, position: int) -> tuple[Any, int]:
        return lane % 4 * 2 + position % 2, position // 2

    def multiply_add(self, row: Register, weights: Register, load: int, sums: Register) -> Register:
        return self.mma(weights, row.part(2 * load, 2), sums)

    def mma(self, left: Register, right: Register, sums: Register) -> Register:
        operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13}"
        text = f"mma.sync.aligned.{_SHAPES[self.element]} {operands};"
        return sums.kernel.effect("assembly", (left, right, sums), sums.type, SUMS, text)


@frozen
class StagedTensorCore(TensorCore):
    """`ldmatrix` deals out each chunk of a row among four work-items, so here the depth is in order."""

    @property
    def read_lanes(self) -> int:
        return 1

    def row_place(self, lane: Register) -> list[Register]:
        return [lane % 8, lane // 8]

    def read_row(self, source: Pointer) -> Register:
        text = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        return source.kernel.effect("assembly", (source.address,), self.word, self.words, text)

    def read_columns(self, source: Pointer) -> Register:
        """As `read_row`, with each of the four matrices transposed."""
        text = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        return source.kernel.effect("assembly", (source.address,), self.word, self.words, text)

    def pack(self, pair: Register) -> Register:
        """Two float32s as a word of float16s."""
        return pair.kernel.effect("assembly", (pair,), self.word, 1, "cvt.rn.f16x2.f32 %0, %2, %1;")

    def depth_of(self, lane: Any, word: Any) -> Any:
        return word * 4 + lane % 4


@frozen
class Nvidia(InstructionSet):
    def multiplier(self, element: Type, staged: bool) -> Multiplier:
        if element == F32:
            return super().multiplier(element, staged)
        return (StagedTensorCore if staged else TensorCore)(element, 5000 // element.bytes)

    def exchange(self, x: Register, mask: int) -> Register:
        text = f"shfl.sync.bfly.b32 %0, %1, {mask}, 31, -1;"
        return join(
            [x.kernel.effect("assembly", (x.part(lane),), x.type, 1, text) for lane in range(x.lanes)]
        )

    def copy(self, target: Pointer, source: Pointer, wanted: Register, words: int = 4) -> None:
        k, caching = target.kernel, "cg" if words == 4 else "ca"  # Only 16 bytes can bypass the first cache.
        text = f"cp.async.{caching}.shared.global [%0], [%1], {4 * words}, %2"
        _instruction(k, text, target.address, source.address, wanted.select(k.literal(4 * words, I32), 0))

    def end_copies(self, k: Kernel) -> None:
        _instruction(k, "cp.async.commit_group")

    def await_copies(self, k: Kernel, unfinished: int) -> None:
        _instruction(k, f"cp.async.wait_group {unfinished}")


def _instruction(k: Kernel, text: str, *args: Register) -> None:
    k.effect("assembly", args, data=f"{text};")


_FUNCTIONS = {
    "widen": 'float y; __asm__("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;',
    "narrow": 'ushort y; __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;',
    # The float16 0x64NN is 1024 + NN. So this needs no conversions, which are slow.
    "widen_pair": """uint y;
        __asm__("prmt.b32 %0, %1, 0x64, 0x4140; sub.f16x2 %0, %0, %2;" : "=&r"(y) : "r"(x ^ 0x8080), "r"(0x64806480));
        return y;""",
    "power_of_two": 'float y; __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y;',
    "reciprocal": 'float y; __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y;',
    "dot_bytes": 'int z; __asm__("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(z) : "r"(x), "r"(y), "r"(sum)); return z;',
}
_BETWEEN_GROUPS = {
    # Work-groups that are far from their turn look less often. Acquiring also empties the first cache.
    "await_count": r"""int seen;
        for (;;) {
            __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
            if (seen >= least) break;
            if (least - seen > 256) __asm__ volatile("nanosleep.u32 200;");
        }
        return 0;""",
    "publish": """int old;
        __asm__ volatile("atom.release.gpu.global.add.s32 %0, [%1], 1;" : "=r"(old) : "l"(counter) : "memory");
        return old;""",
    "warm": '__asm__ volatile("prefetch.global.L2 [%0];" :: "l"(address)); return 0;',
}
_EXTENSION = "cl_nv_device_attribute_query"

AMPERE = Nvidia(
    "nvidia-mma",
    _FUNCTIONS | _BETWEEN_GROUPS,
    _EXTENSION,
    registers=255,
    copies_in_background=True,
    chains=True,
    copies_beside_kernels=True,
    local_bytes=LOCAL_BYTES,
    warp=32,
)
PASCAL = InstructionSet("nvidia-dp4a", _FUNCTIONS, _EXTENSION, registers=255)
