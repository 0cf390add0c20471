"""Holds loops to the limits on trips and on work as they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ulna.core.limits import limits


class Trips:
    """What a loop has taken so far, with the loops that it lies in and those within it."""

    def __init__(self, count: int = 0, work: int = 0) -> None:
        self.count, self.work = count, work

    def take(self, work: int, count: int = 1) -> None:
        self.count += count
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
