"""Layers that scale values by statistics, their own or stored ones. Channels are the last axis."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ulna.core import Array, Quantization, Shape, TensorInfo, frozen, limits, require
from ulna.core.sizes import agree, maximum, shapes_agree, upper_bound
from ulna.graph import Layer, Order, Types
from ulna.layers import portable
from ulna.layers.checks import broadcast, distinct_axes, require_per_tensor, require_real

_STEPS_FOR_A_TAP = 16
"""Lowering spells out each tap of a window, so a wide one is slow to compile."""


@frozen
class BatchNormalization(Layer):
    """Normalizes each channel by a stored mean and variance, then scales and shifts it."""

    epsilon: float = 1e-5

    def infer(
        self, x: TensorInfo, scale: TensorInfo, bias: TensorInfo, mean: TensorInfo, variance: TensorInfo
    ) -> TensorInfo:
        _require_channels(x, scale, bias, mean, variance)
        return x

    def evaluate(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
        return (x - mean) / np.sqrt(variance + float(self.epsilon)) * scale + bias

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """A quantized tensor takes one multiply and one add."""
        if not (types.inputs[0].quantization or types.output.quantization):
            return super().evaluate_stored(types, inputs)
        x, scale, bias, mean, variance = map(TensorInfo.dequantize, types.inputs, inputs)
        factor = scale / np.sqrt(variance + float(self.epsilon))
        return [types.output.quantize(x * factor + (bias - mean * factor))]


class Statistical(Layer, ABC):
    """Normalizes `x` by its own statistics, then applies an optional scale and bias.

    On quantized integers the statistics come from exact sums, whose order cannot matter.
    """

    @abstractmethod
    def normalized(self, x: Array, step: float | None) -> Array:
        """`x` is real, or else integers that count in units of `step`."""

    def evaluate(self, x: Array, *affine: Array, step: float | None = None) -> Array:
        return scaled_and_shifted(self.normalized(x, step), *affine)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        if not (quantization := types.inputs[0].quantization):
            return super().evaluate_stored(types, inputs)
        affine = map(TensorInfo.dequantize, types.inputs[1:], inputs[1:])
        return [
            types.output.quantize(
                self.evaluate(_steps(quantization, inputs[0]), *affine, step=quantization.scale)
            )
        ]


@frozen
class LayerNormalization(Statistical):
    """Brings the values along `axes` to mean 0 and variance 1; with `rms`, the mean is left in."""

    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5
    rms: bool = False

    @property
    def kind(self) -> str:
        return "RmsNormalization" if self.rms else "LayerNormalization"

    def infer(
        self, x: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None
    ) -> TensorInfo:
        require_per_tensor(x)
        distinct_axes(self.axes, x.rank)
        for operand in filter(None, (x, scale, bias)):
            require_real(operand)
            require(
                shapes_agree(broadcast(x.shape, operand.shape), x.shape),
                f"{operand} does not broadcast to {x}",
            )
        return x

    def normalized(self, x: Array, step: float | None) -> Array:
        x, deviation = self.fraction(x, step)
        return x / deviation if step is None else x * (1 / deviation)

    def fraction(self, x: Array, step: float | None = None) -> tuple[Array, Array]:
        """The normalized values, as numerators and the deviations that divide them."""
        axes = distinct_axes(self.axes, x.ndim)
        if self.rms:
            x, variance = _real(x, step), _mean_square(x, axes, step)
        else:
            x, variance = _centered(x, axes, step)
        return x, np.sqrt(variance + float(self.epsilon))

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axes=tuple(order[axis] for axis in self.axes))


@frozen
class InstanceNormalization(Statistical):
    """Brings each channel of each image to mean 0 and variance 1, or each of `groups` runs of channels."""

    epsilon: float = 1e-5
    groups: int = 0

    def infer(
        self, x: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None
    ) -> TensorInfo:
        require(x.rank >= 2, f"the input is {x}; it needs a batch axis and channels")
        _require_channels(x, *filter(None, (scale, bias)))
        require(
            self.groups >= 0 and agree(x.shape[-1] % max(self.groups, 1), 0),
            f"{x.shape[-1]} channels do not divide into {self.groups} groups",
        )
        return x

    def normalized(self, x: Array, step: float | None) -> Array:
        groups = self.groups or max(x.shape[-1], 1)
        grouped = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), groups, x.shape[-1] // groups)
        return LayerNormalization((1, 3), self.epsilon).normalized(grouped, step).reshape(x.shape)


@frozen
class L2Normalization(Statistical):
    """Divides by the length along `axis`. `epsilon` is the least that its square is taken to be."""

    axis: int = -1
    epsilon: float = 1e-12

    def infer(self, x: TensorInfo) -> TensorInfo:
        return LayerNormalization((self.axis,)).infer(x)

    def normalized(self, x: Array, step: float | None) -> Array:
        squares = _sum_of_squares(x, (self.axis % x.ndim,), step)
        length = np.sqrt(np.maximum(squares, float(self.epsilon)))
        return x / length if step is None else _real(x, step) * (1 / length)

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])


@frozen
class LocalResponseNormalization(Statistical):
    """x / (bias + alpha * squares) ** beta, with the squares summed over `size` neighboring channels.

    `within` sums over `size` pixels on each spatial axis instead. An even size reaches further ahead.
    """

    size: int
    alpha: float
    beta: float
    bias: float = 1.0
    within: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.size > 0, f"the size is {self.size}; it needs to be positive")
        taps = min(self.size, 2 * max(map(upper_bound, x.shape), default=0))
        limits.check("unrolling", _STEPS_FOR_A_TAP * taps, "the number of steps that sum its window")
        _require_channels(x)
        return x

    def normalized(self, x: Array, step: float | None) -> Array:
        squares = x * x
        for axis in range(1, x.ndim - 1) if self.within else [x.ndim - 1]:
            squares = self._window_sums(squares, axis)
        base = _real(squares, step and step * step) * float(self.alpha) + float(self.bias)
        if step is None:
            return x / base ** float(self.beta)
        return _real(x, step) * portable.exp(portable.log(base) * -float(self.beta))

    def _window_sums(self, x: Array, axis: int) -> Array:
        extent = x.shape[axis]
        before, after = (min(reach // 2, upper_bound(extent)) for reach in (self.size - 1, self.size))
        padded = np.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)])
        shifted = (padded[*[slice(None)] * axis, i : i + extent] for i in range(before + after + 1))
        return reduce(np.add, shifted)


def scaled_and_shifted(x: Array, *affine: Array) -> Array:
    """By a scale and a bias, as far as they are given."""
    for apply, operand in zip((np.multiply, np.add), affine, strict=False):
        x = apply(x, operand)
    return x


def _require_channels(x: TensorInfo, *operands: TensorInfo) -> None:
    require_real(x, *operands)
    require_per_tensor(x)
    require(x.rank, f"the input is {x}; it needs channels")
    for operand in operands:
        require(shapes_agree(operand.shape, x.shape[-1:]), f"{operand} needs a value for each channel of {x}")


def _steps(quantization: Quantization, stored: Array) -> Array:
    return quantization.center(stored).astype(np.int64)


def _real(x: Array, step: float | Array | None) -> Array:
    return x if step is None else x.astype(np.float32) * step


def _count(x: Array, axes: Shape) -> int:
    return maximum(math.prod(x.shape[axis] for axis in axes), 1)


def _share(whole: float, x: Array, axes: Shape) -> Array:
    """One element's part of the whole, in float32. It is made like `x`, so that a traced count may be open."""
    return np.float32(whole) / np.full_like(x, _count(x, axes), np.float32, shape=())


def _mean_square(x: Array, axes: Shape, step: float | None) -> Array:
    """Floats divide, so that the mean of equal values is that value."""
    total = _sum_of_squares(x, axes, step)
    return total / _count(x, axes) if step is None else total * _share(1, x, axes)


def _sum_of_squares(x: Array, axes: Shape, step: float | None) -> Array:
    return _real((x * x).sum(axes, keepdims=True), step and step * step)


def _centered(x: Array, axes: Shape, step: float | None) -> tuple[Array, Array]:
    """The real values less their mean, and their variance."""
    if step is None:
        x = x - x.sum(axes, keepdims=True) / _count(x, axes)
        return x, _mean_square(x, axes, None)
    # Taking out the whole steps of the mean first keeps the variance from cancelling in float32.
    x = x - np.rint(_real(x.sum(axes, keepdims=True), _share(1, x, axes))).astype(np.int64)
    mean = _real(x.sum(axes, keepdims=True), _share(step, x, axes))
    return _real(x, step) - mean, np.maximum(_mean_square(x, axes, step) - mean * mean, 0)
