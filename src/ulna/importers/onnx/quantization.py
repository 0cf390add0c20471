"""Operators that quantize and dequantize.

With constant scales they give quantized values, and `pairs` makes 8-bit layers of what lies between them.
Weights in blocks, or of fewer than 8 bits, stay compressed. All else is plain arithmetic.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ulna import layers
from ulna.core import Quantization, is_float, normalize_axis
from ulna.importers.compressed import checking_weights
from ulna.importers.onnx import elementwise
from ulna.importers.onnx.call import Call, Table
from ulna.importers.onnx.elements import element_type, finite_range
from ulna.importers.onnx.narrow import Packing
from ulna.importers.onnx.pairs import Quantizer, labeled
from ulna.importers.onnx.tensor import Tensor
from ulna.layers.codes import packed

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
    packing: Packing | None = None,
) -> Tensor:
    """With a `packing`, x is the bytes of such a tensor."""
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    if not packing and x.is_constant and (packing := Packing.of(x.array, in_blocks=block_size > 0)):
        codes = x.array.reshape(-1).view(np.uint8)
        x = x.constant(codes if packing.bits == 8 else packed(codes, packing.bits))
    if packing:
        return _decompressed(packing, x, scale, zero, axis, block_size, dtype)
    if quantization := _quantization(x, x.dtype, scale, zero, axis, block_size):
        return Tensor(x.graph, labeled(x.graph, x.value, quantization)).cast(dtype)
    steps = centered(x, zero, axis, np.float32, block_size)
    return (steps * spread(scale.cast(np.float32), x, axis, block_size)).cast(dtype)


def _decompressed(
    packing: Packing, codes: Tensor, scale: Tensor, zero: Zero, axis: int, block_size: int, dtype: DTypeLike
) -> Tensor:
    shape, bits, signed, levels = packing

    def by_axis(part: Tensor) -> Tensor:
        """With an axis for each of the weights'."""
        part = part.reshape() if part.size == 1 else part.along(axis, len(shape)) if part.rank == 1 else part
        return part.reshape(*[1] * (len(shape) - part.rank), *part.shape)

    with checking_weights(*(part.value for part in (scale, zero) if part is not None)):
        scale = by_axis(scale if scale.dtype == np.float16 else scale.cast(np.float32))
        block = [size if count == 1 else 1 for size, count in zip(shape, scale.shape, strict=False)]
        if block_size and scale.size > 1:
            block[normalize_axis(axis, len(shape))] = block_size
        layer = layers.Decompress(shape, tuple(block), bits, signed, levels=levels)
        zero = scale.constant(0, np.uint8) if zero is None else zero
        if zero.is_constant and zero.size in (1, scale.size) and (zero.array == layer.middle).all():
            return codes.apply(layer, scale, dtype=dtype)
        zero = by_axis(zero.cast(np.float32 if levels else np.int8 if signed else np.uint8))
        return codes.apply(
            layer, scale, zero.broadcast(*scale.shape) if zero.size == 1 else zero, dtype=dtype
        )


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
    return (steps.unary("round") + offset).clip(*finite_range(dtype)).cast(dtype)


def dynamic_quantize(call: Call, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = x.reduce("min", *range(x.rank), keep=False).binary("minimum", 0)
    span = x.reduce("max", *range(x.rank), keep=False).binary("maximum", 0) - low
    scale = (span / 255).where(span > 0, 1)
    zero = (-low / scale).clip(0, 255).unary("round").cast(np.uint8)
    return quantize(call, x, scale, zero), scale, zero


def centered(x: Tensor, zero: Zero, axis: int, dtype: DTypeLike = np.int32, block_size: int = 0) -> Tensor:
    return x.cast(dtype) if zero is None else x.cast(dtype) - spread(zero.cast(dtype), x, axis, block_size)


OPERATORS: Table = {
    "QuantizeLinear": quantize,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "com.microsoft.QuantizeLinear": quantize,
    "com.microsoft.DequantizeLinear": dequantize,
}
