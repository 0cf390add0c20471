"""Recurrent layers: one matrix product for the whole sequence's inputs, and then a `Scan` over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.core import Array, arithmetic_type, ceil_divide, frozen
from ulna.core.sizes import equal, is_open
from ulna.graph import Layer, Node, Value
from ulna.layers import Clip, Lstm, Unary
from ulna.layers.compressed import Compressed
from ulna.layers.fixed_point import entries
from ulna.layers.recurrent import Recurrent, TimeStep, activate, over_time
from ulna.loops import I64
from ulna.primitives import Expression, axes_of
from ulna.rewrites.lowering import functions
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.storage import bounded, look_up
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.lowering.tracing import Traced, Tracer, rounded_product
from ulna.rewrites.rewriter import Rewriter

# The rows of a batch that share each load of the weights.
_MOST_ROWS = 4
_LEAST_ROUNDED = 32
"""With fewer units, rounding them takes longer than it saves."""


@frozen
class _Hybrid:
    """Quantized weights that scale their product, so that each step reads a quarter of the bytes."""

    steps: Array
    scales: Array

    def __getitem__(self, rows: slice) -> "_Hybrid":
        return _Hybrid(self.steps[rows], self.scales[rows])

    @property
    def T(self) -> "_Hybrid":
        return _Hybrid(self.steps.T, self.scales)

    __array_ufunc__ = None

    def __rmatmul__(self, x: Traced) -> Traced:
        return (x @ self.steps) * self.scales


@frozen
class _Rounding:
    """8-bit weights as int8, for a hidden state that is rounded too."""

    levels: Array
    zero_points: Array
    scales: Array

    @property
    def T(self) -> "_Rounding":
        return _Rounding(self.levels.T, self.zero_points, self.scales)

    __array_ufunc__ = None

    def __rmatmul__(self, x: Traced) -> Traced:
        return rounded_product(x, self.levels, self.zero_points) * self.scales


def _weights(tracer: Tracer, x: Value, may_round: bool) -> Any:
    quantization = x.info.quantization
    if x.constant is None or x.rank != 2 or not quantization or x.dtype.itemsize > 1:
        return tracer.real(x)
    if quantization.axis:
        return _decoded(tracer, x)
    scales = np.broadcast_to(np.array(quantization.scales, np.float32), x.shape[:1])
    if may_round and x.shape[1] % 4 == 0 and x.shape[1] >= _LEAST_ROUNDED:
        middle = 128 * (x.dtype == np.uint8)
        zero_points = np.array(quantization.zero_points, np.int32) - middle
        return _Rounding((x.constant ^ middle).view(np.int8), zero_points, scales)
    if not quantization.has_byte_levels(x.constant):
        return _decoded(tracer, x)
    return _Hybrid(quantization.levels(x.constant), scales)


def _decoded(tracer: Tracer, x: Value) -> Any:
    decompress, parts = Compressed.of_quantized(x)
    return tracer.real(tracer.r.add(decompress, *parts))


@lowerings.on(Recurrent)
def _recurrent(r: Rewriter, layer: Recurrent, node: Node) -> list[Value]:
    # The sequence and the states go in, as they come out.
    tracer, signals, operands = Tracer(r), node.inputs[: len(node.outputs)], node.inputs[len(node.outputs) :]
    if not (isinstance(layer, Lstm) and node.inputs[0].info.quantization):
        wide = arithmetic_type(*(x.dtype for x in node.inputs))
        reals = (tracer.array(tracer.real(x)).astype(wide) for x in signals)
        rounded = None
        if isinstance(layer, Lstm) and layer.may_round and wide == np.float32:
            rounded = layer.named(range(len(operands)))["recurrent"]
        results = layer.evaluate(
            *reals, *(_weights(tracer, x, at == rounded) for at, x in enumerate(operands))
        )
        return [tracer.store(result, y.info) for result, y in zip(results, node.outputs, strict=True)]
    integers: Sequence[Any] = layer.evaluate_integers(
        node.types(), [*(tracer.array(tracer.stored(x)) for x in signals), *map(tracer.stored, operands)]
    )
    natural = layer.infer(*node.types().inputs)
    return [
        converted(r, r.relabel(result.value(), own), y)
        for result, own, y in zip(integers, natural, node.outputs, strict=True)
    ]


@entries.register
def _entries(indices: Traced, table: Array) -> Traced:
    return indices.map(lambda index: look_up(table, index))


@activate.register
def _activate(x: Traced, activation: Layer) -> Traced:
    if isinstance(activation, Clip):
        return x.map(lambda element: bounded(element, (activation.low, activation.high)))
    assert isinstance(activation, Unary)
    return x.map(
        lambda element: functions.UNARY[activation.function](element, activation.alpha, activation.beta)
    )


@over_time.register
def _scan(x: Traced, layer: Recurrent, step: TimeStep, first: Any, lengths: Any, zero: int) -> list[Traced]:
    """`step` sees a few rows of the batch. It mixes units only by sums and products, so states change in place."""
    tracer = x.tracer
    times, batch = x.shape[:2] if layer.time_major else x.shape[1::-1]
    height = _height(batch)
    scan = tracer.scan = ScanBuilder(tracer.r, ceil_divide(batch, height), times)
    time = times - 1 - scan.step if layer.reverse else scan.step
    # The last rows may lie past an open batch. They repeat its last one, into memory of their own.
    own_row, padded = scan.row * height + axes_of((height,))[0], scan.rows * height
    row = own_row if padded == batch else own_row.minimum(batch - 1)
    major = 1 if layer.time_major else -1

    def rows(whole: Traced, *leading: Expression) -> Any:
        shape = height, whole.shape[-1]
        return Traced(tracer, shape, whole.at([*leading, axes_of(shape)[1]]))

    homes = [scan.tensor((padded, state.shape[1]), state.dtype) for state in first]
    states = [rows(tracer.stored(home), own_row) for home in homes]
    _assign(scan, [(own, rows(state, row).element) for own, state in zip(states, first, strict=True)])
    scan.repeat()
    following: Sequence[Any] = step(rows(x.settled(), *(time, row)[::major]), *states)
    values, output = [state.element for state in following], following[0].element
    if lengths is not None:
        live = tracer.array(lengths).at([row]).cast(I64) > time.cast(I64)
        output = live.select(output, zero)
        values = [live.select(new, old.element) for new, old in zip(values, states, strict=True)]
    sequence = scan.tensor((*(times, padded)[::major], homes[0].shape[1]), homes[0].dtype)
    place = rows(tracer.stored(sequence), *(time, own_row)[::major])
    _assign(scan, [(place, output), *zip(states, values, strict=True)])
    tracer.scan = None
    whole, *last = map(tracer.stored, scan.finish(sequence, *homes))
    return [whole[: x.shape[0], : x.shape[1]], *(state[:batch] for state in last)]


def _height(batch: int) -> int:
    if is_open(batch):
        return 1 if equal(batch, 1) else _MOST_ROWS
    return next(rows for rows in range(_MOST_ROWS, 0, -1) if batch % rows == 0)


def _assign(scan: ScanBuilder, pairs: Sequence[tuple[Traced, Expression]]) -> None:
    """Rows of one shape are assigned together, so they share their work and all see the old states."""
    for shape in dict.fromkeys(target.shape for target, _ in pairs):
        alike = {target.element: value for target, value in pairs if target.shape == shape}
        scan.assign(shape, lambda *at, alike=alike: alike)
