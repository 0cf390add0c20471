"""Layers that describe a tensor, show it, or make one from nothing."""

import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import Array, Quantization, Shape, TensorInfo, frozen, require
from ulna.graph import Layer, Types
from ulna.layers.checks import require_indices


@frozen
class Debug(Layer):
    """Passes a tensor on unchanged, and writes its type, range and real values to standard error."""

    label: str = ""

    foldable = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        self.show(types.inputs[0], inputs[0])
        return inputs if types.output == types.inputs[0] else super().evaluate_stored(types, inputs)

    def show(self, info: TensorInfo, stored: Array) -> None:
        real = info.dequantize(stored)
        facts = [
            str(info.with_shape(*stored.shape)),
            info.quantization,
            real.size and f"from {real.min()!s} to {real.max()!s}",
        ]
        heading = ", ".join(map(str, filter(None, facts)))
        label = self.label if self.label.isprintable() else ascii(self.label)  # It may come from a file.
        print(f"{label or 'Debug'}: {heading}\n{np.array2string(real, threshold=64)}", file=sys.stderr)


@frozen
class ShapeOf(Layer):
    """The size of each axis."""

    dtype: DTypeLike = np.int32

    @property
    def kind(self) -> str:
        return "Shape"

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_indices(sizes := TensorInfo([x.rank], self.dtype))
        return sizes

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)


@frozen
class Rank(Layer):
    """The number of axes."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo((), np.int32)

    def evaluate(self, x: Array) -> Array:
        return np.array(x.ndim)


@frozen
class Count(Layer):
    """The numbers from 0 to below `count`. Unless that is an open size, they become a constant."""

    count: int
    dtype: DTypeLike = np.int64

    def infer(self) -> TensorInfo:
        return TensorInfo([self.count], self.dtype)

    def evaluate(self) -> Array:
        return np.arange(self.count)


@frozen
class Fill(Layer):
    """A tensor with one real value throughout. It takes no input, so it becomes a constant."""

    shape: Shape
    value: float = 0
    dtype: DTypeLike = np.float32
    quantization: Quantization | None = None

    def infer(self) -> TensorInfo:
        filled = TensorInfo(self.shape, self.dtype, self.quantization)
        if filled.dtype.kind in "iu" and not self.quantization:
            limits = np.iinfo(filled.dtype)
            require(limits.min <= self.value <= limits.max, f"{self.value} does not fit {filled.dtype}")
        return filled

    def evaluate(self) -> Array:
        return np.broadcast_to(self.value, self.shape)
