"""AVX-512, and VNNI's dot products at both widths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ulna.backends.cpu.isa.avx2 import AVX2, dots, indices, pack_bytes
from ulna.backends.cpu.isa.base import Dot
from ulna.loops import I8, I16, I32, U8, Register, Type, join


def _dot(instruction: str, x_type: Type, weights_type: Type) -> Dot:
    def accumulate(sums: Register, x: Register, weights: Register) -> Register:
        # Newer versions of LLVM want the operands as bytes, but they upgrade this older form.
        operands = [sums, x, weights]
        return sums.kernel.intrinsic(
            f"llvm.x86.avx512.{instruction}.{32 * sums.lanes}", operands, I32, sums.lanes
        )

    return Dot(x_type, weights_type, accumulate, latency=5)


def _interleave_bytes(parts: Sequence[Register], type: Type) -> Register:
    """Words cross the register in one step, and bytes then move within 16 in another."""
    lanes = parts[0].lanes
    if len(parts) == 1:
        return parts[0].cast(I32)
    k, quarters, words = parts[0].kernel, range(lanes // 4), [part.reinterpret(I32) for part in parts]
    if lanes == 16:
        first, second = (join(x).widened(lanes) for x in (words[:2], words[2:] or words[:1]))
        order = tuple(start + quarter for quarter in quarters for start in (0, 4, 16, 20))
        gathered = k.intrinsic(
            "llvm.x86.avx512.vpermi2var.d.512", [first, indices(k, order), second], I32, lanes
        )
    else:
        picks = (
            place * 2 + quarter if place < len(parts) else -1 for quarter in quarters for place in range(4)
        )
        gathered = join(words).shuffle(picks)
    order = tuple(0x0C080400 + 0x01010101 * (word % 4) for word in range(lanes))
    operands = [x.reinterpret(type) for x in (gathered, indices(k, order))]
    name = "llvm.x86.avx512.pshuf.b.512" if lanes == 16 else "llvm.x86.avx2.pshuf.b"
    return k.intrinsic(name, operands, type, 4 * lanes).reinterpret(I32)


_PAIRS = _dot("vpdpwssd", I16, I16)
_QUADS = (replace(_dot("vpdpbusd", U8, I8), interleave=_interleave_bytes),)

AVX512 = replace(
    AVX2,
    name="avx512",
    needs=AVX2.needs | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"},
    vector_bytes=64,
    registers=32,
    pairs=dots(1)[0],
    quads=dots(1)[1],
    to_bytes=partial(pack_bytes, 16),
    cpu="x86-64-v4",
    register_class="v",
    level2_bytes=1 << 20,
)
AVX512_VNNI = replace(
    AVX512, name="avx512vnni", needs=AVX512.needs | {"avx512vnni"}, pairs=_PAIRS, quads=_QUADS
)
AVX_VNNI = replace(AVX2, name="avxvnni", needs=AVX2.needs | {"avxvnni"}, pairs=_PAIRS, quads=_QUADS)
