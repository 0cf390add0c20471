"""Weights stored in a smaller type than they are multiplied in, for layers whose time goes on reading them.

Nothing is rounded. Hybrid and float16 models have such weights, and so do float32 files of models that were trained
in float16 or bfloat16.
"""

import numpy as np

from ulna.backends.cpu.isa.base import InstructionSet
from ulna.core import Array
from ulna.loops import F32, U32, Pointer, Register

BFLOAT16 = np.dtype(np.uint16)
"""The upper half of a float32, for which NumPy has no type."""
_LOWER_HALF = 0xFFFF


def narrowed(
    words: Array, multiplied: np.dtype[np.generic], isa: InstructionSet
) -> tuple[Array, np.dtype[np.generic]]:
    """The weights to pack, and the smallest type that holds them exactly. A sample rules most types out."""
    sample = words[:, :1]
    if _exactly(sample, np.int8) is not None and (whole := _exactly(words, np.int8)) is not None:
        return whole, whole.dtype
    if words.dtype == np.float32 and _is_bfloat16(sample) and _is_bfloat16(words):
        return words, BFLOAT16
    may_halve = multiplied == np.float32 and isa.converts_halves and _exactly(sample, np.float16) is not None
    if may_halve and (halves := _exactly(words, np.float16)) is not None:
        return halves, halves.dtype
    return words, multiplied


def _exactly(x: Array, dtype: type[np.generic]) -> Array | None:
    with np.errstate(all="ignore"):
        narrow = x.astype(dtype, copy=False)
    return narrow if narrow is x or np.array_equal(narrow, x) else None


def _is_bfloat16(x: Array) -> bool:
    return not np.bitwise_or.reduce(x.view(np.uint32), axis=None) & _LOWER_HALF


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
