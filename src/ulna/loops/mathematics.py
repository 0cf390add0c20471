"""Elementary functions of float32 as plain arithmetic, so that they vectorize and need no library.

Each is within a few units in the last place unless it says otherwise, and gives NaN and infinity where NumPy does.
The polynomials and ratios are least-squares fits at Chebyshev nodes, weighted for relative error, with the highest
power first.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from ulna.loops.operand import Operand
from ulna.loops.types import F32, I32, U32, U64

X = TypeVar("X", bound=Operand)

_EXP = (0.0013858664, 0.008375581, 0.041667767, 0.16666411, 0.49999994, 1.0, 1.0)
_EXP2 = (0.0013218672, 0.009671698, 0.05550893, 0.24022238, 0.6931469, 1.0)
_LOG = (0.084979095, -0.1419783, 0.14953542, -0.16587839, 0.19960395, -0.25000983, 0.33333978, -0.5, 1.0)
_TANH = (
    (1.35986555e-08, 2.0788593e-05, 0.0035066723, 0.13390426, 1.0),
    (7.877385e-07, 0.0003303633, 0.025919354, 0.46723747, 1.0),
)
_ERF = (
    (2.0704094e-06, 0.00028456422, 0.0037165782, 0.052601818, 0.18916044, 1.1283792),
    (3.8284412e-05, 0.0011520608, 0.0148710525, 0.113610126, 0.50097203, 1.0),
)
_LOG2_TAIL = (
    2.9988312e-06, -3.8320336e-06, -0.0005934793, 0.007667883, -0.052906908, -0.4590817, -1.1511178, -1.0,
)  # fmt: skip
_SIN = (-0.00019501666, 0.008332058, -0.16666652, 1.0)
_COS = (2.4366387e-05, -0.0013886492, 0.041666616, -0.5, 1.0)
_ATAN = (
    0.0028423243, -0.01605327, 0.04269874, -0.07508683, 0.10645598, -0.14205897, 0.19993146, -0.33333126, 1.0,
)  # fmt: skip

# Adding this to a small float leaves it rounded to an integer in the low bits.
ROUNDER = 1.5 * 2**23
# Constants in parts, of which the first have so few bits that their multiples are exact.
_LN2 = (0.693145751953125, math.log(2) - 0.693145751953125)
_HALF_PI = (1.5703125, 4.837512969970703e-4, math.pi / 2 - 1.5703125 - 4.837512969970703e-4)
_LARGE_ANGLE = 8192
"""From here on, the multiples of those parts would be rounded."""
_TURNS_A_RADIAN = (0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410)
"""1 / 2 pi in words of 32 bits, from the one before the point."""
_SPARE_BITS = 64 - 24
"""How far a float's digits can shift within 64 bits."""


def polynomial(x: X, coefficients: Sequence[float]) -> X:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.multiply_add(x, coefficient)
    return result


def _size(x: X) -> X:
    return x.apply("abs")


def copy_sign(x: X, source: X) -> X:
    """`x`, which is not negative, with the sign of `source`."""
    return (x.reinterpret(I32) | source.reinterpret(I32) & -(2**31)).reinterpret(F32)


def _apart(x: X) -> tuple[X, X]:
    """The size of x as a whole number of 24 bits, and its biased exponent, which is 1 for a subnormal number."""
    bits = _size(x).reinterpret(U32)
    exponent = (bits >> 23).maximum(1)
    return bits - (exponent - 1 << 23), exponent


def _reduce(x: X, unit: float, parts: Sequence[float]) -> tuple[X, X]:
    """The nearest multiple of `unit`, in the low bits of an integer, and what is left of x."""
    shifted = x.multiply_add(1 / unit, ROUNDER)
    multiple = shifted - ROUNDER
    for part in parts:
        x = multiple.multiply_add(-part, x)
    return shifted.reinterpret(I32), x


def _power_of_two(exponent: X) -> X:
    return (exponent + 127 << 23).reinterpret(F32)


def exp(x: X) -> X:
    multiple, rest = _reduce(x.clamp(-104, 89), math.log(2), _LN2)
    exponent = multiple << 16 >> 16
    # In two factors, since the extremes are no normal power of two.
    half = exponent >> 1
    return polynomial(rest, _EXP) * _power_of_two(half) * _power_of_two(exponent - half)


def decay(x: X) -> X:
    """exp(x) where x is not above zero, which is cheaper. It gives zero in place of subnormal numbers."""
    multiple, rest = _reduce(x.maximum(-88), math.log(2), _LN2)
    return (x < -87).select(0, polynomial(rest, _EXP) * _power_of_two(multiple))


def expm1(x: X) -> X:
    return (_size(x) < 0.34).select(x * polynomial(x, _EXP[:-1]), exp(x) - 1)


def log(x: X) -> X:
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**23, x).reinterpret(I32)
    exponent = bits - 0x3F3504F3 >> 23  # That leaves a fraction between the square roots of 1/2 and 2.
    rest = (bits - (exponent << 23)).reinterpret(F32) - 1
    multiple = tiny.select(exponent - 23, exponent).cast(F32)
    result = multiple.multiply_add(math.log(2), rest * polynomial(rest, _LOG))
    unusual = x.equal(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, unusual)


def log1p(x: X) -> X:
    return (_size(x) < 0.29).select(x * polynomial(x, _LOG), log(x + 1))


def sigmoid(x: X) -> X:
    small = decay(-_size(x))
    return (x < 0).select(small, 1) / (small + 1)


def _step(x: X, top: float, numerator: Sequence[float], denominator: Sequence[float]) -> X:
    """An odd function that is a ratio of polynomials up to `top`, and rounds to 1 from there."""
    size, square = _size(x), x * x
    ratio = size * polynomial(square, numerator) / polynomial(square, denominator)
    return copy_sign((size > top).select(1, ratio.minimum(1)), x)


def tanh(x: X) -> X:
    return _step(x, 8.9, *_TANH)


def normal_tail(x: X) -> X:
    """The chance that a standard normal variable is above x, which is not negative. The error is absolute."""
    multiple, rest = _reduce(polynomial(x.minimum(6), _LOG2_TAIL), 1, (1,))
    return (x > 6).select(0, polynomial(rest, _EXP2) * _power_of_two(multiple))


def erf(x: X) -> X:
    return _step(x, 3.9, *_ERF)


def gelu(x: X) -> X:
    tail = normal_tail(_size(x))
    return x * (x < 0).select(tail, 1 - tail)


def _turns(x: X) -> X:
    """What is left of a large angle beyond whole turns, in 32 bits of fixed point.

    As Payne and Hanek saw, only a few bits of 1 / 2 pi count for that, and the exponent says which.
    """
    digits, exponent = _apart(x)
    shift = exponent - 118  # The last digit counts 2^(exponent - 150), and the result 2^-32.

    def word(offset: int) -> X:
        chosen = digits.like(_TURNS_A_RADIAN[offset])
        for number in range(1, 5):
            chosen = (shift >= 32 * number).select(_TURNS_A_RADIAN[offset + number], chosen)
        return chosen

    whole, fraction = (
        first << (shift & 31) | second >> 1 >> (~shift & 31)
        for first, second in pairwise(map(word, range(3)))
    )
    carried = digits.reinterpret(I32).cast(F32) * (fraction >> 8).reinterpret(I32).cast(F32) * 2.0**-24
    turns = digits * whole + carried.cast(I32).reinterpret(U32)
    return (x < 0).select(-turns, turns)


def _wave(x: X, quarter_turns: int) -> X:
    """Near its zeros, the error is absolute."""
    multiple, rest = _reduce(x, math.pi / 2, _HALF_PI)
    turns, large = _turns(x), _size(x) >= _LARGE_ANGLE
    multiple = large.select((turns + (1 << 29) >> 30).reinterpret(I32), multiple)
    rest = large.select((turns << 2).reinterpret(I32).cast(F32) * (math.pi / 2**33), rest)
    quadrant, square = multiple + quarter_turns, (rest * rest).minimum(1)
    result = (
        (quadrant & 1).equal(0).select(rest.clamp(-1, 1) * polynomial(square, _SIN), polynomial(square, _COS))
    )
    return (quadrant & 2).equal(0).select(result, -result) + (x - x)


def sin(x: X) -> X:
    return _wave(x, 0)


def cos(x: X) -> X:
    return _wave(x, 1)


def atan2(y: X, x: X) -> X:
    steep = _size(y) > _size(x)
    small, large = steep.select(_size(x), _size(y)), steep.select(_size(y), _size(x))
    ratio = small.equal(large).select(large.not_equal(0).cast(F32), small / large)
    angle = ratio * polynomial(ratio * ratio, _ATAN)
    angle = steep.select(math.pi / 2 - angle, angle)
    return copy_sign((x.reinterpret(I32) < 0).select(math.pi - angle, angle), y)


def remainder(x: X, y: X) -> X:
    """With the sign of x. It is exact, by long division of the digits."""
    (digits, exponent), (divisor, divisors_exponent) = _apart(x), _apart(y)
    rest, places = digits.cast(U64), exponent.maximum(divisors_exponent) - divisors_exponent
    for _ in range(math.ceil(254 / _SPARE_BITS)):
        step = places.minimum(_SPARE_BITS)
        rest, places = (rest << step.cast(U64)) % divisor.maximum(1).cast(U64), places - step
    size = rest.cast(I32).cast(F32) * 2.0**-23 * (divisors_exponent << 23).reinterpret(F32)
    defined = (_size(x) < math.inf) & (_size(y) > 0)
    return defined.select((_size(x) < _size(y)).select(x, copy_sign(size, x)), math.nan)


def power(x: X, y: X) -> X:
    """The error grows with the logarithm of the result, to about 1e-5."""
    size = _size(x).equal(1).select(1, exp(y * log(_size(x))))
    whole = y.floor().equal(y)
    odd = whole & (y * 0.5).floor().not_equal(y * 0.5)
    signed = odd.select(copy_sign(size, x), size)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return y.equal(0).select(1, undefined.select(math.nan, signed))
