"""Layers that combine the values in a window or along axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import (
    UNBOUNDED,
    Array,
    Bounds,
    Shape,
    TensorInfo,
    frozen,
    normalize_axis,
    require,
    reserve_table,
    round_up,
)
from ulna.core.sizes import maximum, minimum
from ulna.graph import Layer, Order, Types
from ulna.graph.sizes import size_array
from ulna.layers import portable
from ulna.layers.checks import (
    distinct_axes,
    require_bounds,
    require_numbers,
    require_per_tensor,
    require_real,
)
from ulna.layers.elementwise import clamp
from ulna.layers.sizes import REDUCTIONS_ON_SIZES
from ulna.layers.window import Padding, Pairs, Steps, Window


def lowest(dtype: np.dtype[Any]) -> Any:
    """What a maximum starts from."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


def highest(dtype: np.dtype[Any]) -> Any:
    """What a minimum starts from."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else True if dtype.kind == "b" else np.inf


@frozen
class Pool(Layer):
    """The maximum, average or root mean square of each window of [batch, *spatial, channels].

    `ceil` also takes a last window that overhangs the padding, unless it starts past the input.
    `count_padding` divides by the pixels of padding too, though never by that overhang.
    """

    function: Literal["max", "average", "l2"]
    size: Steps
    stride: Steps = 1
    padding: Padding = "valid"
    dilation: Steps = 1
    ceil: bool = False
    count_padding: bool = False
    bounds: Bounds = UNBOUNDED

    @property
    def kind(self) -> str:
        return f"{self.function.title()}Pool"

    def window(self, shape: Shape) -> Window:
        """The pool's window, with any overhang from `ceil` as more padding."""
        window = self._stated(shape)
        if self.ceil:
            axes = map(_with_overhang, shape[1:-1], window.stride, window.reach, window.padding)
            window = replace(window, padding=tuple(axes))
        return window.fitting(shape)

    def _stated(self, shape: Shape) -> Window:
        return Window.over(shape, self.size, self.stride, self.dilation, self.padding)

    def counted_padding(self, shape: Shape) -> Pairs:
        """The padding whose pixels an average divides by."""
        return self._stated(shape).padding if self.count_padding else ((0, 0),) * (len(shape) - 2)

    def counts(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """What each window's sum is divided by, as floats that broadcast to [1, *positions, 1]."""
        window, extents, counted = self.window(shape), shape[1:-1], self.counted_padding(shape)
        # Along an axis whose padding all counts, every window has the same number.
        axes = zip(window.positions(extents), window.padding, counted, strict=True)
        distinct = [1 if padding == margins else positions for positions, padding, margins in axes]
        reserve_table(*distinct)
        counts = np.ones((), dtype)
        for axis, (extent, (before, after)) in enumerate(zip(extents, counted, strict=True)):
            starts = np.arange(distinct[axis]) * window.stride[axis] - window.padding[axis][0]
            first, stop = (
                np.clip(-((starts - edge) // window.dilation[axis]), 0, window.size[axis])
                for edge in (-before, extent + after)
            )
            counts = np.multiply.outer(counts, (stop - first).astype(dtype))
        return np.maximum(counts[None, ..., None], 1)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.function in ("max", "average", "l2"), f"there is no pooling by {self.function!r}")
        require_bounds(self.bounds)
        require_per_tensor(x)
        if self.function != "max":
            require_real(x)
        if self.bounds != UNBOUNDED:
            require_numbers(x)
        return x.with_shape(x.shape[0], *self.window(x.shape).positions(x.shape[1:-1]), x.shape[-1])

    def evaluate(self, x: Array) -> Array:
        if self.function == "max":
            pooled = reduce(np.maximum, (seen for _, seen in self.window(x.shape).slide(x, lowest(x.dtype))))
        else:
            means = self._sums(x) / self.counts(x.shape, x.dtype)
            pooled = np.sqrt(means) if self.function == "l2" else means
        return clamp(pooled, self.bounds)

    def _sums(self, x: Array) -> Array:
        terms = x * x if self.function == "l2" else x
        return np.asarray(sum(seen for _, seen in self.window(x.shape).slide(terms, 0)))

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """Sums are exact integers, and are scaled in float32."""
        quantization, x = types.inputs[0].quantization, inputs[0]
        if self.function == "max" or not quantization:
            return super().evaluate_stored(types, inputs)
        sums = self._sums(quantization.center(x).astype(np.int64))
        means = sums.astype(np.float32) * (1 / self.counts(x.shape))
        steps = np.sqrt(means) if self.function == "l2" else means
        return [types.output.quantize(clamp(steps * np.float32(quantization.scale), self.bounds))]


def _with_overhang(extent: int, step: int, span: int, padding: tuple[int, int]) -> tuple[int, int]:
    before, after = padding
    last = round_up(before + extent + after - span, step)
    last -= step * minimum(maximum(last + 1 - before - extent, 0), 1)  # If it would start past the input.
    return before, maximum(after, last + span - before - extent)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Integers are summed in 64 bits and truncated, and have no NaN for the mean of nothing."""
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind not in "iu":
        return np.asarray(x.sum(axes, np.float64, keepdims=True) / count)
    total = x.sum(axes, np.dtype(f"{x.dtype.kind}8"), keepdims=True)
    return np.asarray((total - np.fmod(total, max(count, 1))) // max(count, 1))


REDUCTIONS: dict[str, Callable[[Array, tuple[int, ...]], Array]] = {
    "sum": lambda x, axes: x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True),
    "mean": _mean,
    "product": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "max": lambda x, axes: x.max(axes, keepdims=True, initial=lowest(x.dtype)),
    "min": lambda x, axes: x.min(axes, keepdims=True, initial=highest(x.dtype)),
}


@frozen
class Reduce(Layer):
    """One of `REDUCTIONS` over `axes`. On bools, "max" is any and "min" is all."""

    function: str
    axes: tuple[int, ...]
    keep_axes: bool = False

    @property
    def kind(self) -> str:
        return "Mean" if self.function == "mean" else f"Reduce{self.function.title()}"

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.function in REDUCTIONS, f"there is no reduction {self.function!r}")
        require(self.function in ("max", "min") or x.dtype != np.bool_, "bools have only a max and a min")
        require_per_tensor(x)
        axes = distinct_axes(self.axes, x.rank)
        kept = (
            1 if axis in axes else size
            for axis, size in enumerate(x.shape)
            if self.keep_axes or axis not in axes
        )
        return x.with_shape(*kept)

    def evaluate(self, x: Array) -> Array:
        axes = distinct_axes(self.axes, x.ndim)
        result = np.asarray(REDUCTIONS[self.function](x, axes)).astype(x.dtype)
        return result if self.keep_axes else result.squeeze(axes)

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        x, function = inputs[0], REDUCTIONS_ON_SIZES.get(self.function)
        if not function or not x.size:
            return None
        axes = distinct_axes(self.axes, x.ndim)
        columns = np.moveaxis(x, axes, range(len(axes))).reshape(-1, types.output.size).T
        return [size_array((reduce(function, column) for column in columns), types.output.shape)]

    def step(self, x: TensorInfo) -> np.float32:
        """What one unit of a quantized input adds to its sum or mean."""
        assert x.quantization
        count = (
            math.prod(x.shape[axis] for axis in distinct_axes(self.axes, x.rank))
            if self.function == "mean"
            else 1
        )
        return np.float32(x.quantization.scale / max(count, 1))

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """Sums are exact integers, and are scaled in float32. Products take their factors in order."""
        info = types.inputs[0]
        if self.function == "product" and info.quantization and info.size:
            axes = distinct_axes(self.axes, info.rank)
            factors = np.moveaxis(info.dequantize(inputs[0]), axes, range(len(axes)))
            products = np.cumprod(factors.reshape(-1, *types.output.shape), 0)
            return [types.output.quantize(products[-1])]
        if self.function not in ("sum", "mean") or not info.quantization:
            return super().evaluate_stored(types, inputs)
        sums = replace(self, function="sum").evaluate(info.quantization.center(inputs[0]).astype(np.int64))
        return [types.output.quantize(sums.astype(np.float32) * self.step(info))]

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axes=tuple(order[axis] for axis in self.axes)) if self.keep_axes else None


@frozen
class Softmax(Layer):
    """exp(beta * x) over its sum along `axis`, or the logarithm of that."""

    axis: int = -1
    beta: float = 1.0
    log: bool = False

    UNIT = 2**24
    """What the largest input's exponential counts for, in the quantized definition."""

    @property
    def kind(self) -> str:
        return "LogSoftmax" if self.log else "Softmax"

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_real(x)
        require_per_tensor(x)
        normalize_axis(self.axis, x.rank)
        require(
            not x.quantization or 0 <= self.beta < math.inf, f"beta is {self.beta}; it cannot be negative"
        )
        return x

    def evaluate(self, x: Array) -> Array:
        x = x * float(self.beta)
        x = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        total = np.exp(x).sum(self.axis, keepdims=True)
        return x - np.log(total) if self.log else np.exp(x) / total

    def exponentials(self, x: TensorInfo) -> Array:
        """For each number of steps below the largest input, its exponential as an integer."""
        assert x.quantization
        below = np.arange(256**x.dtype.itemsize) * x.quantization.scale * self.beta
        return np.rint(np.exp(-below) * self.UNIT).astype(np.int32)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """A table and an integer division stand in for `exp` and `/`, which differ between devices."""
        info, x = types.inputs[0], inputs[0]
        if not info.quantization or x.itemsize > 2 or not x.size:
            return super().evaluate_stored(types, inputs)
        below = x.max(self.axis, keepdims=True).astype(np.int32) - x.astype(np.int32)
        terms = np.take(self.exponentials(info), below)
        total = terms.astype(np.int64).sum(self.axis, keepdims=True)
        if self.log:
            shifted = below.astype(np.float32) * (-info.quantization.scale * float(self.beta))
            return [types.output.quantize(shifted - portable.log(total.astype(np.float32) * (1 / self.UNIT)))]
        reciprocal = (2**62 // total).astype(np.float32)
        return [types.output.quantize(terms.astype(np.float32) * (reciprocal * np.float32(2**-62)))]

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])
