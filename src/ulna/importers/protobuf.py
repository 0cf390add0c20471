"""Splits a protocol buffer into its fields, without copying them and without the protobuf library."""

from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def split_field(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message's other fields, and the contents of each field of that number. Damage raises `LookupError`."""
    others, contents = bytearray(), []
    for tag, whole, value in _fields(message):
        if tag == number << 3 | _DELIMITED:
            contents.append(value)
        else:
            others += whole
    return bytes(others), contents


def field_contents(message: memoryview, number: int) -> list[memoryview]:
    """The contents of each field of that number. Damage raises `LookupError`."""
    return [value for tag, _, value in _fields(message) if tag == number << 3 | _DELIMITED]


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all its bytes, and those that follow its tag and length."""
    at = 0
    while at < len(message):
        tag, start = _varint(message, at)
        if tag & 7 in (_VARINT, _DELIMITED):
            value, start = _varint(message, start)
            end = start + (value if tag & 7 == _DELIMITED else 0)
        else:
            end = start + _FIXED_SIZES[tag & 7]
        if end > len(message):
            raise IndexError("a field ends after its message")
        yield tag, message[at:end], message[start:end]
        at = end


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """The number there, and where it ends."""
    value = 0
    for count in range(10):
        value |= (message[at + count] & 127) << 7 * count
        if message[at + count] < 128:
            return value, at + count + 1
    raise IndexError("a number has more than ten bytes")
