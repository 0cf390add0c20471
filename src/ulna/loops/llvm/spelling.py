"""How LLVM IR spells types and constants."""

import struct
from functools import cache, lru_cache

from ulna.loops.kernel import VOID
from ulna.loops.types import BOOL, F16, F32, F64, POINTER, Type
from ulna.loops.values import Register


@cache
def spell(type: Type, lanes: int = 1) -> str:
    named = {BOOL: "i1", POINTER: "ptr", VOID: "void", F16: "half", F32: "float", F64: "double"}
    scalar = named.get(type, f"i{type.bits}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


@cache
def in_memory(type: Type, lanes: int = 1) -> str:
    return spell(Type("u", 8) if type == BOOL else type, lanes)


def suffix(type: Type, lanes: int) -> str:
    return (
        f"{f'v{lanes}' if lanes > 1 else ''}{'f' if type.is_float else 'i'}{1 if type == BOOL else type.bits}"
    )


def constant(x: Register) -> str:
    scalar = f"0x{struct.pack('>d', x.data).hex()}" if x.type.is_float else str(int(x.data))
    return scalar if x.lanes == 1 else f"splat ({spell(x.type)} {scalar})"


@lru_cache(maxsize=1024)
def mask(picks: tuple[int, ...]) -> str:
    lanes = ", ".join(f"i32 {'poison' if pick < 0 else pick}" for pick in picks)
    return f"<{len(picks)} x i32> <{lanes}>"
