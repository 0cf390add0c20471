"""Sums of products: convolutions and matrix products."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ulna.core import UNBOUNDED, Array, Bounds, Shape, TensorInfo, frozen, require
from ulna.core.output_stage import OutputStage
from ulna.core.sizes import agree, shapes_agree
from ulna.graph import Layer, Types
from ulna.layers.checks import (
    broadcast,
    is_real,
    require_alike,
    require_bounds,
    require_numbers,
    require_per_tensor,
)
from ulna.layers.window import Padding, Pairs, Steps, Window, for_each_axis


@frozen(kw_only=True)
class Product(Layer):
    """Takes `x`, weights and an optional bias for each output channel, then clamps to `bounds`.

    Where `x`, the weights and the output are all quantized, the sums are exact integers, and an
    integer bias is in units of the input's scale times the weights'. A float `x` makes it a float layer.
    """

    bounds: Bounds = UNBOUNDED

    sums: ClassVar[Callable[[Any, Array, Array], Array]]
    channel_axis: ClassVar[int] = 0
    """The axis of the weights that holds the output channels."""

    def result(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None, *shape: int) -> TensorInfo:
        require_bounds(self.bounds)
        require_numbers(x)
        require_per_tensor(x)
        require(is_real(x) == is_real(weights), f"the input is {x}, but the weights are {weights}")
        if not is_real(x):
            require_alike(x, weights, bias or x)
        axis = weights.quantization and weights.quantization.axis
        require(
            not x.quantization or axis in (None, self.channel_axis % weights.rank),
            f"the weights have {weights.quantization}; only the output channels may have their own",
        )
        if bias:
            require(
                shapes_agree(bias.shape, shape[-1:]), f"the bias is {bias}; it needs the shape [{shape[-1]}]"
            )
            require(
                is_real(bias) == is_real(x)
                or (x.quantization and weights.quantization and bias.dtype.kind in "iu"),
                f"the input is {x}, but the bias is {bias}",
            )
        return x.with_shape(*shape)

    def evaluate(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        sums = self.sums(x, weights)
        sums = sums if bias is None else sums + bias
        return sums if self.bounds == UNBOUNDED else np.clip(sums, *self.bounds)

    def output_stage(self, types: Types) -> OutputStage | None:
        """How integer sums become the output, or None if the sums are not of quantized integers."""
        x, weights, output = (info.quantization for info in (*types.inputs[:2], types.output))
        return OutputStage(x, weights, output, types.inputs[1].dtype) if x and weights and output else None

    def sums_type(self, types: Types) -> type[np.signedinteger[Any]]:
        """The integer type in which a quantized product accumulates."""
        return np.int32 if all(x.dtype.itemsize == 1 for x in types.inputs[:2]) else np.int64

    def integer_bias(self, types: Types, stage: OutputStage, bias: Array) -> tuple[Array, Array]:
        """In units of the sums, and in the two parts of `OutputStage.split_bias`."""
        steps = bias if bias.dtype.kind in "iu" else np.rint(bias / self._bias_scales(types))
        return stage.split_bias(steps, self.sums_type(types))

    def real_bias(self, types: Types, bias: Array) -> Array:
        info = types.inputs[2]
        if is_real(info) or not is_real(types.inputs[0]):
            return info.dequantize(bias)
        return (bias * self._bias_scales(types)).astype(np.float32)

    def _bias_scales(self, types: Types) -> Array:
        x, weights = (info.quantization for info in types.inputs[:2])
        assert x and weights
        return x.scale * np.array(weights.scales)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        x, weights, *bias = inputs
        if not (stage := self.output_stage(types)):
            reals = map(TensorInfo.dequantize, types.inputs, (x, weights))
            return [types.output.quantize(self.evaluate(*reals, *(self.real_bias(types, b) for b in bias)))]
        # float64 holds these sums exactly, and NumPy multiplies it far faster than integers.
        sums = self.sums(
            stage.x.center(x).astype(np.float64), stage.weights.center(weights).astype(np.float64)
        )
        added, excess = self.integer_bias(types, stage, bias[0]) if bias else (0, 0)
        sums = (sums.astype(np.int64) + added).astype(self.sums_type(types))
        return [stage.apply(sums, types.output.dtype, self.bounds, types.rounding, excess)]


@frozen
class Convolution(Product):
    """Convolves [batch, *spatial, channels] with weights of [outputs, *size, channels / groups].

    With a group for each input channel it is a depthwise convolution.
    """

    stride: Steps = 1
    padding: Padding = "valid"
    dilation: Steps = 1
    groups: int = 1

    def window(self, x: TensorInfo | Array, weights: TensorInfo | Array) -> Window:
        window = Window.over(x.shape, weights.shape[1:-1], self.stride, self.dilation, self.padding)
        return window.fitting(x.shape)

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        _require_filters(x, weights, self.groups)
        positions = self.window(x, weights).positions(x.shape[1:-1])
        return self.result(x, weights, bias, x.shape[0], *positions, weights.shape[0])

    def sums(self, x: Array, weights: Array) -> Array:
        taps = self.window(x, weights).slide(x, 0)
        return reduce(np.add, (_grouped_product(seen, weights, tap, self.groups) for tap, seen in taps))


@frozen
class TransposeConvolution(Product):
    """Each input pixel adds a copy of the window, `stride` apart. Weights are as for `Convolution`.

    `padding` crops the result; a negative amount extends it with positions that get only the bias.
    """

    stride: Steps = 1
    padding: Pairs = ()
    dilation: Steps = 1
    groups: int = 1

    def window(self, weights: TensorInfo | Array) -> Window:
        size = weights.shape[1:-1]
        stride = for_each_axis("stride", self.stride, len(size))
        dilation = for_each_axis("dilation", self.dilation, len(size))
        require(len(self.padding) in (0, len(size)), f"the padding needs {len(size)} pairs")
        return Window(size, stride, dilation, self.padding or ((0, 0),) * len(size))

    def uncropped(self, x: TensorInfo | Array, weights: TensorInfo | Array) -> list[int]:
        window = self.window(weights)
        axes = zip(x.shape[1:-1], window.stride, window.reach, strict=True)
        return [(extent - 1) * step + span for extent, step, span in axes]

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        _require_filters(x, weights, self.groups)
        full = x.with_shape(x.shape[0], *self.uncropped(x, weights), weights.shape[0])
        crops = self.window(weights).padding
        require(
            all(
                amount <= extent
                for extent, crop in zip(full.shape[1:-1], crops, strict=True)
                for amount in (sum(crop), *crop)
            ),
            f"the padding {list(crops)} crops more than the {list(full.shape[1:-1])} that there is",
        )
        extents = (extent - sum(crop) for extent, crop in zip(full.shape[1:-1], crops, strict=True))
        return self.result(x, weights, bias, x.shape[0], *extents, weights.shape[0])

    def sums(self, x: Array, weights: Array) -> Array:
        window = self.window(weights)
        full = np.zeros((x.shape[0], *self.uncropped(x, weights), weights.shape[0]), x.dtype)
        for tap in window.taps():
            axes = zip(tap, window.dilation, x.shape[1:-1], window.stride, strict=True)
            reached = (slice(i * gap, i * gap + count * step, step) for i, gap, count, step in axes)
            full[:, *reached] += _grouped_product(x, weights, tap, self.groups)
        full = np.pad(full, ((0, 0), *np.maximum(np.negative(window.padding), 0), (0, 0)))
        crops = zip(full.shape[1:-1], np.maximum(window.padding, 0), strict=True)
        return full[:, *(slice(before, extent - after) for extent, (before, after) in crops)]


@frozen
class FullyConnected(Product):
    """Multiplies the last axis by weights of [outputs, inputs], and keeps the axes before it."""

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require(
            weights.rank == 2 and shapes_agree(x.shape[-1:], weights.shape[1:]),
            f"the input {x} does not fit weights of {weights}, which are [outputs, inputs]",
        )
        return self.result(x, weights, bias, *x.shape[:-1], weights.shape[0])

    def sums(self, x: Array, weights: Array) -> Array:
        return x @ weights.T


@frozen
class MatrixProduct(Product):
    """[..., rows, depth] times [..., depth, columns]. The leading axes broadcast."""

    channel_axis = -1

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require(
            min(x.rank, weights.rank) >= 2 and agree(x.shape[-1], weights.shape[-2]),
            f"{x} cannot be multiplied by {weights}",
        )
        batches = broadcast(x.shape[:-2], weights.shape[:-2])
        return self.result(x, weights, bias, *batches, x.shape[-2], weights.shape[-1])

    def sums(self, x: Array, weights: Array) -> Array:
        return x @ weights


def _require_filters(x: TensorInfo, weights: TensorInfo, groups: int) -> None:
    require(
        x.rank == weights.rank >= 3, f"the input {x} and the weights {weights} need one rank, of 3 or more"
    )
    require(
        groups > 0
        and weights.size
        and agree(weights.shape[0] % groups, 0)
        and agree(weights.shape[-1] * groups, x.shape[-1]),
        f"weights of {weights} in {groups} group(s) do not fit an input with {x.shape[-1]} channels",
    )


def _grouped_product(x: Array, weights: Array, tap: Shape, groups: int) -> Array:
    """[..., groups * depth] times one tap's [groups * outputs, depth], each group by itself."""
    weights = np.moveaxis(weights, 0, -2)[tap]
    outputs, depth = weights.shape
    if depth == 1:
        return np.repeat(x, outputs // groups, axis=-1) * weights[:, 0]
    columns = x.reshape(-1, groups, depth).swapaxes(0, 1)
    products = columns @ weights.reshape(groups, -1, depth).swapaxes(1, 2)
    return products.swapaxes(0, 1).reshape(*x.shape[:-1], outputs)
