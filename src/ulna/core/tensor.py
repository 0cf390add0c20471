"""What is known of a tensor before it has values."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import Any

import numpy as np

from ulna.core.errors import ModelError, require
from ulna.core.limits import limits
from ulna.core.quantization import Quantization
from ulna.core.records import frozen
from ulna.core.types import Array, ArrayLike, DTypeLike, OpenSize, Shape, is_float


@frozen
class TensorInfo:
    """A tensor's shape and type. The names and the open axes take no part in comparisons."""

    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None
    name: str = field(compare=False)
    open_axes: tuple[int, ...] = field(compare=False)
    axis_names: tuple[str | None, ...] = field(compare=False)
    """For each of `open_axes`, the file's name for it, or None."""
    any_rank: bool = field(compare=False)
    """Whether the file gives no shape at all, so that an array of any rank will do."""

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
        name: str = "",
        open_axes: Iterable[int] = (),
        axis_names: Iterable[str | None] = (),
        any_rank: bool = False,
    ) -> None:
        open_axes = tuple(open_axes)
        vars(self).update(
            shape=tuple([_simplified(size) if isinstance(size, OpenSize) else int(size) for size in shape]),
            dtype=np.dtype(dtype),
            quantization=quantization,
            name=name,
            open_axes=open_axes,
            axis_names=tuple(axis_names) or (None,) * len(open_axes),
            any_rank=any_rank,
        )
        if not all(size >= 0 for size in self.shape):
            raise ModelError(f"the shape {list(self.shape)} has a negative size")
        limits.check("rank", self.rank, "a tensor's rank")
        extent = math.prod(size for size in self.shape if size != 0) * self.dtype.itemsize
        limits.check("tensor_bytes", extent, "a tensor's size in bytes")
        if quantization:
            self._check(quantization)

    def _check(self, quantization: Quantization) -> None:
        if self.dtype.kind not in "iu":
            raise ModelError(f"{self.dtype} cannot be quantized; only integers can")
        stored, zeros, axis = np.iinfo(self.dtype), quantization.zero_points, quantization.axis
        for zero in set(zeros):
            if not max(stored.min, -(2**31)) <= zero <= min(stored.max, 2**31 - 1):
                raise ModelError(f"the zero point {zero} does not fit {self.dtype}")
        require(
            axis is None or (0 <= axis < self.rank and self.shape[axis] == len(zeros)),
            f"{quantization} do not fit the shape {list(self.shape)}",
        )

    def __str__(self) -> str:
        names = {axis: name or "?" for axis, name in zip(self.open_axes, self.axis_names, strict=True)}
        sizes = (names.get(axis, str(size)) for axis, size in enumerate(self.shape))
        return f"{self.dtype} [{'...' if self.any_rank else ', '.join(sizes)}]"

    @property
    def is_open(self) -> bool:
        """Whether its shape has a `Size`, as it can only while a model is being compiled."""
        return any(isinstance(size, OpenSize) for size in self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether it has no elements in any run."""
        return 0 in self.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, *shape: int) -> "TensorInfo":
        return TensorInfo(shape, self.dtype, self.quantization)

    def with_type(self, dtype: DTypeLike, quantization: Quantization | None = None) -> "TensorInfo":
        return TensorInfo(self.shape, dtype, quantization)

    def named(self, name: str, open_axes: Iterable[int] = ()) -> "TensorInfo":
        """The axes that stay open keep their names."""
        open_axes, names = tuple(open_axes), dict(zip(self.open_axes, self.axis_names, strict=True))
        kept = map(names.get, open_axes), self.any_rank and bool(open_axes)
        return TensorInfo(self.shape, self.dtype, self.quantization, name, open_axes, *kept)

    def quantize(self, real: ArrayLike) -> Array:
        """Real values as this tensor stores them."""
        if self.quantization:
            return self.quantization.quantize(real, self.dtype)
        return np.asarray(real).astype(self.dtype, copy=False)

    def dequantize(self, stored: Array) -> Array:
        """The real values that this tensor's stored ones stand for. Narrow floats widen to float32."""
        if self.quantization:
            return self.quantization.dequantize(stored)
        narrow_float = self.dtype.itemsize < 4 and is_float(self.dtype)
        return stored.astype(np.float32) if narrow_float else stored


def _simplified(size: int) -> int:
    from ulna.core.sizes import simplified

    return simplified(size)
