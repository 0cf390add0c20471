"""Extremes, selections and running totals along an axis."""

import math
from collections.abc import Callable

import numpy as np

from ulna.core import TensorInfo, arithmetic_type, ceil_divide
from ulna.core.sizes import is_open
from ulna.graph import Node, Value
from ulna.layers import ArgMinMax, Cumulative, TopK, Transpose
from ulna.layers.checks import is_real
from ulna.loops import BOOL, F32, I32, I64, INDEX, U8, U32, U64, Type
from ulna.primitives import Expression, load, reduction
from ulna.primitives.expression import identity
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.storage import Indices, centered, real, restored, stored
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

_OPEN_WIDTH = 64
"""Of a tournament's heats, where the number of entries is open. It suits hundreds as well as tens of thousands."""


def _comparable(x: Value, at: Indices) -> Expression:
    """Small quantized integers are in the order of their real values."""
    quantization = x.info.quantization
    element = (
        load(x, at) if quantization and quantization.axis is None and x.dtype.itemsize <= 2 else real(x, at)
    )
    return element.cast(U8) if element.type == BOOL else element


@lowerings.on(ArgMinMax)
def _arg_min_max(r: Rewriter, layer: ArgMinMax, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    axis = layer.axis % x.rank
    size = x.shape[axis]

    def index(*at: Expression) -> Expression:
        def element(position: Expression) -> Expression:
            return _comparable(x, [*at[:axis], position, *at[axis + layer.keep_axis :]])

        extreme = reduction(layer.function, [size], element)

        def candidate(position: Expression) -> Expression:
            own = element(position)
            found = own.equal(extreme) | own.is_nan() if own.type.is_float else own.equal(extreme)
            return found.select(position.cast(I32), 0 if layer.last else size - 1)

        return reduction("max" if layer.last else "min", [size], candidate).cast(Type.of(info.dtype))

    return r.compute(info, index)


def ordinal(x: Expression) -> Expression:
    """An int32, or for 64 bits an int64, that is ordered as `x` is, with NaN above all numbers."""
    type = I64 if x.type.bits == 64 else I32
    lowest, highest = type.limits
    if not x.type.is_float:
        return x.cast(type) ^ lowest if x.type in (U32, U64) else x.cast(type)
    magnitude = x.reinterpret(type) & highest
    return x.is_nan().select(highest, (x < 0).select(-magnitude, magnitude))


class Tournament:
    """Gives up a row's entries from the greatest down, for a `Scan` that takes one at each step.

    An entry is one int64 that holds an `ordinal` and its index, so that the earlier of two equals wins.
    They lie in heats of about the root of their number, and a step looks only at each heat's winner.
    """

    OUT = -(2**63)

    def __init__(self, scan: ScanBuilder, size: int, entries: Value) -> None:
        """`entries` are int64 of [rows, size]."""
        self.scan, (self.heats, self.width) = scan, self.shape(size)
        self._entries = scan.tensor((scan.rows, self.heats * self.width), np.int64)
        self._winners = scan.tensor((scan.rows, self.heats), np.int64)
        self.best = load(scan.tensor((scan.rows,), np.int64), [scan.row])
        spare = self.heats * self.width - size
        scan.assign((size,), lambda index: {self.entry(index): load(entries, [scan.row, index])})
        scan.assign((spare,), lambda index: {self.entry(index + size): self.OUT})
        scan.assign((self.heats,), self.run_heat)
        self.run_final()

    @staticmethod
    def shape(size: int) -> tuple[int, int]:
        """The number of heats and their width."""
        width = _OPEN_WIDTH if is_open(size) else 1 << max(size.bit_length() // 2, 3)
        return ceil_divide(size, width), width

    @staticmethod
    def pack(ordinal: Expression, index: Expression) -> Expression:
        return ordinal.cast(I64) << 32 | (2**31 - 1 - index.cast(I32)).cast(I64)

    @staticmethod
    def index(entry: Expression) -> Expression:
        return 2**31 - 1 - entry.cast(I32)

    def entry(self, index: Expression) -> Expression:
        return load(self._entries, [self.scan.row, index])

    def winner(self, heat: Expression) -> Expression:
        return load(self._winners, [self.scan.row, heat])

    def run_heat(self, heat: Expression) -> dict[Expression, Expression]:
        return {
            self.winner(heat): reduction(
                "max", [self.width], lambda lane: self.entry(heat * self.width + lane)
            )
        }

    def run_final(self) -> None:
        self.scan.assign((), lambda: {self.best: reduction("max", [self.heats], self.winner)})


def greatest(r: Rewriter, rows: int, size: int, count: int, ordinals: Callable[..., Expression]) -> Value:
    """The indices of each row's `count` greatest `ordinals(row, index)`, as int32 of [rows, count]."""
    entries = r.compute(TensorInfo((rows, size), np.int64), lambda *at: Tournament.pack(ordinals(*at), at[1]))
    scan = ScanBuilder(r, rows, count)
    tournament, chosen = Tournament(scan, size, entries), scan.tensor((rows, count), np.int32)
    scan.repeat()
    index = Tournament.index(tournament.best)
    scan.assign(
        (), lambda: {load(chosen, [scan.row, scan.step]): index, tournament.entry(index): Tournament.OUT}
    )
    scan.assign((), lambda: tournament.run_heat(index.cast(INDEX) // tournament.width))
    tournament.run_final()
    return scan.finish(chosen)[0]


@lowerings.on(TopK)
def _top_k(r: Rewriter, layer: TopK, node: Node) -> list[Value]:
    x = node.inputs[0]
    axis = layer.axis % x.rank
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    x, rows = r.reshape(x, outer, size, inner), outer * inner
    lines = r.reshape(r.add(Transpose((0, 2, 1)), x), rows, size)

    def select(count: int, key: Callable[[Expression, Expression], Expression]) -> Value:
        return greatest(r, rows, size, count, lambda *at: ordinal(key(*at)) ^ (0 if layer.largest else -1))

    if x.dtype.itemsize < 8 or x.info.quantization:
        chosen = select(layer.k, lambda *at: _comparable(lines, at))
    else:
        # Selection is stable, so 64 bits can be sorted by their low half and then by their high half.
        order = select(size, lambda *at: ordinal(load(lines, at)).cast(U32))
        ranks = select(
            layer.k, lambda row, rank: (ordinal(load(lines, [row, load(order, [row, rank])])) >> 32).cast(I32)
        )
        chosen = r.compute(ranks.info, lambda row, place: load(order, [row, load(ranks, [row, place])]))

    def output(y: Value, element: Callable[..., Expression]) -> Value:
        def at_index(before: Expression, place: Expression, after: Expression) -> Expression:
            return element(before, load(chosen, [before * inner + after, place]), after)

        return r.reshape(r.compute(y.info.with_shape(outer, layer.k, inner), at_index), *y.shape)

    values, indices = node.outputs
    return [
        output(values, lambda *at: restored(load(x, at), x.info, values.info)),
        output(indices, lambda *at: at[1].cast(Type.of(indices.dtype))),
    ]


@lowerings.on(Cumulative)
def _cumulative(r: Rewriter, layer: Cumulative, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    axis, quantization = layer.axis % x.rank, x.info.quantization
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    x, scan = r.reshape(x, *shape), ScanBuilder(r, *shape[:2])
    exact = quantization is not None and layer.function == "sum"
    type = I64 if exact else Type.of(arithmetic_type(x.dtype) if is_real(x.info) else x.dtype)
    totals, results = scan.tensor(shape[::2], type.dtype), scan.tensor(shape, info.dtype)
    position = shape[1] - 1 - scan.step if layer.reverse else scan.step
    scan.assign(shape[2:], lambda lane: {load(totals, [scan.row, lane]): identity(layer.function, type)})
    scan.repeat()

    def advance(lane: Expression) -> dict[Expression, Expression]:
        at, before = [scan.row, position, lane], load(totals, [scan.row, lane])
        term = centered(load(x, at), x.info).cast(I64) if exact else real(x, at)
        after = before + term if layer.function == "sum" else before * term
        result = before if layer.exclusive else after
        result = result.cast(F32) * quantization.scale if quantization and exact else result
        return {before: after, load(results, at): stored(result, info)}

    scan.assign(shape[2:], advance)
    return r.relabel(scan.finish(results)[0], info)
