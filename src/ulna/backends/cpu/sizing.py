"""A table from which native code works out a program's open sizes, where there is no Python to do it.

It has three counts and then three lists of rows, each padded to three words:

    lines       an operation of `Formulas`, and its two arguments
    bounds      a line, and the most that its value may be. It must not be negative either
    patches     a line, and the place among the program's words that takes its value
"""

from collections.abc import Iterable

import numpy as np

from ulna.backends.cpu.abi import LARGEST_COUNT
from ulna.backends.cpu.program import Calls
from ulna.core import Array
from ulna.core.sizes import Formulas

OPERATIONS = ("number", "symbol", "add", "multiply", "floor", "min", "max")
ROW = 3


class SizeTable:
    def __init__(self) -> None:
        self.lines: dict[tuple[int, int, int], int] = {}
        self._bounds: list[tuple[int, int, int]] = []
        self._patches: list[tuple[int, int, int]] = []

    def line(self, operation: str, x: int, y: int = 0) -> int:
        """A number that is too large counts as an overflow."""
        x = max(-LARGEST_COUNT - 1, min(x, LARGEST_COUNT + 1))
        return self.lines.setdefault((OPERATIONS.index(operation), x, y), len(self.lines))

    def number(self, value: int) -> int:
        return self.line("number", value)

    def add(self, formulas: Formulas, least: int = 0) -> list[int]:
        """Gives the line of each result. A symbol that is below `least` counts as that."""
        own: list[int] = []
        for operation, x, y in formulas.lines:
            own.append(self.line(operation, *((x,) if operation in OPERATIONS[:2] else (own[x], own[y]))))
            if least and operation == "symbol":
                own[-1] = self.line("max", own[-1], self.number(least))
        return [own[line] for line in formulas.results]

    def product(self, factor: int, lines: Iterable[int]) -> int:
        product = self.number(factor)
        for line in lines:
            product = self.line("multiply", product, line)
        return product

    def bound(self, lines: Iterable[int], most: int = LARGEST_COUNT) -> None:
        """The sizes fit only if each of these is from 0 to `most`."""
        self._bounds += [(line, min(most, LARGEST_COUNT), 0) for line in lines]

    def patch(self, calls: Calls) -> tuple[int, int]:
        """Gives the lines for the bytes of the arena, and for each thread's bytes of scratch memory."""
        lines = self.add(calls.formulas)
        self._patches += [(lines[formula], place, 0) for place, formula in calls.patches.T.tolist()]
        return lines[0], lines[1]

    def words(self) -> Array:
        lists = list(self.lines), self._bounds, self._patches
        return np.array([tuple(map(len, lists)), *(row for rows in lists for row in rows)], np.int64)
