"""Memory for outputs that grow a little in each run, as a cache does that the caller passes back."""

import math
import sys
from typing import Any

import numpy as np

from ulna.core import Array, Shape

_LEAST_BYTES = 1 << 14


class Recycler:
    """Gives such an output a block that an earlier one had, once nothing refers to that any more.

    `malloc` cannot: each request is a little larger than the block that was just freed, so it takes new pages
    from the system, and their first use costs more than the run that fills them.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._blocks: dict[str, list[Array]] = {}
        """Two for each output: the caller holds one while the next run fills the other."""

    def empty(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size, before = math.prod(shape), self._sizes.get(name, 0)
        self._sizes[name] = size
        if not before < size <= before + before // 8 or size * dtype.itemsize < _LEAST_BYTES:
            self._blocks.pop(name, None)
            return np.empty(shape, dtype)
        if not (blocks := self._blocks.get(name)):
            self._blocks[name] = blocks = [np.empty(0, dtype)] * 2
        blocks.reverse()
        if blocks[-1].size < size or blocks[-1].dtype != dtype or _references(blocks) != _UNUSED:
            blocks[-1] = np.empty(size + size // 4, dtype)
        return np.ndarray(shape, dtype, blocks[-1])


def _references(blocks: list[Array]) -> int:
    """To the last. Every view of a block, and every buffer taken from a view, keeps one alive."""
    return sys.getrefcount(blocks[-1])


_UNUSED = _references([np.empty(0)])
