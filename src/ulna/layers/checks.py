"""Validation that many layers share."""

from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from numpy.typing import DTypeLike

from ulna.core import Bounds, ModelError, Shape, TensorInfo, is_float, normalize_axis, require
from ulna.core.sizes import agree, equal


def is_real(x: TensorInfo) -> bool:
    """Whether the tensor holds real numbers: floats, or quantized integers."""
    return x.quantization is not None or is_float(x.dtype)


def require_real(*inputs: TensorInfo) -> None:
    for x in inputs:
        require(is_real(x), f"an input is {x} with no quantization; it needs floats or quantized integers")


def require_alike(*inputs: TensorInfo) -> None:
    """All are real, however they are stored, or all have one other type."""
    kinds = {"real" if is_real(x) and x.dtype != np.float64 else x.dtype for x in inputs}
    require(len(kinds) <= 1, f"the inputs' types differ: {', '.join(map(str, inputs))}")


def require_numbers(x: TensorInfo) -> None:
    require(x.dtype.kind not in "bOSU", f"the input is {x}; it needs numbers")


def require_indices(x: TensorInfo) -> None:
    require(x.dtype.kind in "iu" and not x.quantization, f"the indices are {x}; they need plain integers")


def require_per_tensor(x: TensorInfo) -> None:
    require(
        not x.quantization or x.quantization.axis is None,
        f"the input has {x.quantization}; it needs one scale for the whole tensor",
    )


def require_bounds(bounds: Bounds) -> None:
    require(bounds[0] <= bounds[1], f"the bounds {bounds} are not in order")


def require_within_limits(shape: Iterable[int], dtype: DTypeLike) -> None:
    """Applies the limits on tensors to one that a layer makes on the way to its result."""
    TensorInfo(shape, dtype)


def require_countable(count: int, what: str) -> None:
    """For a layer that keeps positions as int32, which a large enough tensor would wrap round."""
    require(count < 2**31, f"it has {count:,} {what}, more than a 32-bit position reaches")


def distinct_axes(axes: Iterable[int], rank: int) -> Shape:
    """The axes in order, counted from the first and without repeats."""
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule."""
    result = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        own = [size for size in sizes if size != 1] or [1]
        if not agree(*own):
            # Only where open sizes differ does it matter whether one of them is 1.
            own = [size for size in own if not equal(size, 1)]
            if not agree(*own):
                raise ModelError(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
        result.append(own[0])
    return tuple(result[::-1])
