"""Weights of a few bits, with a scale for each block of them. Products take them as floats."""

import numpy as np

from ulna.core import is_float
from ulna.importers.onnx.call import Call, Table, choose, support
from ulna.importers.onnx.quantization import Zero, dequantize
from ulna.importers.onnx.tensor import Tensor

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_LEVELS = {0: [*_FP4, *-_FP4], 1: _NF4_BELOW + _NF4_ABOVE}
"""What each code stands for in the two formats of bitsandbytes."""


def _unpacked(packed: Tensor, bits: int) -> Tensor:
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
    zeros = zeros.reshape(N, -1) if is_float(zeros.dtype) else _unpacked(zeros.reshape(N, -1), bits)
    groups = x.arange(K) / block_size if groups is None else groups[:K]
    stored = _unpacked(weights.reshape(N, -1), bits)[:, :K].cast(x.dtype)
    steps = stored - zeros.cast(x.dtype).gather(groups, 1)
    y = x @ (steps * scales.gather(groups, 1)).transpose(1, 0)
    return y if bias is None else y + bias


def coded_product(
    call: Call,
    x: Tensor,
    weights: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Here a byte's high half comes first, and a block may run on from one row into the next."""
    codes = _unpacked(weights.reshape(-1, 1), 4)[:, ::-1].flatten()[: N * K]
    levels = x.like(choose("quant_type", quant_type, _LEVELS)).gather(codes)
    blocks = levels.pad([(0, -levels.size % block_size)], x.like(0)).reshape(-1, block_size)
    matrix = (blocks * scales.along(0, 2)).flatten()[: N * K].reshape(N, K)
    return x @ (matrix.transpose(1, 0) if transB else matrix)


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
        table = _unpacked(table, bits)
        zeros = table.like(2 ** (bits - 1)) if zeros is None else _unpacked(zeros, bits)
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
    "com.microsoft.MatMulNBits": narrow_product,
    "com.microsoft.MatMulBnb4": coded_product,
    "com.microsoft.GatherBlockQuantized": narrow_gather,
}
