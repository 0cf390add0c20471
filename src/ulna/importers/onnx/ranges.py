"""Slice and Range. Where the start comes from the data, the graph waits only for the count.

A streaming model moves a window of one size along with an offset, and so compiles once for all offsets.
"""

import math

import numpy as np

from ulna.core import is_float, require, reserve_table
from ulna.core.sizes import equal
from ulna.importers.onnx.call import Call, Continue, Table
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor, decide, integer, integers, size_of, sizes_of

_ENDLESS = (2**31 - 1, 2**63 - 1)
"""ONNX Runtime takes these ends to mean all the way, even going backwards."""


def _count(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return (-(start - end).binary("floor_divide", step)).binary("maximum", 0)


def range_(
    call: Call, start: Tensor, limit: Tensor, delta: Tensor | None = None, *, stash_type: int = 1
) -> Tensor | Continue:
    delta = start.like(1 if delta is None else delta)
    if all(x.is_constant for x in (start, limit, delta)):
        first, last, step = (x.array.item() for x in (start, limit, delta))
        require(step, "its step is 0")
        count = -((first - last) // step) if start.dtype.kind in "iu" else math.ceil((last - first) / step)
        reserve_table(count)
        return start.like(first + np.arange(max(count, 0)) * step)
    if is_float(start.dtype):
        require(not delta.is_constant or delta.array.all(), "its step is 0")
        span, step = limit.cast(np.float64) - start.cast(np.float64), delta.cast(np.float64)
        counts = (span / step).unary("ceil").cast(np.int64).binary("maximum", 0)
    else:
        require(step := integer(delta), "its step is 0")
        counts = _count(start, limit, delta := start.like(step))
    return Continue(kept=(start.reshape(), delta.reshape(), counts), then=_counting)


def _counting(call: Call, start: Tensor, delta: Tensor, count: Tensor) -> Tensor:
    wide = widened(start) if is_float(start.dtype) else start
    return (wide + wide.arange(size_of(count), wide.dtype) * delta.cast(wide.dtype)).cast(start.dtype)


def slice_(
    call: Call,
    x: Tensor,
    starts: Tensor | Ints,
    ends: Tensor | Ints,
    axes: Tensor | Ints | None = None,
    steps: Tensor | None = None,
) -> Tensor | Continue:
    decide(axes, steps)
    count, parts = starts.size if isinstance(starts, Tensor) else len(starts), [slice(None)] * x.rank
    along, strides = tuple(map(x.axis, integers(axes) or range(count))), integers(steps) or (1,) * count
    require(
        len(set(along)) == len(strides) == count and all(strides),
        f"it cannot step {list(strides)} along {list(along)}",
    )
    if isinstance(starts, Tensor) and not starts.is_decided:
        return _moving(x, starts.cast(np.int64), starts.like(ends).cast(np.int64), along, strides)
    for axis, start, end, step in zip(along, sizes_of(starts), sizes_of(ends), strides, strict=True):
        # Going backwards, a start before the axis is its first element, where Python takes nothing.
        first = start if step > 0 or start >= -x.shape[axis] else 0
        is_endless = end in _ENDLESS if step > 0 else any(equal(end, own) for own in _ENDLESS)
        parts[axis] = slice(first, None if is_endless else end, step)
    return x[*parts]


def _moving(x: Tensor, starts: Tensor, ends: Tensor, axes: Ints, steps: Ints) -> Continue:
    extents = starts.like([x.shape[axis] for axis in axes])
    backwards = starts.like(np.array(steps) < 0)
    for endless in _ENDLESS:
        ends = (-extents - 1).where(backwards > 0, extents).where(ends.binary("equal", endless), ends)
    starts, ends = (
        (edge + extents)
        .where(edge < 0, edge)
        .binary("maximum", lowest)
        .binary("minimum", extents - backwards)
        for edge, lowest in ((starts, starts.like(0)), (ends, -backwards))
    )

    def taken(call: Call, x: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
        for number, (axis, count, step) in enumerate(zip(axes, sizes_of(counts), steps, strict=True)):
            x = x.gather(starts[number] + x.arange(count, np.int64) * step, axis)
        return x

    return Continue(kept=(x, starts, _count(starts, ends, starts.like(steps))), then=taken)


OPERATORS: Table = {"Slice": slice_, "DynamicSlice": slice_, "Range": range_, "com.microsoft.Range": range_}
