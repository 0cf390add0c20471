"""RNN, GRU and LSTM, as one layer for each direction."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any

from ulna import layers
from ulna.core import frozen, require
from ulna.graph import Layer
from ulna.importers.onnx.call import Call, Table, choose
from ulna.importers.onnx.integer import product_to_float
from ulna.importers.onnx.model import Floats, Strings
from ulna.importers.onnx.quantization import dequantize, dynamic_quantize
from ulna.importers.onnx.tensor import Tensor, concat, stack

# Each one's function, and the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, Floats]] = {
    "relu": ("relu", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "affine": ("linear", (1.0, 0.0)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "softsign": ("softsign", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "elu": ("elu", (1.0,)),
}
_LSTM_FUNCTIONS = "sigmoid", "tanh", "tanh"


@frozen
class Recurrence:
    """The attributes that all three share."""

    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    activations: Strings = ()
    clip: float = 0.0
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0

    def functions(self, defaults: Strings, directions: int) -> list[layers.Unary]:
        """Each activation takes the next alpha and beta, if it has a use for them."""
        given, functions = (iter(self.activation_alpha), iter(self.activation_beta)), []
        for name in self.activations or defaults * directions:
            function, usual = choose("activation", name.lower(), _ACTIVATIONS)
            functions.append(layers.Unary(function, *map(next, given, usual)))
        require(
            len(functions) >= len(defaults) * directions, f"the activations {self.activations} are too few"
        )
        return functions

    def run(
        self,
        layer: Callable[..., Layer],
        defaults: Strings,
        x: Tensor,
        lengths: Tensor | None,
        states: Sequence[Tensor | None],
        parameters: Sequence[Tensor | list[Tensor]],
        driven: bool = False,
    ) -> tuple[Tensor, ...]:
        """`parameters` have a row for each direction, and the recurrent weights are the second.

        If `driven`, the first are not weights but their products with x.
        """
        ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        reversals, units = choose("direction", self.direction, ways), parameters[1][0].shape[1]
        require(self.hidden_size in (0, units), f"its weights have {units} units, not {self.hidden_size}")
        functions, count = self.functions(defaults, len(reversals)), len(defaults)
        batch, first = x.shape[0 if self.layout else 1], int(bool(self.layout))
        results = []
        for way, reverse in enumerate(reversals):
            options: dict[str, Any] = {
                "reverse": reverse,
                "time_major": not self.layout,
                "gate_clip": self.clip,
            }
            one_way = layer(tuple(functions[way * count :][:count]), masked=lengths is not None, **options)
            initial = (
                x.full((batch, units)) if state is None else state.part(first, way) for state in states
            )
            own = [p[way] for p in parameters]
            results.append((own.pop(0) if driven else x).apply_many(one_way, *initial, *own, lengths))
        sequences, *finals = zip(*results, strict=True)
        if lengths is not None:
            # In ONNX Runtime a sequence of no steps ends with zeros, not with its first states.
            finals = [
                tuple(state.where((lengths > 0).unsqueeze(1), 0) for state in final) for final in finals
            ]
        return stack(sequences, first + 1), *(stack(final, first) for final in finals)


def _biases(weights: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    directions, rows, _ = weights.shape
    both = weights.full((directions, 2 * rows)) if bias is None else bias
    return both[:, :rows], both[:, rows:]


def rnn(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    recurrence: Recurrence,
) -> tuple[Tensor, ...]:
    def layer(functions: Sequence[layers.Unary], **options: Any) -> Layer:
        return layers.Rnn(functions[0], **options)

    parameters = weights, recurrent, add(*_biases(weights, bias))
    return recurrence.run(layer, ("tanh",), x, lengths, [hidden], parameters)


def gru(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    recurrence: Recurrence,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    layer = partial(layers.Gru, linear_before_reset=bool(linear_before_reset))
    parameters = weights, recurrent, *_biases(weights, bias)
    return recurrence.run(layer, ("sigmoid", "tanh"), x, lengths, [hidden], parameters)


def lstm(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peephole: Tensor | None = None,
    *,
    recurrence: Recurrence,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    layer, vectors = _lstm_parts(weights, recurrent, bias, peephole, input_forget)
    matrices = [_gates(p, recurrent.shape[2], input_forget) for p in (weights, recurrent)]
    return recurrence.run(layer, _LSTM_FUNCTIONS, x, lengths, [hidden, cell], [*matrices, *vectors])


def _gates(stacked: Tensor, units: int, input_forget: int, has_cell: bool = True) -> Tensor:
    """ONNX stacks the gates as input, output, forget, cell; the layer as input, forget, cell, output."""
    order = [gate for gate in ((0, 3, 1) if input_forget else (0, 2, 3, 1)) if has_cell or gate != 3]
    return concat([stacked[:, gate * units : (gate + 1) * units] for gate in order], 1)


def _lstm_parts(
    weights: Tensor, recurrent: Tensor, bias: Tensor | None, peephole: Tensor | None, input_forget: int
) -> tuple[Callable[..., Layer], list[Tensor]]:
    """The layer, and its inputs that follow the weights."""
    units = recurrent.shape[2]
    require(
        weights.shape[1] == recurrent.shape[1] == 4 * units, f"{weights} and {recurrent} are not four gates"
    )
    vectors = [_gates(add(*_biases(weights, bias)), units, input_forget)]
    vectors += [] if peephole is None else [_gates(peephole, units, input_forget, has_cell=False)]
    return partial(
        layers.Lstm, derived="forget" if input_forget else None, peephole=peephole is not None
    ), vectors


def quantized_lstm(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    peephole: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    recurrence: Recurrence,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    """The input is rounded to 8 bits as in ONNX Runtime, which also rounds the hidden state."""
    weights, recurrent = (stored.transpose(0, 2, 1) for stored in (weights, recurrent))
    (ways, rows, units), (levels, scale, zero) = recurrent.shape, dynamic_quantize(call, x)
    bias = x.full((ways, 2 * rows)) if bias is None else bias
    layer, vectors = _lstm_parts(weights, recurrent, bias, peephole, input_forget)

    def directions(stored: Tensor, *parameters: Tensor) -> list[list[Tensor]]:
        """For each: the weights, and a scale and a zero point for each of their rows."""
        parts = stored, *(p.reshape(ways, -1).broadcast(ways, rows) for p in parameters)
        ordered = [_gates(part, units, input_forget) for part in parts]
        return [[part[way] for part in ordered] for way in range(ways)]

    products = [
        product_to_float(call, levels, stored.transpose(1, 0), scale, scales, zero, zeros)
        for stored, scales, zeros in directions(weights, w_scale, w_zero)
    ]
    feedback = [dequantize(call, *parts, axis=0) for parts in directions(recurrent, r_scale, r_zero)]
    layer = partial(layer, driven=True, may_round=True)
    return recurrence.run(
        layer, _LSTM_FUNCTIONS, x, lengths, [hidden, cell], [products, feedback, *vectors], driven=True
    )


OPERATORS: Table = {"RNN": rnn, "GRU": gru, "LSTM": lstm, "com.microsoft.DynamicQuantizeLSTM": quantized_lstm}
