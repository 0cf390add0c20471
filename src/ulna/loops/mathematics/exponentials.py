"""The exponential function and the natural logarithm."""

import math

from ulna.loops.mathematics.formats import (
    FORMATS,
    X,
    magnitude,
    nearest_multiple,
    polynomial,
    power_of_two,
    scaled,
    signed_bits,
)
from ulna.loops.types import F32, F64, I32

_EXP = {
    F32: (0.0013858664, 0.008375581, 0.041667767, 0.16666411, 0.49999994, 1.0, 1.0),
    F64: tuple(1 / math.factorial(n) for n in range(13, -1, -1)),
}
_LOG = (0.084979095, -0.1419783, 0.14953542, -0.16587839, 0.19960395, -0.25000983, 0.33333978, -0.5)
_ATANH = tuple(1 / n for n in range(23, 1, -2))
_LN2 = {
    F32: (0.693145751953125, math.log(2) - 0.693145751953125),
    F64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_RANGE = {F32: (-104, 89), F64: (-746, 710)}
"""Outside it, the exponential is zero or infinite."""
_LEAST_NORMAL = {F32: -87, F64: -708}
"""The least whole number whose exponential is normal."""


def exp(x: X) -> X:
    multiple, rest = nearest_multiple(x.clamp(*_EXP_RANGE[x.type]), math.log(2), _LN2[x.type])
    return scaled(polynomial(rest, _EXP[x.type]), multiple)


def decay(x: X) -> X:
    """exp(x) where x is not above zero, which is cheaper. It gives zero in place of subnormal numbers."""
    least = _LEAST_NORMAL[x.type]
    multiple, rest = nearest_multiple(x.maximum(least - 1), math.log(2), _LN2[x.type])
    return (x < least).select(0, polynomial(rest, _EXP[x.type]) * power_of_two(multiple, x.type))


def expm1(x: X) -> X:
    return (magnitude(x) < 0.34).select(x * polynomial(x, _EXP[x.type][:-1]), exp(x) - 1)


def octave(x: X) -> tuple[X, X]:
    """The floats `exponent` and `rest` for which a positive x is 2^exponent * (1 + rest), both exact.

    1 + rest is between the square roots of 1/2 and 2.
    """
    fraction, bias, signed, _ = FORMATS[x.type]
    tiny = x < 2.0 ** (1 - bias)
    bits = signed_bits(tiny.select(x * 2.0**fraction, x))
    exponent = bits - int(x.type.dtype.type(math.sqrt(0.5)).view(signed.dtype)) >> fraction
    rest = (bits - (exponent << fraction)).reinterpret(x.type) - 1
    return tiny.select(exponent - fraction, exponent).cast(I32).cast(x.type), rest


def _log1p_excess(x: X) -> X:
    """log(1 + x) - x, for the `rest` that `octave` gives."""
    if x.type == F32:
        return x * x * polynomial(x, _LOG)
    # The logarithm is 2 atanh(ratio), and the first term of that series, 2 ratio, is x - ratio x.
    ratio = x / (x + 2)
    square = ratio * ratio
    return ratio * (square * 2 * polynomial(square, _ATANH) - x)


def log(x: X) -> X:
    """The small parts are added first, so that the result is nearly always the nearest float."""
    (exponent, rest), (high, low) = octave(x), _LN2[x.type]
    result = exponent.multiply_add(high, rest + exponent.multiply_add(low, _log1p_excess(rest)))
    unusual = x.equal(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, unusual)


def log1p(x: X) -> X:
    return (magnitude(x) < 0.29).select(x + _log1p_excess(x), log(x + 1))
