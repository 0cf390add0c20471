"""Memory for outputs that are huge, or that grow a little in each run, as a cache does that the caller passes back."""

import math
import sys
from typing import Any

import numpy as np

from ulna.core import Array, Shape

_LEAST_BYTES, _HUGE_BYTES = 1 << 14, 16 << 20


class Recycler:
    """Gives such an output a block that an earlier one had, once nothing refers to that any more.

    `malloc` does not: it returns a huge block to the system, and a growing request is a little larger than the block
    that was just freed. So it takes new pages, and their first use costs more than the run that fills them.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._blocks: dict[str, list[Array]] = {}
        """Up to two for each output: the caller may hold one while the next run fills the other."""

    @property
    def is_in_use(self) -> bool:
        return bool(self._blocks)

    def empty(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
        nbytes, before = math.prod(shape) * dtype.itemsize, self._sizes.get(name, 0)
        self._sizes[name], grows = nbytes, max(before, _LEAST_BYTES - 1) < nbytes <= before + before // 8
        if not grows and nbytes < _HUGE_BYTES:
            self._blocks.pop(name, None)
            return np.empty(shape, dtype)
        blocks = [x for x in self._blocks.pop(name, ()) if nbytes <= x.size <= 2 * nbytes]
        if blocks and _references(blocks) != _UNUSED:
            blocks.reverse()
        if not blocks or _references(blocks) != _UNUSED:
            blocks = [*blocks[:1], np.empty(nbytes + grows * nbytes // 4, np.uint8)]
        self._blocks[name] = blocks
        return np.ndarray(shape, dtype, blocks[-1])


def _references(blocks: list[Array]) -> int:
    """To the last. Every view of a block, and every buffer taken from a view, keeps one alive."""
    return sys.getrefcount(blocks[-1])


_UNUSED = _references([np.empty(0)])
