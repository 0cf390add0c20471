"""A compiled part. It holds no address, so it can be stored, and shared by any number of runners."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.cpu.abi import StepField
from ulna.core import Array, frozen
from ulna.core.formulas import Formulas
from ulna.core.properties import cached_property
from ulna.native.code import Code, Library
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
    """Machine code, with what its kernels are called on."""

    driver: Library
    """The functions of `DRIVER`. Once loaded they stay, for all the programs that have the same."""
    kernels: Library
    constants: Sequence[Constant]
    calls: Calls
    arrays: int
    faults: Sequence[str]
    """The message for each flag that a kernel can raise."""

    @property
    def advances(self) -> bool:
        """Whether it ends a trip of a loop, and so has the code that a `circuit` needs."""
        return ADVANCE in self.kernels.names

    @cached_property
    def code(self) -> Code:
        return Code(self.kernels)

    def flatten(self) -> tuple[dict[str, Any], list[Array]]:
        """What JSON can hold, and blocks of bytes. The constants are known by their digests."""
        calls, libraries = self.calls, (self.driver, self.kernels)
        description = {
            "libraries": [(x.names, x.offsets, len(x.blocks)) for x in libraries],
            "constants": [constant.digest for constant in self.constants],
            "calls": (calls.kernels, calls.steps, calls.formulas.flatten(), calls.most_threads),
            "arrays": self.arrays,
            "faults": self.faults,
        }
        code = [np.frombuffer(block, np.uint8) for x in libraries for block in x.blocks]
        return description, [calls.words.view(np.uint8), calls.patches.ravel().view(np.uint8), *code]

    @classmethod
    def unflatten(
        cls, description: dict[str, Any], blocks: list[Array], constants: list[Constant]
    ) -> "Program":
        words, patches = (block.view(np.int64).copy() for block in blocks[:2])
        kernels, steps, formulas, most_threads = description["calls"]
        code = (block.tobytes() for block in blocks[2:])
        driver, functions = (
            Library(names, offsets, list(islice(code, count)))
            for names, offsets, count in description["libraries"]
        )
        return cls(
            driver,
            functions,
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
