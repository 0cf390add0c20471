"""The functions that `Unary` and `Binary` apply, by name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ulna.core import Array
from ulna.layers import portable

UnaryTable = dict[str, Callable[[Array, Any, Any], Array]]
"""Each function takes x, alpha and beta."""
BinaryTable = dict[str, Callable[[Array, Array], Array]]


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


def _rounded_once(function: np.ufunc, x: Array, *others: Array) -> Array:
    """By way of float64. In float32, NumPy's vector code misses even results such as x^1 and log(2^n)."""
    return np.asarray(function(x, *others, dtype=np.float64)).astype(x.dtype)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _truncated_quotient(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return _rounded_once(np.power, x, y)
    return np.where(y < 0, np.where(np.abs(x) == 1, np.power(x, y & 1), 0), np.power(x, np.maximum(y, 0)))


ANY_NUMBER: UnaryTable = {
    "abs": lambda x, a, b: np.abs(x),
    "negate": lambda x, a, b: -x,
    "sign": lambda x, a, b: np.sign(x),
    "square": lambda x, a, b: x * x,
    "relu": lambda x, a, b: np.maximum(x, 0),
}
REAL: UnaryTable = {
    "floor": lambda x, a, b: np.floor(x),
    "ceil": lambda x, a, b: np.ceil(x),
    "round": lambda x, a, b: np.rint(x),
    "reciprocal": lambda x, a, b: 1 / x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "rsqrt": lambda x, a, b: 1 / np.sqrt(x),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: _rounded_once(np.log, x),
    "log1p": lambda x, a, b: np.log1p(x),
    "erf": lambda x, a, b: _erf(x),
    "sin": lambda x, a, b: np.sin(x),
    "cos": lambda x, a, b: np.cos(x),
    "tan": lambda x, a, b: np.tan(x),
    "asin": lambda x, a, b: np.arcsin(x),
    "acos": lambda x, a, b: np.arccos(x),
    "atan": lambda x, a, b: np.arctan(x),
    "sinh": lambda x, a, b: np.sinh(x),
    "cosh": lambda x, a, b: np.cosh(x),
    "tanh": lambda x, a, b: np.tanh(x),
    "asinh": lambda x, a, b: np.arcsinh(x),
    "acosh": lambda x, a, b: np.arccosh(x),
    "atanh": lambda x, a, b: np.arctanh(x),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
    "linear": lambda x, a, b: a * x + b,
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
    "gelu": lambda x, a, b: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x, a, b: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}
TESTS: UnaryTable = {
    "is_nan": lambda x, a, b: np.isnan(x),
    "is_infinite": lambda x, a, b: np.isinf(x),
}
UNARY = ANY_NUMBER | REAL | TESTS | {"not": lambda x, a, b: ~x}

ARITHMETIC: BinaryTable = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _truncated_quotient,
    "floor_divide": lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y,
    "remainder": np.fmod,
    "floor_modulo": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": _power,
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
    "atan2": lambda y, x: _rounded_once(np.arctan2, y, x),
}
COMPARISONS: BinaryTable = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}
BITWISE: BinaryTable = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
BINARY = ARITHMETIC | COMPARISONS | BITWISE
PORTABLE: BinaryTable = {
    "power": portable.power,
    "atan2": portable.atan2,
    "remainder": portable.remainder,
    "floor_modulo": portable.floor_modulo,
}
"""What stands in for a device's own function where the result is quantized."""
ON_BOOLS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
"""What stands in for arithmetic on bools, in the operators that allow it."""
