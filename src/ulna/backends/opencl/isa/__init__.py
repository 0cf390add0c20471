"""The instruction sets, and which of them a device has.

As ULNA_OPENCL_ISA names them:

    nvidia-mma         From Ampere on: tensor cores for float16 and 8 bits, copies that bypass the registers, more
                       local memory, and chains of short kernels in one launch. On Hopper, large products
                       use `wgmma` if the driver builds it.
    nvidia-dp4a        The dot product of four bytes.
    arm-dot, khr-dot   The same, by Arm's or Khronos's extension. Neither has been run on a device.
    portable           Plain OpenCL C 1.2.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from ulna.backends.opencl.isa import dot, hopper, nvidia
from ulna.backends.opencl.isa.base import SUMS, InstructionSet
from ulna.backends.opencl.isa.specialization import WORK_GROUP
from ulna.core import DeviceError
from ulna.loops import F16, F32, I8, I32, INDEX, U32, Kernel, Pointer
from ulna.loops.opencl import Source, render

if TYPE_CHECKING:
    import pyopencl as cl

PORTABLE = InstructionSet()
SETS = {own.name: own for own in (nvidia.AMPERE, nvidia.PASCAL, dot.ARM, dot.KHRONOS, PORTABLE)}
"""The best first."""


class Builder(Protocol):
    """A device, as far as it builds and runs probes."""

    handle: "cl.Device"

    def build(self, sources: Mapping[str, Source], isa: InstructionSet, cached: bool) -> object: ...

    def try_out(self, text: str, isa: InstructionSet, cached: bool, words: Sequence[int]) -> list[int]: ...


def probe(device: Builder, forced: str, cached: bool) -> InstructionSet:
    """The best that compiles, since a listed extension does not say which instructions there are."""
    best = _best(device, forced, cached)
    if best is nvidia.AMPERE and device.handle.compute_capability_major_nv == 9:
        with suppress(DeviceError):
            device.build({"sample": Source(render(_wide_sample()), 128)}, best, cached)
            best = replace(
                best, wide_multiplier=hopper.WIDE, local_bytes=hopper.LOCAL_BYTES, work_group=WORK_GROUP
            )
    while best.local_bytes and not _has_local_bytes(device, best, cached):
        best = replace(best, local_bytes=nvidia.LOCAL_BYTES * (best.local_bytes > nvidia.LOCAL_BYTES))
    return best


def _has_local_bytes(device: Builder, isa: InstructionSet, cached: bool) -> bool:
    """Whether a kernel with that much local memory runs, and can use its last word."""
    k, last = Kernel(), isa.local_bytes // 4 - 1
    words, local = k.buffer(I32), k.array(I32, last + 1, "local")
    local.store(words.load(0).cast(INDEX), 1)
    k.effect("barrier", (), data="local")
    words.store(0, local.load(words.load(1).cast(INDEX)))
    with suppress(DeviceError):
        return device.try_out(render(k), isa, cached, [last, last])[0] == 1
    return False


def _best(device: Builder, forced: str, cached: bool) -> InstructionSet:
    if forced:
        if forced not in SETS:
            raise DeviceError(f"ULNA_OPENCL_ISA is {forced!r}; it needs to be one of {', '.join(SETS)}")
        return SETS[forced]
    for isa in SETS.values():
        if isa.extension in device.handle.extensions.split():
            with suppress(DeviceError):
                device.build({"sample": Source(render(_sample(isa)), 32)}, isa, cached)
                return isa
    return PORTABLE


def _sample(isa: InstructionSet) -> Kernel:
    """Uses all that the instruction set adds."""
    k = Kernel()
    words: Pointer = k.buffer(U32)
    local = k.array(U32, 4, "local")
    local.store(0, words.load(0, 4))
    for multiplier in (isa.multiplier(F16, staged=True), isa.multiplier(I8, staged=True)):
        chunk, sums = multiplier.read_row(local), words.reinterpret(multiplier.total)
        sums.store(0, multiplier.multiply_add(chunk, words.load(0, multiplier.words), 0, sums.load(0, SUMS)))
    if isa.copies_in_background:
        isa.copy(local, words, words.load() > 0)
        isa.end_copies(k)
        isa.await_copies(k, 0)
    return k


def _wide_sample() -> Kernel:
    k = Kernel()
    sums, local = k.buffer(F32), hopper.WIDE.aligned(k.array(U32, 4096, "local"))
    hopper.WIDE.publish(k)
    sums.store(0, hopper.WIDE.wait(hopper.WIDE.start([sums.load(0, SUMS)], [local], local, 1), 0)[0])
    return k
