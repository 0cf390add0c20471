"""Weights of a few bits, with a scale for each block of them. They stay compressed."""

from dataclasses import replace

import numpy as np

from ulna import layers
from ulna.core import arithmetic_type, ceil_divide, is_float, require, reserve_table
from ulna.core.budget import current_budget
from ulna.core.sizes import agree
from ulna.importers.compressed import checking_weights
from ulna.importers.onnx.call import Call, Table, choose, support
from ulna.importers.onnx.narrow import Packing
from ulna.importers.onnx.quantization import Zero, dequantize
from ulna.importers.onnx.tensor import Tensor
from ulna.layers.codes import BITS, take_columns, unpacked

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_LEVELS = {0: [*_FP4, *-_FP4], 1: _NF4_BELOW + _NF4_ABOVE}
"""What each code stands for in the two formats of bitsandbytes."""


def _unpacked(stored: Tensor, bits: int) -> Tensor:
    """The fields of each byte along the last axis, lowest first."""
    support(bits in BITS and stored.dtype == np.uint8, f"it packs {bits} bits in {stored.dtype}")
    if stored.is_constant:
        current_budget().spend(stored.size * 8 // bits)
        return stored.constant(unpacked(stored.array, bits))
    fields = stored.unsqueeze(-1).binary("shift_right", np.arange(0, 8, bits)) & (2**bits - 1)
    return fields.flatten(stored.rank - 1)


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
    """An `accuracy_level` of 4 allows x to be rounded to 8 bits."""
    support(not weight_prepacked, "its weights are packed for CUDA")
    support(bits in BITS and weights.dtype == np.uint8, f"it packs {bits} bits in {weights.dtype}")
    with checking_weights():
        problem = f"K, N and block_size are {K}, {N} and {block_size}; none may be below 1"
        require(min(K, N, block_size) > 0, problem)
    require(x.rank and agree(x.shape[-1], K), f"the input is {x}, but its K is {K}")
    blocks = ceil_divide(K, block_size)

    def by_row(part: Tensor, length: int, what: str) -> Tensor:
        problem = f"the {what} are {part}; {N} rows of {K} in blocks of {block_size} need {N * length} values"
        with checking_weights(part.value):
            require(part.size % N == 0, problem)
            call.require_all_used(part.size == N * length, problem)
        return part.reshape(N, -1)[:, :length]

    codes = by_row(weights, ceil_divide(blocks * block_size * bits, 8), "weights")
    parts = [by_row(scales, blocks, "scales")]
    if zeros is not None and is_float(zeros.dtype):
        parts.append(by_row(zeros, blocks, "zero points"))
    elif zeros is not None:
        parts.append(_unpacked(by_row(zeros, ceil_divide(blocks * bits, 8), "zero points"), bits)[:, :blocks])
    layer = layers.Decompress((K,), (block_size,), bits, may_round=accuracy_level == 4)
    if groups is not None:
        x, layer, codes, parts = _in_groups(x, layer, codes, parts, groups[:K])
    matrix = codes.apply(layer, *parts, dtype=arithmetic_type(scales.dtype))
    y = x.apply(layers.FullyConnected(), matrix)
    return y if bias is None else y + bias


def _in_groups(
    x: Tensor, layer: layers.Decompress, codes: Tensor, parts: list[Tensor], groups: Tensor
) -> tuple[Tensor, layers.Decompress, Tensor, list[Tensor]]:
    """Each weight names its block. Sorting the depth makes the blocks runs again, and zeros in x fill short ones."""
    (depth,), (blocks,) = layer.shape, layer.blocks
    require(groups.shape == (depth,), f"the groups are {groups}; each of {depth} weights needs one")
    if not (groups.is_constant and codes.is_constant and np.isin(groups.array, range(blocks)).all()):
        each = [part.gather(groups, 1) for part in parts]
        return x, replace(layer, block=(1,), may_round=False), codes, each
    if np.array_equal(groups.array, np.arange(depth) // layer.block[0]):
        return x, layer, codes, parts
    counts = np.bincount(groups.array, minlength=blocks)
    block = max(int(counts.max()), min(layer.block[0], depth))
    reserve_table(blocks, block)
    order = np.full((blocks, block), depth)
    order[np.arange(block) < counts[:, None]] = np.argsort(groups.array, kind="stable")
    if (order == depth).any():
        x = x.pad([*[(0, 0)] * (x.rank - 1), (0, 1)], x.like(0))
    codes = x.constant(take_columns(codes.array, layer.bits, order.ravel() % depth))
    return x.gather(order.ravel(), -1), replace(layer, shape=(order.size,), block=(block,)), codes, parts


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
    support(weights.dtype == np.uint8, f"it packs 4 bits in {weights.dtype}")
    levels = tuple(map(float, choose("quant_type", quant_type, _LEVELS)))
    layer = layers.Decompress((N * K,), (block_size,), levels=levels)
    codes = weights.flatten()
    codes = codes.binary("shift_left", 4) + codes.binary("shift_right", 4)
    with checking_weights(weights.value, scales.value):
        # As one row of a matrix, since a vector would be folded.
        parts = codes.unsqueeze(0), scales.reshape(1, -1)
        matrix = parts[0].apply(layer, parts[1], dtype=arithmetic_type(scales.dtype)).reshape(N, K)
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
    packing: Packing | None = None,
) -> Tensor:
    """A table of uint8 packs its last axis, and so do its zero points, which are otherwise the middle code."""
    if not packing and table.dtype == np.uint8:
        support(bits in BITS, f"it packs {bits} bits in {table.dtype}")
        packing = Packing((*table.shape[:-1], table.shape[-1] * 8 // bits), bits, signed=False)
        table = table.flatten()
        zeros = table.like(2 ** (bits - 1)) if zeros is None else _unpacked(zeros, bits)
        zeros = zeros[..., : scales.shape[-1]] if zeros.rank and scales.rank else zeros
    block_size = block_size or (packing or table).shape[quantize_axis]
    whole = dequantize(call, table, scales, zeros, axis=quantize_axis, block_size=block_size, packing=packing)
    return whole.gather(indices, gather_axis)


OPERATORS: Table = {
    "com.microsoft.MatMulNBits": narrow_product,
    "com.microsoft.MatMulBnb4": coded_product,
    "com.microsoft.GatherBlockQuantized": narrow_gather,
}
