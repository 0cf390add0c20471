"""x to the power y, as 2^(y log2 x).

The logarithm and the product are carried in half as many bits again as the type has. The error before the last
rounding is then under half a unit in the last place, so a power that the type holds comes out exactly.
"""

import math
from typing import Generic

from ulna.core import frozen
from ulna.loops.mathematics.exponentials import octave
from ulna.loops.mathematics.formats import FORMATS, X, copy_sign, magnitude, polynomial, scaled, signed_bits
from ulna.loops.types import F32, F64

_ATANH = {type: tuple(3 / n for n in range(last, 3, -2)) for type, last in ((F32, 13), (F64, 25))}
"""Of 3 atanh(x) / x in x^2, without the terms 3 + x^2."""
_EXP = {
    type: tuple(1 / math.factorial(n) for n in range(last, 2, -1)) for type, last in ((F32, 8), (F64, 14))
}
"""Without the terms 1 + x + x^2 / 2."""
# Constants as the nearest float64, and what that lacks.
_LN2 = (math.log(2), 2.3190468138462996e-17)
_TWO_THIRDS_OVER_LN2 = (0.9617966939259756, 5.0577616648125907e-17)


def _head_bits(x: X) -> int:
    return (FORMATS[x.type].fraction + 1) // 2


def _head(x: X) -> X:
    """x with only the first half of its digits."""
    dropped = FORMATS[x.type].fraction + 1 - _head_bits(x)
    return (signed_bits(x) & -(1 << dropped)).reinterpret(x.type)


@frozen
class _Long(Generic[X]):
    """A number as `head + tail`. Heads have half a float's digits, so they multiply exactly on any device."""

    head: X
    tail: X

    @staticmethod
    def sum(*terms: X) -> "_Long[X]":
        """The sum of a few floats in extended precision. The largest comes first."""
        head = _head(sum(terms[1:], terms[0]))
        return _Long(head, sum(terms[1:], terms[0] - head))

    @staticmethod
    def constant(like: X, nearest: float, lacking: float) -> "_Long[X]":
        """A constant between 1/2 and 1 in extended precision, from its nearest float and what that lacks."""
        head = math.ldexp(math.floor(math.ldexp(nearest, _head_bits(like))), -_head_bits(like))
        return _Long(like.like(head), like.like(nearest - head + lacking))

    @property
    def rounded(self) -> X:
        return self.head + self.tail

    def times(self, other: "_Long[X]") -> tuple[X, X]:
        """The exact product of the heads, and the small rest."""
        return self.head * other.head, self.tail.multiply_add(other.rounded, self.head * other.tail)

    def __mul__(self, other: "_Long[X]") -> "_Long[X]":
        return _Long.sum(*self.times(other))


def _log2(x: X) -> _Long[X]:
    """log(1 + rest) is 2 atanh(ratio), where the ratio is rest / (2 + rest)."""
    exponent, rest = octave(x)
    inverse, parts = 1 / (rest + 2), _Long.sum(rest)
    head = _head(rest * inverse)
    ratio = _Long(head, (rest - head * 2 - head * parts.head - head * parts.tail) * inverse)
    large, small = ratio.times(ratio)
    square = large + small
    series = _Long.sum(
        x.like(3), large, (square * square).multiply_add(polynomial(square, _ATANH[x.type]), small)
    )
    return _Long.sum(exponent, *(ratio * series).times(_Long.constant(x, *_TWO_THIRDS_OVER_LN2)))


def _exp2(large: X, small: X) -> X:
    """2 to the power of their sum, which must be within twice the type's range of exponents."""
    rounder = FORMATS[large.type].rounder
    shifted = large + small + rounder
    rest = _Long.sum(large - (shifted - rounder), small) * _Long.constant(large, *_LN2)
    x = rest.rounded
    # The terms of the series from the least up, keeping what adding the 1 rounds away.
    higher = (x * x * x).multiply_add(polynomial(x, _EXP[x.type]), rest.tail)
    higher = (rest.head * rest.head).multiply_add(
        0.5, (rest.tail * (x + rest.head)).multiply_add(0.5, higher)
    )
    first = rest.head + 1
    return scaled(first + (1 - first + rest.head + higher), signed_bits(shifted))


def power(x: X, y: X) -> X:
    """As C's `pow`: a negative base needs a whole exponent."""
    base, format = magnitude(x), FORMATS[x.type]
    large, small = _Long.sum(y).times(_log2(base))
    in_range = (base > 0) & (base < math.inf) & (magnitude(large) < format.bias + 2 * format.fraction)
    extreme = ((base > 1) ^ (y > 0)).select(0, x.like(math.inf))
    size = in_range.select(_exp2(large, small), (x.is_nan() | y.is_nan()).select(math.nan, extreme))
    size = base.equal(1).select(1, size)
    whole = y.floor().equal(y)
    odd = whole & (y * 0.5).floor().not_equal(y * 0.5)
    signed = odd.select(copy_sign(size, x), size)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return y.equal(0).select(1, undefined.select(math.nan, signed))
