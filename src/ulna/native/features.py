"""Which instructions a processor has, by LLVM's names for them, found with no help from LLVM."""

import ctypes
import platform
from collections.abc import Set
from functools import cache
from typing import NamedTuple

from ulna.native import system
from ulna.native.code import executable


class Word(NamedTuple):
    """One register of what `cpuid` answers."""

    leaf: int
    subleaf: int
    register: str


LAST_LEAF = Word(0, 0, "eax")
X86_BITS = {
    Word(1, 0, "ecx"): {
        "sse3": 0,
        "ssse3": 9,
        "fma": 12,
        "sse4.1": 19,
        "sse4.2": 20,
        "movbe": 22,
        "popcnt": 23,
        "osxsave": 27,
        "avx": 28,
        "f16c": 29,
    },
    Word(7, 0, "ebx"): {
        "bmi": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    Word(7, 0, "ecx"): {"avx512vnni": 11},
    Word(7, 1, "eax"): {"avxvnni": 4},
    Word(0x8000_0001, 0, "ecx"): {"lzcnt": 5},
}
_IMPLIED = {
    "sse4.1": {"sse3", "ssse3"},
    "avx2": {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "osxsave", "movbe", "lzcnt"},
}
"""What else LLVM may use, in code for an instruction set that needs that feature."""
# The bits of XCR0 that say which registers the system saves when it switches threads.
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6


def with_implied(needs: Set[str]) -> set[str]:
    return {*needs}.union(*(_IMPLIED.get(feature, ()) for feature in needs))


def saved_state(needs: Set[str]) -> int:
    """The bits of XCR0 that x86 code with those features needs."""
    return _AVX512_STATE if "avx512f" in needs else _AVX_STATE if "avx" in needs else 0


def cpuid_routine(word: Word) -> str:
    """Machine code, in hexadecimal. It takes no arguments and answers in eax, so it suits every system."""
    leaf, subleaf = (number.to_bytes(4, "little").hex() for number in word[:2])
    source = {"eax": "c0", "ecx": "c8", "ebx": "d8"}[word.register]
    # push rbx; mov eax, leaf; mov ecx, subleaf; cpuid; mov eax, register; pop rbx; ret
    return f"53 b8{leaf} b9{subleaf} 0fa2 89{source} 5b c3"


XGETBV_ROUTINE = "31c9 0f01d0 c3"  # xor ecx, ecx; xgetbv; ret


def lacking(needs: Set[str]) -> list[str]:
    """Of features that belong to this processor's architecture. It serves Linux on x86-64 and AArch64."""
    present = _on_x86() if platform.machine() == "x86_64" else {"neon", *(system.arm_features() or ())}
    return sorted(with_implied(needs) - present)


@cache
def _on_x86() -> set[str]:
    present, last = {"sse2"}, _call(cpuid_routine(LAST_LEAF))
    for word, bits in X86_BITS.items():
        # Past its last leaf, a processor answers with another's bits.
        answer = 0 if word.leaf == 7 > last else _call(cpuid_routine(word))
        present |= {feature for feature, bit in bits.items() if answer >> bit & 1}
    state = _call(XGETBV_ROUTINE) if "osxsave" in present else 0
    return {feature for feature in present if not saved_state({feature}) & ~state}


def _call(routine: str) -> int:
    address, _memory = executable(bytes.fromhex(routine))
    return ctypes.CFUNCTYPE(ctypes.c_uint32)(address)()
