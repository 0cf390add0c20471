"""The four LSTM layers. Their states are inputs and outputs like any other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.core import Quantization, UnsupportedError
from ulna.graph import Layer, Value
from ulna.importers.armnn.operation import Operation, Translator
from ulna.importers.builder import require_rank
from ulna.layers import Clip, Convert, Fill, Lstm, Unary, stack_gates
from ulna.layers.recurrent import SIGMOID, TANH

_ACTIVATIONS: dict[int, Layer] = {
    0: Unary("linear"),
    1: Clip(0),
    2: Clip(-1, 1),
    3: Clip(0, 6),
    4: TANH,
    6: SIGMOID,
}
"""By Android's numbers."""


def _configured(op: Operation, layer: Lstm) -> Lstm:
    options = op.options
    return replace(
        layer,
        derived="input" if options.cifg_enabled else None,
        peephole=options.peephole_enabled,
        projection=options.projection_enabled,
        normalized=options.layer_norm_enabled,
    )


def _described(op: Operation) -> Lstm:
    """The layer of an LstmDescriptor."""
    options = op.options
    if not (activation := _ACTIVATIONS.get(options.activation_func)):
        raise UnsupportedError(
            f"its activation is {options.activation_func}, not one of {list(_ACTIVATIONS)}"
        )
    activations = (SIGMOID, activation, activation)
    clips = (options.clipping_thres_cell, options.clipping_thres_proj)
    return _configured(op, Lstm(activations, cell_clip=clips[0], projection_clip=clips[1]))


def _with_scales(op: Operation, layer: Lstm) -> Lstm:
    """The integer form's inner scales, which a file's sequence descriptor lacks."""
    options = op.options
    if not getattr(options, "hidden_state_scale", 0):
        return layer
    return replace(
        layer,
        gate_scales=tuple(getattr(options, f"{gate}_intermediate_scale") for gate in layer.gates),
        hidden_quantization=Quantization(options.hidden_state_scale, options.hidden_state_zero_point),
    )


def _run(op: Operation, layer: Lstm, x: Value, hidden: Value, cell: Value) -> tuple[Value, ...]:
    """Gives the sequence, and the last hidden and cell states."""

    def stacked(pattern: str, without: str = "") -> Value:
        names = (pattern.format(gate).replace("cell_gate", "cell") for gate in layer.gates if gate != without)
        return stack_gates(op.scope.graph, list(map(op.held, names)))

    require_rank(hidden, 2, what="the output state")
    operands = [stacked("input_to_{}_weights"), stacked("recurrent_to_{}_weights"), stacked("{}_gate_bias")]
    if layer.peephole:
        operands.append(stacked("cell_to_{}_weights", without="cell"))
    if layer.projection:
        biased = "projection_bias" in op.record.constants
        bias = op.held("projection_bias") if biased else op.add(Fill(hidden.shape[1:], 0, operands[2].dtype))
        operands += [op.held("projection_weights"), bias]
    if layer.normalized:
        operands.append(stacked("{}_layer_norm_weights"))
    return op.add_many(layer, x, hidden, cell, *operands)


def _step(op: Operation, layer: Lstm, x: Value, hidden: Value, cell: Value) -> tuple[Value, ...]:
    """Gives the next hidden and cell states."""
    require_rank(x, 2)
    return _run(op, layer, op.reshape(x, 1, *x.shape), hidden, cell)[1:]


def _lstm(op: Operation) -> Sequence[Value]:
    """On quantized tensors it computes in float32. The first output is Arm NN's scratch space."""
    layer, x = _described(op), op[0]
    inputs = (op.add(Convert(), op[i]) if op[i].info.quantization else op[i] for i in range(3))
    hidden, cell = _step(op, layer, *inputs)
    results = [
        op.add(Fill((cell.shape[0], cell.shape[1] * len(layer.gates)), 0, cell.dtype)),
        hidden,
        cell,
        hidden,
    ]
    if not x.info.quantization:
        return results
    quantizations = (op.quantization(x, number) or x.info.quantization for number in range(4))
    return [op.add(Convert(x.dtype, own), y) for own, y in zip(quantizations, results, strict=True)]


def _sequence(op: Operation) -> Sequence[Value]:
    """Until 22.05 it gave only the sequence."""
    layer = replace(_described(op), time_major=op.options.time_major)
    y, hidden, cell = _run(
        op, _with_scales(op, layer) if op[0].dtype == np.int8 else layer, op[0], op[1], op[2]
    )
    return [y] if len(op.record.outputs) == 1 else [hidden, cell, y]


def _q_lstm(op: Operation) -> Sequence[Value]:
    layer = _configured(op, Lstm(cell_clip=op.options.cell_clip, projection_clip=op.options.projection_clip))
    hidden, cell = _step(op, _with_scales(op, layer), op[0], op[1], op[2])
    return hidden, cell, hidden


LAYERS: dict[str, Translator] = {
    "Lstm": _lstm,
    "QLstm": _q_lstm,
    "QuantizedLstm": lambda op: _step(op, Lstm(), op[0], op[2], op[1])[::-1],
    "UnidirectionalSequenceLstm": _sequence,
}
