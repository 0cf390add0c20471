"""A file's contents at one moment, in a copy that nobody else can change.

The copy is a temporary file with no name, mapped read-only. So it takes memory only while it is read, holds no file
descriptor, is shared with forks, and is gone when the process ends.
"""

import ctypes
import hashlib
import io
import mmap
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np

from ulna.core.limits import limits
from ulna.core.parallel import parallel_map
from ulna.core.types import Array

_MOST_IN_MEMORY = 1 << 16
_BLOCK_BYTES = 1 << 18
"""A block is still in the processor's cache when it is hashed and written."""
_BLOCKS_FOR_A_THREAD = 32
"""A thread would take longer to start than to copy fewer."""
_MAP_FIXED = 0x10
_LEAST_RELEASED = 1 << 18


class _Mapping(mmap.mmap):
    """Of a snapshot. A user's own mapping may have changes that giving up its pages would lose."""

    digest: str

    def as_array(self) -> Array:
        return np.frombuffer(self, np.uint8)


class Snapshot:
    """Reads `size` bytes of a stream, once. Raises `EOFError` if there are fewer."""

    data: memoryview
    digest: str
    """SHA-256 of the SHA-256 of each block, so that threads can share the work."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._mapping: _Mapping | None = None
        for folder in _temporary_folders() if size > _MOST_IN_MEMORY else ():
            with suppress(OSError):  # It is absent, read-only or full.
                self._copy_to_file(stream, size, folder)
                return
        self._copy_to_memory(stream, size)

    @classmethod
    def of(cls, contents: bytes) -> "Snapshot":
        return cls(io.BytesIO(contents), len(contents))

    def part(self, offset: int, size: int) -> "Snapshot":
        """Some of the same bytes, such as a file that is embedded in this one."""
        part = object.__new__(Snapshot)
        part._mapping, part.data = self._mapping, self.data[offset : offset + size]
        part.digest = hashlib.sha256(f"{self.digest} {offset} {size}".encode()).hexdigest()
        return part

    def find(self, place: str) -> Array | None:
        """The bytes that `place_of` named, in this process or another, if they lie in this file."""
        digest, *bounds = place.split()
        if self._mapping is None or digest != self._mapping.digest or not bounds:
            return None
        return self._mapping.as_array()[slice(*map(int, bounds))]

    def release(self) -> None:
        """Gives up the memory of the pages that have been read. They come back if they are read again."""
        _release(self._mapping)

    def _copy_to_file(self, stream: BinaryIO, size: int, folder: str) -> None:
        def write(offset: int, block: bytearray) -> None:
            with writing:
                file.seek(offset)
                file.write(block)

        name, writing = os.path.join(folder, f"ulna-{os.urandom(8).hex()}"), threading.Lock()
        with open(name, "x+b", opener=partial(os.open, mode=0o400)) as file:
            os.unlink(name)
            file.truncate(size)
            self.digest = _copy(stream, size, write)
            file.flush()
            self._mapping = _map(file.fileno(), size)
        self._mapping.digest = self.digest
        self.data = memoryview(self._mapping)

    def _copy_to_memory(self, stream: BinaryIO, size: int) -> None:
        def write(offset: int, block: bytearray) -> None:
            contents[offset : offset + len(block)] = block

        if size > _MOST_IN_MEMORY:
            limits.check("arena_bytes", size, "the size of a file that no temporary folder has room for")
        contents = np.zeros(size, np.uint8).data
        self.digest = _copy(stream, size, write)
        self.data = contents.toreadonly()

    def __reduce__(self) -> tuple[Any, ...]:
        contents = bytes(self.data)
        self.release()
        return Snapshot.of, (contents,)

    def __deepcopy__(self, memo: object) -> "Snapshot":
        return self


def release_source(array: Array) -> None:
    """As `Snapshot.release`, for the one that a large array is a view of, once that has been copied.

    Otherwise a first load would hold all the weights twice.
    """
    if array.nbytes >= _LEAST_RELEASED:
        _release(_mapping_of(array))


def place_of(array: Array) -> str | None:
    """Names the bytes of a dense view of a snapshot's file, without reading them. Equal names mean equal bytes."""
    if (mapping := _mapping_of(array)) is None or not array.flags.c_contiguous:
        return None
    start = array.ctypes.data - mapping.as_array().ctypes.data
    return f"{mapping.digest} {start} {start + array.nbytes}"


def _mapping_of(array: Array) -> _Mapping | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _Mapping) else None


def _release(mapping: mmap.mmap | None) -> None:
    if mapping is not None:
        with suppress(OSError):  # The process has locked its memory.
            mapping.madvise(mmap.MADV_DONTNEED)


def _temporary_folders() -> list[str]:
    """/var/tmp is on a disk, where /tmp is often in memory. Only POSIX lets an open file lose its name."""
    return list(filter(None, [os.environ.get("TMPDIR"), "/var/tmp", "/tmp"])) if os.name == "posix" else []


def _copy(stream: BinaryIO, size: int, write: Callable[[int, bytearray], None]) -> str:
    """Gives the digest. Blocks of zeros are not written, so a sparse file stays sparse."""
    reading, zeros = threading.Lock(), bytes(min(size, _BLOCK_BYTES))

    def copy_blocks(offsets: range) -> bytes:
        digests = []
        block = bytearray(len(zeros))
        for offset in offsets:
            del block[size - offset :]
            with reading:
                stream.seek(offset)
                if stream.readinto(block) < len(block):  # type: ignore[attr-defined]
                    raise EOFError
            digests.append(hashlib.sha256(block).digest())
            if block != zeros:
                write(offset, block)
        return b"".join(digests)

    offsets = range(0, size, _BLOCK_BYTES)
    shares = [offsets[at : at + _BLOCKS_FOR_A_THREAD] for at in range(0, len(offsets), _BLOCKS_FOR_A_THREAD)]
    return hashlib.sha256(b"".join(parallel_map(copy_blocks, shares))).hexdigest()


def _map(descriptor: int, size: int) -> _Mapping:
    """Python's own mapping of a file keeps a descriptor open, so the file is mapped over an anonymous one."""
    mapping = _Mapping(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address = mapping.as_array().ctypes.data
    if _mmap()(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping


@cache
def _mmap() -> Callable[..., int]:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    function.restype = ctypes.c_void_p
    return function
