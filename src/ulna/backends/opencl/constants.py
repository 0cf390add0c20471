"""Weights on a device. Equal contents are held once, so other shapes and other networks share them."""

import hashlib
from collections.abc import Sequence
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np

from ulna.backends.opencl.driver import cl, translating
from ulna.core import Array, frozen, limits, round_up
from ulna.core.snapshot import release_source

_POOL_ALIGNMENT = 256


def require_memory_to_pack(nbytes: int) -> None:
    """Packed weights can be many times as large as the model's, and three copies exist while they are made."""
    limits.check("arena_bytes", 3 * nbytes, "the memory for packing a layer's weights in bytes")


@frozen(eq=False)
class Constant:
    """A read-only buffer, which stays on the device for as long as any network uses it."""

    buffer: "cl.Buffer"
    digest: bytes


class Allocator(Protocol):
    """A device, as far as it holds buffers."""

    def allocate(self, nbytes: int) -> "cl.Buffer": ...

    def copy_of(self, contents: Array, writable: bool = True) -> "cl.Buffer": ...

    def queue(self) -> "cl.CommandQueue": ...


class Constants:
    def __init__(self, device: Allocator) -> None:
        self._device = device
        self._held: WeakValueDictionary[bytes, Constant] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._held)

    def of(self, array: Array) -> Constant:
        contents = np.ravel(array).view(np.uint8) if array.size else np.zeros(1, np.uint8)
        digest = hashlib.sha256(contents.data).digest()
        if (held := self._held.get(digest)) is None:
            held = self._held[digest] = Constant(self._device.copy_of(contents, writable=False), digest)
        release_source(array)
        return held

    def pooled(self, constants: Sequence[Constant]) -> tuple[Constant, dict[Constant, range]]:
        """One buffer with a copy of each, and the bytes that they take in it."""
        spans, end = {}, 0
        for constant in constants:
            spans[constant] = range(end, end + constant.buffer.size)
            end += round_up(constant.buffer.size, _POOL_ALIGNMENT)
        digest = hashlib.sha256(b"".join([b"pool", *(constant.digest for constant in constants)])).digest()
        if (pool := self._held.get(digest)) is None:
            pool, queue = Constant(self._device.allocate(end), digest), self._device.queue()
            with translating(f"copy {end:,} bytes of weights"):
                for constant, span in spans.items():
                    cl.enqueue_copy(
                        queue, pool.buffer, constant.buffer, byte_count=len(span), dst_offset=span.start
                    )
                queue.finish()
            self._held[digest] = pool
        return pool, spans
