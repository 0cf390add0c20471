"""The sine, the cosine and the arctangent."""

import math
from itertools import pairwise

from ulna.loops.mathematics.formats import (
    FORMATS,
    X,
    copy_sign,
    digits_and_exponent,
    magnitude,
    nearest_multiple,
    polynomial,
    signed_bits,
    to_float,
)
from ulna.loops.types import F32, F64

_SIN = {
    F32: (-0.00019501666, 0.008332058, -0.16666652, 1.0),
    F64: tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1)),
}
_COS = {
    F32: (2.4366387e-05, -0.0013886492, 0.041666616, -0.5, 1.0),
    F64: tuple((-1) ** n / math.factorial(2 * n) for n in range(8, -1, -1)),
}
_ATAN = (
    0.0028423243, -0.01605327, 0.04269874, -0.07508683, 0.10645598, -0.14205897, 0.19993146, -0.33333126, 1.0,
)  # fmt: skip
_ATAN_SERIES = tuple((-1) ** n / (2 * n + 1) for n in range(19, -1, -1))
_HALF_PI = {
    F32: (1.5703125, 4.837512969970703e-4, math.pi / 2 - 1.5703125 - 4.837512969970703e-4),
    F64: (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21),
}
_LARGE_ANGLE = {F32: 2**13, F64: 2**20}
"""From here on, the multiples of those parts would be rounded."""
_TURN_BITS = 1152
_TURNS_A_RADIAN = int(
    "28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107f9458eaf7aef1586dc91b8e909374b801924bba82746487"
    "3f877ac72c4a69cfba208d7d4baed1213a671c09ad17df904e64758e60d4ce7d272117e2ef7e4a0ec7fe25fff7816603"
    "fbcbc462d6829b47db4d9fb3c9f2c26dd3d18fd9a797fa8b5d49eeb1faf97c5ecf41ce7de294a4ba9afed7ec47e35742",
    16,
)
"""That many bits of 1 / 2 pi, from the point on."""


def _turns(x: X) -> X:
    """What is left of a large angle beyond whole turns, as an unsigned fraction that is as wide as x.

    As Payne and Hanek saw, only a few bits of 1 / 2 pi count for that, and the exponent says which.
    """
    format, width = FORMATS[x.type], x.type.bits
    digits, exponent = digits_and_exponent(x)
    # The last digit counts 2^(exponent - bias - fraction), and the result's last bit 2^-width.
    shift = exponent - (format.bias + format.fraction - width)
    last = (format.bias - format.fraction + width) // width
    words = [_TURNS_A_RADIAN >> _TURN_BITS - width * number & (1 << width) - 1 for number in range(last + 3)]

    def word(offset: int) -> X:
        chosen = digits.like(words[offset])
        for number in range(1, last + 1):
            chosen = (shift >= width * number).select(words[offset + number], chosen)
        return chosen

    whole, fraction = (
        first << (shift & width - 1) | second >> 1 >> (~shift & width - 1)
        for first, second in pairwise(map(word, range(3)))
    )
    kept = format.fraction + 1
    carried = to_float(digits, x.type) * to_float(fraction >> width - kept, x.type) * 2.0**-kept
    turns = digits * whole + carried.cast(format.signed).reinterpret(format.unsigned)
    return (x < 0).select(-turns, turns)


def _wave(x: X, quarter_turns: int) -> X:
    """Near its zeros, the error is absolute."""
    multiple, rest = nearest_multiple(x, math.pi / 2, _HALF_PI[x.type])
    turns, large, width = _turns(x), magnitude(x) >= _LARGE_ANGLE[x.type], x.type.bits
    multiple = large.select((turns + (1 << width - 3) >> width - 2).reinterpret(multiple.type), multiple)
    rest = large.select(to_float(turns << 2, x.type) * (math.pi / 2 ** (width + 1)), rest)
    quadrant, square = multiple + quarter_turns, (rest * rest).minimum(1)
    sine, cosine = rest.clamp(-1, 1) * polynomial(square, _SIN[x.type]), polynomial(square, _COS[x.type])
    result = (quadrant & 1).equal(0).select(sine, cosine)
    return (quadrant & 2).equal(0).select(result, -result) + (x - x)


def sin(x: X) -> X:
    return x.equal(0).select(x, _wave(x, 0))  # A zero keeps its sign.


def cos(x: X) -> X:
    return _wave(x, 1)


def _atan(x: X) -> X:
    """The arctangent of x from 0 to 1."""
    if x.type == F32:
        return x * polynomial(x * x, _ATAN)
    # The series is slow near 1, so the upper angles are measured from the diagonal.
    upper = x > math.tan(math.pi / 8)
    x = upper.select((x - 1) / (x + 1), x)
    angle = x * polynomial(x * x, _ATAN_SERIES)
    return upper.select(angle + math.pi / 4, angle)


def atan2(y: X, x: X) -> X:
    steep = magnitude(y) > magnitude(x)
    small, large = steep.select(magnitude(x), magnitude(y)), steep.select(magnitude(y), magnitude(x))
    angle = small.equal(large).select(large.not_equal(0).cast(x.type) * (math.pi / 4), _atan(small / large))
    angle = steep.select(math.pi / 2 - angle, angle)
    return copy_sign((signed_bits(x) < 0).select(math.pi - angle, angle), y)
