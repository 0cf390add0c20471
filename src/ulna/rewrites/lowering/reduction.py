"""Pools, reductions and softmax, as `Compute`s that reduce."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import UNBOUNDED, Bounds, Shape, TensorInfo, arithmetic_type
from ulna.core.sizes import equal, hint, is_nothing, is_open, known, maximum
from ulna.graph import Node, Value
from ulna.layers import Cumulative, Pool, Reduce, Slice, Softmax, Transpose, portable
from ulna.layers.checks import distinct_axes
from ulna.layers.window import Window
from ulna.loops import BOOL, F32, I32, I64, INDEX, U64, Type, mathematics
from ulna.primitives import Expression, element, literal, load, reduction
from ulna.primitives.expression import identity
from ulna.rewrites.lowering.storage import (
    Function,
    Indices,
    along,
    bounded,
    centered,
    dequantized,
    look_up,
    real,
    restored,
    stored,
)
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.lowering.tracing import traced
from ulna.rewrites.rewriter import Rewriter

# A softmax of no more values than this, as detectors have, takes its vectors across the rows.
_SHORT_ROW = 4


def window_pixel(
    window: Window, extents: Shape, position: Indices, tap: Indices
) -> tuple[list[Expression], Expression]:
    """The nearest pixel to what a tap sees, and whether that is the pixel itself rather than padding."""
    pixel, inside = [], literal(True, BOOL)
    for axis, (extent, (before, after)) in enumerate(zip(extents, window.padding, strict=True)):
        index = position[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] - before
        if (before, after) != (0, 0):
            inside &= (index >= 0) & (index < extent)
            index = index.maximum(0).minimum(last_index(extent))
        pixel.append(index)
    return pixel, inside


def last_index(extent: int) -> int:
    """To clamp a read to. An empty axis has no element to read instead, so it is compiled apart, with no reads."""
    return 0 if is_nothing(extent) else extent - 1


def _summand(x: Value, indices: Indices, count: int, power: int = 1) -> Expression:
    """An element in a type that holds the sum of `count` such powers, exactly if it is quantized."""
    if not x.info.quantization:
        return real(x, indices)
    term = centered(load(x, indices), x.info)
    return term.cast(I64) if count << 8 * x.dtype.itemsize * power >= 2**31 else term


def _comparable(x: Value, indices: Indices, some: bool) -> Expression:
    """Quantized elements are ordered as they are stored. Unless there are `some`, the result may be infinite."""
    return load(x, indices) if x.info.quantization and some else real(x, indices)


def _from_comparable(
    result: Expression, x: Value, info: TensorInfo, bounds: Bounds = UNBOUNDED
) -> Expression:
    if x.info.quantization and not result.type.is_float:
        if bounds == UNBOUNDED:
            return restored(result, x.info, info)
        result = dequantized(result, x.info)
    return stored(bounded(result, bounds), info)


@lowerings.on(Pool)
def _pool(r: Rewriter, layer: Pool, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    window, extents = layer.window(x.shape), x.shape[1:-1]
    # Then the nearest pixel to any padding is in the window too, and a maximum may count it twice.
    solid = (
        not any(equal(extent, 0) for extent in extents)
        and window.reach == window.size
        and all(
            known(side + 1, size)
            for pair, size in zip(window.padding, window.size, strict=True)
            for side in pair
        )
    )

    def over_window(at: Indices, function: Function, term: Callable[[Indices], Expression]) -> Expression:
        def seen(*tap: Expression) -> Expression:
            pixel, inside = window_pixel(window, extents, at[1:-1], tap)
            value = term([at[0], *pixel, at[-1]])
            return (
                value if function == "max" and solid else inside.select(value, identity(function, value.type))
            )

        return reduction(function, window.size, seen)

    def greatest(*at: Expression) -> Expression:
        largest = over_window(at, "max", lambda pixel: _comparable(x, pixel, solid))
        return _from_comparable(largest, x, info, layer.bounds)

    def mean(*at: Expression) -> Expression:
        power = 2 if layer.function == "l2" else 1

        def term(pixel: Indices) -> Expression:
            value = _summand(x, pixel, math.prod(window.size), power)
            return value * value if power == 2 else value

        result = _averaged(over_window(at, "sum", term), layer, x, at)
        result = result.sqrt() if power == 2 else result
        result = result * x.info.quantization.scale if x.info.quantization else result
        return stored(bounded(result, layer.bounds), info)

    return r.compute(info, greatest if layer.function == "max" else mean)


def _averaged(total: Expression, layer: Pool, x: Value, at: Indices) -> Expression:
    """A window's sum over its number of pixels."""
    floats = arithmetic_type(x.dtype)
    total = total.cast(Type.of(floats))
    if is_open(*x.shape[1:-1]):
        count = _pixels_seen(layer, x.shape, at[1:-1]).cast(total.type)
        return total * (1 / count) if x.info.quantization else total / count
    counts = layer.counts(x.shape, floats)
    window_at = [i if size > 1 else i.like(0) for i, size in zip(at, counts.shape, strict=True)]
    # Multiplying is faster, but only a power of two has an exact reciprocal: 41 * (1 / 41) is not 1.
    if x.info.quantization or (np.frexp(counts)[0] == 0.5).all():
        return total * look_up(1 / counts, *window_at)
    return total / look_up(counts, *window_at)


def _pixels_seen(layer: Pool, shape: Shape, position: Indices) -> Expression:
    """One of `Pool.counts`, worked out in the kernel."""
    window, count = layer.window(shape), literal(1, INDEX)
    for axis, (before, after) in enumerate(layer.counted_padding(shape)):
        size, gap = window.size[axis], window.dilation[axis]
        if window.padding[axis] == (before, after):
            count *= size
            continue
        start = position[axis] * window.stride[axis] - window.padding[axis][0]
        first, stop = (
            ((edge + gap - 1 - start).maximum(0) // gap).minimum(size)
            for edge in (-before, shape[1 + axis] + after)
        )
        count *= stop - first
    return count.maximum(1)


@expansions.on(Reduce)
def _keep_axes(r: Rewriter, layer: Reduce, node: Node) -> Value | None:
    if layer.keep_axes:
        return None
    return r.reshape(
        r.add(replace(layer, keep_axes=True), *node.inputs, like=node.output.info), *node.output.shape
    )


@lowerings.on(Reduce)
def _reduce(r: Rewriter, layer: Reduce, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    axes = distinct_axes(layer.axes, x.rank)
    count = math.prod(x.shape[axis] for axis in axes)
    if layer.function == "product" and x.info.quantization and count > 1:
        # Rounding makes the order of the factors matter to the bytes.
        kept = (axis for axis in range(x.rank) if axis not in axes)
        factors = r.reshape(r.add(Transpose((*axes, *kept)), x), count, info.size)
        running = r.add(Cumulative("product", 0), factors, like=info)
        return r.reshape(r.add(Slice((count - 1, 0), (1, -1)), running), *info.shape)

    def result(*at: Expression) -> Expression:
        if layer.function in ("max", "min"):
            some = bool(x.info.quantization) and count > 0
            extreme = along(
                cast(Function, layer.function), x.shape, axes, at, lambda i: _comparable(x, i, some)
            )
            return _from_comparable(extreme, x, info)
        if layer.function == "product":
            return stored(along("product", x.shape, axes, at, lambda i: real(x, i)), info)
        if layer.function == "mean" and x.dtype.kind in "iu" and not x.info.quantization:
            wide = U64 if x.dtype == np.uint64 else I64
            total = along("sum", x.shape, axes, at, lambda i: load(x, i).cast(wide))
            return stored(total // maximum(count, 1), info)
        total = along("sum", x.shape, axes, at, lambda i: _summand(x, i, count))
        if quantization := x.info.quantization:
            if layer.function == "mean" and is_open(count):
                return stored(total.cast(F32) * (quantization.scale / literal(maximum(count, 1), F32)), info)
            return stored(total.cast(F32) * float(layer.step(x.info)), info)
        return stored(total / count if layer.function == "mean" else total, info)

    return r.compute(info, result)


@lowerings.on(Softmax)
def _softmax(r: Rewriter, layer: Softmax, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    axis = layer.axis % x.rank
    if (
        x.dtype.kind == "f"
        and axis == x.rank - 1
        and known(x.shape[axis], _SHORT_ROW)
        and hint(math.prod(x.shape[:axis])) > _SHORT_ROW
    ):
        columns = r.add(Transpose((1, 0)), r.reshape(x, math.prod(x.shape[:axis]), x.shape[axis]))
        return r.reshape(
            r.add(Transpose((1, 0)), r.add(replace(layer, axis=0), columns, like=info)), *info.shape
        )

    def for_each_row(dtype: DTypeLike, function: Function, term: Callable[[Indices], Expression]) -> Value:
        rows = TensorInfo((*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype)
        return r.compute(rows, lambda *at: along(function, x.shape, [axis], at, term))

    if x.info.quantization and x.dtype.itemsize <= 2:
        top = for_each_row(np.int32, "max", lambda i: load(x, i).cast(I32))
        table = layer.exponentials(x.info)
        terms = r.compute(
            x.info.with_type(np.int32),
            lambda *at: look_up(table, (element(top, at) - load(x, at).cast(I32)).cast(INDEX)),
        )
        total = for_each_row(np.int64, "sum", lambda i: load(terms, i).cast(I64))

        if layer.log:
            step = -x.info.quantization.scale * float(layer.beta)
            logarithm = r.compute(
                TensorInfo(total.shape),
                lambda *at: traced(portable.log, load(total, at).cast(F32) * (1 / layer.UNIT)),
            )
            return r.compute(
                info,
                lambda *at: stored(
                    (element(top, at) - load(x, at).cast(I32)).cast(F32) * step - element(logarithm, at), info
                ),
            )

        def share(*at: Expression) -> Expression:
            # An open row may be empty, and its total then 0.
            reciprocal = (literal(2**62, I64) // element(total, at).maximum(1)).cast(F32) * 2**-62
            return stored(load(terms, at).cast(F32) * reciprocal, info)

        return r.compute(info, share)

    def scaled(at: Indices) -> Expression:
        return real(x, at) if layer.beta == 1 else real(x, at) * layer.beta

    floats = arithmetic_type(x.dtype)
    top = for_each_row(floats, "max", scaled)
    terms = r.compute(x.info.with_type(floats), lambda *at: mathematics.decay(scaled(at) - element(top, at)))
    total = for_each_row(floats, "sum", lambda i: load(terms, i))
    if layer.log:
        return r.compute(
            info,
            lambda *at: stored(scaled(at) - element(top, at) - mathematics.log(element(total, at)), info),
        )
    return r.compute(info, lambda *at: stored(load(terms, at) * (1 / element(total, at)), info))
