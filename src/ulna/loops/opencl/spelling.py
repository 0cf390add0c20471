"""How types and constants are written in OpenCL C."""

import math
from collections.abc import Sequence

import numpy as np

from ulna.loops.types import BOOL, F16, F32, F64, I32, INDEX, POINTER, U8, Type
from ulna.loops.values import Register


def spell(type: Type, lanes: int = 1) -> str:
    integer = {8: "char", 16: "short", 32: "int", 64: "long"}[type.bits]
    named = {BOOL: "bool", F32: "float", F64: "double", F16: "ushort", INDEX: "int"}
    return named.get(type, "u" * (type.kind == "u") + integer) + str(lanes) * (lanes > 1)


def stored(type: Type) -> Type:
    """What holds it in memory."""
    return {BOOL: U8, INDEX: I32}.get(type, type)


def pointer_to(element: Type, space: str, lanes: int = 1) -> str:
    return f"__{space} {spell(stored(element), lanes)} *"


def literal(x: Register) -> str:
    if x.type == F16:
        return f"(ushort){np.float16(x.data).view(np.uint16)}"
    if x.type.is_float:
        size = abs(x.data)
        if math.isfinite(size):
            text = f"{size:.9e}f" if x.type == F32 else f"{size:.17e}"
        else:
            text = "(double)" * (x.type == F64) + ("NAN" if math.isnan(size) else "INFINITY")
        return f"(-{text})" if math.copysign(1, x.data) < 0 else text
    if x.type in (I32, INDEX) and abs(x.data) < 2**31:
        return str(x.data) if x.data >= 0 else f"({x.data})"
    return f"({spell(x.type)}){int(x.data) % (1 << x.type.bits)}{'UL' if x.type.bits == 64 else 'U'}"


def components(name: str, lanes: int) -> list[str]:
    return [name] if lanes == 1 else [f"{name}.s{lane:x}" for lane in range(lanes)]


def vector(type: Type, lanes: Sequence[str]) -> str:
    return lanes[0] if len(lanes) == 1 else f"({spell(type, len(lanes))})({', '.join(lanes)})"


def register(x: Register) -> str:
    """PTX's letter for the kind of register that holds it."""
    return "l" if x.type == POINTER and x.data[1] == "global" else "f" if x.type == F32 else "r"
