"""Makes a fork wait until no other thread is in the middle of a step of loading.

A child has only the thread that forked, so a lock that another thread held stays locked there for ever. Loading takes
locks that cannot be reset in the child: Python's on each module that is being imported, and llvmlite's.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ulna.core.errors import Error

_PATIENCE_SECONDS = 30


class _Gate:
    """Loading threads go through it, and a thread that forks closes it and waits for them to leave."""

    def __init__(self) -> None:
        self._entrance = threading.RLock()
        """A thread that is about to fork holds it, so that no further step begins."""
        self._forking: int | None = None
        self._stranded = False
        """Whether this is a child whose parent stopped waiting, so that some lock may never be released."""
        self.inside: set[int] = set()

    def enter(self) -> None:
        if self._stranded:
            raise Error(
                "this process forked while another thread was loading a model, so it cannot load one; "
                "fork before loading, or start processes with multiprocessing's 'spawn' method"
            )
        with self._entrance:
            self.inside.add(threading.get_ident())

    def close(self) -> None:
        """Waits for the other threads to leave, but not for ever, since one of them may be waiting for this one."""
        if self._forking != (own := threading.get_ident()):
            self._entrance.acquire()
            self._forking, deadline = own, time.monotonic() + _PATIENCE_SECONDS
            while self.inside - {own} and time.monotonic() < deadline:
                time.sleep(0.002)

    def open(self) -> None:
        if self._forking == threading.get_ident():
            self._forking = None
            self._entrance.release()

    def open_in_child(self) -> None:
        self._stranded |= bool(self.inside - {threading.get_ident()})
        self.inside &= {threading.get_ident()}
        self.open()


_gate = _Gate()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Other threads' forks wait for the block, which may import or compile. Take a pool's lock first, never in it."""
    if (own := threading.get_ident()) in _gate.inside:
        yield
        return
    try:
        _gate.enter()
        yield
    finally:
        _gate.inside.discard(own)


def importing_on_use(package: str, **homes: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, for the names that a warm start does without.

    `homes` gives the submodule that has each name. A name that is its own home is the submodule itself.
    """

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with delaying_forks():
            module = import_module(f"{package}.{homes[name]}")
        found = module if homes[name] == name else getattr(module, name)
        return vars(sys.modules[package]).setdefault(name, found)

    return find


def admit_forks() -> None:
    """Lets a waiting fork go ahead, at a point in a long load where no import is under way and no lock is held."""
    if (own := threading.get_ident()) in _gate.inside:
        _gate.inside.discard(own)
        _gate.enter()


@cache
def wait_ahead_of(*modules: str) -> None:
    """Imports modules that take their own locks as a fork begins, such as `logging`, and makes a fork wait first.

    Otherwise the fork would hold such a lock while it waited for a load that needs it. Python calls the newest
    hook first, so this registers ours again.
    """
    for name in modules:
        import_module(name)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open_in_child
        )


wait_ahead_of()
