"""Whole numbers of tiles, blocks and aligned bytes."""

import math

from ulna.core.types import OpenSize


def ceil_divide(total: int, each: int) -> int:
    """How many parts of that size cover the total."""
    return (total + each - 1) // each


def round_up(total: int, each: int) -> int:
    """To a multiple of `each`."""
    return ceil_divide(total, each) * each


def common_divisor(*sizes: int) -> int:
    """As `math.gcd`. With open sizes, it is a number that divides them all in every run."""
    terms = (x.terms if isinstance(x, OpenSize) else [((), x)] for x in sizes)
    return math.gcd(*(times for own in terms for _, times in own))
