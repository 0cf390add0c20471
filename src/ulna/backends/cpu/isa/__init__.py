"""The instruction sets, a file to a family, and which of them a processor has.

Each fills in an `InstructionSet`: its registers, and its dot products on 32-bit lanes. For 8 bits those are:

    avx512vnni, avxvnni   vpdpbusd
    avx512, avx2          vpmaddubsw or vpmaddwd, chosen for each layer from its weights so that no sum saturates
    i8mm                  smmla, or sdot for a few rows
    dotprod               sdot by lane
    neon                  smlal by lane, on bytes widened to 16 bits
    portable              plain 128-bit vectors

On Arm, uint8 models run on the same signed instructions, and float16 is stored but not computed with. A maximum is
Arm's own `fmax`, so it can give 0 where x86 gives -0.
"""

import re
from dataclasses import replace
from functools import cache

from ulna.backends.cpu.isa.avx2 import AVX2, SSE2, SSE4
from ulna.backends.cpu.isa.avx512 import AVX512, AVX512_VNNI, AVX_VNNI
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.isa.neon import DOTPROD, I8MM, NEON
from ulna.backends.cpu.isa.portable import PORTABLE
from ulna.backends.cpu.isa.processors import ONLY_32_BITS, PROCESSORS, SCHEDULED
from ulna.core import DeviceError, InputError
from ulna.native import system, toolchain

FAMILIES: dict[str, tuple[InstructionSet, ...]] = {
    "x86_64": (AVX512_VNNI, AVX512, AVX_VNNI, AVX2, SSE4),
    "aarch64": (I8MM, DOTPROD, NEON),
}
"""By architecture, with the fastest first."""
_TARGETS = FAMILIES | {"x86_64": (*FAMILIES["x86_64"], SSE2)}
"""Exported code is linked with libm, so it can do without SSE4's rounding."""
_TRIPLES = {
    "aarch64": "aarch64-unknown-linux-gnu",
    "x86_64": "x86_64-unknown-linux-gnu",
    "aarch64-macos": "arm64-apple-macosx11.0",
    "x86_64-macos": "x86_64-apple-macosx10.15",
    "x86_64-windows": "x86_64-pc-windows-msvc",
}
_SPELLINGS = {"arm64": "aarch64", "amd64": "x86_64", "x86-64": "x86_64"}


def architecture_of(triple: str) -> str:
    first = triple.split("-")[0]
    return _SPELLINGS.get(first, first)


@cache
def available() -> list[InstructionSet]:
    """The instruction sets that this processor can run, with the fastest first."""
    triple, cpu, features = toolchain.host()
    if architecture_of(triple) == "aarch64":
        features |= _arm_features(cpu)
    family = FAMILIES.get(architecture_of(triple)) or (replace(PORTABLE, needs=features),)
    return [replace(isa, triple=triple) for isa in family if isa.needs <= features]


def _arm_features(cpu: str) -> frozenset[str]:
    """On Linux, LLVM's own list leaves out both dot products. Elsewhere the processor's name has to tell."""
    if (told := system.arm_features()) is not None:
        return NEON.needs | told
    return next((isa for isa in FAMILIES["aarch64"] if isa.name == PROCESSORS.get(cpu)), NEON).needs


def processor_name() -> str:
    named = re.search(r"model name\s*: (.+)", system.processor())
    triple, cpu, _ = toolchain.host()
    return f"{named[1] if named else cpu} ({triple.split('-')[0]})"


def host() -> InstructionSet:
    """The fastest, unless ULNA_ISA names another."""
    forced, names = system.forced_instruction_set(), [isa.name for isa in available()]
    if not names:
        raise DeviceError(
            "the cpu backend needs SSE4.1, which this processor lacks; use the reference backend"
        )
    if forced and forced not in names:
        raise DeviceError(f"ULNA_ISA is {forced!r}, but this processor can run only {', '.join(names)}")
    return available()[names.index(forced) if forced else 0]


def target(platform: str | None, cpu: str | None) -> InstructionSet:
    """For a processor or an instruction set by name, else for all of an architecture, else for this one.

    The code is for Linux unless the platform names another system, or the processor is this one.
    """
    for name in platform, cpu:
        if name and ONLY_32_BITS.fullmatch(name):
            raise InputError(f"{name} is 32-bit, and Ulna writes only 64-bit code, for aarch64 and x86_64")
    architecture, suffix = re.split(r"(?=-linux$|-macos$|-windows$)|$", platform or "", maxsplit=1)
    wanted, suffix = _SPELLINGS.get(architecture, architecture) or None, suffix.removeprefix("-linux")
    if platform is not None and f"{wanted}{suffix}" not in _TRIPLES:
        raise InputError(f"there is no target {platform!r}; there are {', '.join(_TRIPLES)}")
    if is_native := cpu == "native" or (cpu is None and wanted is None):
        found, isa = architecture_of(host().triple), host()
    elif wanted and cpu in (None, "generic"):
        found, isa = wanted, _TARGETS[wanted][-1]
    else:
        found, isa = _named(cpu or "", wanted)
    if wanted not in (None, found):
        raise InputError(f"the cpu {cpu!r} is {found}, but the target is {wanted}")
    if is_native and not suffix:
        return isa
    return replace(isa, triple=_TRIPLES[found + suffix], core=cpu if cpu and cpu in SCHEDULED else "")


def _named(cpu: str, architecture: str | None) -> tuple[str, InstructionSet]:
    sets = {isa.name: (own, isa) for own, family in _TARGETS.items() for isa in family}
    if found := sets.get(PROCESSORS.get(cpu, cpu)):
        return found
    from difflib import get_close_matches

    offered = [name for name, (own, _) in sets.items() if architecture in (None, own)]
    alike = get_close_matches(cpu.lower(), [name for name, own in PROCESSORS.items() if own in offered])
    examples = alike or [name for name in ("cortex-a76", "x86-64-v3") if PROCESSORS[name] in offered]
    raise InputError(
        f"there is no cpu {cpu!r}; name a processor, such as {' or '.join(examples)}, "
        f"or one of the instruction sets {', '.join(offered)}"
    )
