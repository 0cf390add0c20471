"""Layers that depend on the order of the values along an axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import Array, TensorInfo, frozen, normalize_axis, require
from ulna.graph import Layer, Order, Types
from ulna.layers.checks import require_countable, require_numbers, require_per_tensor


@frozen
class ArgMinMax(Layer):
    """The index of the first extreme value along `axis`, or of the `last`. NaN is the most extreme."""

    function: Literal["max", "min"]
    axis: int = -1
    keep_axis: bool = False
    last: bool = False
    dtype: DTypeLike = np.int32

    @property
    def kind(self) -> str:
        return f"Arg{self.function.title()}"

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.function in ("max", "min"), f"the function is {self.function!r}, not 'max' or 'min'")
        axis = normalize_axis(self.axis, x.rank)
        require(x.shape[axis], f"{x} has no values on axis {axis}")
        require_countable(x.shape[axis], f"values on axis {axis}")
        return _indices(self.dtype, *x.shape[:axis], *[1] * self.keep_axis, *x.shape[axis + 1 :])

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.function == "max" else np.argmin
        found = find(np.flip(x, self.axis) if self.last else x, self.axis, keepdims=self.keep_axis)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found)

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis]) if self.keep_axis else None


@frozen
class TopK(Layer):
    """The `k` largest or smallest values along `axis`, in order, and their indices.

    Of equal values the earlier comes first. NaN is larger than any number.
    """

    k: int
    axis: int = -1
    largest: bool = True
    dtype: DTypeLike = np.int32

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        require_numbers(x)
        require_per_tensor(x)
        axis = normalize_axis(self.axis, x.rank)
        require(0 <= self.k <= x.shape[axis], f"k is {self.k}, but axis {axis} has {x.shape[axis]} values")
        require_countable(x.shape[axis], f"values on axis {axis}")
        shape = (*x.shape[:axis], self.k, *x.shape[axis + 1 :])
        return x.with_shape(*shape), _indices(self.dtype, *shape)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        axis = self.axis
        if self.largest:  # Sorting backwards keeps equal values in order, and negates nothing.
            order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
        else:
            order = np.argsort(x, axis, "stable")
        indices = order.take(np.arange(self.k), axis)
        return np.take_along_axis(x, indices, axis), indices

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])


@frozen
class Cumulative(Layer):
    """The running sum or product along `axis`. `exclusive` leaves out each position's own value."""

    function: Literal["sum", "product"] = "sum"
    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    @property
    def kind(self) -> str:
        return f"Cum{self.function.title()}"

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.function in ("sum", "product"), f"there is no cumulative {self.function!r}")
        require_numbers(x)
        require_per_tensor(x)
        normalize_axis(self.axis, x.rank)
        return x

    def evaluate(self, x: Array) -> Array:
        combine = np.add if self.function == "sum" else np.multiply
        way = slice(None, None, -1 if self.reverse else 1)
        running = combine.accumulate(np.moveaxis(x, self.axis, 0)[way], dtype=x.dtype)
        if self.exclusive:
            running = np.concatenate([np.full_like(running[:1], combine.identity), running[:-1]])
        return np.moveaxis(running[way], 0, self.axis)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """Sums are exact integers, and are scaled in float32."""
        quantization = types.inputs[0].quantization
        if self.function != "sum" or not quantization:
            return super().evaluate_stored(types, inputs)
        sums = self.evaluate(quantization.center(inputs[0]).astype(np.int64))
        return [types.output.quantize(sums.astype(np.float32) * np.float32(quantization.scale))]

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])


def _indices(dtype: DTypeLike, *shape: int) -> TensorInfo:
    indices = TensorInfo(shape, dtype)
    require(indices.dtype.kind == "i", f"indices cannot be {indices.dtype}; they need signed integers")
    return indices
