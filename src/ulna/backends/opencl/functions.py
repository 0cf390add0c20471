"""Activations by a GPU's own instructions for 2^x and 1 / x, which are right to a few units in the last place."""

import math
from collections.abc import Callable, Mapping

from ulna.loops import F32, Register
from ulna.loops.mathematics.activations import LOG2_TAIL
from ulna.loops.mathematics.formats import polynomial

LOG2_E = math.log2(math.e)


def _call(name: str, x: Register, *others: Register) -> Register:
    return x.kernel.intrinsic(name, [x, *others], F32, x.lanes)


def exp2(x: Register) -> Register:
    return _call("power_of_two", x)


def _sigmoid(x: Register) -> Register:
    return _call("reciprocal", exp2(x * -LOG2_E) + 1)


def _gelu(x: Register) -> Register:
    """ReLU, less what the tail takes from it."""
    size = _call("fmin", abs(x), x.like(6))
    return (-size).multiply_add(exp2(polynomial(size, LOG2_TAIL)), abs(x).multiply_add(0.5, x * 0.5))


FUNCTIONS: Mapping[str, Callable[[Register], Register]] = {"sigmoid": _sigmoid, "gelu": _gelu}
