"""Layers that move values, or make them from nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.core import Shape, UnsupportedError, require
from ulna.core.sizes import agree
from ulna.graph import Layer, Value
from ulna.importers.armnn.operation import Operation, Translator, integers
from ulna.importers.indices import Masks
from ulna.layers import (
    BatchToSpace,
    Broadcast,
    ChannelShuffle,
    Concat,
    DepthToSpace,
    Fill,
    Gather,
    GatherNd,
    Pad,
    Reverse,
    ScatterNd,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Splitter,
    Stack,
    Tile,
    Transpose,
)
from ulna.layers.indexing import Update
from ulna.layers.movement import inverse
from ulna.layers.window import Pairs

_UPDATES: dict[str, Update] = {
    "Update": "replace",
    "Add": "add",
    "Sub": "subtract",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
}


def _pairs(numbers: Any) -> Pairs:
    flat = integers(np.ravel(numbers))
    require(len(flat) % 2 == 0, f"{list(flat)} are not pairs")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _views(rows: Any, x: Value) -> tuple[Shape, ...]:
    views = tuple(map(integers, rows))
    require(
        views and all(len(view) == x.rank for view in views), f"its views {list(views)} do not fit {x.info}"
    )
    return views


def _permute(op: Operation) -> Value:
    """A transpose whose vector says where each axis goes, rather than where it comes from."""
    destinations = integers(op.options.dim_mappings)
    Transpose(destinations).infer(op[0].info)
    return op.add(Transpose(inverse(destinations)), op[0])


def _concat(op: Operation) -> Value:
    """Views that lie in a row are joined by their axis, which holds for other sizes too."""
    parts, origins = op.inputs, _views(op.options.origins, op[0])
    require(len(origins) == len(parts), f"it has {len(origins)} views for {len(parts)} inputs")
    require(
        len({x.dtype for x in parts}) == 1, f"its inputs' types differ: {[str(x.info) for x in parts[:8]]}"
    )
    layer, axes = Concat(origins=origins), np.flatnonzero(np.any(origins, axis=0))
    if len(axes) == 1 and origins == tuple(sorted(origins)) and all(x.rank == parts[0].rank for x in parts):
        along = Concat(int(axes[0]))
        layer = along if op.resized or along.places([x.shape for x in parts]) == origins else layer
    return op.result(layer, *parts)


def _split(op: Operation) -> Sequence[Value]:
    x = op[0]
    origins, sizes = _views(op.options.origins, x), _views(op.options.sizes, x)
    require(len(origins) == len(sizes), f"it has {len(origins)} origins for {len(sizes)} views")
    if op.resized:
        whole = ~np.any(origins, axis=0) & (np.ptp(sizes, axis=0) == 0)
        ends = np.add(origins, sizes).max(axis=0).tolist()
        covered = all(
            spans or agree(end, size) for spans, end, size in zip(whole, ends, x.shape, strict=True)
        )
        require(covered, f"its views do not cover {x.info}")
        sizes = tuple(
            tuple(x.shape[axis] if whole[axis] else size for axis, size in enumerate(view)) for view in sizes
        )
    stored = [(None, own) if (own := op.quantization(x, number)) else None for number in range(len(sizes))]
    return op.scope.graph.add_many(Splitter(origins, sizes), x, stored=stored)


def _strided_slice(op: Operation) -> Value:
    options = op.options
    masks = Masks(
        options.begin_mask,
        options.end_mask,
        options.ellipsis_mask,
        options.new_axis_mask,
        options.shrink_axis_mask,
    )
    begins, ends, strides = map(integers, (options.begin, options.end, options.stride))
    return op.index(op[0], masks.index(op[0].shape, begins, ends, strides))


def _pad(op: Operation) -> Value:
    """On quantized tensors the descriptor's value is a stored one, not a real one."""
    options, x = op.options, op[0]
    value, quantization = options.pad_value, op.quantization(x) or x.info.quantization
    if quantization:
        value = (value - quantization.zero_point) * quantization.scale
    return op.result(Pad(_pairs(options.pad_list), options.padding_mode.lower(), value), x)


def _fill(op: Operation) -> Value:
    shape, declared = op.declared_shape(), op.declared
    layer = Fill(
        op.known(0) if shape is None else shape, op.options.value, declared.dtype, declared.quantization
    )
    return op.add(layer)


def _scatter(op: Operation) -> Value:
    """Without `input_enabled`, the first input is the shape of a tensor of zeros."""
    options, updates = op.options, op[2]
    if options.axis_enabled:
        raise UnsupportedError("it has an axis, which Arm NN never defined for it; leave that disabled")
    x = op[0]
    if not options.input_enabled:
        shape = op.declared_shape()
        x = op.add(Fill(op.known(0) if shape is None else shape, 0, updates.dtype, updates.info.quantization))
    return op.result(ScatterNd(_UPDATES[options.function]), x, op[1], updates)


def _blocks(op: Operation, layer: Layer) -> Value:
    return op.result(op.laid_out(layer), op[0])


LAYERS: dict[str, Translator] = {
    "BatchToSpaceNd": lambda op: _blocks(
        op, BatchToSpace(integers(op.options.block_shape), _pairs(op.options.crops))
    ),
    "BroadcastTo": lambda op: op.result(Broadcast(integers(op.options.broadcast_to_shape)), op[0]),
    "ChannelShuffle": lambda op: op.result(ChannelShuffle(op.options.num_groups, op.options.axis), op[0]),
    "Concat": _concat,
    "Constant": lambda op: op.held("input"),
    "DepthToSpace": lambda op: op.add(op.laid_out(DepthToSpace(op.options.block_size)), op[0]),
    "Fill": _fill,
    "Gather": lambda op: op.result(Gather(op.options.axis), op[0], op[1]),
    "GatherNd": lambda op: op.result(GatherNd(), op[0], op[1]),
    "Merger": _concat,
    "Pad": _pad,
    "Permute": _permute,
    "Rank": lambda op: op.constant(np.int32(op[0].rank)),
    "Reshape": lambda op: op.reshape(op[0], *integers(op.options.target_shape)),
    "ReverseV2": lambda op: op.result(Reverse(integers(op.known(1))), op[0]),
    "ScatterNd": _scatter,
    "Shape": lambda op: op.numbers(op[0].shape, np.int32),
    "Slice": lambda op: op.add(Slice(integers(op.options.begin), integers(op.options.size)), op[0]),
    "SpaceToBatchNd": lambda op: _blocks(
        op, SpaceToBatch(integers(op.options.block_shape), _pairs(op.options.pad_list))
    ),
    "SpaceToDepth": lambda op: _blocks(op, SpaceToDepth(op.options.block_size)),
    "Splitter": _split,
    "Stack": lambda op: op.result(Stack(op.options.axis), *op.inputs),
    "StridedSlice": _strided_slice,
    "Tile": lambda op: op.result(Tile(integers(op.options.multiples)), op[0]),
    "Transpose": lambda op: op.add(Transpose(integers(op.options.dim_mappings)), op[0]),
}
