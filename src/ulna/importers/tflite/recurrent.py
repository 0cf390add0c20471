"""Recurrent operators. Each updates its states in place, and they carry over between runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import UNBOUNDED, Quantization, TensorInfo, UnsupportedError, frozen, require
from ulna.core.sizes import agree
from ulna.graph import Value
from ulna.importers.builder import filled, require_rank
from ulna.importers.tflite.operation import Operation, Translator, bounds
from ulna.importers.tflite.products import weights_for
from ulna.layers import (
    Clip,
    Concat,
    Convert,
    Convolution,
    FullyConnected,
    Lstm,
    Rnn,
    Splitter,
    Transpose,
    Unary,
)
from ulna.layers.compressed import Compressed
from ulna.layers.lstm import stack_gates
from ulna.layers.recurrent import SIGMOID, TANH


@frozen
class _Direction:
    """One pass over a sequence, and the positions of its weights and states among the operator's inputs."""

    x: Value
    weights: int
    states: int
    time_major: bool = True
    reverse: bool = False
    auxiliary: int | None = None
    """The weights for a second sequence, which `x` has after its own features."""


Pass = Callable[[Operation, Any, _Direction], Value]


def _activation(name: str) -> Unary | Clip:
    return TANH if name == "tanh" else Clip(*bounds(name))


def _store(op: Operation, position: int, state: Value) -> None:
    index = int(op.table.inputs[position])
    if index in op.subgraph.variables:
        op.scope.tensors[op.subgraph.variables[index]] = op.reshape(
            op.relabel(state, op[position].info), *op[position].shape
        )


def _state(op: Operation, way: _Direction, number: int) -> Value:
    require_rank(way.x, 3)
    state, batch = op[way.states + number], way.x.shape[way.time_major]
    return state if state.rank == 2 and agree(batch, state.shape[0]) else op.reshape(state, batch, -1)


def _input_weights(op: Operation, way: _Direction, gate: int) -> Value:
    weights = weights_for(op, way.x.info, op[way.weights + gate])
    if way.auxiliary is None:
        return weights
    more = weights_for(op, way.x.info, op[way.auxiliary + gate])
    return op.add(Concat(1), _real(op, weights), _real(op, more))


def _real(op: Operation, weights: Value) -> Value:
    """Hybrid ones stay bytes, and are decoded in each run."""
    if weights.constant is None or not weights.info.quantization or weights.dtype.itemsize > 1:
        return op.add(Convert(), weights)
    decompress, parts = Compressed.of_quantized(weights)
    return op.add(decompress, *parts)


def _rnn(op: Operation, options: Any, way: _Direction) -> Value:
    layer = Rnn(_activation(options.activation), reverse=way.reverse, time_major=way.time_major)
    recurrent, bias = weights_for(op, way.x.info, op[way.weights + 1]), op[way.weights + 2]
    y, hidden = op.add_many(layer, way.x, _state(op, way, 0), _input_weights(op, way, 0), recurrent, bias)
    _store(op, way.states, hidden)
    return y


def _lstm(op: Operation, options: Any, way: _Direction, diagonal: bool = False) -> Value:
    """One direction of an LSTM.

    Its weights come in this order: for the input, the state and the peepholes, the biases, then the projection.
    """

    def given(offset: int) -> Value | None:
        value = op.optional(way.weights + offset)
        return weights_for(op, way.x.info, value) if value and value.info.size else None

    def stacked(first: int, last: int) -> Value:
        """A coupled input gate has no tensors, and it comes first."""
        gates = [weights_for(op, way.x.info, op[way.weights + i]) for i in range(first + coupled, last)]
        return stack_gates(op.scope.graph, gates)

    hidden, cell, coupled = _state(op, way, 0), _state(op, way, 1), given(0) is None
    normalized = len(op.table.inputs) == 24 and given(20) is not None
    weights = stack_gates(op.scope.graph, [_input_weights(op, way, gate) for gate in range(coupled, 4)])
    operands = [weights, stacked(4, 8), stacked(11, 15), *([stacked(8, 11)] if given(9) else [])]
    if projection := given(15):
        operands += [projection, given(16) or filled(TensorInfo(hidden.shape[1:], operands[2].dtype))]
    activation = _activation(options.activation)
    layer = Lstm(
        (SIGMOID, activation, activation),
        derived="input" if coupled else None,
        peephole=given(9) is not None,
        projection=projection is not None,
        normalized=normalized,
        diagonal=diagonal,
        cell_clip=options.cell_clip,
        projection_clip=options.projection_clip,
        reverse=way.reverse,
        time_major=way.time_major,
    )
    layer = _with_intermediates(op, layer) if way.x.info.quantization else layer
    y, *states = op.add_many(
        layer, way.x, hidden, cell, *operands, *([stacked(19, 23)] if normalized else [])
    )
    for number, state in enumerate(states):
        _store(op, way.states + number, state)
    return y


def _with_intermediates(op: Operation, layer: Lstm) -> Lstm:
    """The integer form keeps its inner scales in tensors that hold nothing: four gates, then the output."""
    inner = [op.subgraph.info(index).quantization for index in op.table.intermediates.tolist()]
    if len(inner) != 5:
        raise UnsupportedError(
            f"it has {len(inner)} intermediates; Ulna takes the form with 16-bit gates and 5"
        )
    gates = inner[bool(layer.derived) : 4] if layer.normalized else []
    scales = tuple(gate.scale for gate in gates if gate)
    hidden = inner[4]
    if hidden and layer.projection:  # LiteRT negates this zero point, which moves where the output saturates.
        hidden = Quantization(hidden.scale, min(-hidden.zero_point, 127))
    return replace(layer, gate_scales=scales, hidden_quantization=hidden)


def _one_step(op: Operation, run: Pass, options: Any, states: int) -> Value:
    x = op[0]
    require_rank(x, 2, 3)
    y = run(op, options, _Direction(op.reshape(x, *(1, *x.shape)[-3:]), 1, states))
    return op.reshape(y, *x.shape[:-1], y.shape[-1])


def _lstm_step(op: Operation) -> Value | Sequence[Value]:
    options = op.options("LSTM")
    return _basic_lstm(op, options) if options.basic_kernel else _one_step(op, _lstm, options, 18)


def _basic_lstm(op: Operation, options: Any) -> Sequence[Value]:
    """The oldest form: one matrix for all the gates, and its two scratch tensors as outputs."""
    if options.activation != "tanh" or options.cell_clip or options.projection_clip:
        raise UnsupportedError("its basic kernel has tanh as the activation, and no clipping")
    joined = op.result(Concat(-1), op[0], op[1], like=op.declared(2))
    sums = op.result(FullyConnected(), joined, op[2], op[3], like=op.declared(3))
    quarters = Splitter.along(sums.shape, -1, [sums.shape[-1] // 4] * 4)
    admit, candidate, keep, emit = op.add_many(quarters, op.add(Convert(), sums))
    kept = op.binary("multiply", op.add(SIGMOID, keep), op.add(Convert(), op[4]))
    cell = op.binary("add", kept, op.binary("multiply", op.add(SIGMOID, admit), op.add(TANH, candidate)))
    hidden = op.binary("multiply", op.add(SIGMOID, emit), op.add(TANH, cell))
    states = [op.result(Convert(), state, like=op.declared(i)) for i, state in enumerate((hidden, cell))]
    _store(op, 1, states[0])
    _store(op, 4, states[1])
    return *states, joined, sums


def _lstm_sequence(op: Operation) -> Value:
    options = op.options("UnidirectionalSequenceLSTM")
    return _lstm(op, options, _Direction(op[0], 1, 18, options.time_major), options.diagonal_recurrence)


def _rnn_sequence(op: Operation) -> Value:
    options = op.options("SequenceRNN")
    return _rnn(op, options, _Direction(op[0], 1, 4, options.time_major))


def _both_ways(
    op: Operation, run: Pass, options: Any, layouts: Sequence[tuple[int, int, int]], second: int
) -> Sequence[Value]:
    """A second sequence goes to both directions if it has weights, and else is the backward one's input."""
    other = op.optional(second)
    other = other if other and other.info.size else None
    linked = other and (last := op.optional(len(op.table.inputs) - 1)) and last.info.size
    sequences = [op.add(Concat(-1), op[0], op[second])] * 2 if linked else [op[0], other or op[0]]
    outputs = [
        run(
            op, options, _Direction(x, weights, states, options.time_major, reverse, more if linked else None)
        )
        for x, (weights, states, more), reverse in zip(sequences, layouts, (False, True), strict=True)
    ]
    return [op.add(Concat(-1), *outputs)] if options.merge_outputs else outputs


def _svdf(op: Operation) -> Value:
    """Each unit has `rank` features, whose recent values are filtered over time: a depthwise convolution."""
    options, x, state = op.options("SVDF"), op[0], op[4]
    features, filters = (weights_for(op, x.info, op[position]) for position in (1, 2))
    require_rank(x, 2)
    require_rank(filters, 2)
    (count, memory), batch, rank = filters.shape, x.shape[0], options.rank
    require(rank > 0 and count % rank == 0, f"its {count} filters do not divide by the rank of {rank}")
    newest = op.reshape(op.result(FullyConnected(), x, features, like=state.info), batch, count, 1)
    older = op.index(op.reshape(state, batch, count, memory), np.s_[..., 1:])
    history = op.add(Concat(-1), older, newest)
    _store(op, 4, history)
    units, bias = count // rank, op.optional(3)
    # LiteRT's integer kernel leaves the activation to the output's range.
    fused = UNBOUNDED if x.info.quantization or options.activation == "tanh" else bounds(options.activation)
    y = op.result(
        Convolution(groups=units, bounds=fused),
        op.add(Transpose((0, 2, 3, 1)), op.reshape(history, batch, units, rank, memory)),
        op.reshape(filters, units, rank, memory, 1),
        *([bias] if bias else []),
    )
    return op.reshape(op.add(TANH, y) if options.activation == "tanh" else y, batch, units)


OPERATORS: dict[str, Translator] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _both_ways(
        op, _lstm, op.options("BidirectionalSequenceLSTM"), [(1, 35, 40), (18, 37, 44)], 39
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda op: _both_ways(
        op, _rnn, op.options("BidirectionalSequenceRNN"), [(1, 4, 10), (5, 8, 11)], 9
    ),
    "LSTM": _lstm_step,
    "RNN": lambda op: _one_step(op, _rnn, op.options("RNN"), 4),
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm_sequence,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn_sequence,
}
