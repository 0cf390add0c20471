"""Operators that treat each element by itself."""

from functools import partial, reduce
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import arithmetic_type, is_float
from ulna.graph.nodes import producer
from ulna.importers.onnx.call import Call, Table, choose, support
from ulna.importers.onnx.elements import element_type, finite_range
from ulna.importers.onnx.tensor import Tensor

_SAME_NAME = (
    *("Abs", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Log1p", "Erf", "Not"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Relu", "Sigmoid", "Softplus", "Softsign"),
)
_UNARY = {
    "Neg": "negate",
    "BitwiseNot": "not",
    "IsNaN": "is_nan",
    "HardSwish": "hard_swish",
    **{name: name.lower() for name in _SAME_NAME},
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "PRelu": "prelu",
}
_POWERS = {
    1.0: lambda x: x,
    2.0: lambda x: x.unary("square"),
    3.0: lambda x: x.unary("square") * x,
    0.5: lambda x: x.unary("sqrt"),
    -0.5: lambda x: x.unary("rsqrt"),
    -1.0: lambda x: x.unary("reciprocal"),
}


def unary(function: str, call: Call, x: Tensor) -> Tensor:
    return x.unary(function)


def arctangent(call: Call, ratio: Tensor) -> Tensor:
    """PyTorch spells atan2 as Atan(y / x) and a choice of quadrant, and leaves out that it is 0 at the origin.

    Speech models take the phases of a spectrum so. Ulna's transform is exact enough for a quiet bin to be just 0.
    """
    angle, node = ratio.unary("atan"), producer(ratio.graph, ratio.value)
    if not (
        node
        and node.layer == layers.Binary("divide")
        and any(x.kind == "Where" for x in call.readers(0) or ())
    ):
        return angle
    y, x = (Tensor(ratio.graph, value) for value in node.inputs)
    return angle.where(y.binary("not_equal", 0).binary("or", x.binary("not_equal", 0)), 0)


def binary(function: str, call: Call, x: Tensor, y: Tensor) -> Tensor:
    return x.binary(function, y)


def variadic(function: str, call: Call, first: Tensor, *others: Tensor) -> Tensor:
    return reduce(lambda x, y: x.binary(function, y), others, first)


def mean(call: Call, first: Tensor, *others: Tensor) -> Tensor:
    return variadic("add", call, first, *others) / (1 + len(others))


def modulo(call: Call, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return x.binary("remainder" if fmod else "floor_modulo", y)


def bit_shift(call: Call, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return x.binary(choose("direction", direction, {"LEFT": "shift_left", "RIGHT": "shift_right"}), y)


def _real_power(x: Tensor, y: Tensor) -> Tensor:
    """A large odd integer is even as a float, so the integer itself decides the result's sign."""
    result = x.binary("power", y.cast(x.dtype))
    if is_float(y.dtype) or (y.is_constant and (np.abs(y.array) <= 2**24).all()):
        return result
    is_negative = x + x.unary("reciprocal") < 0  # This holds for -0 too.
    is_odd = y.binary("and", 1).binary("equal", 1)
    return (-result.unary("abs")).where(is_negative.binary("and", is_odd), result)


def power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        plain = y.is_constant and y.size == 1 and y.rank <= x.rank and _POWERS.get(float(y.array.item()))
        if plain:
            return plain(x)
        # The base's type may be too narrow for the exponent, or even to tell whether that is odd.
        working = x.dtype if x.dtype == y.dtype else arithmetic_type(x.dtype, y.dtype)
        return _real_power(x.cast(working), y).cast(x.dtype)
    if not is_float(y.dtype):
        return x.binary("power", y.cast(x.dtype))
    # A float cannot hold every large integer, so whole exponents stay integers.
    whole = y.binary("equal", y.unary("floor"))
    return x.binary("power", y.cast(x.dtype)).where(whole, x.cast(y.dtype).binary("power", y).cast(x.dtype))


def clip(
    call: Call, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    """A bound that is left out is the type's last finite value, so infinities are clipped too."""
    first, last = finite_range(x.dtype)
    bounds = first if min is None else min, last if max is None else max
    if all(not isinstance(bound, Tensor) or (bound.is_constant and bound.size == 1) for bound in bounds):
        low, high = (bound.array.item() if isinstance(bound, Tensor) else bound for bound in bounds)
        if low <= high:
            return x.clip(low, high)
    return x.binary("maximum", x.like(bounds[0]).reshape()).binary("minimum", x.like(bounds[1]).reshape())


def where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return x.where(condition, y)


def is_infinite(call: Call, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    infinite = x.unary("is_infinite")
    infinite = infinite if detect_negative else infinite & (x > 0)
    return infinite if detect_positive else infinite & (x < 0)


def exp_minus_one(call: Call, x: Tensor) -> Tensor:
    wide = widened(x)
    return ((wide * 0.5).unary("tanh") * (wide.unary("exp") + 1)).cast(x.dtype)


def widened(x: Tensor) -> Tensor:
    """In float32 at least, for a formula whose steps would lose too much in a narrower type."""
    return x if x.dtype == np.float64 else x.cast(np.float32)


def leaky_relu(call: Call, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.unary("leaky_relu", alpha)


def elu(call: Call, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.unary("elu", alpha)


def thresholded_relu(call: Call, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.unary("thresholded_relu", alpha)


def selu(call: Call, x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return (widened(x).unary("elu", alpha) * gamma).cast(x.dtype)


def hard_sigmoid(call: Call, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.unary("hard_sigmoid", alpha, beta)


def gelu(call: Call, x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.unary(choose("approximation", approximate, {"none": "gelu", "tanh": "gelu_tanh"}))


def biased(function: str, call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return (x if bias is None else x + bias).unary(function)


def quick_gelu(call: Call, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).unary("sigmoid")


def converted(x: Tensor, dtype: np.dtype[Any], saturate: int = 1) -> Tensor:
    if x.dtype == dtype:
        return x
    support(np.object_ not in (x.dtype, dtype), "Ulna does not convert between numbers and strings")
    support("e8m0" not in dtype.name, "Ulna does not round to float8e8m0")
    if saturate and dtype.name.startswith("float8"):
        x = widened(x).clip(*finite_range(dtype))
    return x.cast(dtype)


def cast(call: Call, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`round_mode` concerns only float8e8m0."""
    return converted(x, element_type(to), saturate)


def cast_like(call: Call, x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, target.dtype, saturate)


def bit_cast(call: Call, x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    wraps = {x.dtype.kind, dtype.kind} <= {"i", "u"} and x.dtype.itemsize == dtype.itemsize
    return x.cast(dtype) if wraps else x.apply(layers.Reinterpret(dtype))


OPERATORS: Table = {
    **{name: partial(unary, function) for name, function in _UNARY.items()},
    **{name: partial(binary, function) for name, function in _BINARY.items()},
    "Sum": partial(variadic, "add"),
    "Max": partial(variadic, "maximum"),
    "Min": partial(variadic, "minimum"),
    "Mean": mean,
    "Mod": modulo,
    "BitShift": bit_shift,
    "Pow": power,
    "Clip": clip,
    "Where": where,
    "IsInf": is_infinite,
    "Expm1": exp_minus_one,
    "LeakyRelu": leaky_relu,
    "Elu": elu,
    "Atan": arctangent,
    "ThresholdedRelu": thresholded_relu,
    "Selu": selu,
    "HardSigmoid": hard_sigmoid,
    "Gelu": gelu,
    "Cast": cast,
    "BitCast": bit_cast,
    "CastLike": cast_like,
    "com.microsoft.Gelu": partial(unary, "gelu"),
    "com.microsoft.BiasGelu": partial(biased, "gelu"),
    "com.microsoft.FastGelu": partial(biased, "gelu_tanh"),
    "com.microsoft.QuickGelu": quick_gelu,
}
