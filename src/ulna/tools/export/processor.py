"""Code that asks whether the processor has an instruction set, using none of that set's instructions itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import and_

from ulna.backends.cpu.isa import architecture_of
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.loops import BOOL, I32, I64, U8, U32, U64, Kernel, Register, join
from ulna.loops.llvm import Function, render
from ulna.native import features
from ulna.native.system import ARM_FEATURES

_SPARE_X18 = "+reserve-x18"
"""Android keeps its shadow call stack there."""
_BASELINES = {"x86_64": ("x86-64", "+sse2"), "aarch64": ("generic", f"+neon,{_SPARE_X18}")}
"""LLVM's names for the oldest processor of each architecture, and its features."""

LIBC = "declare i64 @getauxval(i64)\ndeclare i32 @sysctlbyname(ptr, ptr, ptr, ptr, i64)\n"
"""What the check may call on Arm, where only the system can read the processor's features."""


def features_of(isa: InstructionSet) -> str:
    """For LLVM, in exported code."""
    return f"{isa.features},{_SPARE_X18}" if architecture_of(isa.triple) == "aarch64" else isa.features


class ProcessorCheck:
    """Writes the test into a kernel, which must then be rendered by `functions`."""

    def __init__(self, k: Kernel, isa: InstructionSet) -> None:
        self._k, self._isa, self._architecture = k, isa, architecture_of(isa.triple)
        self._routines: dict[str, Function] = {}

    def passes(self) -> Register:
        if self._architecture == "x86_64":
            return self._passes_on_x86()
        tests = self._arm_tests() if self._architecture == "aarch64" else ()
        return reduce(and_, tests, self._k.literal(True, BOOL))

    def functions(self, name: str) -> dict[str, Function]:
        """The kernel under that name, for the oldest processor of its kind, and the routines that it calls."""
        function = render(self._k)
        if baseline := _BASELINES.get(self._architecture):
            attributes = '"target-cpu"="{}" "target-features"="{}"'.format(*baseline)
            function = replace(function, text=function.text.replace("{", f"{attributes} {{", 1))
        return {name: function, **self._routines}

    def _arm_tests(self) -> Iterator[Register]:
        k, isa = self._k, self._isa
        if isa.is_apple and "i8mm" in isa.needs:  # Every Mac has dotprod.
            yield self._apple_flag(b"hw.optional.arm.FEAT_I8MM\0")
        for feature, (word, bit) in ARM_FEATURES.items():
            if "-linux" in isa.triple and feature in isa.needs:
                yield (k.intrinsic("getauxval", [k.literal(word, U64)], U64) & 1 << bit).not_equal(0)

    def _apple_flag(self, name: bytes) -> Register:
        k = self._k
        text, flag, size = k.array(U8, len(name)), k.array(I32, 1), k.array(I64, 1)
        text.store(0, join([k.literal(byte, U8) for byte in name]))
        flag.store(0, 0)
        size.store(0, I32.bytes)
        null = k.pointer(k.index(0), U8)
        k.intrinsic("sysctlbyname", [*(x.address for x in (text, flag, size, null)), k.index(0)], I32)
        return flag.load().not_equal(0)

    def _passes_on_x86(self) -> Register:
        k, needs = self._k, features.with_implied(self._isa.needs)
        passes = k.variable(k.literal(True, BOOL))
        for word, bits in features.X86_BITS.items():
            if mask := sum(1 << bit for feature, bit in bits.items() if feature in needs):
                passes.value &= (self._cpuid(word) & mask).equal(mask)
        # macOS starts to save AVX-512's registers only when a thread first uses them.
        if state := features.saved_state(needs - {"avx512f"} if self._isa.is_apple else needs):
            # Past its last leaf, a processor answers with another's bits. Without osxsave, `xgetbv` would fault.
            passes.value &= self._cpuid(features.LAST_LEAF) >= 7
            with k.when(passes.value):
                passes.value = (self._call("xgetbv", features.XGETBV_ROUTINE) & state).equal(state)
        return passes.value

    def _cpuid(self, word: features.Word) -> Register:
        return self._call("cpuid_{}_{}_{}".format(*word), features.cpuid_routine(word))

    def _call(self, name: str, machine_code: str) -> Register:
        """LLVM has no intrinsic for these instructions, and llvmlite can assemble only for its own machine."""
        code = [f"i8 {byte}" for byte in bytes.fromhex(machine_code)]
        text = f"() #0 prologue [{len(code)} x i8] [{', '.join(code)}] {{\nunreachable\n}}"
        self._routines[f"ulna_{name}"] = Function("i32", text, frozenset())
        return self._k.intrinsic(f"ulna_{name}", [], U32)
