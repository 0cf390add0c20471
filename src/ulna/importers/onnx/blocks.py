"""Weights of a few bits, with a scale for each block of them. They stay compressed, but for those of bitsandbytes."""

import numpy as np

from ulna import layers
from ulna.core import Array, ceil_divide, is_float, require
from ulna.core.budget import current_budget
from ulna.core.sizes import agree
from ulna.importers.compressed import Codes, checking_weights, looked_up
from ulna.importers.onnx.call import Call, Table, choose, support
from ulna.importers.onnx.dequantized import GATHER, PRODUCT
from ulna.importers.onnx.quantization import Zero, dequantize
from ulna.importers.onnx.tensor import Tensor
from ulna.layers.compressed import packed, row_batches, unpacked

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_LEVELS = {0: [*_FP4, *-_FP4], 1: _NF4_BELOW + _NF4_ABOVE}
"""What each code stands for in the two formats of bitsandbytes."""


def _unpacked(stored: Tensor, bits: int) -> Tensor:
    """The fields of each byte along the last axis, lowest first."""
    support(bits in (2, 4, 8) and stored.dtype == np.uint8, f"it packs {bits} bits in {stored.dtype}")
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
    support(bits in (2, 4, 8) and weights.dtype == np.uint8, f"it packs {bits} bits in {weights.dtype}")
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
    layer = layers.CompressedProduct(accuracy_level == 4, bits=bits, block=block_size)
    y = x.apply(layer, codes, *parts) if groups is None else _in_groups(layer, x, codes, parts, groups[:K])
    return y if bias is None else y + bias


def _in_groups(
    layer: layers.CompressedProduct, x: Tensor, codes: Tensor, parts: list[Tensor], groups: Tensor
) -> Tensor:
    """Each weight names its block. GPTQ's blocks are all full, so sorting the depth makes them runs again."""
    depth = x.shape[-1]
    require(groups.shape == (depth,), f"the groups are {groups}; each of {depth} weights needs one")
    if groups.is_constant and codes.is_constant:
        order = np.argsort(groups.array, kind="stable")
        if np.array_equal(groups.array[order], np.arange(depth) // layer.block):
            if (np.diff(order) != 1).any():
                x, codes = x.gather(order, -1), x.constant(_reordered(codes.array, layer.bits, order))
            return x.apply(layer, codes, *parts)
    each = layers.CompressedProduct(bits=layer.bits, block=1)
    return x.apply(each, codes, *(part.gather(groups, 1) for part in parts))


def _reordered(codes: Array, bits: int, order: Array) -> Array:
    current_budget().spend(codes.nbytes)
    batches = row_batches(len(codes), len(order))
    return np.concatenate([packed(unpacked(codes[rows], bits).take(order, 1), bits) for rows in batches])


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
    along, blocked = table.axis(gather_axis), table.axis(quantize_axis)
    if table.dtype == np.uint8 and bits in (2, 4, 8) and along == 0 < blocked == table.rank - 1:
        depth = table.shape[-1] * 8 // bits
        layer = layers.Decompress(depth, bits=bits, block=block_size or depth)
        if scales.size > 1 and (zeros is None or zeros.size > 1):
            count = scales.shape[-1]
            parts = [table, scales] if zeros is None else [table, scales, _unpacked(zeros, bits)[..., :count]]
            return _rows(layer, parts, indices)
    if table.dtype == np.uint8:
        table = _unpacked(table, bits)
        zeros = table.like(2 ** (bits - 1)) if zeros is None else _unpacked(zeros, bits)
    elif table.dtype.kind == "V":  # Generated code has no types narrower than a byte.
        table = table.cast(np.float32 if is_float(table.dtype) else np.int8)
        zeros = None if zeros is None else zeros.cast(table.dtype)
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


def _rows(layer: layers.Decompress, parts: list[Tensor], indices: Tensor) -> Tensor:
    graph = indices.graph
    return Tensor(graph, looked_up(graph, layer, [part.plain().value for part in parts], indices.value))


def _parts(weights: Codes, scales: Tensor, zeros: Zero, transposed: bool = False) -> list[Tensor]:
    """The inputs of a `Compressed` layer, for those of a DequantizeLinear."""
    codes = scales.constant(weights.columns if transposed else weights.rows)

    def by_row(x: Tensor) -> Tensor:
        if x.rank < 2:
            return x.reshape(x.size, 1).broadcast(codes.shape[0], 1)
        return x.transpose(1, 0) if transposed else x

    if zeros is None and not weights.signed:
        zeros = scales.constant(np.zeros(scales.shape, np.uint8))
    if zeros is None:
        return [codes, by_row(scales)]
    zeros = zeros.cast(np.int8 if weights.signed else np.uint8)
    is_middle = (
        zeros.is_constant and (zeros.array == (0 if weights.signed else 2 ** (weights.bits - 1))).all()
    )
    with checking_weights(scales.value, zeros.value):
        require(zeros.size == scales.size, f"the zero points are {zeros}, but the scales are {scales}")
    return [codes, by_row(scales)] if is_middle else [codes, by_row(scales), by_row(zeros)]


def dequantized_product(
    call: Call,
    x: Tensor,
    scales: Tensor,
    zeros: Zero = None,
    bias: Tensor | None = None,
    *,
    weights: Codes,
    block: int,
    transposed: bool,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:
    depth = weights.shape[not transposed]
    require(
        x.rank and agree(x.shape[-1], depth), f"{x} cannot be multiplied by weights that are {depth} deep"
    )
    layer = layers.CompressedProduct(bits=weights.bits, block=block, signed=weights.signed)
    with checking_weights(*(part.value for part in (scales, zeros) if part is not None)):
        codes, *parts = _parts(weights, scales, zeros, transposed)
        layer.require_fit(depth, *(part.value.info for part in (codes, *parts)))
    y = x.apply(layer, codes, *parts) * alpha
    return y if bias is None or not beta else y + bias * beta


def dequantized_gather(
    call: Call, indices: Tensor, scales: Tensor, zeros: Zero = None, *, weights: Codes, block: int
) -> Tensor:
    layer = layers.Decompress(weights.shape[1], bits=weights.bits, block=block, signed=weights.signed)
    return _rows(layer, _parts(weights, scales, zeros), indices)


OPERATORS: Table = {
    PRODUCT: dequantized_product,
    GATHER: dequantized_gather,
    f"com.microsoft.{GATHER}": dequantized_gather,
    "com.microsoft.MatMulNBits": narrow_product,
    "com.microsoft.MatMulBnb4": coded_product,
    "com.microsoft.GatherBlockQuantized": narrow_gather,
}
