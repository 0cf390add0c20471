"""Host memory for kernels."""

import hashlib
import math
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from ulna.core import Array, Shape
from ulna.core.errors import OutOfMemory
from ulna.core.snapshot import release_source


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

    def __init__(self, digest: str, block: Array) -> None:
        self.digest, self.block = digest, block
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
    def of(cls, array: Array, digest: str = "") -> "Constant":
        """Given the digest, the array is a stored one that nothing will change, and is used where it lies."""
        block = np.ravel(array).view(np.uint8)
        name = digest or hashlib.sha256(block.data).hexdigest()
        if not (held := cls.find(name)):
            if not (digest or id(array) in cls._blanks) or address(block) % 64:
                source, block = block, aligned(block.size)
                block[:] = source
            held = cls(name, block)
        release_source(array)
        return held
