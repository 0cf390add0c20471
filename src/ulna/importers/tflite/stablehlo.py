"""The operators of StableHLO that LiteRT has kernels for. Converters from JAX and PyTorch leave them in."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ulna.core import Shape, UnsupportedError, ceil_divide, require
from ulna.core.sizes import agree
from ulna.graph import Value
from ulna.importers.tflite.elementwise import function_for
from ulna.importers.tflite.movement import padded
from ulna.importers.tflite.operation import Operation, Translator, require_integers
from ulna.layers import Broadcast, Clip, Gather, Pad, Reduce, ScatterNd, Select, Transpose
from ulna.layers.indexing import Update

# The one operator that a body may hold, and what it is as an update.
_BODIES: dict[str, Update] = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "multiply"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR", "STABLEHLO_OR"), "maximum"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND", "STABLEHLO_AND"), "minimum"),
}
_REDUCTIONS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def _body(op: Operation, index: int) -> Update:
    model = op.subgraph.model
    kinds = [model.kind(operator) for operator in model.subgraph(index).table.operators]
    if len(kinds) > 1 or not set(kinds) <= set(_BODIES):
        raise UnsupportedError(f"its body is {kinds[:4]}; it may hold one of {list(_BODIES)}")
    return _BODIES[kinds[0]] if kinds else "replace"


def _spread(
    op: Operation, x: Value, filler: Value, before: Sequence[int], after: Sequence[int], steps: Sequence[int]
) -> Value:
    """Sets the elements `steps` apart, then pads the edges. A negative amount crops."""
    require(
        len(before) == len(after) == len(steps) == x.rank and min(steps, default=1) > 0,
        f"{x.info} needs two edges and a positive spacing for each axis",
    )
    for axis, step in enumerate(steps):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if step > 1 and size:
            rows = op.reshape(x, math.prod(outer) * size, 1, math.prod(inner))
            x = op.reshape(padded(op, rows, ((0, 0), (0, step - 1), (0, 0)), filler), *outer, -1, *inner)
            x = op.index(x, (*[slice(None)] * axis, slice(1 - step)))
    edges = list(zip(before, after, strict=True))
    x = padded(op, x, tuple((max(low, 0), max(high, 0)) for low, high in edges), filler)
    return op.index(x, tuple(slice(max(-low, 0), min(high, 0) or None) for low, high in edges))


def _pad(op: Operation) -> Value:
    options = op.options("StablehloPad")
    steps = [gap + 1 for gap in options.gaps.tolist()]
    return _spread(op, op[0], op[1], options.before.tolist(), options.after.tolist(), steps)


def _dilate(op: Operation) -> Value:
    edges = [0] * op[0].rank
    return _spread(op, op[0], op[2], edges, edges, op.integers(1))


def _reduce_windows(op: Operation) -> Value:
    """One axis after another, which comes to the same for all the functions that a body may hold."""
    options, x, first = op.options("StablehloReduceWindow"), op[0], op.reshape(op[1])
    function, edges = _body(op, options.body), options.padding.tolist() or [0] * 2 * x.rank
    require(function in _REDUCTIONS, "its body is empty")
    sizes, strides, gaps, spacing = (
        each.tolist() or [1] * x.rank
        for each in (options.size, options.stride, options.dilation, options.input_dilation)
    )
    require(
        len(sizes) == len(strides) == len(gaps) == x.rank and min(1, *sizes, *strides, *gaps, 1) > 0,
        f"{x.info} needs a positive size, stride and dilation for each axis",
    )
    x = _spread(op, x, first, edges[::2], edges[1::2], spacing)
    for axis, (size, stride, gap) in enumerate(zip(sizes, strides, gaps, strict=True)):
        if size > 1 or stride > 1:
            count = ceil_divide(x.shape[axis] - (size - 1) * gap, stride)
            require(count > 0, f"a window of {size} does not fit in axis {axis} of {x.info}")
            starts = op.reshape(op.binary("multiply", op.arange(count, np.int32), stride), count, 1)
            taps = op.binary("add", starts, op.binary("multiply", op.arange(size, np.int32), gap))
            x = op.add(Reduce(_REDUCTIONS[function], (axis + 1,)), op.add(Gather(axis), x, taps))
    return op.binary(function_for(x, function), x, first)


def _starts(op: Operation, x: Value, axes: list[int], vector_axis: int) -> dict[int, Value]:
    """Where the windows start on each of those axes of `x`. The second input lists them along its own axis."""
    require_integers(op[1])
    indices = op.cast(op[1], np.int64)
    indices = op.reshape(indices, *indices.shape, 1) if vector_axis == indices.rank else indices
    require(
        0 <= vector_axis < indices.rank
        and len(set(axes)) == len(axes) > 0
        and agree(indices.shape[vector_axis], len(axes))
        and set(axes) <= set(range(x.rank)),
        f"axis {vector_axis} of {indices.info} does not hold starts for the axes {axes} of {x.info}",
    )
    order = sorted(range(indices.rank), key=lambda axis: axis == vector_axis)
    indices = op.add(Transpose(tuple(order)), indices)
    return {axis: op.index(indices, (..., number)) for number, axis in enumerate(axes)}


def _coordinates(
    op: Operation, starts: dict[int, Value], window: Shape, dropped: list[int], places: list[int]
) -> list[Value]:
    """The coordinates of every element of every window. Its axes, but for the `dropped`, go to those `places`."""
    kept = [axis for axis in range(len(window)) if axis not in dropped]
    batches = next(iter(starts.values())).shape
    rank = len(batches) + len(kept)
    require(
        places == sorted(set(places) & set(range(rank)))
        and len(places) == len(kept)
        and all(agree(size, 1) for axis, size in enumerate(window) if axis in dropped),
        f"windows of {list(window)} without the axes {dropped} do not fit the axes {places}",
    )
    sizes = iter(batches)
    spread = [1 if axis in places else next(sizes) for axis in range(rank)]
    coordinates = []
    for axis, size in enumerate(window):
        place = places[kept.index(axis)] if axis in kept else None
        offsets = op.reshape(op.arange(size), *(size if each == place else 1 for each in range(rank)))
        coordinates.append(
            op.binary("add", op.reshape(starts[axis], *spread), offsets) if axis in starts else offsets
        )
    return coordinates


def _positions(op: Operation, coordinates: Sequence[Value], shape: Shape) -> Value:
    terms = (op.binary("multiply", x, math.prod(shape[axis + 1 :])) for axis, x in enumerate(coordinates))
    return reduce(partial(op.binary, "add"), terms)


def _gather(op: Operation) -> Value:
    """A window that would reach outside moves back inside."""
    options, x = op.options("StablehloGather"), op[0]
    window = tuple(options.window.tolist())
    require(
        len(window) == x.rank and all(0 <= size <= most for size, most in zip(window, x.shape, strict=True)),
        f"windows of {list(window)} do not fit in {x.info}",
    )
    starts = _starts(op, x, options.axes.tolist(), options.vector_axis)
    starts = {
        axis: op.binary("minimum", op.add(Clip(0), at), x.shape[axis] - window[axis])
        for axis, at in starts.items()
    }
    coordinates = _coordinates(op, starts, window, options.dropped.tolist(), options.places.tolist())
    return op.add(Gather(), op.reshape(x, x.info.size), _positions(op, coordinates, x.shape))


def _scatter(op: Operation) -> Value:
    """Updates that fall outside are dropped, by way of a spare element."""
    options, x, updates = op.options("StablehloScatter"), op[0], op[2]
    dropped, places = options.dropped.tolist(), options.places.tolist()
    sizes = (size for axis, size in enumerate(updates.shape) if axis in places)
    window = tuple(1 if axis in dropped else next(sizes, 1) for axis in range(x.rank))
    starts = _starts(op, x, options.axes.tolist(), options.vector_axis)
    coordinates = _coordinates(op, starts, window, dropped, places)
    positions = _positions(op, coordinates, x.shape)
    for at, size in zip(coordinates, x.shape, strict=True):
        inside = op.binary("and", op.binary("greater_equal", at, 0), op.binary("less", at, size))
        positions = op.add(Select(), inside, positions, op.numbers(x.info.size, np.int64))
    positions = op.reshape(op.add(Broadcast(updates.shape), positions), *updates.shape, 1)
    flat = op.add(Pad(((0, 1),)), op.reshape(op.cast(x, x.dtype), x.info.size))
    flat = op.add(ScatterNd(_body(op, options.body)), flat, positions, op.cast(updates, updates.dtype))
    return op.reshape(op.index(flat, np.s_[:-1]), *x.shape)


OPERATORS: dict[str, Translator] = {
    "DILATE": _dilate,
    "STABLEHLO_GATHER": _gather,
    "STABLEHLO_PAD": _pad,
    "STABLEHLO_REDUCE_WINDOW": _reduce_windows,
    "STABLEHLO_SCATTER": _scatter,
}
