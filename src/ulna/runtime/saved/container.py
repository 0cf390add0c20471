"""A file's bytes: a prelude with the version and the checksum, aligned blocks, and a header in JSON."""

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from ulna.core import ModelError, require
from ulna.core.files import ULNA_MAGIC, ModelFile
from ulna.core.snapshot import Snapshot

VERSION = 1
ALIGNMENT = 64

Span = tuple[int, int]
"""A block's offset in the file, and its size."""

_FIELDS = struct.Struct("<8sQQQ")
"""The magic, the version, the file's size and the header's. SHA-256 of all the other bytes follows."""
_PRELUDE_BYTES = _FIELDS.size + 32
_WINDOW_BYTES = 1 << 23
"""How much of the file is in memory at a time while it is verified."""


class Writer:
    """Lays out blocks, which it refers to and does not copy."""

    def __init__(self) -> None:
        self._chunks: list[bytes | memoryview] = []
        self._size = _PRELUDE_BYTES

    def add(self, *chunks: bytes | memoryview) -> Span:
        """One block, given in pieces."""
        padding, size = -self._size % ALIGNMENT, sum(map(len, chunks))
        self._chunks += [bytes(padding), *chunks]
        self._size += padding + size
        return self._size - size, size

    def add_json(self, record: Mapping[str, Any]) -> Span:
        return self.add(json.dumps(record, allow_nan=False, separators=(",", ":")).encode())

    @property
    def size(self) -> int:
        return self._size

    def cut_back(self, size: int) -> None:
        """Drops what was added since it had that size."""
        while self._size > size:
            self._size -= len(self._chunks.pop())

    def finish(self, header: Mapping[str, Any], stream: BinaryIO) -> int:
        _, header_bytes = self.add_json(header)
        fields = _FIELDS.pack(ULNA_MAGIC, VERSION, self._size, header_bytes)
        checksum = hashlib.sha256(fields)
        for chunk in self._chunks:
            checksum.update(chunk)
        stream.writelines([fields, checksum.digest(), *self._chunks])
        return self._size


class Container(ModelFile):
    """A `.ulna` file. Its checksum is left to `verify`, since a warm start uses nothing but the header."""

    def __init__(self, file: ModelFile) -> None:
        vars(self).update(vars(file), complete=True)
        self._file, self._verified = file, False
        self._check_prelude()
        with self.parsing():
            header_bytes = _FIELDS.unpack_from(self.data)[-1]
            self.header: dict[str, Any] = {**self.json((len(self.data) - header_bytes, header_bytes))}

    def _check_prelude(self) -> None:
        """A later version may differ in all that follows its number, so that is checked first."""
        size, version = len(self.data), int.from_bytes(self.data[len(ULNA_MAGIC) :][:8], "little")
        require(
            version <= VERSION,
            f"{self.name} has version {version} of the .ulna format, and this release reads up to version "
            f"{VERSION}. Upgrade Ulna, or compile the model again with this release",
        )
        require(size >= _PRELUDE_BYTES, f"{self.name} is cut short: it has only {size} bytes")
        stated = _FIELDS.unpack_from(self.data)[2]
        fault = "cut short" if size < stated else "damaged"
        require(size == stated, f"{self.name} is {fault}: it has {size:,} bytes, not {stated:,}")

    def verify(self) -> None:
        if self._verified:
            return
        checksum = hashlib.sha256(self.data[: _FIELDS.size])
        for start in range(_PRELUDE_BYTES, len(self.data), _WINDOW_BYTES):
            checksum.update(self.data[start : start + _WINDOW_BYTES])
            self.release()
        require(
            checksum.digest() == self.data[_FIELDS.size : _PRELUDE_BYTES],
            f"{self.name} is damaged: its contents do not match its checksum. Copy or compile it again",
        )
        self._verified = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file,)

    def part(self, span: Span) -> Snapshot:
        offset, size = span
        if not 0 <= offset <= offset + size <= len(self.data):
            raise ValueError(f"a block of {size} bytes at {offset} lies outside the file")
        return self.snapshot.part(offset, size)

    def block(self, span: Span) -> memoryview:
        return self.part(span).data

    def json(self, span: Span) -> Any:
        return json.loads(bytes(self.block(span)))

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """The checksum shows only that the file is as it was written, not that its writer was right."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            self.verify()
            raise ModelError(
                f"{self.name} is damaged: it does not follow the .ulna format ({type(error).__name__}: {error})"
            ) from None
