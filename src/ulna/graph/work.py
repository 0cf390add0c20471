"""Rough counts of what a layer takes to run, so that a model past the limits is refused beforehand."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce, singledispatch

from ulna.core import limits
from ulna.core.budget import BYTES_TO_COMPUTE
from ulna.core.sizes import maximum
from ulna.graph.layer import Layer, Movement, Types


@dataclass(frozen=True)
class Work:
    """The totals are in multiply-adds, as `limits.work` is. Their weights are ratios of time, give or take."""

    elements: int
    """How many values it reads or writes, once for each pass over them."""
    arrays: tuple[int, ...]
    """The sizes of the arrays that its definition computes with."""
    multiply_adds: int = 0
    passes: int = 1
    python_calls: int = 0

    @property
    def compiled(self) -> int:
        return self.multiply_adds + 16 * self.elements

    @property
    def by_definition(self) -> int:
        return 2 * self.multiply_adds + 512 * self.elements + (self.python_calls << 13) + (self.passes << 22)

    @property
    def temporary_bytes(self) -> int:
        return BYTES_TO_COMPUTE * reduce(maximum, self.arrays, 0)


@singledispatch
def work_of(layer: Layer, types: Types) -> Work:
    """One pass over the tensors. `ulna.layers.work` has the layers that take more."""
    sizes = [x.size for x in types.inputs + types.outputs]
    if isinstance(layer, Movement) and layer.only_copies(types):
        return Work(sum(x.size for x in types.outputs), ())
    return Work(sum(sizes), tuple(sizes))


@dataclass
class Trips:
    """What a loop has taken so far, with the loops that it lies in and those within it."""

    count: int = 0
    work: int = 0

    def take(self, work: int) -> None:
        self.count += 1
        self.work += work
        self.check()

    def check(self) -> None:
        limits.check("loop_trips", self.count, "the number of a loop's trips")
        limits.check("work", self.work, "a loop's work in multiply-adds")


_outermost: ContextVar[Trips] = ContextVar("trips")


@contextmanager
def counted_trips() -> Iterator[Trips]:
    token = _outermost.set(trips := _outermost.get(Trips()))
    try:
        yield trips
    finally:
        _outermost.reset(token)
