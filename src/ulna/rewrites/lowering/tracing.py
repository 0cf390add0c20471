"""Lowers a layer by running its NumPy definition on arrays of expressions.

Backends then do the very operations that the definition does, so quantized results are the same bytes.
Elementwise work and slices stay one expression. Sums, products and whatever is broadcast are stored.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ulna.core import Array, Quantization, Shape, TensorInfo, ceil_divide
from ulna.core.sizes import hints, is_open
from ulna.graph import Value
from ulna.layers import MatrixProduct, Pad, Transpose
from ulna.layers.checks import broadcast
from ulna.layers.movement import Stretch
from ulna.layers.window import Window
from ulna.loops import BOOL, I32, INDEX, Type, mathematics
from ulna.primitives import Convolve, Expression, axes_of, literal, load
from ulna.primitives.expression import reductions, saturate, sums
from ulna.rewrites.lowering import functions
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.storage import Function, along, look_up, real, stored
from ulna.rewrites.rewriter import Rewriter

# Kernels are written by recursion over an expression, so a longer chain of operations is cut.
_DEEPEST = 100
# The sums of a product that a scan keeps at once for one row. Each of several rows has half as many.
_PANEL = 64

_BINARY = ("add", "subtract", "multiply", "divide", "floor_divide", "maximum", "minimum", "power")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_UFUNCS: dict[str, Callable[..., Expression]] = {
    **{name: functions.BINARY[name] for name in _BINARY + _COMPARISONS},
    "absolute": abs,
    "negative": operator.neg,
    "sign": functions.sign,
    "floor": Expression.floor,
    "rint": Expression.round,
    "sqrt": Expression.sqrt,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}


class Tracer:
    """Makes `Traced` arrays, and stores them: in `scan` if they belong to it, or else as tensors of the graph."""

    def __init__(self, r: Rewriter) -> None:
        self.r = r
        self.scan: ScanBuilder | None = None

    def stored(self, x: Value) -> Any:
        """The stored values. A constant stays a NumPy array, so that work on it is done at load time."""
        return Traced(self, x.shape, load(x, axes_of(x.shape))) if x.constant is None else x.constant

    def real(self, x: Value) -> Any:
        if x.constant is not None:
            return x.info.dequantize(x.constant)
        return Traced(self, x.shape, real(x, axes_of(x.shape)))

    def array(self, x: Any) -> Any:
        """x as a `Traced`, even if it is constant."""
        if isinstance(x, Traced):
            return x
        x = np.asarray(x)
        return Traced(self, x.shape, look_up(x, *axes_of(x.shape)))

    def store(self, x: Any, info: TensorInfo) -> Value:
        """Real values as a tensor of that type."""
        return self.r.compute(info, lambda *at: stored(self.array(x).at(at), info, at))


def traced(function: Callable[..., Array], *elements: Expression) -> Expression:
    """An elementwise definition, applied to one element of each input."""
    result: Any = function(*(Traced(None, (), x) for x in elements))
    return result.element


class Traced(NDArrayOperatorsMixin):
    """An array whose element at `axes_of(shape)` is an expression. It has the part of NumPy that layers use."""

    def __init__(self, tracer: Tracer | None, shape: Shape, element: Expression, depth: int = 0) -> None:
        self._tracer, self.shape, self.element, self._depth = tracer, tuple(shape), element, depth
        self.dtype, self.ndim = element.type.dtype, len(shape)

    @property
    def tracer(self) -> Tracer:
        assert self._tracer, "one element has no neighbors"
        return self._tracer

    def at(self, indices: Sequence[Expression]) -> Expression:
        """The element at those indices, with NumPy's broadcasting."""
        return self.element.at(self.shape, indices[len(indices) - self.ndim :])

    def _scan(self) -> ScanBuilder | None:
        scan = self.tracer.scan
        return scan if scan and scan.varies(self.element) else None

    def value(self) -> Value:
        """The array as a tensor of the graph."""
        if self.element.op == "load" and self.element.data.shape == self.shape:
            source = self.element.data
            if self.element.args == axes_of(self.shape) and not source.info.quantization:
                return source
        return self.tracer.r.compute(TensorInfo(self.shape, self.dtype), lambda *at: self.element)

    def settled(self) -> "Traced":
        """The same, but computed once and read from memory."""
        if self.element.op in ("load", "literal"):
            return self
        if not (scan := self._scan()):
            return self.tracer.array(self.tracer.stored(self.value()))
        place = load(scan.tensor((scan.rows, *self.shape), self.dtype), [scan.row, *axes_of(self.shape)])
        scan.assign(self.shape, lambda *at: {place: self.element})
        return Traced(self.tracer, self.shape, place)

    def map(self, function: Callable[[Expression], Expression]) -> "Traced":
        return Traced(self._tracer, self.shape, function(self.element), self._depth + 1)

    def divided_by(self, divisors: "Traced") -> "Traced":
        """For divisors that many elements share. It may round otherwise than `/`, but not an exact result."""
        divisors = divisors.settled()
        return self._elementwise(mathematics.quotient, (self, divisors, 1 / divisors))

    def astype(self, dtype: DTypeLike) -> "Traced":
        return self.map(lambda x: x.cast(Type.of(np.dtype(dtype))))

    def __getitem__(self, key: Any) -> "Traced":
        """Slices the leading axes."""
        parts = (*(key if isinstance(key, tuple) else (key,)), *[slice(None)] * self.ndim)
        ranges = list(map(Stretch.of, self.shape, parts))
        shape = tuple(own.count for own in ranges)
        indices = [index * own.step + own.start for index, own in zip(axes_of(shape), ranges, strict=True)]
        return Traced(self.tracer, shape, self.at(indices), self._depth)

    @property
    def T(self) -> "Traced":
        shape = self.shape[::-1]
        return Traced(self.tracer, shape, self.at(axes_of(shape)[::-1]), self._depth)

    def sum(self, axes: int | Shape, *, keepdims: bool) -> "Traced":
        assert keepdims
        summed = (axes,) if isinstance(axes, int) else axes
        shape = tuple(1 if axis in summed else size for axis, size in enumerate(self.shape))
        return Traced(self.tracer, shape, along("sum", self.shape, summed, axes_of(shape), self.at)).settled()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Traced":
        if ufunc is np.matmul:
            return _product(self.tracer.array(operands[0]), operands[1])
        return self._elementwise(_UFUNCS[ufunc.__name__], operands)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Traced":
        if function is np.clip:
            return self._elementwise(Expression.clamp, args)
        if function is np.where:
            return self._elementwise(Expression.select, args[1:], args[0])
        if function is np.full_like:
            _, number, dtype = args
            assert options == {"shape": ()}
            return Traced(self._tracer, (), literal(number, Type.of(np.dtype(dtype))))
        if function is np.pad:
            return self.tracer.array(self.tracer.stored(self.tracer.r.add(Pad(tuple(args[1])), self.value())))
        return NotImplemented

    def _elementwise(
        self, function: Callable[..., Expression], operands: Sequence[Any], *flags: Any
    ) -> "Traced":
        """The operands take one type, by NumPy's rules. `flags` are bools that go before them."""
        type = Type.of(np.result_type(*(0 if is_open(x) else getattr(x, "dtype", x) for x in operands)))
        shape = broadcast(*(getattr(x, "shape", ()) for x in (*flags, *operands)))

        def element(x: Any, type: Type) -> tuple[Expression, int]:
            if is_open(x):
                return literal(x, type), 0
            if not isinstance(x, Traced):
                array = np.asarray(x, type.dtype)
                return Traced(None, array.shape, look_up(array, *axes_of(array.shape))).at(axes_of(shape)), 0
            if x._tracer and (x._depth > _DEEPEST or _is_shared(x, shape)):
                x = x.settled()
            return (x.element if x.ndim == len(shape) else x.at(axes_of(shape))).cast(type), x._depth

        elements, depths = zip(
            *(element(x, BOOL) for x in flags), *(element(x, type) for x in operands), strict=True
        )
        return Traced(self._tracer, shape, function(*elements), max(depths) + 1)


def _is_shared(x: Traced, shape: Shape) -> bool:
    """Whether each of its elements serves several of a result of that shape, and so is worth storing."""
    return math.prod(hints(x.shape)) < math.prod(hints(shape))


def _product(x: Traced, matrix: Traced | Array) -> Traced:
    if not x._scan():
        return x.tracer.array(x.tracer.stored(_whole_product(x.tracer.r, x, matrix)))
    x = x.settled()
    whole = matrix.value() if isinstance(matrix, Traced) else x.tracer.r.constant(_narrowed(matrix))
    return _sums_in_scan(x, whole, lambda at, weight: x.at(at) * weight.cast(x.element.type))


def _sums_in_scan(
    x: Traced, matrix: Value, term: Callable[[list[Expression], Expression], Expression]
) -> Traced:
    """For each row of x and each column, the sum of `term([row, depth], the matrix's element)`.

    The matrix is cut into panels, so that each is read straight through, and once for all the rows of x.
    """
    scan, r, height, (depth, columns) = x.tracer.scan, x.tracer.r, x.shape[0], matrix.shape
    assert scan
    width = min(_PANEL // min(height, 2), 1 << (columns - 1).bit_length())
    panels = ceil_divide(columns, width)
    padded = r.reshape(r.add(Pad(((0, 0), (0, -columns % width))), matrix), depth, panels, width)
    packed = r.add(Transpose((1, 0, 2)), padded)
    results = scan.tensor((scan.rows, height, panels * width), x.dtype)

    def totals(number: Expression, lane: Expression) -> dict[Expression, Expression]:
        # Every other step goes backwards, and so starts with the panels that are still in the cache.
        panel = (scan.step % 2).equal(0).select(number, panels - 1 - number)

        def terms(index: Expression) -> list[Expression]:
            weight = load(packed, [panel, index, lane])
            return [term([literal(row, INDEX), index], weight) for row in range(height)]

        places = (load(results, [scan.row, row, panel * width + lane]) for row in range(height))
        return dict(zip(places, reductions("sum", [depth], terms), strict=True))

    scan.assign((panels, width), totals)
    return Traced(x.tracer, (height, columns), load(results, [scan.row, *axes_of((height, columns))]))


def rounded_product(x: Traced, matrix: Array, zero_points: Array) -> Traced:
    """A scan's rows, each rounded to 8 bits, times int8 less each column's zero point. The depth is whole words.

    Dot products want one side without a sign. For a negative x, x * w is |x| * ~w + |x|.
    """
    x, (height, depth) = x.settled(), x.shape
    words, (row, word) = depth // 4, axes_of((height, depth // 4))

    def of_rows(function: Function, y: Traced) -> Traced:
        return Traced(
            x.tracer, (height, 1), along(function, y.shape, [1], axes_of((height, 1)), y.at)
        ).settled()

    def packed(bytes_: Traced) -> Traced:
        """A word takes one element from each quarter, so that vectors of them are neighbors."""
        fields = (bytes_.at([row, word + at * words]) << 8 * at for at in range(4))
        return Traced(x.tracer, (height, words), reduce(operator.or_, fields)).settled()

    low, high = of_rows("min", x), of_rows("max", x)
    middle, scale = (high + low) / 2, (high - low).map(lambda span: span.maximum(2.0**-100) / 254)
    steps = (x - middle) * (1 / scale)
    levels = steps.map(lambda step: saturate(step, -127, 127).round_to_integer()).settled()
    sizes, signs = packed(levels.map(abs)), packed(levels.map(lambda level: level >> 31 & 255))
    weights = np.ascontiguousarray(matrix.reshape(4, words, -1).transpose(1, 2, 0)).view(np.int32)[..., 0]

    def term(at: list[Expression], weight: Expression) -> Expression:
        return weight.emit("dot", (sizes.at(at), weight ^ signs.at(at)), I32)

    dots = _sums_in_scan(sizes, x.tracer.r.constant(weights), term)
    whole = dots - of_rows("sum", levels.map(lambda level: level.minimum(0)))
    whole = whole - of_rows("sum", levels) * zero_points if zero_points.any() else whole
    totals = matrix.sum(0, np.int64) - depth * zero_points
    result: Traced = whole.astype(np.float32) * scale + middle * totals.astype(np.float32)
    return result


def _whole_product(r: Rewriter, x: Traced, matrix: Traced | Array) -> Value:
    """Stored bytes less their zero point, times constant bytes, are what the tuned kernels take."""
    if isinstance(matrix, Traced):
        return r.add(MatrixProduct(), x.value(), matrix.value())
    if x.element.type == I32 and (weights := _narrowed(matrix)).dtype == np.int8:
        terms, offset = x.element.linear()
        for read in x.element.find("load"):
            if terms == {read.cast(I32): 1} and read.type.bits == 8 and read.type.hold(-offset) == -offset:
                bytes_ = r.compute(TensorInfo(x.shape, read.type.dtype), lambda *at, read=read: read)
                operands = bytes_, r.constant(weights.T), r.constant(np.zeros(matrix.shape[1], np.int32))
                info = TensorInfo((*x.shape[:-1], matrix.shape[1]), np.int32)
                return r.fusing(Convolve(sums(I32), Window(), zero_point=-offset), operands, info)
    if x.element.type.is_float and matrix.dtype == np.int8:
        return r.add(MatrixProduct(), x.value(), r.constant(matrix, Quantization(1, 0)))
    return r.add(MatrixProduct(), x.value(), matrix)


def _narrowed(matrix: Array) -> Array:
    """In the narrowest type that holds it exactly, since a row's product waits on memory."""
    with np.errstate(all="ignore"):
        narrower = map(matrix.astype, (np.int8, np.int16 if matrix.dtype.kind == "i" else np.float16))
        return next((own for own in narrower if (own == matrix).all()), matrix)
