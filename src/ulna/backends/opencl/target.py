"""What kernels need to know about a device."""

import os
from dataclasses import fields, replace

from ulna.backends.opencl.isa.base import InstructionSet, Multiplier
from ulna.core import DeviceError, frozen
from ulna.loops import F16, Type

ALIGNMENT = 16
"""In bytes, of every buffer that a kernel is given, and so of its widest access."""
COMPILING = 100_000
"""A processor's driver compiles slowly, so there longer code must save work in this many work-items to pay."""
# What a chain keeps for itself.
_CHAIN_LOCAL_BYTES = 256


@frozen
class Limits:
    work_group: int
    local_bytes: int
    parameter_bytes: int
    buffer_bytes: int
    memory_bytes: int

    def lowered(self) -> "Limits":
        """By $ULNA_OPENCL_LIMITS, as in "work_group=64,local_bytes=0", to stand in for a smaller device."""
        limits, names = self, [field.name for field in fields(self)]
        for setting in filter(None, os.environ.get("ULNA_OPENCL_LIMITS", "").split(",")):
            name, _, number = map(str.strip, setting.partition("="))
            if name not in names or not number.isdecimal() or (name, int(number)) == ("work_group", 0):
                raise DeviceError(
                    f"ULNA_OPENCL_LIMITS has {setting!r}; it needs NAME=NUMBER, for any of {', '.join(names)}"
                )
            limits = replace(limits, **{name: min(int(number), getattr(limits, name))})
        return limits


@frozen
class Target:
    isa: InstructionSet
    limits: Limits
    units: int
    """Compute units: each runs whole work-groups."""
    is_gpu: bool
    has_local_memory: bool
    """Of its own. Mali's and a processor's is ordinary memory, so staging through it only adds copies."""
    rounds_inputs: bool = False
    """Whether a float16 layer may round a float32 input to float16 as it reads it."""
    chained: bool = False
    """Whether the kernel shares a launch with others, and so must have exactly `work_group` work-items."""
    sliced: bool = False
    """Whether a launch may have only some of the kernel's work-groups, and so tells it the number of the first."""

    @property
    def work_group(self) -> int:
        """The largest size that is worth using."""
        return min(256, 1 << self.limits.work_group.bit_length() - 1)

    @property
    def work_groups(self) -> list[int]:
        """The sizes to choose from, with the likely best first."""
        sizes = (self.work_group,) if self.chained else (128, 256, 64)
        return list(dict.fromkeys(min(size, self.work_group) for size in sizes))

    @property
    def registers(self) -> int:
        """The most that a work-item should use. A GPU with no local memory, as Mali, has few of them too."""
        if self.is_gpu and not self.has_local_memory:
            return 80
        return self.isa.registers

    @property
    def rounds_halves(self) -> bool:
        """Whether it does round such inputs, which pays only on tensor cores."""
        return self.rounds_inputs and self.multiplier(F16).unit > 1

    def multiplier(self, element: Type, staged: bool = False) -> Multiplier:
        best = self.isa.multiplier(element, staged)
        return best if best.unit <= self.work_group else InstructionSet().multiplier(element, staged)

    def within(self, **limits: int) -> "Target":
        return replace(self, limits=replace(self.limits, **limits), chained=False)

    def in_chain(self) -> "Target":
        return replace(
            self.within(local_bytes=max(0, self.limits.local_bytes - _CHAIN_LOCAL_BYTES)), chained=True
        )
