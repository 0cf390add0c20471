"""Long short-term memory, on floats and on integers."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np

from ulna.core import Array, Quantization, Shape, TensorInfo, frozen, require
from ulna.core.sizes import agree
from ulna.graph import Graph, Layer, Types, Value
from ulna.graph.layer import stored_type
from ulna.layers import fixed_point
from ulna.layers.checks import require_per_tensor
from ulna.layers.elementwise import Cast
from ulna.layers.fixed_point import rescale, saturate, shift_right
from ulna.layers.movement import Concat
from ulna.layers.normalization import LayerNormalization
from ulna.layers.recurrent import SIGMOID, TANH, Recurrent, activate

T = TypeVar("T")

_GATE_SCALE = 2.0**-12
"""What one unit stands for where an integer gate enters its activation."""


@frozen
class Lstm(Recurrent):
    """Takes `x`, the hidden and cell states, weights, recurrent weights and a bias. Then, as flags
    announce them: peephole weights; the projection's weights and bias; layer normalization's scales.

    Each of these stacks its gates in the order input, forget, cell, output. The `derived` gate is one
    less the other of the first two, and has no rows; the cell gate has no peephole. `activations` are
    those of the three gates, of the cell gate, and of the output. A clip of 0 is none. `diagonal` recurrent
    weights are a vector, so each unit sees only its own output.

    If `driven`, x is already the input's part of the gates, and the first weights are left out. With `may_round`, a
    backend under `fast_math` may round the hidden state to 8 bits, to multiply it by 8-bit recurrent weights.

    A quantized `x` selects the integer form, with an int16 cell and int32 biases. There `gate_scales` are
    the scales of the gates before they are `normalized`, and `hidden_quantization` is the output's
    before its `projection`.
    """

    activations: tuple[Layer, Layer, Layer] = (SIGMOID, TANH, TANH)
    derived: Literal["input", "forget"] | None = None
    peephole: bool = False
    projection: bool = False
    normalized: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    gate_scales: tuple[float, ...] = ()
    hidden_quantization: Quantization | None = None
    driven: bool = False
    may_round: bool = False
    diagonal: bool = False

    @property
    def gates(self) -> list[str]:
        return [gate for gate in ("input", "forget", "cell", "output") if gate != self.derived]

    def rows(self, units: int, without: str = "") -> dict[str, slice]:
        """Where each gate lies in a stack."""
        gates = (gate for gate in self.gates if gate != without)
        return {gate: slice(i * units, (i + 1) * units) for i, gate in enumerate(gates)}

    def shapes(self, features: int = 0, outputs: int = 0, units: int = 0) -> dict[str, Shape]:
        """The inputs that follow the states."""
        rows = len(self.gates) * units
        shapes: dict[str, Shape] = {} if self.driven else {"weights": (rows, features)}
        shapes |= {"recurrent": (rows,) if self.diagonal else (rows, outputs), "bias": (rows,)}
        if self.peephole:
            shapes["peephole"] = (rows - units,)
        if self.projection:
            shapes |= {"projection": (outputs, units), "projection_bias": (outputs,)}
        return shapes | ({"norm": (rows,)} if self.normalized else {})

    def named(self, operands: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.shapes(), operands, strict=False))

    def infer(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *operands: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        require(self.derived in (None, "input", "forget"), f"the {self.derived!r} gate cannot be derived")
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "a clip cannot be negative")
        batch, features, outputs, units = self.sizes(x, hidden, cell)
        require(
            (self.projection and not self.diagonal) or agree(outputs, units),
            f"with no projection, or with diagonal weights, {hidden} needs the shape of {cell}",
        )
        self.require_operands(operands, batch, **self.shapes(features, outputs, units))
        if self.driven:
            rows = len(self.gates) * units
            require(not x.quantization and agree(features, rows), f"the input is {x}; it needs {rows} floats")
        if x.quantization:
            self._require_integers(x, hidden, cell, self.named(operands))
        else:
            self.require_floats(self.activations, 3, x, hidden, cell, *operands)
            hidden, cell = x.with_shape(*hidden.shape), x.with_shape(*cell.shape)
        return hidden.with_shape(*x.shape[:2], outputs), hidden, cell

    def _require_integers(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, operands: Mapping[str, TensorInfo]
    ) -> None:
        require(
            tuple(self.activations) == (SIGMOID, TANH, TANH) and not (self.gate_clip or self.diagonal),
            "the integer form has sigmoid gates, tanh for the cell and the output, and no gate clip or diagonal",
        )
        for name, info in {"x": x, "hidden": hidden, "cell": cell, **operands}.items():
            if name.endswith("bias"):
                require(info.dtype.kind == "i", f"the {name} is {info}; the integer form needs integers")
            else:
                require(
                    info.quantization and info.dtype.itemsize <= 2 and not info.quantization.axis,
                    f"the {name} input is {info}; the integer form needs it quantized to 8 or 16 bits",
                )
        for info in (x, hidden, cell, hidden.with_type(hidden.dtype, self.hidden_quantization)):
            require_per_tensor(info)
        exponent = math.log2(_quantization(cell).scale)
        require(
            cell.dtype == np.int16
            and _quantization(cell).zero_point == 0
            and abs(exponent - round(exponent)) < 1e-3
            and -15 <= round(exponent) <= -9,
            f"the cell is {cell} with {cell.quantization}; it needs symmetric int16, "
            "with a power of two from 2^-15 to 2^-9 as its scale",
        )
        require(
            not self.normalized
            or (len(self.gate_scales) == len(self.gates) and all(0 < s < math.inf for s in self.gate_scales)),
            f"the gate scales are {self.gate_scales}; normalizing needs {len(self.gates)} positive ones",
        )

    def evaluate(self, x: Array, hidden: Array, cell: Array, *operands: Array) -> tuple[Array, ...]:
        given = self.named(operands)
        rows = self.rows(cell.shape[1])
        peepholes = self.rows(cell.shape[1], "cell")
        recurrent = given["recurrent"].T

        def gate(name: str, sums: Array, hidden: Array, cell: Array) -> Array:
            total = sums[:, rows[name]]
            if self.diagonal:
                total = total + hidden * recurrent[rows[name]]
            if self.peephole and name in peepholes:
                total = total + cell * given["peephole"][peepholes[name]]
            if self.normalized:
                affine = given["norm"][rows[name]], given["bias"][rows[name]]
                total = LayerNormalization(epsilon=1e-8).evaluate(total, *affine)
            return self.gate(total, self.activations[name == "cell"])

        def step(driven: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
            sums = driven if self.diagonal else hidden @ recurrent + driven
            admit, keep = self.opened([gate(name, sums, hidden, cell) for name in self.gates[:-2]], 1)
            cell = _clipped(keep * cell + admit * gate("cell", sums, hidden, cell), self.cell_clip)
            hidden = gate("output", sums, hidden, cell) * activate(cell, self.activations[2])
            if self.projection:
                hidden = hidden @ given["projection"].T + given["projection_bias"]
                hidden = _clipped(hidden, self.projection_clip)
            return hidden, cell

        driven = x if self.driven else x @ given["weights"].T
        return self.scan(
            step, driven if self.normalized else driven + given["bias"], [hidden, cell], operands
        )

    def opened(self, gates: list[Array], one: int) -> list[Array]:
        """The input and forget gates, given those of the two that have weights."""
        if self.derived:
            gates.insert(self.derived == "forget", one - gates[0])
        return gates

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        if not types.inputs[0].quantization:
            return super().evaluate_stored(types, inputs)
        results = zip(
            self.evaluate_integers(types, inputs), self.infer(*types.inputs), types.outputs, strict=True
        )
        return [
            stored if stored_type(own) == stored_type(wanted) else wanted.quantize(own.dequantize(stored))
            for stored, own, wanted in results
        ]

    def evaluate_integers(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """The integer form, whose outputs are stored as the states are."""
        x, hidden, cell, *operands = inputs
        form = _IntegerForm(self, types, operands)

        def step(driven: Array, *states: Array) -> list[Array]:
            following = form.step(driven.astype(np.int64), *(state.astype(np.int64) for state in states))
            return [new.astype(old.dtype) for new, old in zip(following, states, strict=True)]

        driven = form.driven(x).astype(np.int16)
        return self.scan(step, driven, [hidden, cell], operands, _quantization(form.hidden).zero_point)


class _IntegerForm:
    """TFLite's arithmetic, which is also Arm NN's QLstm. An activated gate counts in units of 2^-15."""

    def __init__(self, layer: Lstm, types: Types, operands: Sequence[Array]) -> None:
        self.layer, (self.x, self.hidden, self.cell) = layer, types.inputs[:3]
        self.infos, self.given = layer.named(types.inputs[3:]), layer.named(operands)
        for name, operand in self.given.items():
            if not name.endswith("bias"):
                self.given[name] = _quantization(self.infos[name]).center(operand)
        units = self.cell.shape[1]
        self.rows, self.peepholes = layer.rows(units), layer.rows(units, "cell")
        scales = layer.gate_scales if layer.normalized else [_GATE_SCALE] * len(layer.gates)
        self.gate_scales = np.repeat(np.array(scales, np.float32), units)
        self.cell_bits = -round(math.log2(_quantization(self.cell).scale))
        self.unprojected = layer.hidden_quantization or _quantization(self.hidden)

    def scales(self, name: str) -> Array:
        """The float32 scale of each row of an operand."""
        info = self.infos[name]
        return np.broadcast_to(np.array(_quantization(info).scales, np.float32), info.shape[:1])

    def product(
        self, x: Array, quantization: Quantization, name: str, bias: str, unit: Array | float
    ) -> Array:
        """`x` times the named weights, plus the named bias if any, counted in `unit`."""
        sums = (quantization.center(x).astype(np.int32) @ self.given[name].T).astype(np.int64)
        if bias:
            sums = sums + self.given[bias].astype(np.int64)
        return rescale(sums, self.scales(name) * quantization.scale / unit)

    def driven(self, x: Array) -> Array:
        bias = "" if self.layer.normalized else "bias"
        return saturate(self.product(x, _quantization(self.x), "weights", bias, self.gate_scales), np.int16)

    def gate(self, name: str, sums: Array, cell: Array) -> Array:
        rows = self.rows[name]
        total = sums[:, rows]
        if self.layer.peephole and name in self.peepholes:
            own = self.peepholes[name]
            scales = self.scales("peephole")[own] * 2.0**-self.cell_bits / self.gate_scales[rows]
            total = saturate(
                total + rescale(cell * self.given["peephole"][own].astype(np.int64), scales), np.int16
            )
        if self.layer.normalized:
            total = self.normalize(total, rows)
        return fixed_point.tanh(total, 12) if name == "cell" else fixed_point.sigmoid(total)

    def normalize(self, x: Array, rows: slice) -> Array:
        """The normalized value has 10 fractional bits, which the bias shares."""
        units, scales = x.shape[1], self.scales("norm")[rows]
        total = x.sum(1, keepdims=True) * 1024
        mean = np.sign(total) * (np.abs(total) // units)
        variance = ((x * x).sum(1, keepdims=True) * (2**20 // units) - mean * mean) >> 20
        variance = np.where(variance < 1, max(1, min(int(10000 * float(scales[0])), 2**31)), variance)
        standard = (x * 1024 - mean).astype(np.float32) / np.sqrt(variance.astype(np.float32))
        weights, bias = (self.given[name][rows].astype(np.int64) for name in ("norm", "bias"))
        weighted = shift_right(np.rint(standard).astype(np.int64) * weights + bias, 10)
        return saturate(rescale(weighted, scales / _GATE_SCALE), np.int16)

    def step(self, driven: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        layer, state, dtype = self.layer, _quantization(self.hidden), self.hidden.dtype
        sums = saturate(driven + self.product(hidden, state, "recurrent", "", self.gate_scales), np.int16)
        admit, keep = layer.opened([self.gate(name, sums, cell) for name in layer.gates[:-2]], 2**15 - 1)
        admitted = shift_right(admit * self.gate("cell", sums, cell), 30 - self.cell_bits)
        cell = saturate(shift_right(keep * cell, 15) + admitted, np.int16)
        cell = _clipped(cell, int(min(layer.cell_clip * 2**self.cell_bits, 2**15 - 1)))
        hidden = self.gate("output", sums, cell) * fixed_point.tanh(cell, self.cell_bits)
        hidden = rescale(hidden, np.float32(2.0**-30 / self.unprojected.scale))
        hidden = saturate(hidden + self.unprojected.zero_point, dtype)
        if layer.projection:
            hidden = self.product(hidden, self.unprojected, "projection", "projection_bias", state.scale)
            hidden = saturate(hidden + state.zero_point, dtype)
            # TFLite clips the stored value about the middle of its type, not about the zero point.
            half = 256**dtype.itemsize // 2
            middle, clip = half * (dtype.kind == "u"), int(min(layer.projection_clip / state.scale, half - 1))
            hidden = _clipped(hidden - middle, clip) + middle
        return hidden, cell


def stack_gates(graph: Graph, gates: Sequence[Value]) -> Value:
    """Joins one tensor for each gate into an input of a recurrent layer. Each keeps its own scale."""
    quantizations = [gate.info.quantization for gate in gates if gate.info.quantization]
    if len(quantizations) < len(gates) or (len(set(quantizations)) == 1 and quantizations[0].axis is None):
        return graph.add(Concat(0), *gates)
    require(
        all(gate.rank and not own.axis for gate, own in zip(gates, quantizations, strict=True)),
        "only the rows of a gate's weights may have scales of their own",
    )
    scales, zero_points = (
        np.concatenate(
            [
                np.broadcast_to(getattr(own, field), gate.shape[:1])
                for gate, own in zip(gates, quantizations, strict=True)
            ]
        )
        for field in ("scales", "zero_points")
    )
    stored = graph.add(Concat(0), *(graph.add(Cast(gate.dtype), gate) for gate in gates))
    return graph.add(Cast(stored.dtype, Quantization(scales, zero_points, 0)), stored)


def _quantization(info: TensorInfo) -> Quantization:
    assert info.quantization
    return info.quantization


def _clipped(x: Array, clip: float) -> Array:
    return np.clip(x, -clip, clip) if clip else x
