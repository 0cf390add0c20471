"""From workloads to a program: writes each distinct kernel once, and has the driver build them together."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

import pyopencl as cl

from ulna.backends.opencl.chain import Member, chain, tickets
from ulna.backends.opencl.constants import Constant
from ulna.backends.opencl.device import Device, Footprint
from ulna.backends.opencl.frame import BYTES_FOR_A_SIZE, BYTES_FOR_AN_ARGUMENT, Bands, OpenclFrame, alignments
from ulna.backends.opencl.slices import SlicedStretch
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Part, Workload
from ulna.core import DeviceError, frozen
from ulna.core.sizes import Fixing, current_assumptions, minimum, working_on
from ulna.kernels.frame import Argument, flag_offset, likeness
from ulna.loops.opencl import Source, render
from ulna.primitives import Buffer
from ulna.store import events

Chooser = Callable[[Workload, Target], Any]
"""Gives a workload's schedule."""
Memory = Constant | Literal["arena", "faults", "counters"] | int
"""A number is that of an array, counting through the part's inputs and then its outputs."""
Place = tuple[Memory | None, int]
"""A buffer and an offset in bytes, or no buffer and an open size."""

_LONGEST_CHAIN, _MOST_POOLED_BYTES = 128, 1 << 30


class Written(NamedTuple):
    """A kernel's source, with its weights already on the device."""

    name: str
    text: str
    arguments: list[Argument | Constant]
    groups: int
    size: int
    local_words: int
    bands: Bands | None


class Launch(NamedTuple):
    """Its counts of work-groups and its offsets may be open sizes."""

    kernel: str
    size: int
    groups: int
    steps: Sequence[int]
    """For timing its workloads one by one: the work-groups to launch for each. See `chain.stepping`."""
    arguments: Sequence[tuple[Memory | None, int | None]]
    """As `Place`. A chain's buffers have no offsets."""
    bands: Bands | None = None


@frozen
class DeviceProgram:
    """A compiled part: its kernels and their launches. Any number of runners can share it."""

    built: cl.Program | None
    launches: Sequence[Launch]
    inputs: int
    array_bytes: Sequence[int]
    arena_bytes: int
    faults: Sequence[str]
    """The message for each flag that a kernel can raise."""
    stretches: Sequence[SlicedStretch]
    """A part that has any has no chains, so its launches are numbered as its workloads are."""


def write(
    workload: Workload, device: Device, target: Target, schedule: Any, as_function: bool = False
) -> Written:
    frame = OpenclFrame(workload, target, schedule, as_function)
    working_on(workload.node.origins[0] if workload.node.origins else workload.node)
    workload.recipe.make.write(frame)
    _fit_arguments(frame.arguments, target)
    text = render(frame.k)
    arguments = [x if x.constant is None else device.constants.of(x.constant) for x in frame.arguments]
    name = _named(workload.recipe.kernel, text, frame.group_size)
    # A run in which the outputs are empty launches nothing, so kernels may divide by those extents.
    groups = frame.group_count * minimum(1, sum(x.info.size for x in workload.node.outputs))
    return Written(name, text, arguments, groups, frame.group_size, frame.local_words, frame.bands)


def _fit_arguments(arguments: Sequence[Argument], target: Target) -> None:
    """If a kernel has more open sizes than the device allows arguments for, the compile starts over with them fixed."""
    sizes = [x.size for x in arguments if x.role == "size"]
    needed = len(sizes) * BYTES_FOR_A_SIZE + (len(arguments) - len(sizes)) * BYTES_FOR_AN_ARGUMENT
    if sizes and needed > target.limits.parameter_bytes:
        current_assumptions().specialize(sizes, "a kernel has more open sizes than the device has arguments")
        raise Fixing


def _named(kind: str, text: str, size: int) -> str:
    return f"{kind}_{hashlib.sha256(f'{text}{size}'.encode()).hexdigest()[:16]}"


def fitted(target: Target, size: int, footprint: Footprint, device: Device) -> Target:
    """The same target if the device can launch the kernel in work-groups of that size, and else a lesser one."""
    if 0 < footprint.work_group < size and size > target.isa.work_group:
        return target.within(work_group=footprint.work_group)
    if footprint.work_group and footprint.local_bytes <= device.local_bytes(target.isa):
        return target
    if footprint.work_group and target.limits.local_bytes:
        return target.within(local_bytes=target.limits.local_bytes // 2)
    raise DeviceError(
        f"{device.name} has too few registers or too little local memory for one of the kernels"
    )


def compile_part(
    part: Part,
    device: Device,
    targets: Sequence[Target],
    stretches: Sequence[SlicedStretch],
    choose: Chooser,
    cached: bool,
) -> DeviceProgram:
    """Takes a target for each workload. Those whose kernels turn out too large are written again for less."""
    arrays = [x.info.nbytes for x in (*part.graph.inputs.values(), *part.graph.outputs.values())]
    weights = {x: x.info.nbytes for own in part.workloads for x in own.node.inputs if x.constant is not None}
    device.require_room([part.arena_bytes, *arrays], part.arena_bytes + sum(arrays) + sum(weights.values()))
    assembly = _Assembly(device, len(part.graph.inputs), choose)
    launches = list(assembly.launches(part.workloads, targets))
    built = device.build(assembly.sources, targets[0].isa, cached) if launches else None
    footprints = {name: device.footprint(built, name) for name in {own.kernel for own in launches} if built}
    by_workload = (launch for launch in launches for _ in launch.steps)
    lesser = [
        fitted(target, launch.size, footprints[launch.kernel], device)
        for target, launch in zip(targets, by_workload, strict=True)
    ]
    if lesser != list(targets):
        return compile_part(part, device, lesser, stretches, choose, cached)
    return DeviceProgram(
        built, launches, len(part.graph.inputs), arrays, part.arena_bytes, assembly.faults, stretches
    )


class _Assembly:
    def __init__(self, device: Device, inputs: int, choose: Chooser) -> None:
        self.device, self.inputs, self.choose = device, inputs, choose
        self.sources: dict[str, Source] = {}
        self.faults: list[str] = []
        self._written: dict[Hashable, Written] = {}
        self._constants: dict[Buffer, Constant] = {}

    def launches(self, workloads: Sequence[Workload], targets: Sequence[Target]) -> Iterator[Launch]:
        for target, pairs in groupby(zip(workloads, targets, strict=True), lambda pair: pair[1]):
            calls = [self._call(workload, target) for workload, _ in pairs]
            if target.chained:
                yield from self._chains(calls, target)
            else:
                yield from (
                    Launch(own.name, own.size, own.groups, [own.groups], places, own.bands)
                    for own, places in calls
                )

    def _call(self, workload: Workload, target: Target) -> tuple[Written, list[Place]]:
        with events.span("configure", workload.node):
            key = likeness(workload.node, workload.inputs + workload.outputs), alignments(workload), target
            if key not in self._written:
                self._written[key] = write(
                    workload, self.device, target, self.choose(workload, target), target.chained
                )
            own = self._written[key]
            self.sources[own.name] = Source(own.text, None if target.chained else own.size)
            return own, [self._place(argument, workload) for argument in own.arguments]

    def _chains(self, calls: list[tuple[Written, list[Place]]], target: Target) -> Iterator[Launch]:
        """One, or else halves of it that are within the device's limits."""
        used = dict.fromkeys(memory for _, places in calls for memory, _ in places)
        constants = [x for x in used if isinstance(x, Constant)]
        others = [x for x in used if not isinstance(x, Constant)]
        if len(calls) > 1 and (
            len(calls) > _LONGEST_CHAIN
            or 8 * (len(others) + 2) > target.limits.parameter_bytes
            or sum(x.buffer.size for x in constants)
            > min(_MOST_POOLED_BYTES, target.limits.buffer_bytes // 2)
        ):
            yield from self._chains(calls[: len(calls) // 2], target)
            yield from self._chains(calls[len(calls) // 2 :], target)
            return
        # Each buffer adds to the cost of a launch, so the weights go in one.
        pool, spans = self.device.constants.pooled(constants)
        members = []
        for own, places in calls:
            arguments = [
                (0, spans[x].start + at) if isinstance(x, Constant) else (others.index(x) + 1, at)
                for x, at in places
            ]
            weights = max(
                (spans[x] for x in own.arguments if isinstance(x, Constant)), key=len, default=range(0)
            )
            members.append(Member(own.name, own.groups, tickets(own.groups, target), arguments, weights))
        size, each = target.work_group, [member.tickets for member in members]
        groups = min(sum(each), target.units)
        text = render(chain(members, len(others) + 1, groups, size, max(own.local_words for own, _ in calls)))
        self.sources[name := _named("chain", text, size)] = Source(text, size)
        yield Launch(name, size, groups, each, [(x, None) for x in (pool, *others, "counters")])

    def _place(self, argument: Argument | Constant, workload: Workload) -> Place:
        if isinstance(argument, Constant):
            return argument, 0
        node = workload.node
        if argument.role == "size":
            return None, argument.size
        if argument.role in ("fault", "any_fault"):
            return "faults", flag_offset(argument, node, self.faults)
        view, x = argument.among(workload.inputs, workload.outputs), argument.among(node.inputs, node.outputs)
        buffer, offset = view.buffer, view.offset * x.dtype.itemsize
        if buffer.constant is not None:
            if buffer not in self._constants:
                self._constants[buffer] = self.device.constants.of(buffer.constant)
            return self._constants[buffer], offset
        if buffer.kind == "arena":
            return "arena", buffer.place + offset
        return buffer.place + self.inputs * (buffer.kind == "output"), offset
