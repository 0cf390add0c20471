"""Functions that level off, and GELU. Networks spend time in these, so float32 has cheaper forms of its own."""

import math
from collections.abc import Sequence

from ulna.loops.mathematics.exponentials import decay, expm1
from ulna.loops.mathematics.formats import X, copy_sign, magnitude, nearest_multiple, polynomial, power_of_two
from ulna.loops.types import F32

_TANH = (
    (1.35986555e-08, 2.0788593e-05, 0.0035066723, 0.13390426, 1.0),
    (7.877385e-07, 0.0003303633, 0.025919354, 0.46723747, 1.0),
)
_ERF = (
    (2.0704094e-06, 0.00028456422, 0.0037165782, 0.052601818, 0.18916044, 1.1283792),
    (3.8284412e-05, 0.0011520608, 0.0148710525, 0.113610126, 0.50097203, 1.0),
)
_EXP2 = (0.0013218672, 0.009671698, 0.05550893, 0.24022238, 0.6931469, 1.0)
LOG2_TAIL = (
    2.9988312e-06, -3.8320336e-06, -0.0005934793, 0.007667883, -0.052906908, -0.4590817, -1.1511178, -1.0,
)  # fmt: skip
_ERF_SERIES = tuple(
    (-1) ** n * 2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1)) for n in range(17, -1, -1)
)
_ERFC = (
    -3.227131784144005e-09, -1.490396715699329e-08, 1.0296397494415425e-08, 1.2738540695049036e-07,
    -8.667466799943592e-08, -8.522279909356253e-07, 1.4314173217233973e-06, 4.699262077965546e-06,
    -1.88636825726794e-05, -3.637368094617784e-06, 0.00017681347792436317, -0.0004550520850287462,
    -0.0002809589581115879, 0.006112055557500744, -0.026370053333114825, 0.07638151491851647,
    -0.17401093724020053, 0.3308515878775732, -0.540853831313232, 0.7732087022652453,
    -0.976548729080882, 1.095995661000491,
)  # fmt: skip
"""Interpolates (x + 4) exp(x^2) erfc(x) at Chebyshev nodes of (x - 4) / (x + 4), for x from 0 to 28."""


def sigmoid(x: X) -> X:
    small = decay(-magnitude(x))
    return ((x < 0).select(small, 1) / (small + 1)).known_as("sigmoid", x)


def _step(x: X, top: float, numerator: Sequence[float], denominator: Sequence[float]) -> X:
    """An odd function that is a ratio of polynomials up to `top`, and rounds to 1 from there."""
    size, square = magnitude(x), x * x
    ratio = size * polynomial(square, numerator) / polynomial(square, denominator)
    return copy_sign((size > top).select(1, ratio.minimum(1)), x)


def tanh(x: X) -> X:
    if x.type == F32:
        return _step(x, 8.9, *_TANH)
    excess = expm1(magnitude(x) * -2)
    return copy_sign(magnitude(excess) / (excess + 2), x)


def _erfc(x: X) -> X:
    """1 - erf(x), for a float64 that is not negative."""
    x = x.minimum(28)
    return decay(-(x * x)) * polynomial((x - 4) / (x + 4), _ERFC) / (x + 4)


def erf(x: X) -> X:
    if x.type == F32:
        return _step(x, 3.9, *_ERF)
    return (magnitude(x) < 1).select(
        x * polynomial(x * x, _ERF_SERIES), copy_sign(1 - _erfc(magnitude(x)), x)
    )


def _normal_tail(x: X) -> X:
    """The chance that a standard normal variable is above x, which is not negative. The error is absolute."""
    if x.type != F32:
        return _erfc(x * math.sqrt(0.5)) * 0.5
    multiple, rest = nearest_multiple(polynomial(x.minimum(6), LOG2_TAIL), 1, (1,))
    return (x > 6).select(0, polynomial(rest, _EXP2) * power_of_two(multiple, F32))


def gelu(x: X) -> X:
    tail = _normal_tail(magnitude(x))
    return (x * (x < 0).select(tail, 1 - tail)).known_as("gelu", x)
