"""What the functions of `Unary`, `Binary` and `Reduce` do to sizes. They agree with the functions on integers."""

import operator
from collections.abc import Callable

from ulna.core.sizes import equal, maximum, minimum


def _floor_divide(x: int, y: int) -> int:
    return x // y if y else 0


def _divide(x: int, y: int) -> int:
    """It truncates."""
    quotient = _floor_divide(abs(x), abs(y))
    return quotient if (x >= 0) == (y >= 0) else -quotient


UNARY_ON_SIZES: dict[str, Callable[[int], int]] = {
    "negate": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "relu": lambda x: maximum(x, 0),
}
REDUCTIONS_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": maximum,
    "min": minimum,
}
BINARY_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - y * _divide(x, y) if y else 0,
    "floor_modulo": lambda x, y: x % y if y else 0,
    "maximum": maximum,
    "minimum": minimum,
    "equal": equal,
    "not_equal": lambda x, y: not equal(x, y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
