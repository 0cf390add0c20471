"""A network's pool of threads. Python starts each one, and it then stays in native code until it is stopped."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable

import numpy as np

from ulna.backends.cpu.abi import FUNCTION_TABLE, MAILBOX_WORDS, Mailbox, State
from ulna.core import Array, DeviceError
from ulna.native.code import Code
from ulna.native.memory import address, aligned

_WORKER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


class Workers:
    """A network's worker threads, which start when a program first has a step worth sharing."""

    def __init__(self, count: int) -> None:
        self.mailboxes = (
            aligned((count + 1) * MAILBOX_WORDS * 8, 128).view(np.int64).reshape(-1, MAILBOX_WORDS)
        )
        self._driver: Code | None = None
        self.stop: Callable[[], object] = lambda: None

    def start(self, driver: Code) -> None:
        if self._driver:
            return
        self._driver = driver
        self.mailboxes[:] = 0
        for number, mailbox in enumerate(self.mailboxes):
            mailbox[Mailbox.STATE], mailbox[Mailbox.NUMBER] = State.AWAKE, number
            mailbox[Mailbox.LOCK] = lock = _allocate_lock()
            _acquire_lock(lock, 0)
        threads: list[threading.Thread] = []
        self.stop = self._finalizer = weakref.finalize(self, _stop, driver, self.mailboxes, threads)
        self._finalizer.atexit = False  # Another thread may still be running the network then.
        _started.add(self)
        for mailbox in self.mailboxes[1:]:
            thread = threading.Thread(
                target=_call, args=(driver, "ulna_work", mailbox), name="ulna", daemon=True
            )
            try:
                thread.start()
            except RuntimeError as error:
                raise DeviceError(f"{error}; load the model with fewer threads") from None
            threads.append(thread)

    def restart(self) -> None:
        """In the child of a fork, which has none of the parent's threads."""
        driver, self._driver = self._driver, None
        if self._finalizer.detach() and driver:
            self.start(driver)


def _call(driver: Code, function: str, mailbox: Array) -> None:
    _WORKER(driver.addresses[function])(address(mailbox), FUNCTION_TABLE)


def _stop(driver: Code, mailboxes: Array, threads: list[threading.Thread]) -> None:
    for mailbox in mailboxes[1:]:
        _call(driver, "ulna_stop", mailbox)
    # The garbage collector can run this on a worker that is still starting.
    if threading.current_thread() not in threads:
        for thread in threads:
            thread.join()
        for lock in mailboxes[:, Mailbox.LOCK].tolist():
            _free_lock(lock)


_started: weakref.WeakSet[Workers] = weakref.WeakSet()


def _restart_after_fork() -> None:
    for workers in list(_started):
        workers.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_after_fork)
