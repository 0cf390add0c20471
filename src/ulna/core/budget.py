"""What NumPy may spend on constants while a model loads. A few bytes of a file can ask for any amount."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ulna.core.limits import limits

BYTES_TO_COMPUTE = 32
"""For each element of a result, since NumPy holds a few float64 arrays at a time on the way to it."""
_WORK_FOR_AN_ENTRY = 1 << 13
"""In multiply-adds: a table takes NumPy several passes, each over fresh memory."""


class Budget:
    """The memory and the work that a model's constants have taken so far."""

    def __init__(self) -> None:
        self.nbytes = self.work = 0
        self._read: Counter[str] = Counter()
        self._reached: Counter[str] = Counter()

    def spend(self, nbytes: int, temporary_bytes: int = 0, work: int = 0) -> None:
        """Refuses what would pass the limits, and otherwise counts it."""
        limits.check("work", self.work + work, "the work on constants in multiply-adds")
        needed = self.nbytes + nbytes + temporary_bytes
        limits.check("arena_bytes", needed, "the memory for computed constants in bytes")
        self.nbytes += nbytes
        self.work += work

    def read(self, file: str, offset: int, length: int) -> None:
        """Counts external data only once more has been read than the file holds, as when constants overlap."""
        self._read[file] += length
        self._reached[file] = max(self._reached[file], offset + length)
        if self._read[file] > self._reached[file]:
            self.spend(length)


_shared: ContextVar[Budget] = ContextVar("budget")


def current_budget() -> Budget:
    """The budget of the model that is being read, or else a new one."""
    return _shared.get(Budget())


@contextmanager
def one_budget() -> Iterator[None]:
    """Within the block, all of a model's subgraphs and tables share one budget."""
    token = _shared.set(current_budget())
    try:
        yield
    finally:
        _shared.reset(token)


def reserve_table(*shape: int) -> None:
    """Checks the limits before NumPy makes an array whose size a model chooses, such as a table of positions."""
    size = math.prod(max(int(extent), 1) for extent in shape)
    limits.check("tensor_bytes", BYTES_TO_COMPUTE * size, "the memory to compute a table in bytes")
    current_budget().spend(8 * size, work=_WORK_FOR_AN_ENTRY * size)
