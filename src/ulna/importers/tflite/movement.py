"""Operators that give shapes, or move values by their position alone."""

from collections.abc import Sequence

import numpy as np

from ulna.core import UNBOUNDED, TensorInfo, ceil_divide, normalize_axis, require, reserve_table
from ulna.graph import Value
from ulna.importers.tflite.operation import Operation, Translator, bounds, filled
from ulna.layers import (
    BatchToSpace,
    Broadcast,
    Clip,
    Concat,
    DepthToSpace,
    Pad,
    Reverse,
    Select,
    SpaceToBatch,
    SpaceToDepth,
    Splitter,
    Tile,
    Transpose,
)
from ulna.layers.checks import broadcast
from ulna.layers.window import Pairs


def _reshape(op: Operation) -> Value:
    given = op.optional(1)
    if given and given.rank == 1:
        return op.reshape(op[0], *op.integers(1))
    shape = op.options("Reshape").new_shape.tolist()
    # Old converters wrote a scalar's shape as [0].
    return op.reshape(op[0], *([] if shape == [0] else shape))


def _squeeze(op: Operation) -> Value:
    x = op[0]
    axes = {normalize_axis(axis, x.rank) for axis in op.options("Squeeze").axes.tolist()}
    require(
        all(x.shape[axis] == 1 for axis in axes), f"the axes {sorted(axes)} of {x.info} are not all of size 1"
    )
    return op.reshape(
        x, *(size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1))
    )


def _expand(op: Operation, x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return op.reshape(x, *x.shape[:axis], 1, *x.shape[axis:])


def _transpose(op: Operation) -> Value:
    return op.add(Transpose(tuple(normalize_axis(axis, op[0].rank) for axis in op.integers(1))), op[0])


def _concatenate(op: Operation) -> Value:
    options = op.options("Concatenation")
    parts = [op.reshape(x, *x.shape or (1,)) for x in op.inputs]
    joined = op.result(Concat(options.axis), *parts)
    return (
        joined
        if bounds(options.activation) == UNBOUNDED
        else op.add(Clip(*bounds(options.activation)), joined)
    )


def _pack(op: Operation) -> Value:
    axis = op.options("Pack").axis
    require(len({x.shape for x in op.inputs}) == 1, "its inputs need to have one shape")
    return op.result(Concat(axis), *(_expand(op, x, axis) for x in op.inputs))


def _parts(op: Operation, x: Value, axis: int, sizes: Sequence[int]) -> Sequence[Value]:
    require(min(sizes, default=-1) >= 0, f"{x.info} cannot be cut into parts of {list(sizes)}")
    return op.add_many(Splitter.along(x.shape, axis, sizes), x)


def _unpack(op: Operation) -> Sequence[Value]:
    x = op[0]
    axis = normalize_axis(op.options("Unpack").axis, x.rank)
    parts = _parts(op, x, axis, [1] * len(op.table.outputs))
    return [op.reshape(part, *x.shape[:axis], *x.shape[axis + 1 :]) for part in parts]


def _split_evenly(op: Operation) -> Sequence[Value]:
    x, count = op[1], len(op.table.outputs)
    axis = normalize_axis(op.integer(0), x.rank)
    return _parts(op, x, axis, [x.shape[axis] // max(count, 1)] * count)


def _split(op: Operation) -> Sequence[Value]:
    x, sizes = op[0], op.integers(1, len(op.table.outputs))
    axis = normalize_axis(op.integer(2), x.rank)
    rest = x.shape[axis] - sum(sizes) - 1
    return _parts(op, x, axis, [rest if size == -1 else size for size in sizes])


def padded(op: Operation, x: Value, widths: Pairs, filler: Value | None) -> Value:
    if not any(map(any, widths)):
        return x
    if filler is None:
        return op.add(Pad(widths), x)
    filler = op.reshape(filler)
    require(filler.dtype == x.dtype, f"{x.info} cannot be padded with {filler.info}")
    if filler.constant is not None:
        return op.add(Pad(widths, value=filler.info.dequantize(filler.constant).item()), x)
    inside = op.add(Pad(widths), np.broadcast_to(True, x.shape))
    return op.add(Select(), inside, op.add(Pad(widths), x), filler)


def _pad(op: Operation) -> Value:
    return padded(op, op.as_output(op[0]), op.pairs(1, op[0].rank), op.optional(2))


def _space_to_batch(op: Operation) -> Value:
    block = op.integers(1)
    return op.add(SpaceToBatch(block, op.pairs(2, len(block))), op.as_output(op[0]))


def _batch_to_space(op: Operation) -> Value:
    block = op.integers(1)
    return op.add(BatchToSpace(block, op.pairs(2, len(block))), op[0])


def _range(op: Operation) -> Value:
    require(all(op[position].info.size == 1 for position in range(3)), "it needs three scalars")
    start, limit, step = (op.known(position).ravel()[0] for position in range(3))
    with np.errstate(all="ignore"):
        whole = op[0].dtype.kind in "iu" and step
        count = ceil_divide(int(limit) - int(start), int(step)) if whole else np.ceil((limit - start) / step)
    require(0 <= count < np.inf, f"there is no range from {start} to {limit} in steps of {step}")
    reserve_table(int(count))
    steps = np.full(int(count), step, op[0].dtype)
    steps[:1] = start
    return op.constant(np.cumsum(steps, dtype=steps.dtype))  # LiteRT adds the step over and over.


def _numbers(op: Operation, numbers: int | Sequence[int]) -> Value:
    return op.constant(np.array(numbers, np.int64).astype(op.declared().dtype))


def _broadcast_shapes(op: Operation) -> Value:
    return _numbers(op, broadcast(*(TensorInfo(op.integers(position), np.int8).shape for position in (0, 1))))


OPERATORS: dict[str, Translator] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_ARGS": _broadcast_shapes,
    "BROADCAST_TO": lambda op: op.add(Broadcast(op.integers(1)), op[0]),
    "CONCATENATION": _concatenate,
    "DEPTH_TO_SPACE": lambda op: op.add(DepthToSpace(op.options("DepthToSpace").block), op[0]),
    "EXPAND_DIMS": lambda op: _expand(op, op[0], op.integer(1)),
    "FILL": lambda op: op.add(Broadcast(op.integers(0)), op.reshape(op[1])),
    "MIRROR_PAD": lambda op: op.add(Pad(op.pairs(1, op[0].rank), op.options("MirrorPad").mode), op[0]),
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda op: _numbers(op, op[0].rank),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda op: op.add(Reverse(op.integers(1)), op[0]),
    "SHAPE": lambda op: _numbers(op, op[0].shape),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": lambda op: op.add(SpaceToDepth(op.options("SpaceToDepth").block), op[0]),
    "SPLIT": _split_evenly,
    "SPLIT_V": _split,
    "SQUEEZE": _squeeze,
    "TILE": lambda op: op.add(Tile(op.integers(1, op[0].rank)), op[0]),
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
    "ZEROS_LIKE": lambda op: filled(op[0].info.with_type(op[0].dtype)),
}
