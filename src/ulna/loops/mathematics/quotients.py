"""Division of many numbers by one, at nearly the cost of a product."""

from ulna.loops.mathematics.formats import X
from ulna.loops.types import F32, U32


def quotient(x: X, divisor: X, reciprocal: X) -> X:
    """x / divisor. The plain product would not do: 41 * (1 / 41) is not 1.

    The product is cut to 12 bits, so that its remainder is exact whether or not the device fuses a multiply and an
    add. What the remainder adds is then right to 2^-33 of the result.
    """
    if x.type != F32:
        return x / divisor
    estimate = x * reciprocal
    short, high = _leading_half(estimate), _leading_half(divisor)
    excess = short.multiply_add(divisor - high, short.multiply_add(high, -x))
    corrected = excess.multiply_add(-reciprocal, short)
    return corrected.is_nan().select(estimate, corrected)  # An infinity leaves no remainder.


def _leading_half(x: X) -> X:
    return (x.reinterpret(U32) & 0xFFFF_F000).reinterpret(F32)
