"""Reads FlatBuffers, given their schema as data. Every offset is checked before it is followed."""

import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ulna.core import ModelError, UnsupportedError, frozen

SCALARS = {
    "bool": "?",
    "byte": "b",
    "ubyte": "B",
    "short": "h",
    "ushort": "H",
    "int": "i",
    "uint": "I",
    "long": "q",
    "ulong": "Q",
    "float": "f",
    "double": "d",
}


class _Field(NamedTuple):
    slot: int
    type: str
    default: float


@frozen
class Schema:
    """A table is declared as its fields in order, each `name:type` or `name:type=default`.

    A type is a scalar such as `int`, `string`, the name of a table, enum or union, or `[type]` for a vector.
    `_` holds the place of a field that is not read. Enums are one byte wide. A union takes two places.
    """

    tables: Mapping[str, str]
    enums: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What each number reads as."""
    unions: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """The table that each tag stands for. Any other tag reads as a table with no declared fields."""
    closed: Collection[str] = ()
    """The tables whose declarations are complete. Any further field is refused, since it could change an answer."""
    _layouts: dict[str, dict[str, _Field]] = field(default_factory=dict, init=False)

    def root(self, kind: str, data: bytes | memoryview, name: str) -> "Table":
        """The table that a file starts with. `name` is what errors call the file."""
        buffer = _Buffer(data, name)
        return Table(self, kind, buffer, buffer.follow(0))

    def defaults(self, kind: str) -> "Table":
        """A table with none of its fields stored."""
        return Table(self, kind, _Buffer(struct.pack("<HHi", 4, 4, 4), kind), 4)

    def layout(self, kind: str) -> dict[str, _Field]:
        if kind not in self._layouts:
            fields: dict[str, _Field] = {}
            slot = 0
            for declaration in self.tables.get(kind, "").split():
                name, _, typed = declaration.partition(":")
                type_name, _, default = typed.partition("=")
                slot += type_name in self.unions
                fields.pop(name, None)  # The last `_` stays last.
                fields[name] = _Field(slot, type_name, float(default or 0))
                slot += 1
            self._layouts[kind] = fields
        return self._layouts[kind]


@dataclass
class _Buffer:
    data: bytes | memoryview
    name: str
    decoded: int = 0

    def check(self, start: int, size: int) -> None:
        if not 0 <= start <= start + size <= len(self.data):
            raise ModelError(
                f"{self.name} is damaged or cut short: it has {len(self.data):,} bytes, "
                f"but refers to {size:,} at offset {start:,}"
            )

    def scalar(self, code: str, at: int) -> Any:
        self.check(at, struct.calcsize("<" + code))
        return struct.unpack_from("<" + code, self.data, at)[0]

    def follow(self, at: int) -> int:
        return at + self.scalar("I", at)

    def vector(self, code: str, at: int) -> Any:
        """A view of the file's bytes, not a copy."""
        dtype, count = np.dtype("<" + code), self.scalar("I", at)
        self.check(at + 4, count * dtype.itemsize)
        return np.frombuffer(self.data, dtype, count, at + 4)

    def charge(self, size: int) -> None:
        """Offsets may share a target, so a small file could otherwise read as an enormous one."""
        self.decoded += size
        if self.decoded > 16 * len(self.data):
            raise ModelError(
                f"{self.name} is damaged: its {len(self.data):,} bytes are referred to over and over"
            )


class Table:
    """Fields are attributes, decoded when first read.

    An absent scalar is its default, an absent string or vector is empty, and an absent table is None.
    """

    def __init__(self, schema: Schema, kind: str, buffer: _Buffer, position: int) -> None:
        self.kind = kind
        self._schema, self._buffer, self._position = schema, buffer, position
        self._vtable = position - buffer.scalar("i", position)
        self._slots = buffer.scalar("H", self._vtable) // 2 - 2
        if kind in schema.closed and (unknown := self.undeclared()):
            raise UnsupportedError(
                f"a table of {buffer.name} ({kind}) sets the field(s) {unknown}, which Ulna does not know; "
                "a newer converter may have written it"
            )

    def __getattr__(self, name: str) -> Any:
        if not (declared := self._schema.layout(self.kind).get(name)):
            raise AttributeError(f"the schema gives {self.kind} no field {name!r}")
        vars(self)[name] = value = self._read(name, declared)
        return value

    def undeclared(self) -> list[int]:
        """The numbers of the stored fields that come after the schema's last."""
        last = next(reversed(self._schema.layout(self.kind).values()), None)
        known = last.slot + 1 if last else 0
        return [slot for slot in range(known, self._slots) if self._place(slot)]

    def _place(self, slot: int) -> int:
        """Where a field is stored, or 0."""
        offset = self._buffer.scalar("H", self._vtable + 4 + 2 * slot) if slot < self._slots else 0
        return offset and self._position + offset

    def _scalar(self, code: str, slot: int, default: float = 0) -> Any:
        if at := self._place(slot):
            return self._buffer.scalar(code, at)
        return default if code in "fd" else bool(default) if code == "?" else int(default)

    def _read(self, name: str, declared: _Field) -> Any:
        slot, kind, default = declared
        if kind in SCALARS:
            return self._scalar(SCALARS[kind], slot, default)
        if meanings := self._schema.enums.get(kind):
            if (number := self._scalar("B", slot, default)) >= len(meanings):
                raise UnsupportedError(
                    f"{self.kind}.{name} is {number}; Ulna knows 0 to {len(meanings) - 1} for a {kind}"
                )
            return meanings[number]
        if members := self._schema.unions.get(kind):
            if not (tag := self._scalar("B", slot - 1)) and tag not in members:
                return None
            kind = members.get(tag, f"{kind} {tag}")
        at = self._place(slot)
        return self._object(kind, at and self._buffer.follow(at))

    def _object(self, kind: str, at: int) -> Any:
        if kind == "string":
            text = self._object("[ubyte]", at).tobytes()
            self._buffer.charge(len(text))
            return text.decode(errors="replace")
        if not kind.startswith("["):
            return Table(self._schema, kind, self._buffer, at) if at else None
        element = kind[1:-1]
        code = SCALARS.get(element, "I")
        stored = self._buffer.vector(code, at) if at else np.empty(0, code)
        if element not in ("byte", "ubyte"):  # Those are weights, which stay where they are.
            self._buffer.charge(stored.nbytes)
        if element in SCALARS:
            return stored
        return [self._object(element, at + 4 + 4 * i + offset) for i, offset in enumerate(stored.tolist())]
