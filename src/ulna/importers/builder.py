"""What the translators of TFLite and Arm NN add their layers with."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna.core import TensorInfo, frozen, require
from ulna.core.sizes import is_open
from ulna.graph import Graph, Layer, Value
from ulna.importers.indices import Index, resolve
from ulna.importers.walk import Scope, Undecided
from ulna.layers import Binary, Broadcast, Cast, Reshape
from ulna.layers.inspection import Count

Operand = Value | ArrayLike


@frozen
class Builder:
    """Adds the layers that lead to an operator's result, and none where nothing would change."""

    scope: Scope

    def constant(self, array: ArrayLike) -> Value:
        return self.scope.graph.constant(array)

    def numbers(self, numbers: Any, dtype: DTypeLike) -> Value:
        """An array, or else a number or a list of them, which may be open sizes."""
        is_list = isinstance(numbers, list | tuple)
        values = numbers if is_list else [numbers]
        if is_open(*values):
            return self.cast(self.scope.graph.sizes(values, (len(values),) * is_list, np.int64), dtype)
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(numbers).astype(dtype))

    def arange(self, count: int, dtype: DTypeLike = np.int64) -> Value:
        return self.add(Count(count, dtype))

    def full(self, like: TensorInfo, real: float = 0) -> Value:
        """As `filled`, for a shape that may be open."""
        if like.is_open:
            return self.add(Broadcast(like.shape), filled(like.with_shape(), real))
        return filled(like, real)

    def add(self, layer: Layer, *inputs: Operand) -> Value:
        return self.scope.graph.add(layer, *inputs)

    def add_many(self, layer: Layer, *inputs: Operand) -> tuple[Value, ...]:
        return self.scope.graph.add_many(layer, *inputs)

    def binary(self, function: str, x: Value, y: Operand) -> Value:
        """Numbers take the type of `x`."""
        return self.add(Binary(function), x, y if isinstance(y, Value) else self.numbers(y, x.dtype))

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


def filled(like: TensorInfo, real: float = 0) -> Value:
    """A constant that takes no memory until it is used."""
    return Value(like, np.broadcast_to(like.quantize(np.full((1,) * like.rank, real)), like.shape))


def is_decided(x: Value) -> bool:
    """Whether it is a constant, or follows from the open sizes alone, so that shapes can depend on it."""
    return x.constant is not None or x.sizes is not None


def elements(x: Value) -> tuple[int, ...]:
    """The integers or open sizes in a tensor that decides shapes. If they depend on data, the graph pauses."""
    if (array := x.constant if x.sizes is None else x.sizes) is None:
        raise Undecided(x)
    return tuple(array.ravel().tolist())


def decided_in(graph: Graph, x: Value) -> Value:
    """A constant or a tensor of sizes, for use in another graph."""
    return x if x.sizes is None else graph.sizes(x.sizes.flat, x.shape, x.dtype)


def require_rank(x: Value, *ranks: int, what: str = "the input") -> None:
    require(x.rank in ranks, f"{what} is {x.info}; it needs {' or '.join(map(str, ranks))} axes")
