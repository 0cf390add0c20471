"""Turns the tables of a FlatBuffer into dictionaries that can be changed, and writes those as a new one.

Only the fields that the schema declares are kept, so the result is for Ulna alone to read.
"""

import struct
from typing import Any

import numpy as np

from ulna.core import UnsupportedError
from ulna.importers.flatbuffer import SCALARS, Schema, Table

Record = dict[str, Any]
"""A table's fields by name, with its "kind". One that is left out has its default."""

_FIELD_BYTES, _ALIGNMENT = 8, 16


def unpacked(schema: Schema, x: Any) -> Any:
    if isinstance(x, Table):
        names = schema.layout(x.kind).keys() - {"_"}
        return {"kind": x.kind} | {name: unpacked(schema, getattr(x, name)) for name in names}
    return [unpacked(schema, each) for each in x] if isinstance(x, list) else x


def packed(schema: Schema, root: Record, identifier: bytes) -> bytearray:
    writer = _Writer(schema, bytearray(bytes(4) + identifier))
    writer.point(0, writer.table(root))
    return writer.data


class _Writer:
    """Offsets point forward, so whatever a table refers to is written after it."""

    def __init__(self, schema: Schema, data: bytearray) -> None:
        self.schema, self.data = schema, data

    def _append(self, contents: bytes, before_boundary: int = 0) -> int:
        self.data += bytes(-(len(self.data) + before_boundary) % _ALIGNMENT)
        self.data += contents
        return len(self.data) - len(contents)

    def point(self, at: int, target: int) -> None:
        if target >= 2**31:
            raise UnsupportedError("the model would take more than the 2 GiB that a FlatBuffer can hold")
        struct.pack_into("<I", self.data, at, target - at)

    def table(self, record: Record) -> int:
        schema, scalars, objects = self.schema, dict[int, bytes](), dict[int, tuple[str, Any]]()
        for name, (slot, kind, _) in schema.layout(record["kind"]).items():
            if (x := record.get(name)) is None:
                continue
            if kind in SCALARS:
                scalars[slot] = struct.pack(f"<{SCALARS[kind]}", x)
            elif kind in schema.enums:
                scalars[slot] = bytes([schema.enums[kind].index(x)])
            elif kind not in schema.unions:
                objects[slot] = kind, x
            elif tags := [tag for tag, member in schema.unions[kind].items() if member == x["kind"]]:
                scalars[slot - 1], objects[slot] = bytes(tags), (x["kind"], x)
        slots = range(max([*scalars, *objects], default=-1) + 1)
        places = [_FIELD_BYTES * (1 + slot) * (slot in scalars or slot in objects) for slot in slots]
        sizes = 4 + 2 * len(slots), _FIELD_BYTES * (1 + len(slots))
        index = self._append(struct.pack(f"<{2 + len(slots)}H", *sizes, *places))
        start = self._append(
            b"".join(scalars.get(slot, b"").ljust(_FIELD_BYTES, b"\0") for slot in (-1, *slots))
        )
        struct.pack_into("<i", self.data, start, start - index)
        for slot, (kind, x) in objects.items():
            self.point(start + places[slot], self._object(kind, x))
        return start

    def _object(self, kind: str, x: Any) -> int:
        if kind == "string":
            return self._object("[ubyte]", np.frombuffer(x.encode(), np.uint8))
        if not kind.startswith("["):
            return self.table(x)
        element = kind[1:-1]
        is_plain = element in SCALARS
        contents = np.asarray(x, f"<{SCALARS[element]}").tobytes() if is_plain else bytes(4 * len(x))
        start = self._append(struct.pack("<I", len(x)) + contents, before_boundary=4)
        for at, each in enumerate(() if is_plain else x, 1):
            self.point(start + 4 * at, self._object(element, each))
        return start
