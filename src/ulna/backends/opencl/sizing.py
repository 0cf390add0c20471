"""The numbers of a program that follow its open sizes: offsets, the kernels' sizes, the launches' and the arena's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.compiler import DeviceProgram, Launch
from ulna.backends.opencl.replay import Settings
from ulna.core import Array, InputError
from ulna.core.sizes import Formulas, is_open

_LARGEST_INDEX = 2**31 - 1


class Extents(NamedTuple):
    arena_bytes: int
    global_sizes: Array
    """For each launch."""


def numbers_of(launch: Launch) -> list[tuple[int, int]]:
    """The position and the value of each argument that is not a buffer."""
    numbers, position = [], 0
    for memory, number in launch.arguments:
        position += memory is not None
        if number is not None:
            numbers.append((position, number))
            position += 1
    return numbers


def needs_sizing(program: DeviceProgram) -> bool:
    numbers = (x for own in program.launches for x in (own.groups, *(x for _, x in own.arguments)))
    return is_open(program.arena_bytes, *program.array_bytes, *numbers)


class Sizing:
    """Calling it with the symbols' values sets the open arguments of the kernels, which go with the launches."""

    def __init__(self, program: DeviceProgram, kernels: Sequence[cl.Kernel]) -> None:
        extents = [program.arena_bytes, *(own.groups * own.size for own in program.launches)]
        places: dict[int, int] = {}
        self._settings = Settings(
            [
                (kernel, position, places.setdefault(number, len(extents) + len(places)))
                for kernel, launch in zip(kernels, program.launches, strict=True)
                for position, number in numbers_of(launch)
                if is_open(number)
            ]
        )
        self._formulas, self._launches = Formulas.of([*extents, *places]), slice(1, len(extents))
        self._indices = [
            (at, places[size])
            for at, launch in enumerate(program.launches, 1)
            for memory, size in launch.arguments
            if memory is None and size is not None
        ]
        """For each size that a kernel reads as an index: the places of its launch's global size, and of itself."""

    def __call__(self, sizes: Sequence[int]) -> Extents:
        values = self._formulas(sizes)
        if max(map(abs, values)) > _LARGEST_INDEX:
            self._check_indices(values)
            values = tuple(
                x if abs(x) < 2**63 else 0 for x in values
            )  # Only an empty tensor has such strides.
        self._settings(array := np.array(values, np.int64))
        return Extents(values[0], array[self._launches])

    def _check_indices(self, values: Sequence[int]) -> None:
        """Guards keep each tensor within an index's reach, but a model may compute a larger number from its sizes."""
        for launch, place in self._indices:
            if values[launch] and abs(values[place]) > _LARGEST_INDEX:
                raise InputError(
                    f"the inputs lead to a size of {values[place]:,}, which is more than opencl's 32-bit indices"
                    " reach; use smaller inputs, or the cpu backend"
                )
