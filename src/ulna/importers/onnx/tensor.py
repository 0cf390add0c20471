"""A value in a graph with NumPy's notation, so that an operator's function reads like its formula."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna import layers
from ulna.core import Array, Shape, TensorInfo, frozen, limits, normalize_axis, require, reserve_table
from ulna.core.sizes import agree, is_open
from ulna.graph import Graph, Layer, Movement, Value
from ulna.graph.layer import stored_type
from ulna.importers.framing import frames
from ulna.importers.indices import Index, resolve
from ulna.importers.ratios import truncated_sizes
from ulna.importers.walk import Undecided
from ulna.layers.inspection import Count
from ulna.layers.movement import inner_layer
from ulna.layers.product import Product


@frozen(eq=False)
class Tensor:
    """A value of the graph under construction, with methods that add layers or fold them.

    A quantized value stands for the float32 output of a DequantizeLinear. It stays quantized through
    layers that only move it, and as the weights of a product or an LSTM; any other layer gets it converted.
    """

    graph: Graph
    value: Value

    __array_ufunc__ = None  # Makes `array * tensor` come here.

    def __str__(self) -> str:
        return str(TensorInfo(self.shape, self.dtype))

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def size(self) -> int:
        return self.value.info.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.value.info.quantization else self.value.dtype

    @property
    def is_constant(self) -> bool:
        return self.value.constant is not None

    @property
    def is_decided(self) -> bool:
        """Whether it is a constant, or a few sizes, so that shapes can depend on it with no pause."""
        return self.is_constant or self.value.sizes is not None

    @property
    def array(self) -> Array:
        """The tensor's elements. Unless it is a constant, the graph pauses here to find them."""
        decide(self)
        if self.value.sizes is not None:
            return np.array(list(map(int, self.value.sizes.flat)), self.dtype).reshape(self.shape)
        array = self.plain().value.constant
        assert array is not None
        return array

    def axis(self, axis: int) -> int:
        return normalize_axis(axis, self.rank)

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> "Tensor":
        """A constant in the same graph."""
        return constant(self.graph, array, dtype)

    def like(self, other: "Tensor | ArrayLike") -> "Tensor":
        """A tensor as it is, or numbers as a constant of this tensor's type."""
        if isinstance(other, Tensor):
            return other
        return self.constant(other if _are_open(other) else np.asarray(other).astype(self.dtype), self.dtype)

    def full(self, shape: Iterable[int], value: "Tensor | ArrayLike" = 0) -> "Tensor":
        return self.like(value).broadcast(*shape)

    def arange(self, count: int, dtype: DTypeLike = np.int32) -> "Tensor":
        if not is_open(count):
            reserve_table(count)
        return Tensor(self.graph, self.graph.add(Count(count, dtype)))

    def plain(self) -> "Tensor":
        if not self.value.info.quantization:
            return self
        return Tensor(self.graph, self.graph.add(layers.Convert(), self.value))

    def apply(self, layer: Layer, *others: "Tensor | None", dtype: DTypeLike | None = None) -> "Tensor":
        return self.apply_many(layer, *others, dtype=dtype)[0]

    def apply_many(
        self, layer: Layer, *others: "Tensor | None", dtype: DTypeLike | None = None
    ) -> tuple["Tensor", ...]:
        """Absent inputs are left out. `dtype` is how the first output is stored, if not as the layer would."""
        inputs = [x for x in (self, *others) if x is not None]
        if not _stays_quantized(layer, [x.value.info for x in inputs]):
            weights = inputs[1:] if isinstance(inner_layer(layer), Product | layers.Lstm) else []
            inputs = [x if x.is_constant and x in weights and x is not self else x.plain() for x in inputs]
        stored = () if dtype is None else [(dtype, None)]
        outputs = self.graph.add_many(layer, *(x.value for x in inputs), stored=stored)
        return tuple(Tensor(self.graph, y) for y in outputs)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        if np.dtype(dtype).kind == "i" and (sizes := truncated_sizes(self.graph, self.value)) is not None:
            return Tensor(self.graph, self.graph.sizes(sizes, self.shape, np.int64)).cast(dtype)
        return self.apply(layers.Cast(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Tensor":
        return self if shape == self.shape else self.apply(layers.Reshape(shape))

    def flatten(self, start: int = 0) -> "Tensor":
        """Merges the axes from `start` on."""
        return self.reshape(*self.shape[:start], math.prod(self.shape[start:]))

    def unsqueeze(self, axis: int) -> "Tensor":
        axis = normalize_axis(axis, self.rank + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def along(self, axis: int, rank: int) -> "Tensor":
        """A vector, shaped to broadcast along one axis of a tensor of that rank."""
        return self.reshape(self.size, *[1] * (rank - 1 - normalize_axis(axis, rank)))

    def transpose(self, *order: int) -> "Tensor":
        return self if order == tuple(range(self.rank)) else self.apply(layers.Transpose(order))

    def move_axis(self, source: int, destination: int) -> "Tensor":
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(*order)

    def broadcast(self, *shape: int) -> "Tensor":
        return self if shape == self.shape else self.apply(layers.Broadcast(shape))

    def __getitem__(self, index: Index) -> "Tensor":
        layer, shape = resolve(self.shape, index)
        return (self.apply(layer) if layer else self).reshape(*shape)

    def part(self, axis: int, index: int | slice) -> "Tensor":
        return self[*[slice(None)] * self.axis(axis), index]

    def split(self, axis: int, sizes: Sequence[int]) -> tuple["Tensor", ...]:
        return self.apply_many(layers.Splitter.along(self.shape, axis, sizes))

    def pad(self, widths: Sequence[tuple[int, int]], fill: "Tensor") -> "Tensor":
        if all(width == (0, 0) for width in widths):
            return self
        if fill.is_constant:
            return self.apply(layers.Pad(tuple(widths), value=fill.array.item()))
        zeros = layers.Pad(tuple(widths))
        sizes = [1 if width == (0, 0) else size for size, width in zip(self.shape, widths, strict=True)]
        return self.apply(zeros).where(self.constant(True).broadcast(*sizes).apply(zeros), fill)

    def gather(self, indices: "Tensor | Array", axis: int = 0) -> "Tensor":
        indices = indices if isinstance(indices, Tensor) else self.constant(indices, np.int32)
        return self.apply(layers.Gather(axis), indices)

    def frames(self, axis: int, size: int, step: int) -> "Tensor":
        """The axis as two: the windows that slide along it, and the values in each."""
        extent = self.shape[self.axis(axis)]
        require(0 < size <= extent and step > 0, f"frames of {size}, {step} apart, do not fit {self}")
        return Tensor(self.graph, frames(self.graph, self.plain().value, self.axis(axis), size, step))

    def unary(self, function: str, alpha: float = 1.0, beta: float = 0.0) -> "Tensor":
        return self.apply(layers.Unary(function, alpha, beta))

    def binary(self, function: str, other: "Tensor | ArrayLike") -> "Tensor":
        return self.apply(layers.Binary(function), self.like(other))

    def clip(self, low: float, high: float) -> "Tensor":
        if is_open(low, high):
            return self.binary("maximum", low).binary("minimum", high)
        return self.apply(layers.Clip(low, high))

    def where(self, condition: "Tensor", otherwise: "Tensor | ArrayLike") -> "Tensor":
        return condition.apply(layers.Select(), self, self.like(otherwise))

    def reduce(self, function: str, *axes: int, keep: bool = True) -> "Tensor":
        return self.apply(layers.Reduce(function, axes, keep)) if axes else self

    def __neg__(self) -> "Tensor":
        return self.unary("negate")

    def __invert__(self) -> "Tensor":
        return self.unary("not")

    def __add__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("add", other)

    def __sub__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("subtract", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.like(other) - self

    def __mul__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self if isinstance(other, float) and other == 1 else self.binary("multiply", other)

    def __truediv__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("divide", other)

    def __and__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("and", other)

    def __lt__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("less", other)

    def __le__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("less_equal", other)

    def __gt__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("greater", other)

    def __ge__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.binary("greater_equal", other)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the model runs")

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.times(other)

    def times(self, other: "Tensor", dtype: DTypeLike | None = None) -> "Tensor":
        """NumPy's `matmul`. The sums may be stored in another float type than the operands'."""
        require(self.rank and other.rank, f"{self} cannot be multiplied by {other}")
        if other.rank == 1:
            return self.times(other.unsqueeze(1), dtype)[..., 0]
        if self.rank == 1:
            return self.unsqueeze(0).times(other, dtype)[..., 0, :]
        if other.value.is_fixed and other.rank == 2:
            return self.apply(layers.FullyConnected(), other.transpose(1, 0), dtype=dtype)
        return self.apply(layers.MatrixProduct(), other, dtype=dtype)


def _are_open(numbers: object) -> bool:
    return is_open(*numbers) if isinstance(numbers, list | tuple) else is_open(numbers)


def constant(graph: Graph, numbers: Any, dtype: DTypeLike | None = None) -> Tensor:
    """An array, or else a number or a list of them, which may be open sizes."""
    if not _are_open(numbers):
        return Tensor(graph, graph.constant(np.asarray(numbers, dtype)))
    values, shape = ([numbers], ()) if is_open(numbers) else (numbers, (len(numbers),))
    return Tensor(graph, graph.sizes(values, shape, np.int64)).cast(np.int64 if dtype is None else dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    require(parts, "there is nothing to join")
    # ONNX Runtime overlooks the other sizes of an empty part.
    parts = [x for x in parts if x.size != 0] or parts
    return parts[0] if len(parts) == 1 else parts[0].apply(layers.Concat(axis), *parts[1:])


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([x.unsqueeze(axis) for x in parts], axis)


def decide(*inputs: object) -> None:
    """Pauses the graph once for all those of the inputs that are tensors, unless they are constants."""
    if waiting := [x.value for x in inputs if isinstance(x, Tensor) and not x.is_decided]:
        raise Undecided(*waiting)


def sizes_of(given: Tensor | Sequence[int] | None) -> Shape:
    """As `integers`, for code that can take open sizes."""
    if isinstance(given, Tensor) and given.value.sizes is not None:
        return tuple(given.value.sizes.flat)
    return integers(given)


def size_of(given: Tensor | int) -> int:
    """As `integer`, for code that can take an open size."""
    return sizes_of(given)[0] if isinstance(given, Tensor) and given.size == 1 else integer(given)


def integers(given: Tensor | Sequence[int] | None) -> Shape:
    """Numbers that decide shapes, such as axes. Old opsets give them as an attribute, and new ones as an input."""
    if isinstance(given, Tensor):
        limits.check("unrolling", given.size, "the length of a list of sizes")
        return tuple(map(int, given.array.ravel().tolist()))
    return tuple(given or ())


def integer(given: Tensor | int) -> int:
    if not isinstance(given, Tensor):
        return given
    require(agree(given.size, 1), f"{given} stands where one number is needed")
    return integers(given)[0]


def selects(layer: Layer) -> bool:
    """Whether each output is one of the inputs' values, so that it commutes with quantization."""
    match inner_layer(layer):
        case Movement() | layers.Pool(function="max") | layers.Resize(mode="nearest") | layers.Pad(value=0):
            return True
    return False


def _stays_quantized(layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
    moved = layer.moved(inputs) if isinstance(layer, Movement) else inputs
    quantization = moved[0].quantization if moved else None
    return (
        quantization is not None
        and selects(layer)
        and (quantization.axis is None or isinstance(layer, layers.Transpose))
        and len(set(map(stored_type, moved))) == 1
    )
