"""Decodes a tensor's type, quantization and data, however the file stores them."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ulna.core import (
    Array,
    Quantization,
    Shape,
    TensorInfo,
    UnsupportedError,
    ceil_divide,
    require,
    reserve_table,
)
from ulna.core.budget import current_budget
from ulna.core.packages import add_numpy_types
from ulna.graph import Graph, Value
from ulna.importers.compressed import checking_weights
from ulna.importers.flatbuffer import Table
from ulna.layers import Decompress
from ulna.layers.codes import packed, unpacked
from ulna.layers.compressed import repeated

T = TypeVar("T")

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
PACKED_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1)}
"""Such a value is held in a byte, so a result has to be clamped to its type."""
# A resource is held as the number of its variable.
_HELD_AS = {"int4": "int8", "uint4": "uint8", "int2": "int8", "resource": "int32"}


def entry(entries: Sequence[T], index: int, what: str) -> T:
    """Follows one of the file's indices."""
    require(0 <= index < len(entries), f"the model refers to {what} {index}, but has {len(entries)}")
    return entries[index]


def dtype_of(type_name: str) -> np.dtype[Any]:
    if type_name in ("string", "variant"):
        raise UnsupportedError(f"a tensor holds {type_name}s; Ulna takes numbers and bools")
    if type_name.startswith(("bfloat", "float8")):
        add_numpy_types()
    return np.dtype(_HELD_AS.get(type_name, type_name))


def describe(tensor: Table, constant: bool) -> TensorInfo:
    """What the file declares of a tensor."""
    dtype, shape = dtype_of(tensor.type), tensor.shape.tolist()
    if details := tensor.quantization and tensor.quantization.details:
        if details.kind != "Blockwise":
            raise UnsupportedError("a tensor's quantization is not by tensor, by channel or by block")
        if not constant:
            raise UnsupportedError(
                f"the tensor {tensor.name!r} is quantized by block; only a constant may be"
            )
    # A constant this wide is a bias, whose scale follows from those of the input and the weights.
    quantized = dtype.kind in "iu" and not details and not (constant and dtype.itemsize > 2)
    quantization = _quantization(tensor.quantization, len(shape)) if quantized else None
    open_axes = np.flatnonzero(tensor.shape_signature[: len(shape)] < 0).tolist()
    return TensorInfo(shape, dtype, quantization, tensor.name, open_axes)


def _quantization(stored: Table | None, rank: int) -> Quantization | None:
    if not stored or not (stored.scales != 0).any():
        return None
    # Converters give a scale of 0 to a channel whose weights are all 0.
    scales = np.where(stored.scales == 0, np.finfo(np.float32).tiny, stored.scales)
    zero_points = stored.zero_points if stored.zero_points.size else 0
    return Quantization(scales, zero_points, stored.axis if rank > 1 else 0)


def stored_bytes(tensor: Table, count: int) -> int:
    """What that many of its values take in the file."""
    return ceil_divide(count * _PACKED_BITS.get(tensor.type, 8 * dtype_of(tensor.type).itemsize), 8)


def _stored(tensor: Table, info: TensorInfo, data: Array, count: int) -> Array:
    size = stored_bytes(tensor, count)
    require(size <= data.size, f"the tensor {info.name!r} is {info}, but has only {data.size:,} bytes")
    return data[:size]


def decode(tensor: Table, info: TensorInfo, data: Array) -> Array:
    """A constant's values, given its bytes. Plain dense data stays a view of the file."""
    positions = _sparse_positions(tensor.sparsity, info.shape) if tensor.sparsity else None
    count = info.size if positions is None else len(positions)
    bits, data = _PACKED_BITS.get(tensor.type, 8), _stored(tensor, info, data, count)
    # These are unpacked anew for each tensor, and any number of tensors may share the bytes.
    if bits < 8 or info.dtype == np.bool_ or positions is not None:
        current_budget().spend(info.nbytes)
    values = data != 0 if info.dtype == np.bool_ else data.view(info.dtype)
    if bits < 8:
        values = unpacked(values, bits, signed=info.dtype == np.int8)[:count]
    if positions is not None:
        dense = np.zeros(info.size, info.dtype)
        dense[positions] = values
        values = dense
    return np.require(values, requirements="A").reshape(info.shape)


@checking_weights()
def compressed(tensor: Table, info: TensorInfo, data: Array, block: Shape, *parameters: Array) -> Value:
    """A constant's real values, given each block's scale and zero point. Codes of up to 8 bits stay codes."""
    layer = Decompress(info.shape, block, _PACKED_BITS.get(tensor.type, 8), signed=info.dtype == np.int8)
    for part, what in zip(parameters, ("scales", "zero points"), strict=True):
        require(
            part.size == math.prod(layer.blocks), f"{part.size} {what} do not fit {layer.blocks_in_words}"
        )
    scales, zeros = (part.reshape(layer.blocks) for part in parameters)
    if info.dtype not in (np.int8, np.uint8):
        current_budget().spend(4 * info.size, 8 * info.size)
        scales, zeros = (repeated(part.astype(np.float32), 0, info.shape, block) for part in (scales, zeros))
        return Graph().constant((decode(tensor, info, data).astype(np.float32) - zeros) * scales)
    if tensor.sparsity:
        codes = packed(decode(tensor, info, data).ravel(), layer.bits)
    else:
        codes = _stored(tensor, info, data, info.size)
    return Graph().add(
        layer, codes, scales.astype(np.float32), *[zeros] * bool((zeros != layer.middle).any())
    )


def _sparse_positions(sparsity: Table, shape: Shape) -> Array:
    """Where each stored value lies in the dense tensor.

    Values are stored as a tree, with a level for each axis and then one for each axis of a block.
    A dense level has every child; a compressed one lists the children of each node above it.
    """
    order, blocked, levels = sparsity.order.tolist(), sparsity.blocked_axes.tolist(), sparsity.levels
    rank, damaged = len(shape), f"the sparse layout of a tensor of the shape {list(shape)} is damaged"
    require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order), damaged)
    extents, strides = list(shape), [int(np.prod(shape[axis + 1 :])) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)].size
        require(0 <= axis < rank and block > 0 and extents[axis] % block == 0, damaged)
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if not level.compressed:
            reserve_table(len(positions), extents[axis])
            positions = np.add.outer(positions, np.arange(extents[axis]) * strides[axis]).ravel()
            continue
        require(all(x and x.kind.endswith("Indices") for x in (level.segments, level.indices)), damaged)
        segments, indices = (x.values.astype(np.int64) for x in (level.segments, level.indices))
        counts = np.diff(segments)
        require(
            len(counts) == len(positions)
            and counts.sum() == len(indices)
            and ((counts >= 0) & (counts <= extents[axis])).all()
            and ((indices >= 0) & (indices < extents[axis])).all(),
            damaged,
        )
        positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions
