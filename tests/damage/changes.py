"""Seeded changes that know no format: to bytes, or to the fields of a tree of messages, objects or dictionaries."""

import copy
import re
import struct

import numpy as np
from google.protobuf.message import Message

INTEGERS = [0, 1, -1, 2, 3, -2, 5, 7, 16, 100, 255, 1000, 4096, 30_000, 2**16, 10**6, 2**24, 2**28]
INTEGERS += [2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-45, 1e-38, 1e-9, 1e9, 3e38, -3e38, 1e300, np.inf, -np.inf, np.nan]
TEXTS = ["", "x", "../x", "a\0b", '"; } */ \n', "%s{0}", "\N{SNOWMAN}", "x" * 999]
TEXTS += ["bool", "int8", "uint32", "float64", "complex64", "object", "datetime64"]


def with_bytes_changed(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        # Formats keep their structure at one end of the file or the other, and weights in between.
        span = min(len(data), rng.choice([256, 4096, len(data)]))
        at = rng.choice([rng.randrange(span), len(data) - 1 - rng.randrange(span)])
        match rng.choices(["bit", "byte", "word", "copy"], [3, 3, 3, 1])[0]:
            case "bit":
                data[at] ^= 1 << rng.randrange(8)
            case "byte":
                data[at] = rng.choice([0, 1, 2, 127, 128, 255, rng.randrange(256)])
            case "word":
                data[at & ~3 : (at & ~3) + 4] = struct.pack("<I", rng.choice(INTEGERS) % 2**32)
            case "copy":
                part = data[rng.randrange(len(data)) :][: rng.randint(1, 32)]
                data[at : at + rng.choice([0, len(part)])] = part
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def with_fields_changed(tree, rng):
    """A copy, in which a few fields have other values of their own types."""
    tree = copy.deepcopy(tree)
    for places in _drawn_kinds(tree, rng, rng.choice([1, 1, 1, 2, 3])):
        (_change_alike if rng.random() < 0.25 else _change_one)(places, rng)
    return tree


def with_a_type_changed(tree, rng):
    """Nothing holds a field of JSON to its type."""
    tree = copy.deepcopy(tree)
    owner, key = rng.choice(_drawn_kinds(tree, rng, 1)[0])
    if isinstance(owner[key], list) and owner[key] and rng.random() < 0.5:
        owner, key = owner[key], rng.randrange(len(owner[key]))
    owner[key] = rng.choice([None, True, 2, 2.0, 1.5, 10**400, "3", TEXTS[4], [], [1], [[1, 1]], {}])
    return tree


def _change_one(places, rng):
    owner, key = rng.choice(places)
    value, peer = _get(owner, key), copy.deepcopy(_get(*rng.choice(places)))
    if not _is_sequence(value):
        _set(owner, key, _changed(value, peer, rng))
    elif len(value) and rng.random() < 0.75:
        at = rng.randrange(len(value))
        _set(owner, key, _replaced(value, at, at + 1, [_changed(value[at], rng.choice(value), rng)]))
    else:
        at = rng.randint(0, len(value))
        extra = [*(peer[:1] if _is_sequence(peer) else [])] * rng.choice([0, 0, 1, 1, 12])
        _set(owner, key, _replaced(value, at, at + (not extra), extra))


def _change_alike(places, rng):
    """One size or type becomes another wherever it stands, so that the model still agrees with itself."""
    old = _get(*rng.choice(places))
    old = rng.choice(old) if _is_sequence(old) and len(old) else old
    if _is_sequence(old):
        return
    new = _changed(old, old, rng)
    for owner, key in places:
        value = _get(owner, key)
        if _is_sequence(value):
            _set(owner, key, _replaced(value, 0, len(value), [new if x == old else x for x in value]))
        elif value == old:
            _set(owner, key, new)


def _drawn_kinds(tree, rng, count):
    """Draws the kind of field first, so that one stride is as likely as a thousand names."""
    kinds = {}
    for kind, owner, key in _fields(tree, ""):
        kinds.setdefault(kind, []).append((owner, key))
    return rng.choices(list(kinds.values()), list(map(_weight, kinds)), k=count)


def _weight(kind):
    """Most of a file's fields describe it, and only some decide what runs."""
    deciding = "shape|size|dim|options|attribute|parameter|scale|zero|data|input|output"
    return 4 if re.search(deciding, kind.lower()) else 1


def _fields(node, name):
    """Each number, text or list of them, as its kind, what holds it, and its key there."""
    if isinstance(node, Message):
        items = [(field.name, value) for field, value in node.ListFields()]
    elif isinstance(node, dict):
        items = node.items()
    else:
        items = vars(node).items()
    owner = name if isinstance(node, dict) else type(node).__name__
    for key, value in items:
        parts = value if _is_sequence(value) else [value]
        if all(isinstance(part, int | float | str | bytes | list | np.number) for part in parts[:8]):
            yield f"{owner}.{key}", node, key
        else:
            for part in parts:
                if isinstance(part, Message | dict) or hasattr(part, "Pack"):
                    yield from _fields(part, key)


def _is_sequence(value):
    return hasattr(value, "__getitem__") and not isinstance(value, str | bytes | dict | np.number | Message)


def _get(owner, key):
    value = owner[key] if isinstance(owner, dict) else getattr(owner, key)
    return list(value) if isinstance(owner, Message) and _is_sequence(value) else value


def _set(owner, key, value):
    if isinstance(owner, dict):
        owner[key] = value
    elif isinstance(owner, Message) and isinstance(value, list):
        getattr(owner, key)[:] = value
    else:
        setattr(owner, key, value)


def _replaced(values, start, end, new):
    if isinstance(values, np.ndarray):
        with np.errstate(all="ignore"):
            return np.concatenate([values[:start], np.array(new).astype(values.dtype), values[end:]])
    return [*values[:start], *new, *values[end:]]


def _changed(value, peer, rng):
    """An extreme value, a near one, or that of another field of the same kind."""
    if isinstance(value, bool | np.bool_):
        return not value
    if rng.random() < 0.2:
        return peer
    if isinstance(value, list):
        return [_changed(each, each, rng) if rng.random() < 0.5 else each for each in value]
    if isinstance(value, dict | None):
        return peer
    if isinstance(value, str):
        return rng.choice(TEXTS)
    if isinstance(value, bytes):
        return with_bytes_changed(value, rng) if len(value) > 32 else rng.choice(TEXTS).encode()
    if isinstance(value, float | np.floating):
        return rng.choice(FLOATS)
    near = [int(value) + 1, int(value) - 1, int(value) * 2, -int(value), rng.randrange(24)]
    return min(max(rng.choice(rng.choice([INTEGERS, near])), -(2**63)), 2**63 - 1)
