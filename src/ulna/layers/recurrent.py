"""Layers that carry state along a sequence, in one direction."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from ulna.core import Array, Shape, TensorInfo, frozen, is_float, require
from ulna.core.sizes import agree, shapes_agree
from ulna.graph import Layer
from ulna.layers.checks import require_indices, require_real
from ulna.layers.elementwise import Clip, Unary

SIGMOID, TANH = Unary("sigmoid"), Unary("tanh")
TimeStep = Callable[..., Sequence[Array]]
"""From one time's input and the states, the next states. The first of them is the output."""


@singledispatch
def activate(x: Any, activation: Layer) -> Any:
    """Dispatches on `x`, so that tracing a definition sees the activation as one layer."""
    return activation.evaluate(x)


@frozen(kw_only=True)
class Recurrent(Layer):
    """Takes [time, batch, features], first states and weights. Gives the sequence and the last states.

    Unless `time_major`, the batch is the first axis of both sequences. `masked` adds a last input with
    the length of each sequence: past it, the output is zero and the states stay as they are.
    `gate_clip` bounds what goes into each gate's activation, unless it is 0.
    """

    reverse: bool = False
    time_major: bool = True
    masked: bool = False
    gate_clip: float = 0.0

    def sizes(self, x: TensorInfo, *states: TensorInfo) -> Shape:
        """The size of the batch, the features and each state."""
        require(x.rank == 3 and x.size, f"the input is {x}; it needs time steps, a batch and features")
        require(self.gate_clip >= 0, f"the clip is {self.gate_clip}; it cannot be negative")
        batch = x.shape[self.time_major]
        for state in states:
            require(
                state.rank == 2 and agree(state.shape[0], batch) and state.size,
                f"a state is {state}; it needs a row of units for each of the batch of {batch}",
            )
        return batch, x.shape[2], *(state.shape[1] for state in states)

    def require_operands(self, found: Sequence[TensorInfo], batch: int, **shapes: Shape) -> None:
        """Checks the inputs that follow the states."""
        shapes |= {"lengths": (batch,)} if self.masked else {}
        require(
            len(found) == len(shapes),
            f"after the states it takes {', '.join(shapes)}, but was given {len(found)} inputs",
        )
        for (name, shape), info in zip(shapes.items(), found, strict=True):
            require(
                shapes_agree(info.shape, shape),
                f"the {name} input is {info}; it needs the shape {list(shape)}",
            )
        if self.masked:
            require_indices(found[-1])

    def require_floats(self, activations: Sequence[Layer], count: int, *inputs: TensorInfo) -> None:
        """Weights may be quantized all the same, as they are in a hybrid model."""
        require(
            len(activations) == count and all(isinstance(f, Unary | Clip) for f in activations),
            f"it needs {count} activations, each a Unary or a Clip",
        )
        require(is_float(inputs[0].dtype), f"the input is {inputs[0]}; it needs floats")
        require_real(*inputs[: len(inputs) - self.masked], *(f.infer(inputs[0]) for f in activations))

    def gate(self, x: Array, activation: Layer) -> Array:
        return activate(np.clip(x, -self.gate_clip, self.gate_clip) if self.gate_clip else x, activation)

    def scan(
        self, step: TimeStep, x: Array, states: Sequence[Array], operands: Sequence[Array], zero: int = 0
    ) -> tuple[Array, ...]:
        """Runs `step` over time. `x` already holds the input's part of the gates, which needs no state."""
        return tuple(over_time(x, self, step, states, operands[-1] if self.masked else None, zero))


@singledispatch
def over_time(
    x: Any, layer: Recurrent, step: TimeStep, states: Sequence[Array], lengths: Array | None, zero: int
) -> Sequence[Any]:
    """Dispatches on `x`, so that tracing a definition sees one step rather than all of them."""
    axis = 0 if layer.time_major else 1
    times, outputs = range(x.shape[axis]), {}
    for time in reversed(times) if layer.reverse else times:
        following = step(x[time] if layer.time_major else x[:, time], *states)
        outputs[time] = following[0]
        if lengths is not None:
            live = lengths.astype(np.int64)[:, None] > time
            outputs[time] = np.where(live, following[0], zero)
            following = [np.where(live, new, old) for new, old in zip(following, states, strict=True)]
        states = following
    return np.stack([outputs[time] for time in times], axis), *states


@frozen
class Rnn(Recurrent):
    """hidden = activation(weights x + recurrent hidden + bias)."""

    activation: Layer = TANH

    def infer(self, x: TensorInfo, hidden: TensorInfo, *operands: TensorInfo) -> tuple[TensorInfo, ...]:
        batch, features, units = self.sizes(x, hidden)
        self.require_operands(
            operands, batch, weights=(units, features), recurrent=(units, units), bias=(units,)
        )
        self.require_floats([self.activation], 1, x, hidden, *operands)
        return x.with_shape(*x.shape[:2], units), x.with_shape(*hidden.shape)

    def evaluate(self, x: Array, hidden: Array, *operands: Array) -> tuple[Array, ...]:
        weights, recurrent, bias = operands[:3]

        def step(driven: Array, hidden: Array) -> list[Array]:
            return [self.gate(hidden @ recurrent.T + driven, self.activation)]

        return self.scan(step, x @ weights.T + bias, [hidden], operands)


@frozen
class Gru(Recurrent):
    """A gated recurrent unit. Weights and biases stack the update gate, the reset gate and the candidate.

    The reset gate multiplies the state, or with `linear_before_reset`, the state's part of the candidate.
    """

    activations: tuple[Layer, Layer] = (SIGMOID, TANH)
    linear_before_reset: bool = False

    def infer(self, x: TensorInfo, hidden: TensorInfo, *operands: TensorInfo) -> tuple[TensorInfo, ...]:
        batch, features, units = self.sizes(x, hidden)
        rows = 3 * units
        shapes = {"weights": (rows, features), "recurrent": (rows, units)}
        self.require_operands(operands, batch, **shapes, bias=(rows,), recurrent_bias=(rows,))
        self.require_floats(self.activations, 2, x, hidden, *operands)
        return x.with_shape(*x.shape[:2], units), x.with_shape(*hidden.shape)

    def evaluate(self, x: Array, hidden: Array, *operands: Array) -> tuple[Array, ...]:
        weights, recurrent, bias, recurrent_bias = operands[:4]
        units = hidden.shape[1]
        update, reset, candidate = (slice(i * units, (i + 1) * units) for i in range(3))
        early = slice(None if self.linear_before_reset else candidate.start)
        first, second = (recurrent[rows].T for rows in (early, candidate))

        def step(driven: Array, hidden: Array) -> list[Array]:
            fed = hidden @ first + recurrent_bias[early]
            keep, admit = (self.gate(driven[:, i] + fed[:, i], self.activations[0]) for i in (update, reset))
            if self.linear_before_reset:
                recalled = admit * fed[:, candidate]
            else:
                recalled = (admit * hidden) @ second + recurrent_bias[candidate]
            return [
                (1 - keep) * self.gate(driven[:, candidate] + recalled, self.activations[1]) + keep * hidden
            ]

        return self.scan(step, x @ weights.T + bias, [hidden], operands)
