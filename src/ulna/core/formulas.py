"""Many sizes as one straight-line program, which evaluates them all in a few microseconds."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ulna.core.properties import cached_property
from ulna.core.types import OpenSize

Line = tuple[str, int, int]
"""An operation, and the numbers of two earlier lines. "number" has its value instead, and "symbol" its number."""

_SPELLINGS = {
    "number": "{0}",
    "symbol": "sizes[{0}]",
    "add": "v{0} + v{1}",
    "multiply": "v{0} * v{1}",
    "floor": "v{0} // v{1} if v{1} else 0",
    "min": "v{0} if v{0} < v{1} else v{1}",
    "max": "v{0} if v{0} > v{1} else v{1}",
}


class Formulas:
    """Calling it with the symbols' values gives those of the sizes, as Python's integers, which cannot overflow.

    It is only numbers and the names of operations, so it can be stored with compiled code.
    """

    def __init__(self, lines: Iterable[Sequence[Any]], results: Iterable[int]) -> None:
        self.lines: list[Line] = [(operation, int(x), int(y)) for operation, x, y in lines]
        self.results = list(map(int, results))
        """The line of each size."""

    @classmethod
    def of(cls, sizes: Iterable[int]) -> "Formulas":
        writer = _Writer()
        results = list(map(writer.size, sizes))
        return cls(writer.lines, results)

    def flatten(self) -> tuple[list[Line], list[int]]:
        """What JSON can hold, and the constructor takes."""
        return self.lines, self.results

    def __len__(self) -> int:
        return len(self.results)

    def __call__(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return self._function(sizes)

    @cached_property
    def _function(self) -> Callable[[Sequence[int]], tuple[int, ...]]:
        body = (f" v{at} = {_SPELLINGS[name].format(x, y)}" for at, (name, x, y) in enumerate(self.lines))
        results = "".join(f"v{line}," for line in self.results)
        defined: dict[str, Any] = {"__name__": __name__}
        exec("\n".join(["def evaluate(sizes):", *body, f" return ({results})"]), defined)
        return defined["evaluate"]


class _Writer:
    """It knows each `sizes.Atom` by its kind, since a warm start does not import that package."""

    def __init__(self) -> None:
        self.lines: dict[Line, int] = {}
        self._written: dict[int, int] = {}

    def _line(self, operation: str, x: int, y: int = 0) -> int:
        return self.lines.setdefault((operation, x, y), len(self.lines))

    def size(self, x: int) -> int:
        if not isinstance(x, OpenSize):
            return self._line("number", x)
        if x not in self._written:
            first, *others = (self._term(*term) for term in x.terms)
            for term in others:
                first = self._line("add", first, term)
            self._written[x] = first
        return self._written[x]

    def _term(self, atoms: Sequence[Any], times: int) -> int:
        product, *factors = [
            *map(self._atom, atoms),
            *([self.size(times)] if times != 1 or not atoms else []),
        ]
        for factor in factors:
            product = self._line("multiply", product, factor)
        return product

    def _atom(self, atom: Any) -> int:
        if atom.kind == "symbol":
            return self._line("symbol", atom.number)
        if atom.kind == "quotient":
            return self._atom(atom.floor)
        return self._line(atom.kind, *map(self.size, atom.args))
