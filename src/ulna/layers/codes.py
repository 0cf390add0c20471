"""Integers of 2, 4 or 8 bits, packed into bytes. A byte holds 8 / `bits` of them, with the first in its lowest bits."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ulna.core import Array, Shape, ceil_divide
from ulna.core.budget import current_budget

Axes = Sequence[tuple[int, int]]
"""The size of each, and its stride in codes."""
BITS = (2, 4, 8)
WEIGHTS_AT_ONCE = 1 << 18
"""NumPy works on about this many at a time, so that a whole matrix is never widened."""


def unpacked(codes: Array, bits: int, signed: bool = False) -> Array:
    """Each code of the last axis in a byte of its own."""
    codes = codes.view(np.int8 if signed else np.uint8)
    fields = np.empty((*codes.shape, 8 // bits), codes.dtype)
    for field in range(8 // bits):  # Shifting back down extends the sign.
        fields[..., field] = codes << 8 - bits * (field + 1) >> 8 - bits
    return fields.reshape(*codes.shape[:-1], codes.shape[-1] * 8 // bits)


def packed(levels: Array, bits: int) -> Array:
    """The inverse of `unpacked`. Zeros fill the last byte."""
    each = 8 // bits
    codes = np.zeros((*levels.shape[:-1], ceil_divide(levels.shape[-1], each)), np.uint8)
    for field in range(each):
        own = levels[..., field::each].view(np.uint8)
        codes[..., : own.shape[-1]] |= (own & 2**bits - 1) << bits * field
    return codes


def row_batches(rows: int, depth: int) -> list[slice]:
    """Cuts a matrix into pieces of about `WEIGHTS_AT_ONCE`."""
    step = max(WEIGHTS_AT_ONCE // max(depth, 1), 1)
    return [slice(first, first + step) for first in range(0, rows, step)]


def _picked(codes: Array, bits: int, rows: Array, columns: Array) -> Array:
    """A packed matrix of the codes at each of `rows` plus each of `columns`, which count from the array's start."""
    each, run, size = 8 // bits, codes.reshape(-1), ceil_divide(len(columns) * bits, 8)
    current_budget().spend(len(rows) * size)
    matrix = np.empty((len(rows), size), np.uint8)
    (row_bytes, row_fields), (column_bytes, column_fields) = (np.divmod(x, each) for x in (rows, columns))
    for batch in row_batches(len(rows), 8 * len(columns)):  # An index takes 8 bytes.
        fields = np.add.outer(row_fields[batch].astype(np.uint8), column_fields.astype(np.uint8))
        places = np.add.outer(row_bytes[batch], column_bytes)
        if row_fields.any() and column_fields.any():
            places += fields // each
        matrix[batch] = packed(run[places] >> (fields * bits & 7), bits)
    return matrix


def take_columns(matrix: Array, bits: int, columns: Array) -> Array:
    """Those codes of each row, packed."""
    return _picked(matrix, bits, np.arange(len(matrix)) * (matrix.shape[1] * 8 // bits), columns)


def as_rows(codes: Array, bits: int, shape: Shape, strides: Sequence[int], leading: int) -> Array:
    """A tensor with those strides in `codes`, as a matrix whose rows are its `leading` axes. It may be a view."""
    axes = list(zip(shape, strides, strict=True))
    down, across, rows, depth = (
        axes[:leading],
        axes[leading:],
        math.prod(shape[:leading]),
        math.prod(shape[leading:]),
    )

    def are_lines(count: int, outer: Axes, inner: Axes) -> bool:
        return (
            codes.size % count == 0
            and _is_dense(outer, codes.size // count * 8 // bits)
            and _is_dense(inner, 1)
        )

    if are_lines(rows, down, across):
        return codes.reshape(rows, -1)
    if are_lines(depth, across, down) and depth * bits % 8 == 0:
        return _transposed(codes.reshape(depth, -1), bits)[:rows]
    return _picked(codes, bits, _offsets(down), _offsets(across))


def _transposed(matrix: Array, bits: int) -> Array:
    """Codes change places within each square of them, and then only whole bytes move."""
    each, width = 8 // bits, matrix.shape[1]
    current_budget().spend(matrix.size)
    squares, result = matrix.reshape(-1, each, width), np.empty((width, each, len(matrix) // each), np.uint8)
    for batch in row_batches(len(squares), width):
        for field in range(each):
            fields = (
                (squares[batch, line] >> field * bits & 2**bits - 1) << line * bits for line in range(each)
            )
            result[:, field, batch] = reduce(np.bitwise_or, fields).T
    return result.reshape(width * each, -1)


def _offsets(axes: Axes) -> Array:
    offsets = np.zeros(1, np.intp)
    for size, stride in axes:
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


def _is_dense(axes: Axes, step: int) -> bool:
    """Whether the elements along those axes are all `step` apart."""
    for size, stride in reversed(axes):
        if size > 1 and stride != step:
            return False
        step *= size
    return True
