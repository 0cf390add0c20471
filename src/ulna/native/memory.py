"""Host memory for kernels."""

import hashlib
import math
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from ulna.core import Array, Shape
from ulna.core.errors import OutOfMemory
from ulna.core.snapshot import place_of, release_source

_LEAST_TABLE_BYTES = 1 << 20


def address(array: Array) -> int:
    return array.__array_interface__["data"][0]


def aligned(nbytes: int, alignment: int = 64) -> Array:
    """Bytes that are not initialized."""
    try:
        block = np.empty(nbytes + alignment, np.uint8)
    except MemoryError:
        raise OutOfMemory(f"there is not enough memory for {nbytes:,} more bytes") from None
    start = -address(block) % alignment
    return block[start : start + nbytes]


class Constant:
    """Read-only bytes. Equal ones are held once, so the plans for a model's many shapes share its weights."""

    _held: ClassVar[WeakValueDictionary[str, "Constant"]] = WeakValueDictionary()
    _blanks: ClassVar[WeakValueDictionary[int, Array]] = WeakValueDictionary()

    def __init__(self, digest: str, block: Array, alignment: int = 64) -> None:
        """Takes bytes that nothing will change, and uses them where they lie if they are aligned."""
        self.digest, self.block, self.address = digest, block, address(block)
        if self.address % alignment:
            self.block = _aligned_copy(block)
            self.address = address(self.block)
        self._held[digest] = self

    @classmethod
    def find(cls, digest: str) -> "Constant | None":
        return cls._held.get(digest)

    @classmethod
    def blank(cls, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
        """An array to fill and then give to `of`, which takes it without a copy."""
        array = aligned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        cls._blanks[id(array)] = array
        return array

    @classmethod
    def of(cls, array: Array) -> "Constant":
        block = np.ravel(array).view(np.uint8)
        digest = hashlib.sha256(block.data).hexdigest()
        held = cls.find(digest) or cls(digest, block if id(array) in cls._blanks else _aligned_copy(block))
        release_source(array)
        return held

    @classmethod
    def of_table(cls, array: Array) -> "Constant":
        """For weights that are not packed, such as embeddings, of which a run may read only a few rows.

        A large one stays in the snapshot of its file, where only the pages that are read take memory.
        """
        if array.nbytes < _LEAST_TABLE_BYTES or not (place := place_of(array)):
            return cls.of(array)
        return cls.find(place) or cls(place, np.ravel(array).view(np.uint8), alignment=1)


def _aligned_copy(block: Array) -> Array:
    copy = aligned(block.size)
    copy[:] = block
    return copy
