"""Operators that quantize and dequantize.

With constant scales they give quantized values, and `pairs` makes 8-bit layers of what lies between them.
Scales that are known only at run time, blocks of scales and narrow types are plain arithmetic.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import Quantization, is_float
from ulna.importers.onnx import elementwise
from ulna.importers.onnx.call import Call, Table, support
from ulna.importers.onnx.model import element_type
from ulna.importers.onnx.pairs import Quantizer, labeled
from ulna.importers.onnx.tensor import Tensor

Zero = Tensor | None


def _quantization(
    x: Tensor, dtype: np.dtype[Any], scale: Tensor, zero: Zero, axis: int, block_size: int
) -> Quantization | None:
    """The parameters as a label, if they have a form that one can hold."""
    if (
        block_size
        or dtype.kind not in "iu"
        or not scale.is_constant
        or not (zero is None or zero.is_constant)
    ):
        return None
    scales = scale.array
    if scale.dtype != np.float32 or scale.rank > 1 or not (np.isfinite(scales) & (scales > 1e-37)).all():
        return None
    return Quantization(scales, 0 if zero is None else zero.array, x.axis(axis) if scales.size > 1 else None)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast over `x`."""
    if parameter.size == 1:
        return parameter.reshape()
    if not block_size:
        return parameter.along(axis, x.rank) if parameter.rank == 1 else parameter
    return parameter.gather(x.arange(x.shape[x.axis(axis)]) / block_size, axis)


def dequantize(
    call: Call,
    x: Tensor,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    if quantization := _quantization(x, x.dtype, scale, zero, axis, block_size):
        return Tensor(x.graph, labeled(x.graph, x.value, quantization)).cast(dtype)
    steps = centered(x, zero, axis, np.float32, block_size)
    return (steps * spread(scale.cast(np.float32), x, axis, block_size)).cast(dtype)


def quantize(
    call: Call,
    x: Tensor,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    dtype = zero.dtype if zero is not None else element_type(output_dtype or 2)
    working = element_type(precision) if precision else np.dtype(np.float32)
    x = x.cast(working)
    quantization = _quantization(x, dtype, scale, zero, axis, block_size)
    if quantization and working == np.float32 and not x.is_constant:
        stored = Quantizer(x.graph, dtype, quantization, call.is_shared).quantize(x.value)
        return Tensor(x.graph, labeled(x.graph, stored, None))
    steps = (x / spread(scale.cast(working), x, axis, block_size)).cast(np.float32)
    offset = 0 if zero is None else spread(zero.cast(np.float32), x, axis, block_size)
    if is_float(dtype):
        return elementwise.converted(steps + offset, dtype, saturate)
    return (steps.unary("round") + offset).clip(*elementwise.finite_range(dtype)).cast(dtype)


def dynamic_quantize(call: Call, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = x.reduce("min", *range(x.rank), keep=False).binary("minimum", 0)
    span = x.reduce("max", *range(x.rank), keep=False).binary("maximum", 0) - low
    scale = (span / 255).where(span > 0, 1)
    zero = (-low / scale).clip(0, 255).unary("round").cast(np.uint8)
    return quantize(call, x, scale, zero), scale, zero


def centered(x: Tensor, zero: Zero, axis: int, dtype: DTypeLike = np.int32, block_size: int = 0) -> Tensor:
    return x.cast(dtype) if zero is None else x.cast(dtype) - spread(zero.cast(dtype), x, axis, block_size)


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """The fields of each byte along the last axis, lowest first."""
    support(bits in (2, 4, 8) and packed.dtype == np.uint8, f"it packs {bits} bits in {packed.dtype}")
    fields = packed.unsqueeze(-1).binary("shift_right", np.arange(0, 8, bits)) & (2**bits - 1)
    return fields.flatten(packed.rank - 1)


def narrow_product(
    call: Call,
    x: Tensor,
    weights: Tensor,
    scales: Tensor,
    zeros: Zero = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits less precision than this has."""
    support(not weight_prepacked, "its weights are packed for CUDA")
    scales = scales.reshape(N, -1)
    if zeros is None:
        zeros = scales.full(scales.shape, 2 ** (bits - 1))
    zeros = zeros.reshape(N, -1) if is_float(zeros.dtype) else unpacked(zeros.reshape(N, -1), bits)
    groups = x.arange(K) / block_size if groups is None else groups[:K]
    stored = unpacked(weights.reshape(N, -1), bits)[:, :K].cast(x.dtype)
    steps = stored - zeros.cast(x.dtype).gather(groups, 1)
    y = x @ (steps * scales.gather(groups, 1)).transpose(1, 0)
    return y if bias is None else y + bias


def narrow_gather(
    call: Call,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Zero = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if table.dtype == np.uint8:
        table = unpacked(table, bits)
        zeros = table.like(2 ** (bits - 1)) if zeros is None else unpacked(zeros, bits)
    elif table.dtype.kind == "V":  # Generated code has no types narrower than a byte.
        table = table.cast(np.float32 if is_float(table.dtype) else np.int8)
        zeros = None if zeros is None else zeros.cast(table.dtype)
    along, blocked = table.axis(gather_axis), table.axis(quantize_axis)
    block_size = block_size or table.shape[blocked]
    if along == blocked:
        return dequantize(call, table, scales, zeros, axis=blocked, block_size=block_size).gather(
            indices, along
        )
    # Only the rows that are asked for are converted.
    table, scales = (x.gather(indices, along) if x.size > 1 else x for x in (table, scales))
    zeros = zeros.gather(indices, along) if zeros is not None and zeros.size > 1 else zeros
    blocked += (indices.rank - 1) * (blocked > along)
    return dequantize(call, table, scales, zeros, axis=blocked, block_size=block_size)


OPERATORS: Table = {
    "QuantizeLinear": quantize,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "com.microsoft.QuantizeLinear": quantize,
    "com.microsoft.DequantizeLinear": dequantize,
    "com.microsoft.MatMulNBits": narrow_product,
    "com.microsoft.GatherBlockQuantized": narrow_gather,
}
