import math

import numpy as np

from tests.layers.case import (
    EVERY,
    FEW,
    FLOAT,
    FLOATS,
    INTEGERS,
    NUMBERS,
    QUANTIZED,
    REAL,
    cases,
    constant,
    given,
    indices,
    known,
    plain,
    x,
)
from ulna.core import Quantization
from ulna.layers import Binary, Cast, Clip, Convert, FakeQuantization, Reinterpret, Select, Unary
from ulna.layers.functions import ARITHMETIC, COMPARISONS, UNARY

inf, nan = math.inf, math.nan
SHAPE = (3, 19)
ARM_NN = {
    *("sigmoid", "scaled_tanh", "linear", "relu", "softplus", "leaky_relu", "abs", "sqrt", "square", "elu"),
    *("hard_swish", "gelu", "rsqrt", "floor", "ceil", "exp", "log", "negate", "sin"),
}
DOMAINS = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "reciprocal"), (0.1, 9)),
    **dict.fromkeys(("asin", "acos", "atanh", "log1p"), (-0.95, 0.95)),
    "acosh": (1.1, 9),
    "tan": (-1.4, 1.4),
}
EDGES = given([nan, inf, -inf, 0, 0.5, -0.5, 1.5, 2.5, 100, -100, 1e-20])


def unary(function):
    low, high = DOMAINS.get(function, (-3, 4))
    types = REAL if function in ARM_NN else FLOAT
    return cases(function, Unary(function, 0.7, 0.4), x(*SHAPE, low=low, high=high), types=types)


def arithmetic(function):
    first = x(2, *SHAPE, low=0.2, high=3) if function == "power" else x(2, *SHAPE)
    second = (
        x(*SHAPE, low=0.6, high=3)
        if function in ("divide", "floor_divide", "remainder", "floor_modulo")
        else x(*SHAPE)
    )
    types = {"remainder": FLOAT + INTEGERS, "floor_modulo": FLOAT + INTEGERS, "atan2": (*FEW, "int16")}
    return cases(function, Binary(function), first, second, types=types.get(function, (*REAL, "int32")))


DIVIDENDS, DIVISORS = given([7, -7, 7, -7, 5]), given([2, 2, -2, -2, 0])
BITS = x(*SHAPE, low=-999, high=999)

CASES = [
    *(case for function in UNARY if function != "not" for case in unary(function)),
    *(
        case
        for function in ("exp", "log", "tanh", "sigmoid", "relu", "round", "is_nan", "is_infinite")
        for case in cases(f"{function}-edges", Unary(function), EDGES, types=FLOAT)
    ),
    *cases("abs-integers", Unary("abs"), x(*SHAPE), types=INTEGERS),
    *cases("not", Unary("not"), x(*SHAPE), types=("bool", "int32")),
    *cases("tanh-to-float", Unary("tanh"), x(*SHAPE), types=("int8",), stored_as="float32"),
    *known("scaled-tanh-known", Unary("scaled_tanh", 2, 0.5), given([0, 2]), gives=[0, 1.5231883]),
    *known("gelu-known", Unary("gelu"), given([-1, 1]), gives=[-0.15865525, 0.84134475]),
    *cases("clip", Clip(-1, 2), x(*SHAPE), types=NUMBERS),
    *(case for function in ARITHMETIC for case in arithmetic(function)),
    *cases("add-both-broadcast", Binary("add"), x(2, 1, 5, 1), x(3, 1, 7), types=(*FEW, "int64")),
    *cases("add-scalars", Binary("add"), x(), x(), types=FEW),
    *cases("add-empty", Binary("add"), x(0, 3), x(3), types=FLOAT),
    *cases("add-bounded", Binary("add", (0, 6)), x(*SHAPE), x(*SHAPE), types=FEW),
    *cases("multiply-constant", Binary("multiply"), x(1, 4, 5, 19), constant(19), types=FEW),
    *cases("power-signed", Binary("power"), x(*SHAPE), plain([[2], [3], [0]], "float32"), types=FEW),
    *cases("maximum-nan", Binary("maximum"), EDGES, x(11), types=FLOAT),
    *known("divide-known", Binary("divide"), DIVIDENDS, DIVISORS, gives=[3, -3, -3, 3, 0], types=INTEGERS),
    *known(
        "floor-known", Binary("floor_divide"), DIVIDENDS, DIVISORS, gives=[3, -4, -4, 3, 0], types=INTEGERS
    ),
    *(
        case
        for function in COMPARISONS
        for case in cases(
            function,
            Binary(function),
            given(np.arange(57).reshape(SHAPE) % 5),
            given(np.arange(19) * 2 % 5),
            types=EVERY if function in ("equal", "greater") else REAL,
        )
    ),
    *(
        case
        for function in ("and", "or", "xor")
        for case in cases(function, Binary(function), x(*SHAPE), x(19), types=("bool", "int32"))
    ),
    *cases("shift-left", Binary("shift_left"), BITS, x(19, low=0, high=12), types=("int32",)),
    *cases("shift-right", Binary("shift_right"), BITS, x(19, low=0, high=40), types=("int32",)),
    *cases("select", Select(), x(3, 1, type="bool"), x(*SHAPE), x(19), types=EVERY),
    *cases("dequantize", Convert(np.float32), x(*SHAPE), types=("float16", *QUANTIZED), refit=False),
    *cases("to-float16", Convert(np.float16), x(*SHAPE), types=FEW, refit=False),
    *(
        case
        for type, zero_point in (("uint8", 120), ("int8", -9), ("int16", 0))
        for case in cases(
            f"quantize-to-{type}",
            Convert(type, Quantization(1e-4 if type == "int16" else 0.02, zero_point)),
            x(*SHAPE),
            refit=False,
        )
    ),
    *cases(
        "quantize-by-channel", Convert("int8", Quantization([0.1, 0.02, 0.3], 0, 0)), x(*SHAPE), types=FLOAT
    ),
    *cases("quantize-edges", Convert("int8", Quantization(1, 3)), EDGES, types=FLOAT),
    *cases("cast-to-float", Cast(np.float32), x(*SHAPE), types=("float16", *INTEGERS, "bool")),
    *cases("cast-to-int32", Cast(np.int32), x(*SHAPE), types=(*FLOATS, "int64", "bool")),
    *cases("cast-to-bool", Cast(np.bool_), given([0, 1, -2, 0]), types=FLOAT + INTEGERS),
    *(
        case
        for type in QUANTIZED
        for case in cases("cast-stored", Cast(np.float32), indices(19, high=127, type=type), types=(type,))
    ),
    *known("cast-saturates", Cast(np.int8), given([nan, 1e9, -1e9, -1.9]), gives=[0, 127, -128, -1]),
    *(
        case
        for type, other in (
            ("float32", "int32"),
            ("float16", "int16"),
            ("int32", "float32"),
            ("int64", "uint64"),
            ("float64", "int64"),
            ("uint8", "int8"),
            ("int8", "bool"),
            ("int16", "uint16"),
            ("bool", "uint8"),
        )
        for case in cases("reinterpret", Reinterpret(other), x(*SHAPE, low=0), types=[type], refit=False)
    ),
    *known("reinterpret-known", Reinterpret(np.uint32), given([1, -2]), gives=[0x3F800000, 0xC0000000]),
    *cases("fake-quantization", FakeQuantization(-1.1, 2.3), x(*SHAPE)),
    *known(
        "fake-quantization-known",
        FakeQuantization(-0.1, 63.65),
        given([-0.1, 0.1, 0.26, 63.8]),
        gives=[0, 0, 0.25, 63.75],
    ),
]
