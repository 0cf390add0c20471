"""Operators that take or give indices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import is_float, limits, require
from ulna.core.sizes import known, minimum
from ulna.graph import Layer
from ulna.importers.onnx.call import Call, Continue, Table, choose
from ulna.importers.onnx.tensor import Tensor, concat, size_of

_STEPS_TO_SORT = 32
"""A sort takes as long to load as so many plain layers."""
_REDUCTIONS = {
    "none": "replace",
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


def gather(call: Call, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if (
        indices.is_decided
        and not indices.rank
        and -(size := x.shape[x.axis(axis)]) <= size_of(indices) < size
    ):
        return x.part(axis, size_of(indices))
    return x.gather(indices, axis)


def gather_elements(call: Call, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.apply(layers.GatherElements(axis), indices)


def gather_nd(call: Call, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x.apply(layers.GatherNd(batch_dims), indices)


def _scattered(
    layer: Callable[[Any], Layer], x: Tensor, indices: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    y = x.apply(layer(choose("reduction", reduction, _REDUCTIONS)), indices, updates)
    if reduction != "mean":
        return y
    counts = x.full(x.shape, 1).apply(layer("add"), indices, updates.full(updates.shape, 1))
    return y.binary("divide" if is_float(x.dtype) else "floor_divide", counts)


def scatter_elements(
    call: Call, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(partial(layers.ScatterElements, axis), x, indices, updates, reduction)


def scatter_nd(call: Call, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(layers.ScatterNd, x, indices, updates, reduction)


def scatter_into_cache(
    call: Call,
    past: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    places = past.arange(update.shape[past.axis(axis)], np.int64).along(axis, past.rank)
    places = places if starts is None else places + starts.along(0, past.rank)
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places.binary("floor_modulo", past.shape[axis])
    return past.apply(layers.ScatterElements(axis), places.broadcast(*update.shape), update)


def one_hot(call: Call, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    indices = indices.cast(np.int64) if is_float(indices.dtype) else indices
    return indices.apply(layers.OneHot(size_of(depth), axis, wrap=True), values[0], values[1])


def reverse_sequence(
    call: Call, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time axes need to be the first two")
    times, lengths = x.arange(x.shape[time_axis], lengths.dtype), lengths.unsqueeze(1)
    sources = (lengths - 1 - times).where(times < lengths, times)
    return x.move_axis(batch_axis, 0).apply(layers.Gather(1, 1), sources).move_axis(0, batch_axis)


def _filled(rows: Tensor, count: Tensor) -> Tensor:
    """The rows that a layer has counted. The minimum saves a guard, since there can be no more than all."""
    return rows[: minimum(size_of(count), rows.shape[0])]


def non_zero(call: Call, x: Tensor) -> Continue:
    found = call.once(layers.NonZero(), x if x.rank else x.flatten())
    return Continue(kept=found, then=lambda call, rows, count: _filled(rows, count).transpose(1, 0))


def compress(call: Call, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Continue:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    found = call.once(layers.NonZero(), condition[: x.shape[axis]])
    return Continue(
        kept=(x, *found), then=lambda call, x, rows, count: x.gather(_filled(rows, count)[:, 0], axis)
    )


def _ascending(x: Tensor) -> Tensor:
    """The order that sorts a vector, with equal values as they were."""
    return x.apply_many(layers.TopK(x.size, 0, False, np.int64))[1]


def unique(call: Call, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Continue:
    """Sorts the slices, one column after another, and finds where each run of equal ones starts."""
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    rows, order = x.move_axis(axis, 0).flatten(1), x.arange(x.shape[axis], np.int64)
    rows = rows.cast(np.uint8) if x.dtype == np.bool_ else rows
    limits.check("unrolling", _STEPS_TO_SORT * rows.shape[1], "the number of steps that compare its slices")
    for column in reversed(range(rows.shape[1])):
        order = order.gather(_ascending(rows[:, column].gather(order)))
    rows = rows.gather(order)
    places = x.arange(order.size)
    changes = rows.binary("not_equal", rows.gather((places - 1).binary("maximum", 0))).reduce(
        "max", 1, keep=False
    )
    opens = changes.binary("or", places < 1)

    def runs(
        call: Call, x: Tensor, order: Tensor, opens: Tensor, starts: Tensor, count: Tensor
    ) -> tuple[Tensor, ...]:
        starts = _filled(starts, count)[:, 0]
        firsts, sizes = order.gather(starts), concat([starts, starts.like([order.size])], 0)[1:] - starts
        inverse = (opens.cast(np.int64).apply(layers.Cumulative("sum")) - 1).gather(_ascending(order))
        if not sorted:
            appearance = _ascending(firsts)
            firsts, sizes = firsts.gather(appearance), sizes.gather(appearance)
            inverse = _ascending(appearance).gather(inverse)
        return x.gather(firsts, axis), firsts, inverse, sizes

    return Continue(kept=(x, order, opens, *opens.apply_many(layers.NonZero())), then=runs)


def non_max_suppression(
    call: Call,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor | Continue:
    count = 0 if most is None else minimum(size_of(most), boxes.shape[1])
    if known(count, 0) or scores.size == 0:
        return call.constant(np.empty((0, 3), np.int64))
    thresholds = (
        scores.like(default) if given is None else given.reshape()
        for given, default in ((iou_threshold, 0), (score_threshold, -np.inf))
    )
    rows, _, found = boxes.apply_many(
        layers.NonMaxSuppression(count, bool(center_point_box)), scores, *thresholds
    )
    return Continue(kept=(rows, found), then=lambda call, rows, found: _filled(rows, found).cast(np.int64))


OPERATORS: Table = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "com.microsoft.GatherND": gather_nd,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": scatter_into_cache,
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "NonZero": non_zero,
    "Compress": compress,
    "Unique": unique,
    "NonMaxSuppression": non_max_suppression,
}
