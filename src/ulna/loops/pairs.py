"""Nearly the precision of float64 from float32 alone, by Dekker's and Knuth's exact sums and products."""

import numpy as np

from ulna.core import frozen
from ulna.loops.types import U32
from ulna.loops.values import Register


@frozen
class FloatPair:
    """The number `high + low`. Each operation is right to about 2^-45 of the size of its operands."""

    high: Register
    low: Register

    def __neg__(self) -> "FloatPair":
        return FloatPair(-self.high, -self.low)

    def __add__(self, other: "FloatPair") -> "FloatPair":
        total = self.high + other.high
        share = total - self.high
        lost = (self.high - (total - share)) + (other.high - share)
        return FloatPair(total, lost + (self.low + other.low))

    def __sub__(self, other: "FloatPair") -> "FloatPair":
        return self + -other

    def __mul__(self, other: "FloatPair | float") -> "FloatPair":
        if not isinstance(other, FloatPair):
            high = float(np.float32(other))
            other = FloatPair(self.high.like(high), self.high.like(other - high))
        product, (a, b), (c, d) = self.high * other.high, _split(self.high), _split(other.high)
        lost = b.multiply_add(d, b.multiply_add(c, a.multiply_add(d, a.multiply_add(c, -product))))
        return FloatPair(product, self.low.multiply_add(other.high, self.high.multiply_add(other.low, lost)))


def _split(x: Register) -> tuple[Register, Register]:
    """Into two floats of 12 bits, whose products are exact whether or not the device fuses them with a sum."""
    top = (x.reinterpret(U32) & 0xFFFF_F000).reinterpret(x.type)
    return top, x - top
