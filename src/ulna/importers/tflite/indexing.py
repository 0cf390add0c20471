"""Operators that read, write or find positions that are data."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ulna.core import Array, TensorInfo, is_float, normalize_axis, require
from ulna.core.sizes import shapes_agree
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.tflite.operation import (
    Operation,
    Steps,
    Translator,
    require_integers,
)
from ulna.importers.tflite.products import weights_for
from ulna.layers import (
    ArgMinMax,
    Broadcast,
    Cumulative,
    Gather,
    GatherElements,
    GatherNd,
    NonZero,
    OneHot,
    Pad,
    Reduce,
    ScatterNd,
    Select,
    TopK,
)
from ulna.layers.indexing import Update


def unwrapped(op: Operation, indices: Value, sizes: ArrayLike) -> Value:
    """Layers count a negative index from the end, but here it is an error, so it moves out of range."""
    require_integers(indices)
    indices = op.cast(indices, np.int64 if indices.dtype.itemsize > 4 else np.int32)
    return op.add(Select(), op.binary("less", indices, 0), op.binary("subtract", indices, sizes), indices)


def _gather(op: Operation) -> Value:
    options, x, indices = op.options("Gather"), op[0], op[1]
    axis = normalize_axis(options.axis, x.rank)
    batch_dims = options.batch_dims + indices.rank * (options.batch_dims < 0)
    return op.add(Gather(axis, batch_dims), x, unwrapped(op, indices, x.shape[axis]))


def _coordinates(op: Operation, indices: Value, shape: Sequence[int]) -> Value:
    require(
        indices.rank and indices.shape[-1] <= len(shape), f"{indices.info} are no indices of {list(shape)}"
    )
    return unwrapped(op, indices, shape[: indices.shape[-1]])


def _embedding(op: Operation) -> Value:
    """A quantized table stays so: only the rows that are taken become floats."""
    table, output = op[1], op.declared()
    require(table.rank >= 2, f"the table is {table.info}; it needs rows")
    rows = unwrapped(op, op[0], table.shape[0])
    quantization = table.info.quantization
    if table.deferred:
        return op.cast(op.add(Gather(), table, rows), output.dtype)
    if not quantization or not is_float(output.dtype):
        return op.add(Gather(), table, rows)
    require(not quantization.axis, f"the table has {quantization}; only its rows may have their own")
    table = weights_for(op, output, table)

    def of_rows(parameters: Array) -> Value:
        every = op.constant(parameters.astype(np.float32))
        return every if quantization.axis is None else op.add(Gather(), every, rows)

    scales, zero_points = quantization.spread(table.rank)
    steps = op.cast(op.add(Gather(), op.cast(table, table.dtype), rows), np.float32)
    steps = op.binary("subtract", steps, of_rows(zero_points)) if zero_points.any() else steps
    return op.cast(op.binary("multiply", steps, of_rows(scales)), output.dtype)


def _scatter(op: Operation) -> Value:
    updates, shape = op[1], op.sizes(2)
    plain = op.cast(updates, updates.dtype)
    layer = ScatterNd("maximum" if plain.dtype == np.bool_ else "add")
    return op.add(layer, op.full(plain.info.with_shape(*shape)), _coordinates(op, op[0], shape), plain)


def _sparse_to_dense(op: Operation) -> Value:
    shape = op.sizes(1)
    indices = op[0] if op[0].rank == 2 else op.reshape(op[0], -1, 1)
    values = op.add(Broadcast(indices.shape[:1]), op[2])
    background = op.add(Broadcast(shape), op.reshape(op[3]))
    return op.add(ScatterNd(), background, _coordinates(op, indices, shape), values)


def _segments(reduction: Update, op: Operation, count: int, x: Value, segments: Value) -> Sequence[Value]:
    """Negative segments are dropped, by way of a spare row. Empty ones hold the reduction's identity."""
    require_integers(segments)
    require(x.dtype.kind in "if" and count >= 0, f"{x.info} cannot be reduced into {count} segments")
    extremes = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    identity = {"add": 0, "multiply": 1, "maximum": extremes.min, "minimum": extremes.max}[reduction]
    start = op.full(TensorInfo((count + 1, *x.shape[segments.rank :]), x.dtype), identity)
    rows = op.binary("maximum", op.binary("add", op.cast(segments, np.int64), 1), 0)
    reduced = op.add(ScatterNd(reduction), start, op.reshape(rows, *rows.shape, 1), x)
    return [op.index(reduced, np.s_[1:])]


def _unsorted_segments(reduction: Update, op: Operation) -> Sequence[Value]:
    return _segments(reduction, op, op.size(2), op[0], op[1])


def _sorted_segments(op: Operation) -> Steps:
    require_integers(op[1])
    ends = op.binary("add", op.cast(op.reshape(op[1], -1), np.int64), 1)
    count = op.add(Reduce("max", (0,)), op.add(Pad(((0, 1),)), ends))
    return op.counted(count, partial(_segments, "add"), op[0], op[1])


def _extreme(function: Literal["max", "min"], op: Operation) -> Value:
    return op.add(ArgMinMax(function, op.integer(1), dtype=op.declared().dtype), op[0])


def _one_hot(op: Operation) -> Value:
    layer = OneHot(op.size(1), op.options("OneHot").axis)
    return op.add(layer, op[0], op.reshape(op[3]), op.reshape(op[2]))


def _reverse_sequences(op: Operation) -> Value:
    options, x = op.options("ReverseSequence"), op[0]
    time, batch = (normalize_axis(axis, x.rank) for axis in (options.sequence_axis, options.batch_axis))
    require(time != batch, f"axis {time} is both the sequence and the batch")
    require_integers(op[1], x.shape[batch])
    lengths = op.reshape(op.cast(op[1], np.int32), *(-1 if axis == batch else 1 for axis in range(x.rank)))
    line = [size if axis == time else 1 for axis, size in enumerate(x.shape)]
    times = op.reshape(op.arange(x.shape[time], np.int32), *line)
    mirrored = op.binary("subtract", op.binary("subtract", lengths, 1), times)
    sources = op.add(Select(), op.binary("less", times, lengths), mirrored, times)
    return op.add(GatherElements(time), x, op.add(Broadcast(x.shape), sources))


def _with_diagonal(op: Operation, x: Value, diagonal: Value) -> Value:
    require(
        x.rank >= 2 and shapes_agree(diagonal.shape, (*x.shape[:-2], min(x.shape[-2:]))),
        f"{diagonal.info} is not a diagonal of {x.info}",
    )
    rows, columns = x.shape[-2:]
    line = op.reshape(diagonal, *x.shape[:-2], *((rows, 1) if rows <= columns else (1, columns)))
    on_diagonal = op.binary("equal", op.reshape(op.arange(rows), rows, 1), op.arange(columns))
    return op.add(Select(), on_diagonal, line, x)


def _diagonal(op: Operation) -> Value:
    diagonal = op.cast(op[0], op[0].dtype)
    return _with_diagonal(
        op, op.full(diagonal.info.with_shape(*diagonal.shape, *diagonal.shape[-1:])), diagonal
    )


def _first_rows(op: Operation, count: int, padded: Value, *others: Value) -> Sequence[Value]:
    return op.index(padded, np.s_[:count]), *others


def _where(op: Operation) -> Steps:
    coordinates, count = op.add_many(NonZero(), op.cast(op[0], op[0].dtype))
    return op.counted(count, _first_rows, coordinates)


def _unique(op: Operation) -> Steps:
    """In the order of first appearance, found by comparing every pair."""
    x = op[0]
    require_rank(x, 1)
    same = op.binary("equal", op.reshape(x, x.shape[0], 1), x)
    firsts = op.add(ArgMinMax("max"), op.cast(same, np.uint8)) if x.info.size else op.cast(x, np.int32)
    is_first = op.binary("equal", firsts, op.arange(x.shape[0], firsts.dtype))
    places = op.add(Cumulative("sum", 0, exclusive=True), op.cast(is_first, op.declared(1).dtype))
    kept, count = op.add_many(NonZero(), is_first)
    values = op.add(Gather(), x, op.reshape(kept, x.shape[0]))
    return op.counted(count, _first_rows, values, op.add(Gather(), places, firsts))


OPERATORS: dict[str, Translator] = {
    "ARG_MAX": partial(_extreme, "max"),
    "ARG_MIN": partial(_extreme, "min"),
    "EMBEDDING_LOOKUP": _embedding,
    "GATHER": _gather,
    "GATHER_ND": lambda op: op.add(GatherNd(), op[0], _coordinates(op, op[1], op[0].shape)),
    "MATRIX_DIAG": _diagonal,
    "MATRIX_SET_DIAG": lambda op: _with_diagonal(op, op[0], op[1]),
    "ONE_HOT": _one_hot,
    "REVERSE_SEQUENCE": _reverse_sequences,
    "SCATTER_ND": _scatter,
    "SEGMENT_SUM": _sorted_segments,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "TOPK_V2": lambda op: op.add_many(TopK(op.size(1), dtype=op.declared(1).dtype), op[0]),
    "UNIQUE": _unique,
    "UNSORTED_SEGMENT_MAX": partial(_unsorted_segments, "maximum"),
    "UNSORTED_SEGMENT_MIN": partial(_unsorted_segments, "minimum"),
    "UNSORTED_SEGMENT_PROD": partial(_unsorted_segments, "multiply"),
    "UNSORTED_SEGMENT_SUM": partial(_unsorted_segments, "add"),
    "WHERE": _where,
}
