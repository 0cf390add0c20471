"""The text of a whole program: its kernels, and the functions that they call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Source(NamedTuple):
    text: str
    """As `render` gives it."""
    size: int | None
    """Of a kernel's work-groups. With none, it is a function for later ones to call."""


class Arithmetic(NamedTuple):
    """What a device's float32 has, beyond what the specification asks of all."""

    fuses: bool
    """Whether `fma` is fast."""
    rounds_exactly: bool
    """Whether division and `sqrt` do. Otherwise they may be 4 units out in the last place."""


# Each function's head, and a body that any device can run. An instruction set may have a better one.
_FUNCTIONS = {
    # The device's estimate is corrected in integers, whose remainder is small enough for 32 bits to hold.
    "quotient": (
        "float quotient(float x, float y)",
        """int a = as_int(x) & 0x7FFFFF | 0x800000, b = as_int(y) & 0x7FFFFF | 0x800000;
        int exponent = (as_int(x) >> 23 & 255) - (as_int(y) >> 23 & 255) - (a < b);
        if (!isnormal(x) || !isnormal(y) || exponent < -126 || exponent > 127) return x / y;
        a <<= a < b;
        int q = (int)((float)a / (float)b * 0x1p23f), rest = as_int(((uint)a << 23) - (uint)q * (uint)b);
        for (; rest > b / 2; q++) rest -= b;
        for (; rest < -b / 2; q--) rest += b;
        return as_float((as_int(x) ^ as_int(y)) & INT_MIN | ((exponent + 126) << 23) + q);""",
    ),
    "square_root": (
        "float square_root(float x)",
        """if (!isnormal(x) || x < 0) return sqrt(x);
        int exponent = (as_int(x) >> 23) - 127, a = (as_int(x) & 0x7FFFFF | 0x800000) << (exponent & 1);
        int q = (int)sqrt((float)a * 0x1p23f), rest = as_int(((uint)a << 23) - (uint)q * (uint)q);
        for (; rest > q; q++) rest -= 2 * q + 1;
        for (; rest <= -q; q--) rest += 2 * q - 1;
        return as_float((((exponent >> 1) + 126) << 23) + q);""",
    ),
    "widen": ("float widen(ushort x)", "return vload_half(0, (const __private half *)&x);"),
    "narrow": ("ushort narrow(float x)", "ushort y; vstore_half_rte(x, 0, (__private half *)&y); return y;"),
    # The lower two int8s of a word, as a word of float16s.
    "widen_pair": (
        "uint widen_pair(uint x)",
        "uint y; vstore_half2(convert_float2(as_char4(x).lo), 0, (__private half *)&y); return y;",
    ),
    "power_of_two": ("float power_of_two(float x)", "return exp2(x);"),
    "reciprocal": ("float reciprocal(float x)", "return 1 / x;"),
    "dot_bytes": (
        "int dot_bytes(uint x, uint y, int sum)",
        "int4 p = convert_int4(as_char4(x)) * convert_int4(as_char4(y));"
        " return as_int(as_uint(sum) + as_uint(p.x + p.y + p.z + p.w));",
    ),
    # Between work-groups: waits for a counter, adds one to it, and asks for memory to be cached.
    "await_count": (
        "int await_count(__global int *counter, int least)",
        "while (atomic_or(counter, 0) < least) {} mem_fence(CLK_GLOBAL_MEM_FENCE); return 0;",
    ),
    "publish": (
        "int publish(__global int *counter)",
        "mem_fence(CLK_GLOBAL_MEM_FENCE); return atomic_inc(counter);",
    ),
    "warm": ("int warm(__global uchar *address)", "return 0;"),
}
_EXACT = {"quotient": "return x / y;", "square_root": "return sqrt(x);"}


def program(
    sources: Mapping[str, Source],
    functions: Mapping[str, str],
    arithmetic: Arithmetic,
    extensions: Sequence[str],
) -> str:
    """Takes the sources by name. `functions` has bodies to replace the renderer's own, which may need `extensions`."""
    definitions = "\n".join(
        f"__kernel __attribute__((reqd_work_group_size({size}, 1, 1))) void {name}{text}"
        if size
        else f"__attribute__((noinline)) void {name}{text}"
        for name, (text, size) in sources.items()
    )
    bodies = {**(_EXACT if arithmetic.rounds_exactly else {}), **functions}
    extensions = [*extensions, *["cl_khr_fp64"] * ("double" in definitions)]
    lines = [
        "#pragma OPENCL FP_CONTRACT OFF",
        f"#define MULTIPLY_ADD(x, y, z) {'fma(x, y, z)' if arithmetic.fuses else '((x) * (y) + (z))'}",
        *(f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions),
        *(
            f"static {head} {{ {bodies.get(name, body)} }}"
            for name, (head, body) in _FUNCTIONS.items()
            if f"{name}(" in definitions
        ),
    ]
    return "\n".join([*lines, definitions, ""])
