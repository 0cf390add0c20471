"""The functions of `layers.functions`, under the same names, as expressions."""

import math
import operator
from collections.abc import Callable

from ulna.loops import BOOL, F32, F64, Type
from ulna.loops import mathematics as m
from ulna.primitives import Expression

_LARGE = 1e9
"""Past this, even float64 loses the 1 in x^2 + 1."""


def sign(x: Expression) -> Expression:
    return (x > 0).select(x.like(1), (x < 0).select(-1, x))


def _magnitude(x: Expression) -> Expression:
    """Given a choice of x and -x, NVIDIA's compiler forgets that the lowest integer stays negative."""
    return x * (x >> x.type.bits - 1 | 1) if x.type.is_signed else abs(x)


def _asin(x: Expression) -> Expression:
    return m.atan2(x, ((1 - x) * (1 + x)).sqrt())


def _asinh(size: Expression) -> Expression:
    near = m.log1p(size + size * size / (1 + (size * size + 1).sqrt()))
    return (size > _LARGE).select(m.log(size) + math.log(2), near)


def _acosh(x: Expression) -> Expression:
    near = m.log1p(x - 1 + ((x - 1) * (x + 1)).sqrt())
    return (x < 1).select(math.nan, (x > _LARGE).select(m.log(x) + math.log(2), near))


def _half_exp(size: Expression) -> Expression:
    """exp(size) / 2, which is finite a little further than exp is."""
    root = m.exp(size * 0.5)
    return root * 0.5 * root


def _sinh(x: Expression) -> Expression:
    size = abs(x)
    return m.copy_sign((size < 20).select((m.expm1(size) - m.expm1(-size)) * 0.5, _half_exp(size)), x)


# Each takes x, alpha and beta.
UNARY: dict[str, Callable[[Expression, float, float], Expression]] = {
    "abs": lambda x, a, b: _magnitude(x),
    "negate": lambda x, a, b: -x,
    "sign": lambda x, a, b: sign(x),
    "square": lambda x, a, b: x * x,
    "relu": lambda x, a, b: x.maximum(0),
    "floor": lambda x, a, b: x.floor(),
    "ceil": lambda x, a, b: x.ceil(),
    "round": lambda x, a, b: x.round(),
    "reciprocal": lambda x, a, b: 1 / x,
    "sqrt": lambda x, a, b: x.sqrt(),
    "rsqrt": lambda x, a, b: 1 / x.sqrt(),
    "exp": lambda x, a, b: m.exp(x),
    "log": lambda x, a, b: m.log(x),
    "log1p": lambda x, a, b: m.log1p(x),
    "erf": lambda x, a, b: m.erf(x),
    "sin": lambda x, a, b: m.sin(x),
    "cos": lambda x, a, b: m.cos(x),
    "tan": lambda x, a, b: m.sin(x) / m.cos(x),
    "asin": lambda x, a, b: _asin(x),
    "acos": lambda x, a, b: m.atan2(((1 - x) * (1 + x)).sqrt(), x),
    "atan": lambda x, a, b: m.atan2(x, x.like(1)),
    "sinh": lambda x, a, b: _sinh(x),
    "cosh": lambda x, a, b: _half_exp(abs(x)) + m.decay(-abs(x)) * 0.5,
    "tanh": lambda x, a, b: m.tanh(x),
    "asinh": lambda x, a, b: m.copy_sign(_asinh(abs(x)), x),
    "acosh": lambda x, a, b: _acosh(x),
    "atanh": lambda x, a, b: (m.log1p(x) - m.log1p(-x)) * 0.5,
    "sigmoid": lambda x, a, b: m.sigmoid(x),
    "softplus": lambda x, a, b: x.maximum(0) + m.log1p(m.decay(-abs(x))),
    "softsign": lambda x, a, b: x / (abs(x) + 1),
    "thresholded_relu": lambda x, a, b: (x > a).select(x, 0),
    "linear": lambda x, a, b: x * a + b,
    "scaled_tanh": lambda x, a, b: m.tanh(x * b) * a,
    "leaky_relu": lambda x, a, b: (x < 0).select(x * a, x),
    "elu": lambda x, a, b: (x < 0).select(m.expm1(x) * a, x),
    "hard_sigmoid": lambda x, a, b: (x * a + b).clamp(0, 1),
    "hard_swish": lambda x, a, b: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    "gelu": lambda x, a, b: m.gelu(x),
    "gelu_tanh": lambda x, a, b: (
        x * m.sigmoid((x * x).multiply_add(0.044715, 1) * x * math.sqrt(8 / math.pi))
    ),
    "is_nan": lambda x, a, b: x.is_nan(),
    "is_infinite": lambda x, a, b: abs(x).equal(math.inf),
    "not": lambda x, a, b: ~x,
}

EXACT = frozenset(
    ["abs", "negate", "sign", "square", "relu", "floor", "ceil", "round", "linear", "leaky_relu"]
) | {"hard_sigmoid", "hard_swish", "is_nan", "is_infinite"}
"""Those that round just as their definitions do, so that quantized layers need no table for them."""


def _quotient(x: Expression, y: Expression) -> Expression:
    """Truncated. Processors trap on a divisor of 0, and on the lowest integer over -1."""
    if x.type.is_float:
        return x / y
    negates = y.equal(-1) if x.type.is_signed else y.literal(False, BOOL)
    return y.equal(0).select(0, negates.select(-x, x // (y.equal(0) | negates).select(1, y)))


def _remainder(x: Expression, y: Expression) -> Expression:
    return m.remainder(x, y) if x.type.is_float else y.equal(0).select(0, x - _quotient(x, y) * y)


def _falls_short(x: Expression, y: Expression) -> Expression:
    """Whether truncating x / y rounded it up."""
    rest = _remainder(x, y)
    return rest.not_equal(0) & ((rest < 0) ^ (y < 0))


def _floor_divide(x: Expression, y: Expression) -> Expression:
    return (x / y).floor() if x.type.is_float else _quotient(x, y) - _falls_short(x, y).cast(x.type)


_ROOTS: dict[float, Callable[[Expression], Expression]] = {
    0.5: Expression.sqrt,
    0.75: lambda x: x.sqrt() * x.sqrt().sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -0.75: lambda x: 1 / (x.sqrt() * x.sqrt().sqrt()),
    -1: lambda x: 1 / x,
}
"""Common exponents, such as local response normalization's, whose powers cost less and are still exact."""


def _power(x: Expression, y: Expression) -> Expression:
    if y.known in (1, 2, 3, 4):
        return math.prod([x] * int(y.known - 1), start=x)
    if x.type.is_float:
        return _ROOTS[y.known](x) if y.known in _ROOTS else m.power(x, y)
    result, square = x.like(1), x
    for bit in range(x.type.bits):
        result, square = (y >> bit & 1).equal(0).select(result, result * square), square * square
    return ((y < 0) & abs(x).not_equal(1)).select(0, result)


def _shift(x: Expression, y: Expression, left: bool) -> Expression:
    within = (y >= 0) & (y < x.type.bits)
    amount = within.select(y, x.type.bits - 1)
    if x.type.is_signed and not left:
        return x >> amount
    return within.select(x << amount if left else x >> amount, 0)


def _ordered(x: Expression) -> Expression:
    return x.cast(Type("u", 8)) if x.type == BOOL else x


BINARY: dict[str, Callable[[Expression, Expression], Expression]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _quotient,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "floor_modulo": lambda x, y: _falls_short(x, y).select(_remainder(x, y) + y, _remainder(x, y)),
    "maximum": Expression.maximum,
    "minimum": Expression.minimum,
    "power": _power,
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "prelu": lambda x, y: (x < 0).select(x * y, x),
    "atan2": m.atan2,
    "equal": Expression.equal,
    "not_equal": Expression.not_equal,
    "less": lambda x, y: _ordered(x) < _ordered(y),
    "less_equal": lambda x, y: _ordered(x) <= _ordered(y),
    "greater": lambda x, y: _ordered(x) > _ordered(y),
    "greater_equal": lambda x, y: _ordered(x) >= _ordered(y),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": lambda x, y: _shift(x, y, left=True),
    "shift_right": lambda x, y: _shift(x, y, left=False),
}


def cast(x: Expression, type: Type) -> Expression:
    """Converts x by the rules of the `Cast` layer."""
    if x.type.is_float or type.is_float:
        x = x.cast(F64 if F64 in (x.type, type) else F32)
    if not x.type.is_float or type.is_float or type == BOOL:
        return x.cast(type)
    low, high = type.limits
    # The greatest integer may be no float, but the one after it is.
    over = x >= high + 1
    return over.select(high, (over | x.is_nan()).select(0, x.maximum(low)).cast(type))
