"""A network in Arm NN's terms, however it was made."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from ulna.core import Array, Quantization, Shape, TensorInfo, UnsupportedError, frozen, require
from ulna.graph import Value

DTYPES: dict[str, np.dtype[Any]] = {
    "Float16": np.dtype(np.float16),
    "Float32": np.dtype(np.float32),
    "QAsymmU8": np.dtype(np.uint8),
    "QAsymmS8": np.dtype(np.int8),
    "QSymmS8": np.dtype(np.int8),
    "QSymmS16": np.dtype(np.int16),
    "Signed32": np.dtype(np.int32),
    "Signed64": np.dtype(np.int64),
    "Boolean": np.dtype(np.bool_),
}


@frozen
class Declared:
    """Arm NN's TensorInfo. A size that is left to be inferred is None, and so is a whole shape."""

    type: str
    shape: tuple[int | None, ...] | None
    scales: tuple[float, ...] = (0.0,)
    offset: int = 0
    axis: int | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in DTYPES:
            raise UnsupportedError(f"a tensor is {self.type}; Ulna takes {', '.join(DTYPES)}")
        return DTYPES[self.type]

    @property
    def quantization(self) -> Quantization | None:
        """A bias needs none of its own. As in Arm NN, only uint8 may not go without a scale."""
        if not self.type.startswith("Q"):
            return None
        require(
            self.type != "QAsymmU8" or all(self.scales), "a QAsymmU8 TensorInfo has no quantization scale"
        )
        return Quantization([scale or 1.0 for scale in self.scales], self.offset, self.axis)

    def info(self, name: str = "") -> TensorInfo:
        """Sizes that are not given become open axes."""
        require(self.shape is not None, "its TensorInfo has no shape")
        sizes = self.shape or ()
        open_axes = [axis for axis, size in enumerate(sizes) if size is None]
        return TensorInfo(
            [1 if n is None else n for n in sizes], self.dtype, self.quantization, name, open_axes
        )


class Constant(NamedTuple):
    declared: Declared
    array: Array

    def value(self) -> Value:
        return Value(self.declared.info(), self.array)


class Slot(NamedTuple):
    """An output slot: its layer's position among the records, and its own number."""

    layer: int
    number: int


@frozen
class Record:
    """A layer. Its `options` are its descriptor's fields, in snake case and with enumerations as names."""

    kind: str
    name: str
    inputs: Sequence[Slot | None]
    outputs: Sequence[Declared | None]
    options: Any = None
    constants: Mapping[str, Constant] = field(default_factory=dict)
    binding: int = 0
    """The id of an input or an output."""
    overrides: Mapping[int, Shape] = field(default_factory=dict)
    """The inputs that it sees with other shapes than their own."""
    old_layout: bool = False
    """Whether depthwise weights that could be in either layout are in the one from before 21.08."""

    def numbered(self, position: int) -> "Record":
        """A layer with no name is called by its kind and its position."""
        return self if self.name else replace(self, name=f"{self.kind}_{position}")

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.kind})"
