"""Finds the input that kills a worker, which Ray would otherwise give to new workers for ever.

A chunk's first attempt runs freely. In later ones the worker reports each step before and after it, so a step that
was begun and never ended is the one during which a worker died.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ulna.core import DeviceError

T = TypeVar("T")

_DEATHS_OF_A_STEP = 2
"""One death may be chance, such as a node that is taken away."""
_DEATHS_BETWEEN_STEPS = 10


class Attempts:
    """The count of attempts at each chunk and step. It lives in an actor of its own, which outlasts the workers."""

    def __init__(self) -> None:
        self._chunks = Counter[int]()
        self._deaths = defaultdict[int, Counter[str]](Counter)

    def begin_chunk(self, chunk: int) -> tuple[int, int]:
        """The number of earlier attempts, and how many of those ended during a known step."""
        self._chunks[chunk] += 1
        return self._chunks[chunk] - 1, self._deaths[chunk].total()

    def begin_step(self, chunk: int, step: str) -> bool:
        """Whether it may run. It counts as a death until it ends."""
        allowed = self._deaths[chunk][step] < _DEATHS_OF_A_STEP
        self._deaths[chunk][step] += allowed
        return allowed

    def end_step(self, chunk: int, step: str) -> None:
        self._deaths[chunk][step] -= 1


class Guard(Protocol):
    def __call__(self, step: str, action: Callable[[], T]) -> T | str:
        """The action's result, or an error if workers have died of it."""


def guard_for(chunk: int, attempts: Any) -> Guard:
    """Begins an attempt at that chunk. `attempts` has the methods of `Attempts`."""
    earlier, explained = attempts.begin_chunk(chunk)
    if earlier - explained > _DEATHS_BETWEEN_STEPS:
        raise DeviceError("workers keep dying, and no one input is the cause; they may be short of memory")

    def guard(step: str, action: Callable[[], T]) -> T | str:
        if not earlier:
            return action()
        if not attempts.begin_step(chunk, step):
            return f"a worker died each time that it took {step}, from a crash or for lack of memory"
        result = action()
        attempts.end_step(chunk, step)
        return result

    return guard
