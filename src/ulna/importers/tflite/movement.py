"""Operators that give shapes, or move values by their position alone."""

from collections.abc import Sequence

import numpy as np

from ulna.core import UNBOUNDED, TensorInfo, normalize_axis, require
from ulna.core.sizes import agree, equal, shapes_agree
from ulna.graph import Value
from ulna.importers.builder import is_decided
from ulna.importers.tflite.operation import Operation, Steps, Translator, bounds
from ulna.importers.walk import Undecided
from ulna.layers import (
    BatchToSpace,
    Broadcast,
    Clip,
    Concat,
    Cumulative,
    DepthToSpace,
    Pad,
    Reverse,
    Select,
    SpaceToBatch,
    SpaceToDepth,
    Splitter,
    Tile,
    Transpose,
    Unary,
)
from ulna.layers.checks import broadcast
from ulna.layers.window import Pairs


def _reshape(op: Operation) -> Value:
    given = op.optional(1)
    if given and given.rank == 1:
        return op.reshape(op[0], *op.sizes(1))
    shape = op.options("Reshape").new_shape.tolist()
    # Old converters wrote a scalar's shape as [0].
    return op.reshape(op[0], *([] if shape == [0] else shape))


def _squeeze(op: Operation) -> Value:
    x = op[0]
    axes = {normalize_axis(axis, x.rank) for axis in op.options("Squeeze").axes.tolist()}
    require(
        all(agree(x.shape[axis], 1) for axis in axes),
        f"the axes {sorted(axes)} of {x.info} are not all of size 1",
    )
    return op.reshape(
        x, *(size for axis, size in enumerate(x.shape) if (axis not in axes if axes else not equal(size, 1)))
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
    require(all(shapes_agree(x.shape, op[0].shape) for x in op.inputs), "its inputs need to have one shape")
    return op.result(Concat(axis), *(_expand(op, x, axis) for x in op.inputs))


def _parts(op: Operation, x: Value, axis: int, sizes: Sequence[int]) -> Sequence[Value]:
    require(sizes and all(size >= 0 for size in sizes), f"{x.info} cannot be cut into parts of {list(sizes)}")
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
    x, sizes = op[0], op.sizes(1, len(op.table.outputs))
    axis = normalize_axis(op.integer(2), x.rank)
    rest = x.shape[axis] - sum(sizes) - 1
    return _parts(op, x, axis, [rest if equal(size, -1) else size for size in sizes])


def padded(op: Operation, x: Value, widths: Pairs, filler: Value | None) -> Value:
    if all(pair == (0, 0) for pair in widths):
        return x
    if filler is None:
        return op.add(Pad(widths), x)
    filler = op.reshape(filler)
    require(filler.dtype == x.dtype, f"{x.info} cannot be padded with {filler.info}")
    if filler.constant is not None:
        return op.add(Pad(widths, value=filler.info.dequantize(filler.constant).item()), x)
    inside = op.add(Pad(widths), op.full(x.info.with_type(np.bool_), True))
    return op.add(Select(), inside, op.add(Pad(widths), x), filler)


def _pad(op: Operation) -> Value:
    return padded(op, op.as_output(op[0]), op.pairs(1, op[0].rank), op.optional(2))


def _space_to_batch(op: Operation) -> Value:
    block = op.integers(1)
    return op.add(SpaceToBatch(block, op.pairs(2, len(block))), op.as_output(op[0]))


def _batch_to_space(op: Operation) -> Value:
    block = op.integers(1)
    return op.add(BatchToSpace(block, op.pairs(2, len(block))), op[0])


def _range(op: Operation) -> Value | Steps:
    require(all(agree(op[position].info.size, 1) for position in range(3)), "it needs three scalars")
    if op[0].dtype.kind not in "iu":
        return _real_range(op)
    if waiting := [x for x in op.inputs if not is_decided(x)]:
        raise Undecided(*waiting)
    start, limit, step = op.size(0), op.size(1), op.integer(2)
    count = -((start - limit) // step) if step else -1
    require(count >= 0, f"there is no range from {start} to {limit} in steps of {step}")
    return op.binary("add", op.binary("multiply", op.arange(count, op[0].dtype), step), start)


def _real_range(op: Operation) -> Steps:
    """The graph waits only for the count."""
    step = op.known(2).item()
    require(step, "there is no range in steps of 0")
    start, limit = op.reshape(op[0], 1), op.reshape(op[1], 1)
    count = op.add(Unary("ceil"), op.binary("divide", op.binary("subtract", limit, start), step))

    def added_up(op: Operation, count: int, start: Value) -> Sequence[Value]:
        """LiteRT adds the step over and over."""
        require(count >= 0, f"its limit lies behind its start, in steps of {step}")
        steps = op.add(Concat(0), start, op.full(start.info.with_shape(count), step))
        return [op.index(op.add(Cumulative(), steps), np.s_[:count])]

    return op.counted(op.cast(count, np.int64), added_up, start)


def _numbers(op: Operation, numbers: int | Sequence[int]) -> Value:
    return op.numbers(numbers, op.declared().dtype)


def _broadcast_shapes(op: Operation) -> Value:
    return _numbers(op, broadcast(*(TensorInfo(op.sizes(position), np.int8).shape for position in (0, 1))))


OPERATORS: dict[str, Translator] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_ARGS": _broadcast_shapes,
    "BROADCAST_TO": lambda op: op.add(Broadcast(op.sizes(1)), op[0]),
    "CONCATENATION": _concatenate,
    "DEPTH_TO_SPACE": lambda op: op.add(DepthToSpace(op.options("DepthToSpace").block), op[0]),
    "EXPAND_DIMS": lambda op: _expand(op, op[0], op.integer(1)),
    "FILL": lambda op: op.add(Broadcast(op.sizes(0)), op.reshape(op[1])),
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
    "TILE": lambda op: op.add(Tile(op.sizes(1, op[0].rank)), op[0]),
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
    "ZEROS_LIKE": lambda op: op.full(op[0].info.with_type(op[0].dtype)),
}
