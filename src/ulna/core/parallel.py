"""Spreads reading and hashing over the cores. Both release the interpreter's lock, and are most of a warm start."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from ulna.core.resources import usable_cores

_T = TypeVar("_T")
_R = TypeVar("_R")
_MOST_THREADS = 4


def parallel_map(function: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """`map` on a few threads, the caller's among them. `concurrent.futures` takes too long to import."""
    results: dict[int, _R] = {}
    errors: list[BaseException] = []
    numbers = iter(range(len(items)))

    def work() -> None:
        try:
            while not errors and (number := next(numbers, None)) is not None:
                results[number] = function(items[number])
        except BaseException as error:
            errors.append(error)

    threads = min(len(items), usable_cores(), _MOST_THREADS) if len(items) > 1 else 1
    helpers = []
    try:
        # If the system gives no more threads, those that have started do it all.
        with suppress(RuntimeError):
            for _ in range(threads - 1):
                helper = threading.Thread(target=copy_context().run, args=(work,))
                helper.start()
                helpers.append(helper)
        work()
    finally:
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]
