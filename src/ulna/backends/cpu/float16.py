"""float16 conversions for processors that have no instruction for them, under the names that LLVM calls."""

from ulna.backends.cpu.isa.base import InstructionSet
from ulna.loops import F16, F32, U16, U32, Kernel, Type


def conversions(isa: InstructionSet) -> dict[str, Kernel]:
    """On Apple's systems, LLVM passes a half to and from these as an integer. Elsewhere it uses a vector register."""
    half = U16 if isa.is_apple else F16
    return {"__extendhfsf2": _widen(half), "__truncsfhf2": _narrow(half)}


def _widen(half: Type) -> Kernel:
    k = Kernel()
    bits = k.parameter(half).reinterpret(U16).cast(U32)
    size = (bits & 0x7FFF) << 13
    # The multiply moves the exponent to its new bias, and normalizes a subnormal number too.
    wide = (size >= 0x7C00 << 13).select(
        size | 0x7F80_0000, (size.reinterpret(F32) * 2.0**112).reinterpret(U32)
    )
    k.result = (wide | (bits & 0x8000) << 16).reinterpret(F32)
    return k


def _narrow(half: Type) -> Kernel:
    k = Kernel()
    x = k.parameter(F32)
    size = abs(x).reinterpret(U32)
    subnormal = (abs(x) + 0.5).reinterpret(U32) - 0x3F00_0000  # The add rounds to multiples of 2^-24.
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13  # Ties go to even.
    narrow = x.is_nan().select(0x7E00, (abs(x) < 2.0**-14).select(subnormal, normal.minimum(0x7C00)))
    k.result = (narrow | x.reinterpret(U32) >> 16 & 0x8000).cast(U16).reinterpret(half)
    return k
