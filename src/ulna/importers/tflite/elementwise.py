"""Operators that treat each element by itself."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from ulna.core import UNBOUNDED, require
from ulna.core.sizes import shapes_agree
from ulna.graph import Layer, Value
from ulna.importers.ratios import truncated_sizes
from ulna.importers.tflite.operation import Operation, Translator, bounds
from ulna.importers.tflite.spectra import parts
from ulna.layers import Binary, Cast, Clip, Convert, FakeQuantization, Reduce, Reinterpret, Select, Unary
from ulna.layers.functions import ON_BOOLS

_UNARY: dict[str, Layer] = {
    "ABS": Unary("abs"),
    "CEIL": Unary("ceil"),
    "COS": Unary("cos"),
    "ELU": Unary("elu"),
    "EXP": Unary("exp"),
    "FLOOR": Unary("floor"),
    "HARD_SWISH": Unary("hard_swish"),
    "LOG": Unary("log"),
    "LOGICAL_NOT": Unary("not"),
    "LOGISTIC": Unary("sigmoid"),
    "NEG": Unary("negate"),
    "RELU": Clip(0, math.inf),
    "RELU6": Clip(0, 6),
    "RELU_0_TO_1": Clip(0, 1),
    "RELU_N1_TO_1": Clip(-1, 1),
    "ROUND": Unary("round"),
    "RSQRT": Unary("rsqrt"),
    "SIGN": Unary("sign"),
    "SIN": Unary("sin"),
    "SQRT": Unary("sqrt"),
    "SQUARE": Unary("square"),
    "TANH": Unary("tanh"),
}
_BINARY = {
    "ADD": "add",
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "DIV": "divide",
    "EQUAL": "equal",
    "FLOOR_DIV": "floor_divide",
    "FLOOR_MOD": "floor_modulo",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "NOT_EQUAL": "not_equal",
    "POW": "power",
    "PRELU": "prelu",
    "RIGHT_SHIFT": "shift_right",
    "SQUARED_DIFFERENCE": "squared_difference",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_AND": "and",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MULTIPLY": "multiply",
    "STABLEHLO_SHIFT_LEFT": "shift_left",
    "SUB": "subtract",
}
_FUSING_OPTIONS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}


def function_for(x: Value, function: str) -> str:
    """StableHLO does arithmetic on bools."""
    return ON_BOOLS.get(function, function) if x.dtype == np.bool_ else function


def _unary(layer: Layer, op: Operation) -> Value:
    return op.result(layer, op[0])


def _binary(function: str, op: Operation) -> Value:
    fusing = _FUSING_OPTIONS.get(function)
    clamp = bounds(op.options(fusing).activation) if fusing else UNBOUNDED
    return op.result(Binary(function_for(op[0], function), clamp), op[0], op[1])


def _extreme(function: str, op: Operation) -> Value:
    return op.add(Binary(function_for(op[0], function)), op.as_output(op[0]), op.as_output(op[1]))


def _multiply(op: Operation) -> Value:
    if not op.is_complex(0):
        return _binary("multiply", op)
    require(op.options("Mul").activation == "none", "complex numbers cannot have a fused activation")
    x, y = parts(op, 0), parts(op, 1)
    terms = op.binary("multiply", x[0], y[op.imaginary]), op.binary("multiply", x[1], y[not op.imaginary])
    return op.binary("add" if op.imaginary else "subtract", *terms)


def _cast(op: Operation) -> Value:
    output = op.declared()
    if op.imaginary and not op.is_complex(0):
        return op.full(output.with_shape(*op[0].shape))
    if output.dtype.kind == "i" and (sizes := truncated_sizes(op.scope.graph, op[0])) is not None:
        return op.cast(op.scope.graph.sizes(sizes, op[0].shape, np.int64), output.dtype)
    return op.add(Cast(output.dtype, output.quantization), op[0])


def _fake_quantization(op: Operation) -> Value:
    options = op.options("FakeQuant")
    return op.add(FakeQuantization(options.low, options.high, options.bits, options.narrow_range), op[0])


def _add_all(op: Operation) -> Value:
    return reduce(partial(op.add, Binary("add")), op.inputs[1:], op[0])


def _convert(op: Operation) -> Value:
    output = op.declared()
    return op.add(Convert(output.dtype, output.quantization), op[0])


def _select(op: Operation) -> Value:
    """A condition of rank 1 chooses whole rows."""
    condition, x = op[0], op[1]
    if condition.rank == 1 and x.rank > 1:
        condition = op.reshape(condition, *condition.shape, *[1] * (x.rank - 1))
    return op.add(Select(), condition, op.as_output(x), op.as_output(op[2]))


def _bucketize(op: Operation) -> Value:
    """A value's bucket is the number of boundaries that it is not below."""
    x, boundaries = op[0], op.options("Bucketize").boundaries
    require((np.diff(boundaries) >= 0).all(), "its boundaries are not in order")
    column = op.reshape(op.add(Cast(np.float32), x) if x.dtype != np.float64 else x, *x.shape, 1)
    passed = op.add(Unary("not"), op.add(Binary("less"), column, boundaries.astype(column.dtype)))
    return op.add(Reduce("sum", (-1,)), op.add(Cast(np.int32), passed))


def _bitcast(op: Operation) -> Value:
    x, dtype = op[0], op.declared().dtype
    require({x.dtype.kind, dtype.kind} <= set("iuf"), f"it cannot read {x.dtype} as {dtype}")
    bits = op.add(Reinterpret(np.dtype(f"i{x.dtype.itemsize}")), x) if x.dtype.kind == "f" else x
    if dtype.kind == "f":
        return op.add(Reinterpret(dtype), _regrouped(op, bits, np.dtype(f"i{dtype.itemsize}")))
    return _regrouped(op, bits, dtype)


def _regrouped(op: Operation, x: Value, dtype: np.dtype[Any]) -> Value:
    """A wide integer is a last axis of narrow ones, with the least significant first."""
    narrow, wide = sorted((x.dtype, dtype), key=lambda each: each.itemsize)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    if len(shifts) == 1:
        return op.add(Cast(dtype), x)
    if dtype == narrow:
        column = op.reshape(op.add(Cast(wide), x), *x.shape, 1)
        return op.add(Cast(dtype), op.add(Binary("shift_right"), column, shifts))
    require(
        shapes_agree(x.shape[-1:], shifts.shape),
        f"{x.info} needs a last axis of {len(shifts)} to become {dtype}",
    )
    parts = op.add(Cast(wide), op.add(Cast(np.dtype(f"u{narrow.itemsize}")), x))
    return op.add(Reduce("sum", (-1,)), op.add(Binary("shift_left"), parts, shifts))


OPERATORS: dict[str, Translator] = {
    **{kind: partial(_unary, layer) for kind, layer in _UNARY.items()},
    **{kind: partial(_binary, function) for kind, function in _BINARY.items()},
    "ADD_N": _add_all,
    "BITCAST": _bitcast,
    "BUCKETIZE": _bucketize,
    "CAST": _cast,
    "DENSIFY": lambda op: op[0],
    "DEQUANTIZE": _convert,
    "FAKE_QUANT": _fake_quantization,
    "GELU": lambda op: op.result(Unary("gelu_tanh" if op.options("Gelu").approximate else "gelu"), op[0]),
    "LEAKY_RELU": lambda op: op.result(Unary("leaky_relu", op.options("LeakyRelu").alpha), op[0]),
    "MAXIMUM": partial(_extreme, "maximum"),
    "MINIMUM": partial(_extreme, "minimum"),
    "MUL": _multiply,
    "QUANTIZE": _convert,
    "SELECT": _select,
    "SELECT_V2": lambda op: op.add(Select(), op[0], op.as_output(op[1]), op.as_output(op[2])),
}
