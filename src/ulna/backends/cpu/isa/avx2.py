"""AVX2 with FMA, and the older x86-64 processors that have only SSE4."""

from dataclasses import replace
from functools import partial

from ulna.backends.cpu.isa.base import WIDENING_STEPS, Dot, InstructionSet, SaturatingDot
from ulna.backends.cpu.isa.portable import PORTABLE
from ulna.core import round_up
from ulna.kernels.frame import to_bytes, with_zero_point
from ulna.loops import I8, I16, I32, U8, Kernel, Register, Type, join

# What LLVM calls each instruction, on 32 and on 64 bytes.
_NAMES = {
    "vpmaddwd": ("pmadd.wd", "pmaddw.d"),
    "vpmaddubsw": ("pmadd.ub.sw", "pmaddubs.w"),
    **{f"v{name}": (name, name) for name in ("packssdw", "packsswb", "packuswb")},
}


def _apply(instruction: str, x: Register, y: Register, result: Type) -> Register:
    (narrow, wide), size = _NAMES[instruction], x.lanes * x.type.bytes
    name = f"llvm.x86.avx2.{narrow}" if size == 32 else f"llvm.x86.avx512.{wide}.512"
    return x.kernel.intrinsic(name, [x, y], result, size // result.bytes)


def indices(k: Kernel, words: tuple[int, ...]) -> Register:
    """For a shuffle. If LLVM could see them, it would spend a tenth of its time looking for a better one in vain."""
    return k.hidden_words(words, "v" if len(words) > 8 else "x")


def _permuted(x: Register, order: tuple[int, ...]) -> Register:
    name = "llvm.x86.avx512.permvar.si.512" if x.lanes == 16 else "llvm.x86.avx2.permd"
    return x.kernel.intrinsic(name, [x, indices(x.kernel, order)], I32, x.lanes)


def _add_pairs(sums: Register, x: Register, weights: Register) -> Register:
    return sums + _apply("vpmaddwd", x.reinterpret(I16), weights.reinterpret(I16), I32)


_SATURATING = SaturatingDot(
    lambda x, weights: _apply("vpmaddubsw", x.reinterpret(U8), weights.reinterpret(I8), I16),
    lambda halves: _apply("vpmaddwd", halves, halves.like(1), I32),
)


def _add_quads(sums: Register, x: Register, weights: Register) -> Register:
    return sums + _SATURATING.widen(_SATURATING.multiply(x, weights))


def dots(cycles: float) -> tuple[Dot, tuple[Dot, ...]]:
    """Pairs, and quads in chains of several lengths, given the cycles of a multiply and an add."""
    pairs = Dot(I16, I16, _add_pairs, cycles, latency=1, spare_registers=1)
    quads = replace(pairs, x=U8, weights=I8, accumulate=_add_quads, saturating=_SATURATING)
    return pairs, tuple(
        replace(quads, chain=words, cycles=cycles * (1 + WIDENING_STEPS / words)) for words in (3, 4, 8)
    )


def pack_bytes(lanes: int, whole: Register, zero_point: Register, type: Type) -> Register:
    """The packing instructions work within 16 bytes, so one permutation at the end puts four vectors in order."""
    if whole.lanes <= lanes // 2:
        return to_bytes(whole, zero_point, type)
    padded = whole.widened(round_up(whole.lanes, lanes))
    vectors = [padded.part(first, lanes) for first in range(0, padded.lanes, lanes)]

    def packed(instruction: str, parts: list[Register], result: Type) -> list[Register]:
        return [_apply(instruction, parts[i], parts[i : i + 2][-1], result) for i in range(0, len(parts), 2)]

    words = [with_zero_point(x, zero_point) for x in packed("vpackssdw", vectors, I16)]
    order = tuple(quarter * 4 + vector for vector in range(4) for quarter in range(lanes // 4))
    results = packed("vpacksswb" if type.is_signed else "vpackuswb", words, type)
    return join([_permuted(x.reinterpret(I32), order).reinterpret(type) for x in results]).part(
        0, whole.lanes
    )


SSE4 = replace(
    PORTABLE,
    needs=frozenset({"sse4.1"}),
    cpu="x86-64",
    pause=lambda k: k.intrinsic("llvm.x86.sse2.pause", []),
    register_class="x",
    converts_halves=False,
)
SSE2 = replace(SSE4, name="sse2", needs=frozenset({"sse2"}))
AVX2 = InstructionSet(
    "avx2",
    frozenset({"avx2", "fma", "f16c", "bmi", "bmi2"}),
    32,
    16,
    *dots(0.63),
    to_bytes=partial(pack_bytes, 8),
    cpu="x86-64-v3",
    pause=SSE4.pause,
    register_class="x",
)
