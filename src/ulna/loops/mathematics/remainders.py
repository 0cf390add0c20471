"""The remainder of a division of floats, which is always exact."""

import math

from ulna.loops.mathematics.formats import FORMATS, X, copy_sign, digits_and_exponent, magnitude, to_float
from ulna.loops.types import F32, F64, I64, U64, Type

_FIRST_BITS = 5
"""A shift of 64 bits can raise 2 to a power of this many bits."""


def _product(x: X, y: X, modulus: X, type: Type) -> X:
    """x * y less a multiple of the modulus, in under 60 bits. They are digits of that type; y is below the modulus."""
    if type == F32:
        return x * y
    # The estimate is a few units out at most. The products wrap round, but their small difference is right.
    quotient = (to_float(x, F64) * to_float(y, F64) / to_float(modulus, F64)).cast(I64).reinterpret(U64)
    return x * y - (quotient - 8) * modulus


def remainder(x: X, y: X) -> X:
    """With the sign of x. The power of two between them is found modulo the digits of y, by repeated squaring."""
    format = FORMATS[x.type]
    (digits, exponent), (divisor, divisors_exponent) = digits_and_exponent(x), digits_and_exponent(y)
    places = (exponent.maximum(divisors_exponent) - divisors_exponent).cast(U64)
    modulus, squarings = divisor.maximum(1).cast(U64), (2 * format.bias).bit_length() - _FIRST_BITS
    factor = (places.like(1) << (places >> squarings)) % modulus
    for bit in reversed(range(squarings)):
        factor = (_product(factor, factor, modulus, x.type) << (places >> bit & 1)) % modulus
    rest = _product(digits.cast(U64), factor, modulus, x.type) % modulus
    unit = (divisors_exponent << format.fraction).reinterpret(x.type)
    size = rest.cast(format.signed).cast(x.type) * 2.0**-format.fraction * unit
    defined = (magnitude(x) < math.inf) & (magnitude(y) > 0)
    return defined.select((magnitude(x) < magnitude(y)).select(x, copy_sign(size, x)), math.nan)
