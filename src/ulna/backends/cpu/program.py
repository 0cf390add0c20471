"""A compiled part. It holds no address, so it can be stored, and shared by any number of runners."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.cpu.abi import StepField
from ulna.core import Array, frozen
from ulna.core.formulas import Formulas
from ulna.core.properties import cached_property
from ulna.native.code import Code
from ulna.native.memory import Constant

DRIVER = ("ulna_run", "ulna_work", "ulna_stop")
"""A program for one thread has only the first."""
ADVANCE = "ulna_advance"


class Calls(NamedTuple):
    """A part's steps as the driver reads them, and the way to fill in their open sizes."""

    kernels: Sequence[str]
    """Each once, in the order that the steps number them."""
    steps: int
    words: Array
    """A row of `StepField` for each step, and then their tables."""
    formulas: Formulas
    """The arena's bytes, each thread's bytes of scratch memory, and then the sizes that the words need."""
    patches: Array
    """Two rows: the place of each word that is an open size, and the number of its formula."""
    most_threads: int

    @property
    def is_open(self) -> bool:
        return any(operation == "symbol" for operation, _, _ in self.formulas.lines)

    @property
    def actions(self) -> Array:
        return self.words[StepField.ACTION : self.steps * StepField.COUNT : StepField.COUNT]

    def fill(self, words: Array, sizes: Sequence[int]) -> tuple[int, int]:
        """Writes the open sizes into a copy of the words, and gives the bytes of the arena and of scratch memory."""
        values = self.formulas(sizes)
        words[self.patches[0]] = np.array(values, np.int64)[self.patches[1]]
        return values[0], values[1]


@frozen(eq=False)
class Program:
    """Object files by the function that each defines, with what their kernels are called on."""

    objects: dict[str, bytes]
    constants: Sequence[Constant]
    calls: Calls
    arrays: int
    faults: Sequence[str]
    """The message for each flag that a kernel can raise."""

    @property
    def advances(self) -> bool:
        """Whether it ends a trip of a loop, and so has the code that a `circuit` needs."""
        return ADVANCE in self.objects

    @cached_property
    def code(self) -> Code:
        return Code(self.objects)

    def flatten(self) -> tuple[dict[str, Any], list[Array]]:
        """What JSON can hold, and blocks of bytes. The constants are known by their digests."""
        calls = self.calls
        description = {
            "objects": list(self.objects),
            "constants": [constant.digest for constant in self.constants],
            "calls": (calls.kernels, calls.steps, calls.formulas.flatten(), calls.most_threads),
            "arrays": self.arrays,
            "faults": self.faults,
        }
        objects = [np.frombuffer(contents, np.uint8) for contents in self.objects.values()]
        return description, [calls.words.view(np.uint8), calls.patches.ravel().view(np.uint8), *objects]

    @classmethod
    def unflatten(
        cls, description: dict[str, Any], blocks: list[Array], constants: list[Constant]
    ) -> "Program":
        words, patches = (block.view(np.int64).copy() for block in blocks[:2])
        kernels, steps, formulas, most_threads = description["calls"]
        return cls(
            {name: block.tobytes() for name, block in zip(description["objects"], blocks[2:], strict=True)},
            constants,
            Calls(
                kernels,
                steps,
                words,
                Formulas(*formulas),
                patches.reshape(2, len(patches) // 2),
                most_threads,
            ),
            description["arrays"],
            description["faults"],
        )
