"""Reads and writes NumPy's files."""

import os
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np

from ulna.core import Array, InputError, TensorInfo

_DAMAGE = OSError, ValueError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """A file of any kind, which can be read more than once."""
    try:
        if stat.S_ISFIFO(os.stat(path).st_mode):
            raise InputError(f"{path} is a pipe, which can be read only once; save it as a file")
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def array_kind(stream: BinaryIO, name: str) -> str | None:
    """Whether it is "npy", "npz" or neither."""
    if not (start := stream.read(6)):
        raise InputError(f"{name} is empty; it needs to hold an array, an image or sound")
    stream.seek(0)
    kinds = {b"\x93NUMPY": "npy", b"PK": "npz"}
    return next((kinds[x] for x in kinds if start.startswith(x)), None)


@contextmanager
def loaded(stream: BinaryIO, name: str) -> Iterator[Any]:
    """An array, or an archive whose arrays can be read within the block."""
    try:
        yield np.load(stream, allow_pickle=False)
    except _DAMAGE as error:
        raise InputError(f"cannot read {name} ({error}); it needs to be numbers that NumPy saved") from None


def members_of(path: str) -> list[str]:
    """The names in it, if it is an archive."""
    with opened(path) as stream:
        if array_kind(stream, path) != "npz":
            return []
        with loaded(stream, path) as archive:
            return archive.files


def member_for(archive: Any, info: TensorInfo, name: str) -> Array:
    if info.name not in archive.files and len(archive.files) != 1:
        raise InputError(f"{name} holds {archive.files}; it needs one array, or one named {info.name!r}")
    return _array_in(archive, info.name if info.name in archive.files else archive.files[0], name)


def _array_in(archive: Any, member: str, name: str) -> Array:
    if not isinstance(array := archive[member], np.ndarray):
        raise InputError(f"{name} is a ZIP archive, and {member!r} in it is no NumPy array; unpack it")
    return array


def read_archive(path: str) -> dict[str, Array]:
    with opened(path) as stream:
        if array_kind(stream, path) != "npz":
            raise InputError(f"{path} is not a .npz file; save the arrays by name with numpy.savez")
        with loaded(stream, path) as archive:
            return {name: _array_in(archive, name, path) for name in archive.files}


def write_array(stream: IO[bytes], array: Array) -> None:
    np.save(stream, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def write_archive(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, but under any names: it would take "file" for its own parameter."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array)
