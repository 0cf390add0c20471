"""The OpenCL devices of this machine. Each has one context, which all networks share."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from ulna.backends.opencl import isa
from ulna.backends.opencl.constants import Constants
from ulna.backends.opencl.driver import cl, handles, no_driver, shortcoming, translating
from ulna.backends.opencl.isa import hopper
from ulna.backends.opencl.isa.base import InstructionSet
from ulna.backends.opencl.isa.specialization import COVER
from ulna.backends.opencl.target import Limits, Target
from ulna.core import Array, DeviceError
from ulna.loops.opencl import Arithmetic, Source, program
from ulna.store import cache as disk

# However many bytes a device allows, a kernel has at most 255 arguments.
_MOST_PARAMETER_BYTES = 255 * 8


class Footprint(NamedTuple):
    """The resources of a built kernel, as the driver reports them."""

    work_group: int
    """The largest. With many registers it may be less than the device's."""
    local_bytes: int
    """With any that the driver takes for itself."""


class Device:
    def __init__(self, index: int, handle: "cl.Device") -> None:
        self.index, self.handle = index, handle
        self.name, self.platform = handle.name.strip(), handle.platform.name.strip()
        self.driver = f"{self.platform} {handle.driver_version.strip()}"
        self.kind = next((x for x in ("GPU", "CPU") if handle.type & getattr(cl.device_type, x)), "other")
        self.shortcoming = shortcoming(handle)
        """Why it cannot be used, if it cannot."""
        self.constants = Constants(self)
        self._probed: dict[str, InstructionSet] = {}
        self._contexts: list[cl.Context] = []

    def __str__(self) -> str:
        return f"{self.index}: {self.name} ({self.platform})"

    @property
    def context(self) -> "cl.Context":
        """If threads race to make one, all use the first. From Python 3.14, Ctrl-C could leave a lock held."""
        if not self._contexts:
            with translating(f"open {self.name}"):
                self._contexts.append(cl.Context([self.handle]))
        return self._contexts[0]

    @cached_property
    def shares_host_memory(self) -> bool:
        return bool(self.handle.host_unified_memory)

    @cached_property
    def has_float64(self) -> bool:
        return "cl_khr_fp64" in self.handle.extensions.split()

    @cached_property
    def _reported(self) -> Limits:
        own = self.handle
        return Limits(
            min(own.max_work_group_size, own.max_work_item_sizes[0]),
            own.local_mem_size,
            min(own.max_parameter_size, _MOST_PARAMETER_BYTES),
            own.max_mem_alloc_size,
            own.global_mem_size,
        )

    @cached_property
    def arithmetic(self) -> Arithmetic:
        floats, can = self.handle.single_fp_config, cl.device_fp_config
        return Arithmetic(bool(floats & can.FMA), bool(floats & can.CORRECTLY_ROUNDED_DIVIDE_SQRT))

    def local_bytes(self, isa: InstructionSet) -> int:
        return max(self._reported.local_bytes, isa.local_bytes)

    def target(self, cached: bool = True) -> Target:
        forced = os.environ.get("ULNA_OPENCL_ISA", "")
        if forced not in self._probed:
            self._probed[forced] = isa.probe(self, forced, cached)
        chosen = self._probed[forced]
        limits = replace(self._reported, local_bytes=self.local_bytes(chosen)).lowered()
        dedicated = self.handle.local_mem_type == cl.device_local_mem_type.LOCAL and limits.local_bytes > 0
        return Target(chosen, limits, self.handle.max_compute_units, self.kind == "GPU", dedicated)

    def traits(self) -> dict[str, Any]:
        target = self.target()
        return {
            "name": self.name,
            "kind": self.kind,
            "driver": self.driver,
            "default": self is choose(None),
            "instruction_set": target.isa.name,
            "compute_units": target.units,
            "work_group": target.limits.work_group,
            "memory_bytes": target.limits.memory_bytes,
            "local_memory_bytes": target.limits.local_bytes,
            "shares_host_memory": self.shares_host_memory,
        } | ({"unusable": f"it {self.shortcoming}"} if self.shortcoming else {})

    def queue(self, profiling: bool = False) -> "cl.CommandQueue":
        with translating(f"open {self.name}"):
            properties = cl.command_queue_properties.PROFILING_ENABLE * profiling
            return cl.CommandQueue(self.context, self.handle, cast(Any, properties))

    def allocate(self, nbytes: int) -> "cl.Buffer":
        self.require_room([nbytes])
        with translating(f"allocate {nbytes:,} bytes"):
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def allocate_up_to(self, nbytes: int) -> "cl.Buffer":
        """For an `Arena`, which asks for room to grow beyond the need that `require_room` has passed."""
        return self.allocate(min(nbytes, self._reported.lowered().buffer_bytes))

    def copy_of(self, contents: Array, writable: bool = True) -> "cl.Buffer":
        self.require_room([contents.nbytes])
        with translating(f"copy {contents.nbytes:,} bytes to {self.name}"):
            access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
            return cl.Buffer(self.context, access | cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    def require_room(self, buffers: Sequence[int], total: int = 0) -> None:
        """Drivers allocate lazily, and some end the process if that fails. Open sizes get guards."""
        limits = self._reported.lowered()
        for need, room, what in (
            *((nbytes, limits.buffer_bytes, "one buffer") for nbytes in buffers),
            (total, limits.memory_bytes, "all"),
        ):
            if need > room:
                raise DeviceError(
                    f"{self.name} has too little memory: the network needs {int(need):,} bytes in {what}, and the"
                    f" device allows {room:,}. Use a smaller batch, precision='float16', or the cpu backend"
                )

    def try_out(self, text: str, isa: InstructionSet, cached: bool, words: Sequence[int]) -> list[int]:
        """Runs a kernel's one work-item on a buffer of those integers, and gives what it leaves there."""
        built = self.build({"probe": Source(text, 1)}, isa, cached)
        contents = np.array(words, np.int32)
        queue, buffer = self.queue(), self.copy_of(contents)
        with translating("run a kernel"):
            kernel = cl.Kernel(built, "probe")
            kernel.set_arg(0, buffer)
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
            cl.enqueue_copy(queue, contents, buffer)
        return contents.tolist()

    def build(self, sources: Mapping[str, Source], isa: InstructionSet, cached: bool) -> "cl.Program":
        """One program of all the kernels. A stored binary that the driver refuses is built again."""
        text = program(sources, isa.functions, self.arithmetic, isa.enables)
        options = ["-w", f"-cl-std={isa.language}"]
        if self.arithmetic.rounds_exactly:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if self.platform == "Oclgrind":  # The simulator lacks instructions that its own optimizer writes.
            options.append("-cl-opt-disable")
        releases = self.driver, self.handle.version, self.handle.platform.version
        key = disk.key(text, options, os.environ.get("PYOPENCL_BUILD_OPTIONS"), self.name, releases)
        with translating(f"build the kernels for {self.name}"):
            if cached and (entry := disk.load(key)):
                with suppress(cl.Error):
                    return _built(cl.Program(self.context, [self.handle], [bytes(entry)]), options)
            built = _built(cl.Program(self.context, text), options)
            if COVER in text:
                built = _built(
                    cl.Program(self.context, [self.handle], [hopper.uncovered(built.binaries[0])]), options
                )
        if cached:
            with suppress(cl.Error):  # A driver need not give binaries.
                disk.save(key, built.binaries)
        return built

    def footprint(self, built: "cl.Program", name: str) -> Footprint:
        with translating("create a kernel"):
            ask, about = cl.Kernel(built, name).get_work_group_info, cl.kernel_work_group_info
            return Footprint(ask(about.WORK_GROUP_SIZE, self.handle), ask(about.LOCAL_MEM_SIZE, self.handle))


def _built(unbuilt: "cl.Program", options: Sequence[str]) -> "cl.Program":
    """Without pyopencl's own cache, or its warning that the driver has logged something."""
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return unbuilt.build(options, cache_dir=cast(Any, False))


@cache
def devices() -> tuple[Device, ...]:
    found: list[Device] = []
    for handle in handles():
        with suppress(cl.Error):  # One that cannot even describe itself.
            found.append(Device(len(found), handle))
    return tuple(found)


def choose(wanted: int | str | None) -> Device | None:
    """The device with that index or that in its name. By default, the first GPU that is usable, or else the first."""
    found = devices()
    if wanted is None:
        return min(found, key=lambda own: (bool(own.shortcoming), own.kind != "GPU"), default=None)
    text = str(wanted).strip().lower()
    by_index = [device for device in found if text == str(device.index)]
    # A short number is an index. A longer one may be part of a name, as in "4090".
    is_index = not isinstance(wanted, str) or (text.isdecimal() and len(text) < 3)
    by_name = [
        device for device in found if not is_index and text in f"{device.name} {device.platform}".lower()
    ]
    if matches := by_index + by_name:
        return matches[0]
    listing = "there are:" + "".join(f"\n  {device}" for device in found) if found else no_driver()
    raise DeviceError(f"there is no OpenCL device {wanted!r}; {listing}")
