"""Between stored elements and real numbers: `TensorInfo.dequantize` and `quantize` as expressions."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ulna.core import UNBOUNDED, Array, Bounds, Quantization, Refusal, Shape, TensorInfo
from ulna.core.sizes import is_open
from ulna.graph import Value
from ulna.graph.layer import stored_type
from ulna.layers.elementwise import integer_bounds
from ulna.loops import F16, F32, I32, I64, Type
from ulna.primitives import Expression, element, literal, load, reduction
from ulna.primitives.expression import saturate

Indices = Sequence[Expression]
Function = Literal["sum", "product", "max", "min"]


def along(
    function: Function, shape: Shape, axes: Sequence[int], at: Indices, term: Callable[[Indices], Expression]
) -> Expression:
    """Reduces `term(indices)` over those axes of a shape, with the other indices as in `at`."""

    def at_indices(*inner: Expression) -> Expression:
        replaced = dict(zip(axes, inner, strict=True))
        return term([replaced.get(axis, index) for axis, index in enumerate(at)])

    return reduction(function, [shape[axis] for axis in axes], at_indices)


def look_up(table: Array, *indices: Expression) -> Expression:
    """An element of a constant made here, at indices that are known to be within it."""
    if table.size and (table == table.flat[0]).all():
        return literal(table.flat[0].item(), Type.of(table.dtype))
    return load(Value(TensorInfo(table.shape, table.dtype), table), indices)


def among(sizes: Sequence[int], index: Expression, type: Type) -> Expression:
    """As `look_up`, in a few numbers of which some may be open sizes."""
    if not is_open(*sizes):
        return look_up(np.array(sizes, type.dtype), index)
    *others, result = (literal(size, type) for size in sizes)
    for number, size in enumerate(others):
        result = index.equal(number).select(size, result)
    return result


def tabulate(x: Expression, function: Callable[[Array], Array]) -> Expression:
    """Any function of an 8- or 16-bit integer, given its definition on an array of all of them."""
    low, high = x.type.limits
    return look_up(function(np.arange(low, high + 1).astype(x.type.dtype)), x.cast(I32) - low)


def _by_channel(quantization: Quantization, numbers: Array, indices: Indices) -> Expression:
    if quantization.axis is not None and not indices:
        raise Refusal("type", f"this layer's kernel takes one scale for a tensor, not {quantization}")
    return look_up(numbers, *([] if quantization.axis is None else [indices[quantization.axis]]))


def centered(x: Expression, info: TensorInfo, indices: Indices = ()) -> Expression:
    """A quantized element less its zero point, as int32, or int64 if it needs that. Per channel needs `indices`."""
    assert info.quantization
    wide = I32 if x.type.bits < 32 else I64
    zero_point = _by_channel(info.quantization, np.array(info.quantization.zero_points, wide.dtype), indices)
    return x.cast(wide) if zero_point.known == 0 else x.cast(wide) - zero_point


def dequantized(x: Expression, info: TensorInfo, indices: Indices = ()) -> Expression:
    """float32 for a quantized or float16 element. Others stay as they are."""
    if not info.quantization:
        return x.cast(F32) if x.type == F16 else x
    scale = _by_channel(info.quantization, np.array(info.quantization.scales, np.float32), indices)
    return centered(x, info, indices).cast(F32) * scale


def real(x: Value, indices: Indices) -> Expression:
    """The real value of an element, with NumPy's broadcasting."""
    if x.constant is not None and x.info.quantization:
        x = Value(x.info.with_type(np.float32), x.info.dequantize(x.constant))
    return dequantized(element(x, indices), x.info, indices[len(indices) - x.rank :])


def stored(x: Expression, info: TensorInfo, indices: Indices = ()) -> Expression:
    """A real value as that tensor stores it."""
    type, quantization = Type.of(info.dtype), info.quantization
    if not quantization:
        return x.cast(type)
    with np.errstate(over="ignore"):
        steps = x.cast(F32) * _by_channel(
            quantization, 1 / np.array(quantization.scales, np.float32), indices
        )
    if quantization.axis is None and type.bits <= 16:
        return steps.quantize(type, quantization.zero_point, *type.limits)
    zero_point = _by_channel(quantization, np.array(quantization.zero_points, np.int64), indices)
    whole = saturate(steps, -(2.0**62), 2.0**62).round().cast(I64) + zero_point
    return (whole.narrow(type) if type.bits < 64 else whole).cast(type)


def restored(x: Expression, source: TensorInfo, target: TensorInfo) -> Expression:
    """An element of one tensor as another stores it, where both have one scale or none."""
    return x if stored_type(source) == stored_type(target) else stored(dequantized(x, source), target)


def bounded(x: Expression, bounds: Bounds) -> Expression:
    if bounds == UNBOUNDED:
        return x
    widest = UNBOUNDED if x.type.is_float else x.type.limits
    low, high = bounds if x.type.is_float else integer_bounds(bounds, x.type.dtype)
    x = x.maximum(low) if low > widest[0] else x
    return x.minimum(high) if high < widest[1] else x
