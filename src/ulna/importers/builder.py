"""What the translators of TFLite and Arm NN add their layers with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna.core import TensorInfo, require
from ulna.graph import Layer, Value
from ulna.importers.indices import Index, resolve
from ulna.importers.walk import Scope
from ulna.layers import Binary, Cast, Reshape

Operand = Value | ArrayLike


@dataclass(frozen=True)
class Builder:
    """Adds the layers that lead to an operator's result, and none where nothing would change."""

    scope: Scope

    def constant(self, array: ArrayLike) -> Value:
        return self.scope.graph.constant(array)

    def add(self, layer: Layer, *inputs: Operand) -> Value:
        return self.scope.graph.add(layer, *inputs)

    def add_many(self, layer: Layer, *inputs: Operand) -> tuple[Value, ...]:
        return self.scope.graph.add_many(layer, *inputs)

    def binary(self, function: str, x: Value, y: Operand) -> Value:
        """Numbers take the type of `x`."""
        with np.errstate(over="ignore"):
            y = y if isinstance(y, Value) else np.asarray(y).astype(x.dtype)
        return self.add(Binary(function), x, y)

    def reshape(self, x: Value, *shape: int) -> Value:
        layer = Reshape(shape)
        return x if x.shape == shape or layer.infer(x.info) == x.info else self.add(layer, x)

    def index(self, x: Value, index: Index) -> Value:
        """`x[index]`, for an index such as `np.s_[..., 0]`."""
        layer, shape = resolve(x.shape, index)
        return self.reshape(self.add(layer, x) if layer else x, *shape)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """Stored values as plain numbers."""
        return x if x.dtype == dtype and not x.info.quantization else self.add(Cast(dtype), x)

    def relabel(self, x: Value, like: TensorInfo) -> Value:
        """The same bytes with the quantization of `like`."""
        require(x.dtype == like.dtype, f"a tensor is {x.info}, but the model declares it as {like.dtype}")
        if x.info.quantization == like.quantization:
            return x
        return self.add(Cast(x.dtype, like.quantization), x)


def require_rank(x: Value, *ranks: int, what: str = "the input") -> None:
    require(x.rank in ranks, f"{what} is {x.info}; it needs {' or '.join(map(str, ranks))} axes")
