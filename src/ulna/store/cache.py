"""Compiled code on disk. It only ever saves time: a missing or damaged entry is just made again."""

import contextlib
import hashlib
import mmap
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ulna.core import InputError

ALIGNMENT = 64
"""Of an entry's contents in memory. The checksum fills the header up to it."""
_ROW_BYTES, _SLAB_BYTES = 1 << 12, 1 << 21
"""A slab that has just been read is still in the processor's cache when it is summed."""
_DEFAULT_MEGABYTES = 4096
_LEAST_CHARGE = 1 << 16
"""What a small entry counts as, so that their number is bounded too."""
_HUGE_PAGE_BYTES = 1 << 21
_MADV_POPULATE_WRITE = 23
_DRAFT_SECONDS = 3600
_NOT_COMPILING = ("armnn", "backends/opencl", "cli", "litert", "loops/opencl", "onnxruntime", "tools")
"""Packages that cannot change what a key stands for. An OpenCL program's key has all of its text."""
_OWN_NAME = r"[0-9a-f]{64}\.(entry|\w+\.draft)"
_bundle: ContextVar[tuple[Mapping[str, bytes], dict[str, bytes]] | None] = ContextVar("bundle", default=None)


def key(*parts: object) -> str:
    """Names an entry by what it was made from, which includes this copy of Ulna and of Python."""
    return hashlib.sha256(repr((_installation(), parts)).encode()).hexdigest()


@contextlib.contextmanager
def bundling(given: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    """Within the block, `given` entries come before the folder's. It collects all that are loaded or saved."""
    used: dict[str, bytes] = {}
    token = _bundle.set((given, used))
    try:
        yield used
    finally:
        _bundle.reset(token)


def load(key: str) -> memoryview | None:
    """The entry, in memory of its own, so that nothing which happens to its file can reach a network."""
    if (bundle := _bundle.get()) is None:
        return _load(key)
    given, used = bundle
    entry = _copy(given[key]) if key in given else _load(key)
    if entry is not None:
        used[key] = bytes(entry)
    return entry


def holds(key: str) -> bool:
    """Whether `load` would find the entry."""
    if _bundle.get():
        return load(key) is not None
    with contextlib.suppress(OSError), _open(key) as stream:
        return stream.read(ALIGNMENT) == _checksum(key, _slabs(stream))
    return False


def _allocate(size: int) -> memoryview:
    if size > _LEAST_CHARGE and sys.platform == "linux":
        return _populated(size)
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block.data[-block.ctypes.data % ALIGNMENT :][:size]


def _populated(size: int) -> memoryview:
    """Faults would cost more than the reading, so it gets all its pages in one call, and huge ones where they fit."""
    huge = size // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
    memory = mmap.mmap(-1, size + min(huge, _HUGE_PAGE_BYTES), mmap.MAP_PRIVATE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % _HUGE_PAGE_BYTES if huge else 0
    for advice, length in (
        (mmap.MADV_NOHUGEPAGE, size),
        (mmap.MADV_HUGEPAGE, huge),
        (_MADV_POPULATE_WRITE, size),
    ):
        with contextlib.suppress(OSError):  # Not every kernel knows each.
            memory.madvise(advice, start, length)
    return memoryview(memory)[start : start + size]


def _copy(contents: bytes) -> memoryview:
    entry = _allocate(len(contents))
    entry[:] = contents
    return entry.toreadonly()


def _load(key: str) -> memoryview | None:
    with contextlib.suppress(OSError), _open(key) as stream:
        entry = _allocate(max(os.fstat(stream.fileno()).st_size - ALIGNMENT, 0))
        if stream.read(ALIGNMENT) == _checksum(key, _slabs(stream, entry)):
            return entry.toreadonly()
    return None


def _open(key: str) -> BinaryIO:
    """An entry's file, which it marks as used. Raises `OSError` if there is none that can be trusted."""
    path = folder() / f"{key}.entry"
    if not _is_own(path.parent.stat(), 0o002) or not path.is_file():  # Opening a pipe would wait for ever.
        raise FileNotFoundError(path)
    stream = path.open("rb")
    if not _is_own(os.fstat(stream.fileno()), 0o022):
        stream.close()
        raise PermissionError(path)
    with contextlib.suppress(OSError):
        os.utime(path)
    return stream


def _slabs(stream: BinaryIO, entry: memoryview | None = None) -> Iterator[bytes | memoryview]:
    """The rest of a file, in pieces. Given `entry`, they are read into it, and must fill it."""
    if entry is None:
        yield from iter(lambda: stream.read(_SLAB_BYTES), b"")
        return
    for start in range(0, len(entry), _SLAB_BYTES):
        slab = entry[start : start + _SLAB_BYTES]
        if stream.readinto(slab) < len(slab):  # type: ignore[attr-defined]
            raise OSError("the entry was cut short as it was read")
        yield slab


def save(key: str, chunks: Iterable[bytes | memoryview]) -> None:
    """Readers see all of the entry or none of it. A full or read-only disk leaves it unsaved."""
    if bundle := _bundle.get():
        bundle[1][key] = b"".join(chunks)
        chunks = [bundle[1][key]]
    home, most = folder(), most_bytes()
    draft = home / f"{key}.{os.urandom(6).hex()}.draft"
    try:
        if str(home).startswith("~"):  # The user has no home folder.
            return
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_own(home.stat(), 0o002):
            warnings.warn(
                f"compiled code is not kept in {home}, since other users can write there", stacklevel=1
            )
            return
        with open(draft, "x+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.writelines(chain([bytes(ALIGNMENT)], chunks))
            charge = max(stream.tell(), _LEAST_CHARGE)
            if charge > most:
                return
            stream.seek(ALIGNMENT)
            checksum = _checksum(key, _slabs(stream))
            stream.seek(0)
            stream.write(checksum)
        draft.replace(home / f"{key}.entry")
        # Listing a large folder is slow, so it is done about once for each 256th of the bound that is written.
        if charge * 256 * 256 > most * os.urandom(1)[0]:
            _evict(home, most)
    except OSError:
        pass
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def most_bytes() -> int:
    given = os.environ.get("ULNA_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not given.isdecimal():
        raise InputError(
            f"ULNA_CACHE_MB is {given!r}; it needs to be a whole number, such as {_DEFAULT_MEGABYTES}"
        )
    return int(given) << 20


def folder() -> Path:
    """The one that ULNA_CACHE_DIR names, or else Ulna's in the platform's cache folder."""
    if chosen := os.environ.get("ULNA_CACHE_DIR"):
        path = chosen
    elif sys.platform == "win32":
        path = f"{os.environ.get('LOCALAPPDATA') or '~/AppData/Local'}/ulna/ulna/Cache"
    elif os.path.isabs(caches := os.environ.get("XDG_CACHE_HOME", "")):
        path = f"{caches}/ulna"
    else:
        path = "~/Library/Caches/ulna" if sys.platform == "darwin" else "~/.cache/ulna"
    return Path(os.path.expanduser(path))


def _is_own(status: os.stat_result, forbidden_modes: int) -> bool:
    """Entries are run as machine code, so nothing that someone else could have written is used."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & forbidden_modes)


def _checksum(key: str, slabs: Iterable[bytes | memoryview]) -> bytes:
    """Hashes the sums of the rows and of the columns of its words, which finds damage at the speed of memory."""
    checksum = hashlib.sha512(key.encode())
    for slab in slabs:
        whole = len(slab) // _ROW_BYTES * _ROW_BYTES
        if whole:
            words = np.frombuffer(slab, np.uint64, whole // 8).reshape(-1, _ROW_BYTES // 8)
            checksum.update(words.sum(0).tobytes() + words.sum(1).tobytes())
        checksum.update(slab[whole:])
    return checksum.digest()


def _evict(home: Path, most: int) -> None:
    """Deletes the entries that were used longest ago, and the drafts that killed processes left."""
    files = []
    for path in (home / name for name in os.listdir(home) if re.fullmatch(_OWN_NAME, name)):
        with contextlib.suppress(FileNotFoundError):  # Another process may be at the same work.
            files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        abandoned = path.suffix == ".draft" and status.st_mtime < time.time() - _DRAFT_SECONDS
        total += 0 if abandoned else max(status.st_size, _LEAST_CHARGE)
        if abandoned or total > most:
            path.unlink(missing_ok=True)


@cache
def _installation() -> str:
    """By sizes and whole seconds, as Python knows its bytecode. A container's image keeps no finer times."""
    folders, sources = [str(Path(__file__).parents[1])], []
    skipped = {str(Path(folders[0], name)) for name in _NOT_COMPILING}
    for folder in folders:
        for entry in os.scandir(folder):
            if (name := entry.name).endswith(".py"):
                status = entry.stat()
                sources.append(f"{name} {status.st_size} {int(status.st_mtime)}")
            elif name != "__pycache__" and entry.is_dir() and entry.path not in skipped:
                folders.append(entry.path)
    return hashlib.sha256("/".join([sys.version, *sorted(sources)]).encode()).hexdigest()
