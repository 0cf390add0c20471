"""Places a run's copies among its launches, so that the device works on what it has while the rest is copied."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from ulna.backends.opencl.compiler import DeviceProgram, Launch
from ulna.backends.opencl.slices import SLICES, SlicedStretch
from ulna.core.sizes import hint

LEAST_OVERLAPPED = 1 << 20
"""A smaller array goes before all the launches, or after them."""

BatchShare = Fraction | int
"""Of a batch, from its start."""


class SliceLaunch(NamedTuple):
    """A launch, and the part of the batch that it does."""

    launch: Launch
    start: BatchShare = 0
    stop: BatchShare = 1


class LaunchGroup(NamedTuple):
    """Some launches, with how much of which arrays to have sent before them, and to fetch after them."""

    inputs: Sequence[tuple[int, BatchShare]]
    launches: slice
    outputs: Sequence[tuple[int, BatchShare]]


def in_slices(program: DeviceProgram) -> list[SliceLaunch]:
    """The program's launches, with those of each stretch repeated for each slice."""
    slices = list(map(SliceLaunch, program.launches))
    for stretch in reversed(program.stretches):
        count = min(SLICES, stretch.samples)
        cuts = (Fraction(stretch.samples * edge // count, stretch.samples) for edge in range(count + 1))
        slices[stretch.workloads.start : stretch.workloads.stop] = [
            own
            for start, stop in pairwise(cuts)
            for own in reversed([*_backwards(program, stretch, start, stop)])
        ]
    return slices


def _backwards(
    program: DeviceProgram, stretch: SlicedStretch, start: Fraction, stop: Fraction
) -> Iterator[SliceLaunch]:
    """One slice of a stretch, from its last kernel to its first.

    A work-group that straddles a cut runs with both slices. If its result lasts, then the second time it has to store
    the same values for the earlier samples. Their inputs may have been overwritten, so those are computed again too.
    """
    needed = start
    for at in reversed(stretch.workloads):
        launch = program.launches[at]
        assert launch.bands
        tasks, each, groups = launch.bands
        first, last = math.floor(needed * tasks / each), math.ceil(stop * tasks / each)
        arguments = [(None, first * groups), *launch.arguments[1:]]
        yield SliceLaunch(launch._replace(groups=(last - first) * groups, arguments=arguments), start, stop)
        if at in stretch.lasting:
            needed = Fraction(first * each * stretch.samples // tasks, stretch.samples)


def launch_groups(program: DeviceProgram, slices: Sequence[SliceLaunch]) -> list[LaunchGroup]:
    """A part of an input is sent just before its first launch, and one of an output is fetched right after its last."""
    count, users = len(slices), dict[int, list[int]]()
    for number, own in enumerate(slices):
        for memory in dict.fromkeys(memory for memory, _ in own.launch.arguments):
            if isinstance(memory, int) and hint(program.array_bytes[memory]) >= LEAST_OVERLAPPED:
                users.setdefault(memory, []).append(number)
    sent, fetched = (dict[int, list[tuple[int, BatchShare]]]() for _ in range(2))
    for position in range(program.inputs):
        share: BatchShare = 0
        for number, stop in [(own, slices[own].stop) for own in users.get(position, [])] or [(0, 1)]:
            if stop > share:
                sent.setdefault(number, []).append((position, share := stop))
    for position in range(program.inputs, len(program.array_bytes)):
        share = 1
        for number, start in [(own, slices[own].start) for own in users.get(position, [])][::-1] or [
            (count - 1, 0)
        ]:
            if start < share:
                fetched.setdefault(number + 1, []).append((position, share))
                share = start
    cuts = [0, *sorted({*sent, *fetched} - {0, count}), count]
    return [
        LaunchGroup(sent.get(start, []), slice(start, stop), fetched.get(stop, []))
        for start, stop in pairwise(cuts)
    ]
