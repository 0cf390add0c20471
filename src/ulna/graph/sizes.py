"""Small tensors whose elements are sizes. They fold as constants do, so arithmetic on shapes costs nothing."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ulna.core import Array, Shape, TensorInfo, frozen
from ulna.core.sizes import Size
from ulna.graph.layer import Layer

MOST_SIZES = 64
"""A longer tensor is no shape."""


@frozen
class Sizes(Layer):
    """Gives kernels a tensor of sizes. Some are open, so it is no constant, and `reference` never meets it."""

    values: tuple[int, ...]
    shape: Shape
    dtype: np.dtype[Any]

    foldable = False

    def infer(self) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype)


def size_array(values: Iterable[Any], shape: Shape) -> Array:
    """An array of objects. `numpy.array` would ask each size for its value."""
    return np.fromiter(values, object).reshape(shape)


def size_list(x: Any) -> list[Any]:
    """NumPy gives a result with no axes as the element itself."""
    return x.ravel().tolist() if isinstance(x, np.ndarray | np.generic) else [x]


def sizes_in(parameter: object) -> list[int]:
    """The open sizes within a layer, a shape or any other parameter."""
    if isinstance(parameter, Layer) and is_dataclass(parameter):
        parameter = tuple(getattr(parameter, field.name) for field in fields(parameter))
    if isinstance(parameter, tuple):
        return [size for part in parameter for size in sizes_in(part)]
    return [parameter] if isinstance(parameter, Size) else []
