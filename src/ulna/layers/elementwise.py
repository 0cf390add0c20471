"""Layers that treat each element by itself."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import UNBOUNDED, Array, Bounds, Quantization, TensorInfo, frozen, is_float, require
from ulna.core.sizes import maximum, minimum
from ulna.graph import Layer, Order, Types
from ulna.graph.sizes import size_array
from ulna.layers.checks import (
    broadcast,
    is_real,
    require_alike,
    require_bounds,
    require_numbers,
    require_real,
)
from ulna.layers.functions import ANY_NUMBER, ARITHMETIC, BINARY, BITWISE, COMPARISONS, PORTABLE, TESTS, UNARY
from ulna.layers.sizes import BINARY_ON_SIZES, UNARY_ON_SIZES


class Elementwise(Layer):
    """Inputs broadcast as in NumPy."""

    def transposed(self, order: Order) -> Layer | None:
        return self


def _each_size(function: Callable[..., int], inputs: Sequence[Array]) -> list[Array]:
    arrays = np.broadcast_arrays(*inputs)
    return [size_array(map(function, *(x.ravel().tolist() for x in arrays)), arrays[0].shape)]


@frozen
class Unary(Elementwise):
    """One of the functions in `UNARY`. On quantized integers, backends look it up in a table of this."""

    function: str
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def kind(self) -> str:
        return _title(self.function)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            self.function in UNARY, f"there is no function {self.function!r}; there are {', '.join(UNARY)}"
        )
        if self.function == "not":
            _require_bits(x)
        elif self.function in ANY_NUMBER:
            require_numbers(x)
        else:
            require_real(x)
        return x.with_type(np.bool_) if self.function in TESTS else x

    def evaluate(self, x: Array) -> Array:
        return UNARY[self.function](x, float(self.alpha), float(self.beta))

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        function = UNARY_ON_SIZES.get(self.function)
        return _each_size(function, inputs) if function else None


@frozen
class Clip(Elementwise):
    """Clamps to a range: ReLU6 is `Clip(0, 6)`."""

    low: float = -math.inf
    high: float = math.inf

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_bounds((self.low, self.high))
        require_numbers(x)
        return x

    def evaluate(self, x: Array) -> Array:
        return clamp(x, (self.low, self.high))

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        low, high = integer_bounds((self.low, self.high), types.output.dtype)
        return _each_size(lambda size: minimum(maximum(size, low), high), inputs)


@frozen
class Binary(Elementwise):
    """One of the functions in `BINARY`, clamped to `bounds`. Integers divided by zero give zero."""

    function: str
    bounds: Bounds = UNBOUNDED

    @property
    def kind(self) -> str:
        return _title(self.function)

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require(
            self.function in BINARY, f"there is no function {self.function!r}; there are {', '.join(BINARY)}"
        )
        require_bounds(self.bounds)
        require_alike(x, y)
        shape = broadcast(x.shape, y.shape)
        if self.function in COMPARISONS:
            return TensorInfo(shape, np.bool_)
        if self.function in BITWISE:
            _require_bits(x)
        elif self.function == "atan2":
            require_real(x)
        if self.function.startswith("shift") or self.function in ARITHMETIC:
            require_numbers(x)
        return _first_per_tensor(x, y).with_shape(*shape)

    def evaluate(self, x: Array, y: Array) -> Array:
        return clamp(BINARY[self.function](x, y), self.bounds)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        if self.function in PORTABLE and types.output.quantization:
            x, y = map(TensorInfo.dequantize, types.inputs, inputs)
            return [types.output.quantize(clamp(PORTABLE[self.function](x, y), self.bounds))]
        return super().evaluate_stored(types, inputs)

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        function = BINARY_ON_SIZES.get(self.function)
        return _each_size(function, inputs) if function and self.bounds == UNBOUNDED else None


@frozen
class Select(Elementwise):
    """`x` where the condition holds, and `y` elsewhere."""

    def infer(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require(condition.dtype == np.bool_, f"the condition is {condition}; it needs to be bool")
        require_alike(x, y)
        return _first_per_tensor(x, y).with_shape(*broadcast(condition.shape, x.shape, y.shape))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        return _each_size(lambda condition, x, y: x if condition else y, inputs)


@frozen
class Convert(Elementwise):
    """Stores the same real values another way: quantized, dequantized, or as floats of another width.

    With `divides` it quantizes as ONNX does, by the scale itself and not its reciprocal, so that a tie stays one.
    """

    dtype: DTypeLike = np.float32
    quantization: Quantization | None = None
    divides: bool = False

    @property
    def kind(self) -> str:
        return "Quantize" if self.quantization else "Convert"

    def infer(self, x: TensorInfo) -> TensorInfo:
        output = x.with_type(self.dtype, self.quantization)
        require_real(x, output)
        return output

    def evaluate(self, x: Array) -> Array:
        return x

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        if not (self.divides and (quantization := types.output.quantization)):
            return super().evaluate_stored(types, inputs)
        real = types.inputs[0].dequantize(inputs[0]).astype(np.float32)
        return [quantization.round(real / quantization.spread(real.ndim)[0], types.output.dtype)]

    def transposed(self, order: Order) -> Layer | None:
        return None if self.quantization and self.quantization.axis is not None else self


@frozen
class Cast(Elementwise):
    """Converts stored values as C does. Quantization plays no part, except as a label on the output.

    Floats become integers by truncation and saturate, with NaN as zero. Integers wrap.
    """

    dtype: DTypeLike
    quantization: Quantization | None = None

    converts = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_type(self.dtype, self.quantization)

    def evaluate(self, x: Array) -> Array:
        dtype: np.dtype[Any] = np.dtype(self.dtype)
        if not (is_float(x.dtype) and dtype.kind in "iu"):
            return x.astype(dtype)
        limits, x = np.iinfo(dtype), x.astype(np.float64)
        within = np.clip(np.nan_to_num(x), limits.min, limits.max).astype(dtype)
        return np.where(x >= limits.max, dtype.type(limits.max), within)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self.evaluate(inputs[0])]

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        if types.output.dtype == np.bool_:
            return _each_size(bool, inputs)
        low, high = np.iinfo(types.output.dtype).min, np.iinfo(types.output.dtype).max
        return inputs if all(low <= size <= high for size in inputs[0].flat) else None

    def transposed(self, order: Order) -> Layer | None:
        return None if self.quantization and self.quantization.axis is not None else self


@frozen
class Reinterpret(Layer):
    """Reads the same bits as another type of the same width."""

    dtype: DTypeLike

    converts = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        y = x.with_type(self.dtype)
        require(
            x.dtype.itemsize == y.dtype.itemsize and not (x.dtype.hasobject or y.dtype.hasobject),
            f"the bits of {x.dtype} cannot be read as {y.dtype}",
        )
        return y

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x.view(np.uint8) != 0) if np.dtype(self.dtype) == np.bool_ else x.view(self.dtype)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self.evaluate(inputs[0])]


@frozen
class FakeQuantization(Elementwise):
    """Rounds to the levels that `bits` would give the range from `low` to `high`, and stays real.

    The range moves so that zero is a level. `narrow` leaves out the lowest level.
    """

    low: float
    high: float
    bits: int = 8
    narrow: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_real(x)
        require(2 <= self.bits <= 16, f"there are {self.bits} bits; it takes 2 to 16")
        require(1e-30 < self.high - self.low < 1e30, f"{self.low} to {self.high} is not a range")
        return x

    def evaluate(self, x: Array) -> Array:
        steps = 2**self.bits - 1 - self.narrow
        step = (np.float32(self.high) - np.float32(self.low)) / steps
        below = np.clip(np.floor(0.5 - np.float32(self.low) / step), 0, steps)
        low, high = float(-below * step), float((steps - below) * step)
        return np.floor((np.clip(x, low, high) - low) * float(1 / step) + 0.5) * float(step) + low


def clamp(x: Array, bounds: Bounds) -> Array:
    """Keeps NaN, and the type of `x`."""
    if bounds == UNBOUNDED:
        return x
    return np.clip(x, *(integer_bounds(bounds, x.dtype) if x.dtype.kind in "iu" else map(float, bounds)))


def clamp_of(layer: Layer) -> Bounds | None:
    """The bounds of an activation that only clamps, which the layer before it can take as its own."""
    match layer:
        case Unary(function="relu"):
            return 0.0, math.inf
        case Clip(low, high):
            return low, high
    return None


def integer_bounds(bounds: Bounds, dtype: np.dtype[Any]) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    low, high = (int(min(max(bound, limits.min), limits.max)) for bound in bounds)
    return low, high


def _first_per_tensor(*inputs: TensorInfo) -> TensorInfo:
    """The input whose type the result takes."""
    per_tensor = (x for x in inputs if not x.quantization or x.quantization.axis is None)
    return next(per_tensor, inputs[0].with_type(np.float32))


def _require_bits(x: TensorInfo) -> None:
    require(x.dtype.kind in "biu" and not is_real(x), f"the input is {x}; it needs bools or plain integers")


def _title(function: str) -> str:
    return function.title().replace("_", "")
