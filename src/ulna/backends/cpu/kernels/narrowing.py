"""Weights stored in a smaller type than they are multiplied in, for layers whose time goes on reading them.

Nothing is rounded. Hybrid and float16 models have such weights, and so do float32 files of models that were trained
in float16 or bfloat16. A tile widens them as it loads them, unless so many rows share them that `widen` costs less.
"""

from collections.abc import Callable

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.kernels.image import for_each_vector
from ulna.core import Array
from ulna.loops import F32, U32, Pointer, Register

BFLOAT16 = np.dtype(np.uint16)
"""The upper half of a float32, for which NumPy has no type."""
_LOWER_HALF = 0xFFFF
_BLOCK = 1 << 15


def narrowed(
    weights: Array, multiplied: np.dtype[np.generic], isa: InstructionSet
) -> tuple[Array, np.dtype[np.generic]]:
    """The weights to pack, and the smallest type that holds them exactly."""
    if _all(_is_int8, weights):
        return weights.astype(np.int8, copy=False), np.dtype(np.int8)
    if weights.dtype == np.float32 and _all(_is_bfloat16, weights):
        return weights, BFLOAT16
    if multiplied == np.float32 and isa.converts_halves and _all(_is_float16, weights):
        return weights.astype(np.float16, copy=False), np.dtype(np.float16)
    return weights, multiplied


def _all(test: Callable[[Array], bool], weights: Array) -> bool:
    """Tests blocks that stay in the cache. The first of them rules most types out."""
    blocks = np.nditer(weights, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)
    with np.errstate(all="ignore"):
        return all(test(np.asarray(block)) for block in blocks)


def _is_int8(x: Array) -> bool:
    return x.dtype == np.int8 or np.array_equal(x.astype(np.int8), x)


def _is_bfloat16(x: Array) -> bool:
    return _ends_in_zeros(x, 16)


def _is_float16(x: Array) -> bool:
    """NumPy converts to and from float16 slowly, so float32 is tested for its digits, its range and its step."""
    if x.dtype != np.float32:
        return x.dtype == np.float16 or np.array_equal(x.astype(np.float16), x)
    steps = x * np.float32(2**24)
    return _ends_in_zeros(x, 13) and abs(x).max() < 2**16 and np.array_equal(np.rint(steps), steps)


def _ends_in_zeros(x: Array, bits: int) -> bool:
    return not np.bitwise_or.reduce(x.view(np.uint32)) & (1 << bits) - 1


def widen(frame: CpuFrame, weights: Pointer, count: int, target: Pointer) -> Pointer:
    """Copies so many weights as float32 to `target`, and gives that."""

    def copy(index: Register, lanes: int) -> None:
        target.store(index, weights.load(index, lanes).cast(F32))

    for_each_vector(frame, count, frame.lanes(F32), copy)
    return target


def pack_bfloat16(panel: Array, target: Array) -> None:
    """For float32 of [..., vectors, lanes]. Two vectors share each 32-bit lane, so that one operation widens either."""
    bits, paired = panel.view(np.uint32), panel.shape[-2] // 2 * 2
    pairs = (
        target[..., :paired, :].reshape(*panel.shape[:-2], paired // 2, 2 * panel.shape[-1]).view(np.uint32)
    )
    np.bitwise_or(bits[..., 0:paired:2, :] >> 16, bits[..., 1:paired:2, :], out=pairs)
    target[..., paired:, :] = bits[..., paired:, :] >> 16


def load_bfloat16(word: Pointer, vector: int, vectors: int, lanes: int) -> Register:
    """One of the `vectors` that `pack_bfloat16` put there, as float32."""
    if vector >= vectors // 2 * 2:
        return (word.load(vector * lanes, lanes).cast(U32) << 16).reinterpret(F32)
    pair = word.load(vector // 2 * 2 * lanes, 2 * lanes).reinterpret(U32)
    return (pair & _LOWER_HALF << 16 if vector % 2 else pair << 16).reinterpret(F32)
