"""Weights of a few bits each, with a scale and a zero point for each block of them.

A row of weights is stored as three tensors:

    codes         uint8 [..., bytes]. A byte holds 8 / `bits` of them, with the first in its lowest bits.
    scales        floats [..., blocks], one for each `block` neighboring codes. The last block may be short.
    zero points   integers or floats [..., blocks]. Without them, it is the middle of the codes' range.

A weight is (code - zero point) * scale.
"""

import numpy as np

from ulna.core import Array, TensorInfo, arithmetic_type, ceil_divide, frozen, is_float, require
from ulna.core.sizes import shapes_agree
from ulna.graph import Layer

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


@frozen(kw_only=True)
class Compressed(Layer):
    """The encoding. `signed` codes are in two's complement."""

    bits: int = 4
    block: int = 32
    signed: bool = False

    @property
    def middle(self) -> int:
        return 0 if self.signed else 2 ** (self.bits - 1)

    def require_fit(
        self, depth: int, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None
    ) -> None:
        require(self.bits in BITS, f"its codes have {self.bits} bits; they need 2, 4 or 8")
        require(self.block > 0, f"its blocks have {self.block} weights; they need at least 1")
        least, blocks = ceil_divide(depth * self.bits, 8), ceil_divide(depth, self.block)
        require(
            codes.dtype == np.uint8
            and not codes.quantization
            and codes.rank
            and 0 <= least <= codes.shape[-1],
            f"the codes are {codes}; {depth} of {self.bits} bits need rows of {least} plain uint8",
        )
        shape = (*codes.shape[:-1], blocks)
        need = f"rows of {depth} weights in blocks of {self.block} need {list(shape)}"
        require(
            is_float(scales.dtype) and shapes_agree(scales.shape, shape),
            f"the scales are {scales}; {need} floats",
        )
        if zeros:
            is_number = is_float(zeros.dtype) or (zeros.dtype.kind in "iu" and not zeros.quantization)
            require(
                is_number and shapes_agree(zeros.shape, shape), f"the zero points are {zeros}; {need} numbers"
            )

    def weights(self, depth: int, codes: Array, scales: Array, zeros: Array | None = None) -> Array:
        dtype, blocks = arithmetic_type(scales.dtype), np.arange(depth) // min(self.block, max(depth, 1))
        steps = unpacked(codes, self.bits, self.signed)[..., :depth].astype(dtype)
        steps -= self.middle if zeros is None else zeros.astype(dtype).take(blocks, -1)
        return steps * scales.astype(dtype).take(blocks, -1)


@frozen
class Decompress(Compressed):
    """The first `depth` weights of each row, in the type of the scales. A table's rows are gathered before it."""

    depth: int

    def infer(self, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None) -> TensorInfo:
        require(self.depth >= 0, f"its rows have {self.depth} weights")
        self.require_fit(self.depth, codes, scales, zeros)
        return scales.with_shape(*codes.shape[:-1], self.depth)

    def evaluate(self, codes: Array, scales: Array, zeros: Array | None = None) -> Array:
        return self.weights(self.depth, codes, scales, zeros)


@frozen
class CompressedProduct(Compressed):
    """Multiplies the last axis of floats by compressed weights, which have a row for each output.

    With `may_round`, a backend under `fast_math` may first round each block of x to 8 bits, to multiply integers.
    """

    may_round: bool = False

    def infer(
        self, x: TensorInfo, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None
    ) -> TensorInfo:
        require(is_float(x.dtype) and x.rank, f"the input is {x}; it needs rows of floats")
        require(codes.rank == 2, f"the codes are {codes}; they need a row for each output")
        self.require_fit(x.shape[-1], codes, scales, zeros)
        return x.with_shape(*x.shape[:-1], codes.shape[0])

    def evaluate(self, x: Array, *parts: Array) -> Array:
        depth, outputs = x.shape[-1], len(parts[0])
        sums = np.empty((*x.shape[:-1], outputs), x.dtype)
        for rows in row_batches(outputs, depth):
            sums[..., rows] = x @ self.weights(depth, *(part[rows] for part in parts)).T
        return sums
