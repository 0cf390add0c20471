"""The bits of float32 and float64, and the steps that the functions share."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ulna.loops.operand import Operand
from ulna.loops.types import F32, F64, I32, I64, U32, U64, Type

X = TypeVar("X", bound=Operand)


class Format(NamedTuple):
    """One of IEEE 754's binary formats."""

    fraction: int
    """The number of bits after the point."""
    bias: int
    """Of the exponent."""
    signed: Type
    unsigned: Type
    """The integers of the same width."""

    @property
    def rounder(self) -> float:
        """Adding this to a small float leaves it rounded to an integer in the low bits."""
        return 1.5 * 2.0**self.fraction


FORMATS = {F32: Format(23, 127, I32, U32), F64: Format(52, 1023, I64, U64)}
ROUNDER = FORMATS[F32].rounder


def polynomial(x: X, coefficients: Sequence[float]) -> X:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.multiply_add(x, coefficient)
    return result


def magnitude(x: X) -> X:
    """As `abs`, whose result a type checker takes for a plain `Operand`."""
    return x.apply("abs")


def signed_bits(x: X) -> X:
    return x.reinterpret(FORMATS[x.type].signed)


def copy_sign(x: X, source: X) -> X:
    """`x`, which is not negative, with the sign of `source`."""
    return (signed_bits(x) | signed_bits(source) & -(1 << x.type.bits - 1)).reinterpret(x.type)


def digits_and_exponent(x: X) -> tuple[X, X]:
    """The size of x as an unsigned whole number, and its biased exponent, which is 1 for a subnormal number."""
    format = FORMATS[x.type]
    bits = magnitude(x).reinterpret(format.unsigned)
    exponent = (bits >> format.fraction).maximum(1)
    return bits - (exponent - 1 << format.fraction), exponent


def to_float(whole: X, type: Type) -> X:
    """An integer's bits, taken as signed, which converts faster than unsigned."""
    return whole.reinterpret(FORMATS[type].signed).cast(type)


def nearest_multiple(x: X, unit: float, parts: Sequence[float]) -> tuple[X, X]:
    """The nearest multiple of `unit`, in the low bits of an integer, and what is left of x.

    `parts` add up to the unit. All but the last have so few bits that their multiples are exact.
    """
    rounder = FORMATS[x.type].rounder
    shifted = x.multiply_add(1 / unit, rounder)
    multiple = shifted - rounder
    for part in parts:
        x = multiple.multiply_add(-part, x)
    return signed_bits(shifted), x


def power_of_two(exponent: X, type: Type) -> X:
    """Only the low bits of the exponent count, and the result must be a normal number."""
    format = FORMATS[type]
    return (exponent + format.bias << format.fraction).reinterpret(type)


def scaled(x: X, exponent: X) -> X:
    """x times 2 to the power that is in the low 16 bits of `exponent`, which may give a subnormal number."""
    exponent = exponent << x.type.bits - 16 >> x.type.bits - 16
    # In two factors, since the extremes are no normal power of two.
    half = exponent >> 1
    return x * power_of_two(half, x.type) * power_of_two(exponent - half, x.type)
