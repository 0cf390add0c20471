"""Working memory that networks can share."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

_EXIT_PATIENCE_SECONDS = 10
_PERIOD_RUNS, _LEAST_SHRUNK = 32, 1 << 19


class Tenant(Protocol):
    """An executable that keeps its intermediate tensors in an arena."""

    def move_in(self, memory: Any) -> None:
        """Points its kernels at the arena's memory. Given None, it calls `Arena.acquire` before its next run."""


class Arena:
    """One backend's block of memory, as large as its largest tenant needs. Nothing in it outlives a run."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self.nbytes = 0
        self._allocate = allocate
        self._memory: Any = None
        self._needs: WeakKeyDictionary[Tenant, int] = WeakKeyDictionary()
        self._recent = [0, 0]
        """The most that a run with open sizes has needed, in the last period of runs and in this one."""
        self._runs = 0

    def join(self, tenant: Tenant, nbytes: int) -> None:
        if self._memory is None or nbytes > self.nbytes:
            self.acquire(nbytes)
        self._needs[tenant] = nbytes
        tenant.move_in(self._memory)

    def follow(self, nbytes: int) -> None:
        """Before each run of a tenant whose need changes with its sizes. It grows at once, and shrinks in time."""
        self._runs += 1
        if nbytes > self.nbytes:
            self.acquire(nbytes + nbytes // 8)  # Sizes that creep up, as a cache's do, seldom move it.
        if nbytes > self._recent[1]:
            self._recent[1] = nbytes
        if not self._runs % _PERIOD_RUNS:
            if self.nbytes > 2 * max(_LEAST_SHRUNK, *self._recent, *self._needs.values()):
                self.release()
                self.acquire()
            self._recent = [self._recent[1], nbytes]

    def leave(self, tenant: Tenant) -> None:
        self._needs.pop(tenant, None)
        if not self._needs:
            self._recent = [0, 0]
            self.release()

    def acquire(self, least: int = 0) -> None:
        nbytes = max(1, least, *self._recent, *self._needs.values())
        if nbytes > self.nbytes:
            self.release()
            self._memory, self.nbytes = self._allocate(nbytes), nbytes
        for tenant in list(self._needs):
            tenant.move_in(self._memory)

    def release(self) -> None:
        """The tenants leave first, so that Ctrl-C cannot leave one pointing at freed memory."""
        for tenant in list(self._needs):
            tenant.move_in(None)
        self._memory, self.nbytes = None, 0


class MemoryPool:
    """Networks loaded with one pool share an arena on each backend, so only one of them runs at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._arenas: dict[Hashable, Arena] = {}
        _pools.add(self)

    @property
    def nbytes(self) -> int:
        """The memory that it holds now."""
        return sum(arena.nbytes for arena in self._arenas.values())

    def release(self) -> None:
        """Frees the arenas. The networks stay loaded, and the next run acquires what it needs."""
        with self.lock:
            for arena in self._arenas.values():
                arena.release()

    def acquire(self) -> None:
        """Allocates the arenas now, so that no run has to."""
        with self.lock:
            for arena in self._arenas.values():
                arena.acquire()

    def hold_up_exit(self) -> None:
        """For a backend whose library aborts the process if Python ends a daemon thread that is within it."""
        _awaited.add(self)

    def is_held(self) -> bool:
        """Whether the calling thread holds `lock`, as it does within any call of one of the pool's networks."""
        try:
            threading.Condition(self.lock).notify()  # Only the lock's owner may.
        except RuntimeError:
            return False
        return True

    def arena(self, place: Hashable, allocate: Callable[[int], Any]) -> Arena:
        """For backends: the arena on the host or on one device."""
        return self._arenas.setdefault(place, Arena(allocate))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool is unpickled empty, since its memory belongs to this process."""
        return type(self), ()


_pools: WeakSet[MemoryPool] = WeakSet()
_awaited: WeakSet[MemoryPool] = WeakSet()


@atexit.register
def _end_runs() -> None:
    """Waits for the runs that daemon threads have under way, and keeps the locks so that no other starts."""
    for pool in list(_awaited):
        pool.lock.acquire(timeout=_EXIT_PATIENCE_SECONDS)


def _unlock_after_fork() -> None:
    """A thread that held a lock does not exist in the child."""
    for pool in _pools:
        pool.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)
