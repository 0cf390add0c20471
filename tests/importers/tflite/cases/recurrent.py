"""Operators whose states carry over between runs."""

from dataclasses import replace

from tests.importers.tflite.builder import constant, out, state, x
from tests.importers.tflite.case import FLOAT, RELU, RELU6, TANH, WIDE, bias, cases, exactly, weights


def lstm_weights(features, outputs, units, coupled=False, peephole=False, projection=False, diagonal=False):
    """The seventeen inputs of one direction."""

    def gates(tensor, count=4):
        return [None if coupled else tensor, *[tensor] * (count - 1)]

    return [
        *gates(weights(units, features)),
        *gates(weights(units) if diagonal else weights(units, outputs)),
        *(gates(weights(units), 3) if peephole else [None] * 3),
        *gates(bias(units)),
        *([weights(outputs, units), bias(outputs)] if projection else [None] * 2),
    ]


def lstm(kind, types, signal, batch, normalized=False, traits=(), projected=4, **fields):
    traits = dict.fromkeys(traits, True)
    outputs = projected if "projection" in traits else 7
    norms = [None if "coupled" in traits else bias(7), *[bias(7)] * 3] if normalized else [None] * 4
    inputs = [signal, *lstm_weights(5, outputs, 7, **traits), state(batch, outputs), state(batch, 7), *norms]
    options = "LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM"
    return cases(kind, types, inputs, None, options, **{"fusedActivationFunction": TANH, **fields})


def integer_lstm(kind, signal, normalized, traits):
    """The same as the float case, with each tensor in the type that the converter gives it."""
    # LiteRT's integer peephole counts the projection's outputs in place of the units, so they have to be as many.
    [case] = lstm(kind, "int8", signal, 2, normalized, traits, 7 if "peephole" in traits else 4, cellClip=3)
    inputs = list(case.inputs)
    for positions, type, scale in (
        ((9, 10, 11), "int16", 2**-15),
        ((12, 13, 14, 15), "int32", 2**-24 if normalized else 1e-4),
        ((17,), "int32", 1e-4),
        ((19,), "int16", 2**-12),
        ((20, 21, 22, 23), "int16", 2**-14),
    ):
        for position in (position for position in positions if inputs[position]):
            inputs[position] = replace(inputs[position], type=type, quantization=([scale], [0], 0))
    inner = [exactly(2**-11, 0, "int16")] * 4 + [out("int8", -0.1 if traits else -1, 1.1)]
    inputs[18] = replace(inputs[18], low=-1, high=1.1)
    fields = {**case.fields, "intermediates": inner}
    return replace(case, inputs=inputs, outputs=[out(low=-1, high=1.1)], fields=fields)


def rnn_weights(features):
    return [weights(7, features), weights(7, 7), bias(7), state(2, 7)]


BOTH, FULL = "float32 hybrid", ("peephole", "projection")
SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
RECURRENT = [
    *lstm("LSTM", BOTH, x(2, 5), 2, True, FULL, cellClip=0.8, projClip=0.3),
    *lstm("LSTM", FLOAT, x(2, 5), 2, traits=["coupled"], fusedActivationFunction=RELU6),
    *lstm(SEQUENCE, BOTH, x(2, 3, 5), 2),
    *lstm(SEQUENCE, FLOAT, x(3, 2, 5), 2, True, ["coupled", *FULL], timeMajor=True),
    *lstm(SEQUENCE, FLOAT, x(2, 3, 5), 2, traits=["diagonal"], diagonalRecurrentTensors=True),
    integer_lstm(SEQUENCE, x(2, 3, 5), False, ()),
    integer_lstm("LSTM", x(2, 5), True, FULL),
    *cases(
        "LSTM",
        FLOAT,
        [x(2, 5), state(2, 7), weights(28, 12), bias(28), state(2, 7)],
        [out()] * 4,
        "LSTM",
        fusedActivationFunction=TANH,
        kernelType=1,
    ),
    *(
        case
        for extra, outputs, fields in (
            ([None] * 9, [out()], {"mergeOutputs": True}),
            ([x(2, 2, 5), *[None] * 8], [out()] * 2, {"timeMajor": False}),
            ([x(2, 2, 3), *[weights(7, 3)] * 8], [out()] * 2, {}),
        )
        for case in cases(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            FLOAT,
            [x(2, 2, 5), *lstm_weights(5, 7, 7, peephole=True) * 2, *[state(2, 7)] * 4, *extra],
            outputs,
            "BidirectionalSequenceLSTM",
            fusedActivationFunction=TANH,
            **fields,
        )
    ),
    *cases("RNN", BOTH, [x(2, 5), *rnn_weights(5)], None, "RNN", fusedActivationFunction=RELU),
    *cases(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        BOTH,
        [x(2, 3, 5), *rnn_weights(5)],
        None,
        "SequenceRNN",
        fusedActivationFunction=TANH,
    ),
    *cases(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        FLOAT,
        [x(3, 2, 5), *rnn_weights(5) * 2, x(3, 2, 5), weights(7, 5), weights(7, 5)],
        None,
        "BidirectionalSequenceRNN",
        fusedActivationFunction=TANH,
        timeMajor=True,
        mergeOutputs=True,
    ),
    *cases(
        "SVDF",
        BOTH,
        [x(2, 5), weights(6, 5), weights(6, 4), bias(3), state(2, 24)],
        None,
        "SVDF",
        rank=2,
        fusedActivationFunction=RELU,
    ),
    *cases(
        "SVDF",
        "int8",
        [
            x(2, 5),
            weights(6, 5),
            constant(6, 4, type="int16", low=-1, high=1),
            constant(3, type="int32", low=-1, high=1, quantization=([8 / 32767**2], [0], 0)),
            state(2, 24, type="int16", high=8),
        ],
        WIDE,
        "SVDF",
        1,
        rank=2,
        fusedActivationFunction=RELU,
    ),
]
