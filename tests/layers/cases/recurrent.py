from tests.layers.case import (
    FLOAT,
    FLOATS,
    HYBRID,
    QUANTIZED,
    cases,
    constant,
    given,
    known,
    plain,
    weights,
    x,
)
from ulna.core import Quantization
from ulna.layers import Clip, Gru, Lstm, Rnn, Unary

TIME, BATCH, FEATURES, UNITS = 3, 2, 5, 7
LENGTHS = plain([1, 3])
STEPS = {
    "uint8": Quantization(1 / 128, 128),
    "int8": Quantization(1 / 128, -3),
    "int16": Quantization(2**-15),
}


def sequence(layer):
    return x(*((TIME, BATCH) if layer.time_major else (BATCH, TIME)), FEATURES, low=-1, high=1)


def state(size, **traits):
    return x(BATCH, size, low=-0.9, high=0.9, **traits)


def lstm(name, types, **fields):
    """Quantized types take the integer form, with each operand stored as a converter stores it."""
    made = []
    for type in types:
        integer, outputs = type in QUANTIZED, 4 if fields.get("projection") else UNITS
        scales = (2**-11,) * (4 - bool(fields.get("derived")))
        layer = Lstm(**fields, gate_scales=scales if integer else ())
        tensors = [sequence(layer), state(outputs), state(UNITS)]
        if integer:
            tensors[1] = state(outputs, type=type, quantization=STEPS[type])
            tensors[2] = state(UNITS, type="int16", quantization=Quantization(2**-12))
        for operand, shape in layer.shapes(FEATURES, outputs, UNITS).items():
            if len(shape) == 2:
                tensors.append(weights(*shape, axis=0))
            elif not integer:
                tensors.append(constant(*shape, low=-1, high=1))
            elif operand.endswith("bias"):
                tensors.append(constant(*shape, low=-9000, high=9000, type="int32"))
            else:
                tensors.append(
                    constant(*shape, low=-1, high=1, type="int16", quantization=Quantization(2**-14))
                )
        made += cases(f"lstm{name}", layer, *tensors, *[LENGTHS] * layer.masked, types=[type], refit=False)
    return made


def simple(name, layer, gates, types=FLOAT):
    rows = gates * UNITS
    biases = [constant(rows, low=-1, high=1)] * (1 + (gates > 1))
    operands = [weights(rows, FEATURES), weights(rows, UNITS), *biases, *[LENGTHS] * layer.masked]
    return cases(name, layer, sequence(layer), state(UNITS), *operands, types=types)


ALL = FLOATS + HYBRID + QUANTIZED
FULL = {"peephole": True, "projection": True, "normalized": True, "cell_clip": 0.8, "projection_clip": 0.3}
HARD = Unary("hard_sigmoid", 0.2, 0.5), Clip(0, 6), Unary("relu")
ONES = [given(values) for values in ([[[1]], [[2]]], [[1]])]
LINEAR = Unary("linear")

CASES = [
    *lstm("", ALL),
    *lstm("-everything", ALL, derived="input", time_major=False, **FULL),
    *lstm("-peephole", ("float32", "int8"), peephole=True, reverse=True),
    *lstm("-diagonal", FLOAT, diagonal=True, peephole=True),
    *lstm("-masked", ("float32", "int8"), masked=True, reverse=True),
    *lstm("-activations", FLOAT, activations=HARD, derived="forget", gate_clip=0.7),
    *cases(
        "lstm-several-panels",
        Lstm(),
        x(5, 3, 9),
        *[x(3, 37, low=-1, high=1)] * 2,
        weights(148, 9),
        weights(148, 37, low=-0.2, high=0.2),
        constant(148, low=-1, high=1),
        types=FLOAT,
    ),
    *cases(
        "gru-several-blocks",
        Gru(),
        x(3, 8, 2),
        x(8, 5),
        weights(15, 2),
        weights(15, 5),
        *[constant(15)] * 2,
        types=FLOAT,
    ),
    *cases("lstm-fed", Lstm(), x(2, 1, 3), x(1, 2), x(1, 2), x(8, 3), x(8, 2), x(8), types=FLOAT),
    *known(
        "lstm-known",
        Lstm((LINEAR,) * 3),
        *ONES,
        *map(given, ([[1]], [[1], [2], [3], [4]], [[0], [0], [1], [0]], [0, 0, 0, -3])),
        gives=([[[6]], [[240]]], [[240]], [[48]]),
    ),
    *simple("gru", Gru(), 3, FLOATS + HYBRID),
    *simple("gru-linear-first", Gru(linear_before_reset=True, time_major=False, masked=True), 3),
    *simple("rnn", Rnn(), 1, FLOATS + HYBRID),
    *simple("rnn-reverse", Rnn(Unary("relu"), reverse=True, gate_clip=0.5), 1),
    *known(
        "rnn-known", Rnn(LINEAR), *ONES, *map(given, ([[2]], [[3]], [1])), gives=([[[6]], [[23]]], [[23]])
    ),
]
