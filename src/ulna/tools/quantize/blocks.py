"""Rounds float weights to codes, with a scale for each block and the zero point in the middle."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ulna.core import Array, ceil_divide, frozen
from ulna.layers.codes import packed, row_batches

_LEAST_WEIGHTS, _LEAST_DEPTH = 1 << 8, 16
"""Fewer would save next to nothing."""


@frozen
class WeightError:
    layer: str
    bits: int
    weights: int
    error: float
    """The norm of what rounding changed, over that of the weights."""


class Rounded(NamedTuple):
    """As `Decompress` takes them. Each row of codes is whole blocks."""

    codes: Array
    scales: Array
    error: float


def rounded(weights: Array, bits: int, block: int) -> Rounded:
    """For [rows, depth]. A block's largest magnitude becomes the least code, which has no opposite to waste."""
    (rows, depth), middle = weights.shape, 2 ** (bits - 1)
    blocks, lost, whole = ceil_divide(depth, block), 0.0, 0.0
    codes, scales = (
        np.empty((rows, blocks * block * bits // 8), np.uint8),
        np.empty((rows, blocks), np.float32),
    )
    for batch in row_batches(rows, depth):
        real = np.pad(weights[batch].astype(np.float32, order="C"), ((0, 0), (0, -depth % block))).reshape(
            -1, block
        )
        steps = _short(np.take_along_axis(real, np.abs(real).argmax(1, keepdims=True), 1) / -middle)
        steps = steps.astype(weights.dtype).astype(np.float32)
        levels = np.rint(real / np.where(steps, steps, 1)).clip(-middle, middle - 1)
        codes[batch] = packed((levels + middle).astype(np.uint8).reshape(-1, blocks * block), bits)
        scales[batch] = steps.reshape(-1, blocks)
        lost += np.square(real - levels * steps, dtype=np.float64).sum()
        whole += np.square(real, dtype=np.float64).sum()
    return Rounded(codes, scales.astype(weights.dtype), math.sqrt(lost / (whole or 1)))


def _short(scales: Array) -> Array:
    """To the nearest bfloat16, which kernels keep in two bytes."""
    return ((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


@dataclass
class Rounder:
    """Decides which of a model's weights are rounded, and lists the errors."""

    bits: int
    block: int
    kept: Collection[str]
    errors: list[WeightError] = field(default_factory=list)
    offered: set[str] = field(default_factory=set)
    """The layers whose weights suit, whether or not they are kept."""
    _done: dict[object, tuple[Array, Rounded]] = field(default_factory=dict)

    def matrix(self, layer: str, weights: Array) -> Rounded | None:
        """For [outputs, depth]. Layers that share weights, as a tied table does, get one result."""
        if weights.ndim != 2 or not self._takes(layer, weights):
            return None
        key = weights.ctypes.data, weights.shape, weights.strides, weights.dtype
        if key not in self._done:  # It holds the array too, so that no other gets its address.
            self._done[key] = weights, rounded(weights, self.bits, self.block)
        self.errors.append(WeightError(layer, self.bits, weights.size, self._done[key][1].error))
        return self._done[key][1]

    def filters(self, layer: str, weights: Array) -> tuple[Array, Array] | None:
        """A convolution's, of [outputs, ...], as int8 and a scale for each output."""
        if weights.dtype != np.float32 or not self._takes(layer, weights):
            return None
        scales = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True) / 127
        scales = np.where(scales > 1e-30, scales, np.float32(1))
        levels = np.rint(weights / scales)
        error = np.linalg.norm(weights - levels * scales) / (np.linalg.norm(weights) or 1)
        self.errors.append(WeightError(layer, 8, weights.size, float(error)))
        return levels.astype(np.int8), scales.ravel()

    def _takes(self, layer: str, weights: Array) -> bool:
        is_large = weights.size >= _LEAST_WEIGHTS and math.prod(weights.shape[1:]) >= _LEAST_DEPTH
        if not is_large or weights.dtype not in (np.float16, np.float32) or not np.isfinite(weights).all():
            return False
        self.offered.add(layer)
        return layer not in self.kept
