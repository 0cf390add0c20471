"""A property that is worked out once, and is safe across a fork."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

_T = TypeVar("_T")


class cached_property(functools.cached_property[_T]):
    """As from Python 3.12. Before that all instances share one lock, which a fork can leave held for ever."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
