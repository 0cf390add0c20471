"""Places a run's copies among its launches, so that the host stages one array while the device works without it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ulna.backends.opencl.compiler import DeviceProgram
from ulna.core.sizes import hint

_LEAST_BYTES = 1 << 20
"""A smaller array goes before all the launches, or after them."""


class LaunchGroup(NamedTuple):
    """Some launches, with the arrays to send before them and those to fetch after them, by position."""

    inputs: Sequence[int]
    launches: slice
    outputs: Sequence[int]


def stretches(program: DeviceProgram) -> list[LaunchGroup]:
    """An input is sent just before its first launch, and an output is fetched right after its last."""
    count, users = len(program.launches), dict[int, list[int]]()
    for number, launch in enumerate(program.launches):
        for memory, _ in launch.arguments:
            if isinstance(memory, int) and hint(program.array_bytes[memory]) >= _LEAST_BYTES:
                users.setdefault(memory, []).append(number)
    sent = {at: min(users.get(at, [0])) for at in range(program.inputs)}
    fetched = {
        at: max(users.get(at, [count - 1])) + 1 for at in range(program.inputs, len(program.array_bytes))
    }
    cuts = [0, *sorted({*sent.values(), *fetched.values()} - {0, count}), count]
    return [
        LaunchGroup(
            [at for at in sent if sent[at] == start],
            slice(start, stop),
            [at for at in fetched if fetched[at] == stop],
        )
        for start, stop in pairwise(cuts)
    ]
