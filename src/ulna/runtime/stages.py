"""The stretches of a model between which shapes wait for data, and the graph of each with its sizes left open.

Symbols are numbered through a whole run: first the inputs' open axes in order, and then each stage's deciders.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from ulna.core import Array, Shapes, TensorInfo
from ulna.core.forks import delaying_forks
from ulna.core.sizes import LARGEST, Symbol, agree, equal, maximum, simplified
from ulna.runtime.carry.pairs import Carried
from ulna.runtime.keys import Pattern, are_sizes, pattern_of, size_for
from ulna.runtime.source import Source

if TYPE_CHECKING:
    from ulna.graph import Graph, Remainder

_TYPICAL_COUNT = 256


class Stage(ABC):
    key: Hashable
    """Equal for the stages that one set of variants serves, and the same in every process."""
    symbols: list[Symbol]
    """All that a run has bound once it gets here."""
    carried: Sequence[Carried]

    @abstractmethod
    def graph(self) -> "Graph":
        """Imports it, under the assumptions that are in force."""

    def assume(self, ahead: bool) -> None:  # noqa: B027
        """Asks what is worth knowing before any import. `ahead` says that there is no run to ask about."""


class FirstStage(Stage):
    """`inputs` are those that have open axes, and `shapes` has the sizes that the user fixed."""

    def __init__(
        self,
        source: Source,
        shapes: Shapes,
        inputs: Sequence[TensorInfo],
        key: Hashable = (),
        carried: Sequence[Carried] = (),
    ) -> None:
        self.carried = carried
        self.key, self.symbols, self._source, self._shapes = key, [], source, dict(shapes)
        self._batches: dict[int, int] = {}
        """The sizes of the batch axes, each with the one that the file has."""
        self._named: dict[str, dict[Symbol, str]] = {}
        """For each of the file's names, the axes that have it, each with its place in words."""
        patterns = key if isinstance(key, tuple) and key else [pattern_of(x, x.shape) for x in inputs]
        self._takes_open_images = all(len(pattern) > 3 and None in pattern[1:] for pattern in patterns)
        for info, pattern in zip(inputs, patterns, strict=True):
            self._shapes[info.name] = [
                self._open(info, pattern, axis) if size is None else size for axis, size in enumerate(pattern)
            ]

    def _open(self, info: TensorInfo, pattern: Pattern, axis: int) -> int:
        name = dict(zip(info.open_axes, info.axis_names, strict=True)).get(axis)
        is_batch = (axis == 0 and len(pattern) > 1) or "batch" in (name or "").lower()
        shown = name if name and name not in self._named else f"{info.name}[{axis}]"
        symbol = Symbol(len(self.symbols), shown, 4 if is_batch else _typical(info, pattern, axis))
        self.symbols.append(symbol)
        if is_batch:
            self._batches[symbol.size] = 1 if info.any_rank else info.shape[axis]
        if name:
            self._named.setdefault(name, {})[symbol] = f"axis {axis} of {info.name!r}"
        return symbol.size

    def assume(self, ahead: bool) -> None:
        """Axes of one name are usually equal. A batch of one is common, and has kernels that are much simpler.

        Those for images of an open size gain nothing by it, so one variant serves every batch.
        """
        likely = agree if ahead else equal
        for first, *others in self._named.values():
            for other in others:
                likely(first.size, other.size)
        batches = list(dict.fromkeys(map(simplified, self._batches)))
        expects_one = ahead and max(self._batches.values(), default=1) <= 1
        if not self._takes_open_images and (expects_one or reduce(maximum, batches, 0) <= 1):
            for size in batches:
                likely(size, 1)

    def graph(self) -> "Graph":
        return self._source.graph(self._shapes)

    @property
    def namesakes(self) -> list[list[int]]:
        """The numbers of the symbols, with those together whose axes have one name in the file."""
        named = [[symbol.number for symbol in axes] for axes in self._named.values()]
        return named + [
            [number] for number in range(len(self.symbols)) if not any(number in x for x in named)
        ]

    def disagreement(self, sizes: Sequence[int]) -> str:
        """Says which axes of one name differ in that run, if any do."""
        sentences = ""
        for name, axes in self._named.items():
            found: dict[int, str] = {}
            for symbol, place in axes.items():
                found.setdefault(sizes[symbol.number], f"{sizes[symbol.number]} on {place}")
            sentences += f"{name!r} is {' but '.join(found.values())}; " * (len(found) > 1)
        return sentences


def _typical(info: TensorInfo, pattern: Pattern, axis: int) -> int:
    """A guess, for choosing among kernels. It does not follow the runs, so that the answers do not either."""
    if not info.any_rank and info.shape[axis] > 1:
        return info.shape[axis]
    if len(pattern) > 3:
        return 256
    is_sound = info.dtype.kind == "f" and axis == len(pattern) - 1 and set(pattern[1:-1]) <= {1}
    return 16_000 if is_sound and not info.any_rank else 128


class LaterStage(Stage):
    """`remainder` gives that of the stage before, which may have to be imported for it."""

    def __init__(
        self,
        before: Stage,
        key: Hashable,
        deciders: Mapping[str, Array],
        remainder: Callable[[], "Remainder"],
    ) -> None:
        self.key, self.symbols, self._remainder = key, list(before.symbols), remainder
        self.carried = before.carried
        self._known = {name: self._opened(x) if are_sizes(x) else x.copy() for name, x in deciders.items()}

    def _opened(self, x: Array) -> Array:
        numbers, values = count(len(self.symbols)), x.ravel().tolist()
        for at, value in enumerate(values):
            if 0 <= size_for(value) <= LARGEST:
                typical = _TYPICAL_COUNT if value >= 0 else 0
                self.symbols.append(symbol := Symbol(number := next(numbers), f"count{number}", typical))
                values[at] = symbol.size if value >= 0 else -2 - symbol.size
        with delaying_forks():
            from ulna.graph.sizes import size_array
        return size_array(values, np.shape(x))

    def graph(self) -> "Graph":
        return self._remainder().resume(self._known)
