"""Operators that treat each element by itself."""

from tests.importers.tflite.builder import constant, out, x
from tests.importers.tflite.case import (
    ANY,
    BYTES,
    FLAG,
    FLOAT,
    IMAGE,
    INDEX,
    NUMBERS,
    PLAIN,
    PROBABILITIES,
    REAL,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SIGNED,
    UNIT_RANGE,
    WIDE,
    cases,
    saturating,
)

POSITIVE = x(3, 7, low=0.3, high=4)
NEGATIVE = x(2, 1, 7, low=-9, high=-0.5)  # LiteRT's 8-bit DIV overflows on a numerator of 0.
PAIR = [x(2, 1, 5), x(3, 5, low=-1, high=3)]
ALIKE = [x(2, 1, 5), x(3, 5)]
ELEMENTWISE = [
    *(
        case
        for kind in ("CEIL", "COS", "FLOOR", "ROUND", "SIN", "SQUARE")
        for case in cases(kind, FLOAT, [x(3, 7)])
    ),
    *cases("ABS", f"{SIGNED} int32", [x(3, 7)], out(low=0, high=5), steps=1),
    *cases("ELU", "float32 int8", [x(3, 7)], steps=1),
    *cases("EXP", SIGNED, [x(3, 7)], out(low=0, high=55), steps=1),
    *cases("HARD_SWISH", BYTES, [x(3, 7)], out(low=-1, high=4), steps=1),
    *cases("LOG", SIGNED, [POSITIVE], steps=1),
    *cases("LOGICAL_NOT", "bool", [x(3, 7)]),
    *saturating("LOGISTIC", PROBABILITIES),
    *saturating("TANH", UNIT_RANGE),
    *cases("NEG", PLAIN, [x(3, 7)]),
    *cases("RELU", REAL, [x(3, 7)], out(low=0, high=5), steps=1),
    *cases("RELU6", REAL, [x(3, 7, high=9)], out(low=-3, high=9), steps=1),
    *cases("RELU_0_TO_1", BYTES, [x(3, 7)], out(low=-1, high=2), steps=1),
    *cases("RELU_N1_TO_1", BYTES, [x(3, 7)], out(low=-2, high=2), steps=1),
    *cases("RSQRT", SIGNED, [POSITIVE], out(low=0, high=2), steps=1),
    *cases("SQRT", SIGNED, [POSITIVE], out(low=0, high=2), steps=1),
    *cases("SIGN", "float32 int32", [x(3, 7)]),
    *cases("GELU", REAL, [x(3, 7)], options="Gelu", steps=1),
    *cases("GELU", BYTES, [x(3, 7)], options="Gelu", steps=1, approximate=True),
    *cases("LEAKY_RELU", REAL, [x(3, 7)], out(low=-1), "LeakyRelu", 1, alpha=0.3),
    *cases("ADD", NUMBERS, PAIR, WIDE, "Add", 1, fusedActivationFunction=RELU6, potScaleInt16=False),
    *cases("SUB", NUMBERS, PAIR, WIDE, "Sub", 1, fusedActivationFunction=RELU, potScaleInt16=False),
    *cases("MUL", NUMBERS, PAIR, WIDE, "Mul", 1, fusedActivationFunction=RELU_N1_TO_1),
    *cases("DIV", f"{BYTES} int32", [NEGATIVE, x(3, 7, low=1)], WIDE, "Div", 1),
    *cases("FLOOR_DIV", "float32 int32", [x(2, 1, 7, low=-9), x(3, 7, low=1)]),
    *cases("FLOOR_MOD", PLAIN, [x(2, 1, 7, low=-9), x(3, 7, low=-4, high=-1)]),
    *cases("POW", "float32 int32", [POSITIVE, x(7, low=0, high=3)]),
    *cases("ATAN2", FLOAT, [x(3, 7), x(3, 7)]),
    *cases("MAXIMUM", NUMBERS, ALIKE),
    *cases("MINIMUM", NUMBERS, ALIKE),
    *cases("MAXIMUM", "uint8", PAIR, WIDE),
    *cases("PRELU", BYTES, [IMAGE, constant(1, 1, 3, low=-1, high=1)], steps=1),
    *cases("PRELU", "int16", [IMAGE, constant(1, 1, 3, type="int8", low=-1, high=1)], steps=1),
    *cases("SQUARED_DIFFERENCE", "float32 int8 int32", PAIR, out(low=0, high=40), steps=1),
    *(
        case
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
        for case in cases(
            kind, f"{PLAIN} uint8 int8", [x(2, 1, 5, low=-1, high=1), x(3, 5, low=-1, high=1)], FLAG
        )
    ),
    *cases("EQUAL", "bool", ALIKE, FLAG),
    *cases("LOGICAL_AND", "bool", ALIKE),
    *cases("LOGICAL_OR", "bool", ALIKE),
    *cases("BITWISE_XOR", "int32 uint32", [x(2, 1, 5, low=0, high=999), x(3, 5, low=0, high=999)]),
    *cases("RIGHT_SHIFT", "int32", [x(2, 1, 5, low=-999, high=999), x(3, 5, low=0)]),
    *cases("STABLEHLO_ADD", "float32 int32", [x(3, 5), x(3, 5)]),
    *cases("STABLEHLO_MULTIPLY", "float32 int32", [x(3, 5), x(3, 5)]),
    *cases("STABLEHLO_MAXIMUM", "float32 int32", [x(3, 5), x(3, 5)]),
    *cases("STABLEHLO_MINIMUM", "float32 int32", [x(3, 5), x(3, 5)]),
    *cases("STABLEHLO_AND", "int32 bool", [x(3, 5), x(3, 5)]),
    *cases("STABLEHLO_SHIFT_LEFT", "int32", [x(3, 5), x(3, 5, low=0)]),
    *cases("ADD_N", "float32 int32", [x(3, 5)] * 3),
    *cases("SELECT", ANY, [x(3, type="bool"), x(3, 2, 5), x(3, 2, 5)]),
    *cases("SELECT_V2", ANY, [x(3, 1, type="bool"), *ALIKE]),
    *cases("SELECT_V2", "int8", [x(3, 1, type="bool"), *PAIR], WIDE),
    *cases("BUCKETIZE", PLAIN, [x(3, 7)], INDEX, "Bucketize", boundaries=[-1, 0.5, 2]),
    *cases("FAKE_QUANT", FLOAT, [x(3, 7)], None, "FakeQuant", min=-1.1, max=2, numBits=5),
    *cases("QUANTIZE", "uint8 int8 int16", [x(3, 7, type=FLOAT)], out(low=-2), steps=1),
    *cases("QUANTIZE", "uint8 int8 int16", [x(3, 7, type="int8")], out(low=-2), steps=1),
    *cases(
        "QUANTIZE",
        FLOAT,
        [x(3, 2)],
        out("int8", shape=(3, 2), quantization=([0.1, 0.02], [1, -3], 1)),
        steps=1,
    ),
    *cases("DEQUANTIZE", "uint8 int8 int16 float16", [x(3, 7)], out(FLOAT)),
    *cases("DEQUANTIZE", "int8", [x(3, 2, quantization=([0.1, 0.02], [1, -3], 1))], out(FLOAT)),
    *(
        case
        for target in (FLOAT, "float16", "int32", "int64", "uint8", "bool")
        for case in cases(
            "CAST", f"{PLAIN} int16 bool", [x(3, 7, low=0, quantization=())], out(target, quantization=())
        )
    ),
    *cases("BITCAST", "int32", [x(3, 5, low=-1e9, high=1e9)], out("uint32")),
    *cases("BITCAST", "int32", [x(3, 5, low=-1e9, high=1e9)], out("int16", quantization=())),
    *cases("BITCAST", FLOAT, [x(3, 5)], out("uint8", quantization=())),
    *cases("BITCAST", "int32", [x(3, 5, low=1e9, high=1.1e9)], out(FLOAT)),
    *cases("BITCAST", "int16", [x(3, 2, low=-3e4, high=3e4, quantization=())], out("int32")),
]
