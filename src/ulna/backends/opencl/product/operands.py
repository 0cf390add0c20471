"""The two sides of a product, which give their elements in chunks."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ulna.backends.opencl.constants import require_memory_to_pack
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.image import Image, Padded
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core import Array, common_divisor
from ulna.kernels.frame import Frame, flat_offset, unravel
from ulna.kernels.weights import corrected_bias
from ulna.loops import I8, Index, Pointer, Register, Type, join
from ulna.primitives import Convolve, View


def piece(view: View, image: Image, channels: int, most: int) -> int:
    """How many elements of a row are sure to be neighbors in memory, and aligned."""
    return common_divisor(most, channels, view.offset, *view.strides[:-1]) if image.channel_stride == 1 else 1


class Rows(ABC):
    """The left side. Past its depth a row is padding."""

    padding = 0
    is_stored = False
    """Whether each chunk lies in memory as it is, so that `place` finds it."""

    @abstractmethod
    def row(self, index: Register) -> Any:
        """What is the same along a row."""

    @abstractmethod
    def chunk(self, row: Any, depth: Register) -> Register: ...

    def place(self, row: Any, depth: Register) -> tuple[Pointer, Register]:
        """Where a chunk is, and whether it is there rather than padding."""
        raise AssertionError("these rows are not stored")


class Windows(Rows):
    """A convolution's left operand, where a row is what a window sees: im2col, which is never written out."""

    def __init__(self, frame: Frame, tiling: Tiling, image: Image, first: Index, padding: int = 0) -> None:
        self.source, self.image, self.first, self.padding = Padded(frame, padding), image, first, padding
        self.tiling = tiling
        self.multiplier = tiling.multiplier
        self.channels = tiling.problem.depth // image.taps
        self.piece = piece(frame.inputs[0], image, self.channels, self.multiplier.chunk)
        self.is_stored = (
            self.piece == self.multiplier.chunk and frame.input(0).element == self.multiplier.element
        )

    def row(self, index: Register) -> Any:
        return self.image.corner_of_row(index)

    def _offset(self, row: Any, depth: Register) -> tuple[Register, Register]:
        _, is_deep = within(depth, self.tiling.problem.depth, self.tiling.depth)
        tap, channel = unravel(depth, (self.image.taps, self.channels)) if self.image.taps > 1 else (0, depth)
        offset, inside = self.image.tap(row, tap)
        return offset + self.first + channel * self.image.channel_stride, inside & is_deep

    def place(self, row: Any, depth: Register) -> tuple[Pointer, Register]:
        offset, inside = self._offset(row, depth)
        return self.source.x + offset, inside

    def chunk(self, row: Any, depth: Register) -> Register:
        element, word = self.multiplier.element, self.multiplier.word
        places = [
            self.source.at(*self._offset(row, depth + first))
            for first in range(0, self.multiplier.chunk, self.piece)
        ]
        if self.is_stored:
            return places[0].reinterpret(word).load(0, self.multiplier.words)
        return join([place.load(0, self.piece) for place in places]).cast(element).reinterpret(word)


class Columns(ABC):
    """The right side, for one block. A slot is the number of a chunk among `Tiling.slots`."""

    zero_points: Pointer | None = None
    """Of each column of the block, if any is not zero."""
    bias: Pointer | None = None
    packed: Pointer | None = None
    """The words of each slot of each step in order, if they are stored so."""

    @abstractmethod
    def chunk(self, step: Register, slot: Register) -> Register: ...


def _places(tiling: Tiling, slot: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """The depth within its step and the column within its block, of each element of a slot."""
    (load, fragment, unit, lane), multiplier = slot, tiling.multiplier
    places = (multiplier.weight_place(load, lane, element) for element in range(multiplier.chunk))
    return [
        (depth, tiling.column(unit * multiplier.column_lanes + owner, fragment * multiplier.columns + own))
        for depth, owner, own in places
    ]


class Weights(Columns):
    """Constant, and packed at load in the order that they are read."""

    def __init__(
        self, frame: Frame, tiling: Tiling, primitive: Convolve, group: Register, block: Register
    ) -> None:
        self.tiling, multiplier, (groups, _, blocks) = tiling, tiling.multiplier, tiling.blocks
        weights, bias = (np.asarray(x.constant) for x in frame.node.inputs[1:3])
        weights, number = weights.reshape(groups, tiling.problem.columns, -1), group * blocks + block
        type: Type = multiplier.element if multiplier.element.is_float else I8

        shape = groups, blocks * tiling.width, tiling.depth
        require_memory_to_pack(math.prod(shape) * type.bytes)

        def by_column(numbers: Array, dtype: Any) -> Array:
            padded = np.zeros(shape[:2], dtype)
            padded[:, : weights.shape[1]] = np.broadcast_to(numbers, bias.shape).reshape(groups, -1)
            return padded

        zero_points = np.zeros(1, np.int64)
        if type == I8:
            # With x padded by its zero point, the sum of (x - a)(w - b) is that of xw - bx - a(w - b).
            sign = 128 if weights.dtype == np.uint8 else 0
            weights = (weights ^ sign).view(np.int8) if sign else weights
            zero_points = np.subtract(primitive.weights_zero_points, sign)
            bias = corrected_bias(frame.node, primitive.zero_point - multiplier.shift)
            if zero_points.any():
                self.zero_points = frame.constant(by_column(zero_points, np.int32)) + number * tiling.width
        self.bias = frame.constant(by_column(bias, multiplier.total.dtype)) + number * tiling.width
        padded = np.empty(shape, type.dtype)
        padded[...] = by_column(zero_points, type.dtype)[..., None]
        padded[:, : weights.shape[1], : weights.shape[2]] = weights
        packed = self._pack(padded).view(multiplier.word.dtype)
        self.packed = frame.constant(packed) + number * packed[0].size

    def _pack(self, weights: Array) -> Array:
        tiling, step = self.tiling, self.tiling.multiplier.step
        places = _places(tiling, tuple(np.indices(tiling.slots).reshape(4, -1)))
        order = np.stack([column * step + depth for depth, column in places], axis=1).ravel()
        by_step = weights.reshape(-1, tiling.width, tiling.depth // step, step).swapaxes(1, 2)
        return by_step.reshape(*by_step.shape[:2], -1).take(order, axis=2)

    def chunk(self, step: Register, slot: Register) -> Register:
        assert self.packed
        words = self.tiling.multiplier.words
        return self.packed.load((step * math.prod(self.tiling.slots) + slot) * words, words)


class Unpacked(Columns):
    """Not in the order of the slots, so each chunk is gathered from where its elements lie."""

    def __init__(self, tiling: Tiling, block: Register) -> None:
        self.tiling, self.first = tiling, block * tiling.width

    @abstractmethod
    def read(self, depth: Register, column: Register, lanes: int) -> Register:
        """So many neighboring columns, which all exist."""

    def chunk(self, step: Register, slot: Register) -> Register:
        tiling, multiplier, k = self.tiling, self.tiling.multiplier, step.kernel
        # One work-item's chunk is neighboring columns, as far as they form a run.
        lanes = math.gcd(tiling.run, multiplier.chunk) if multiplier.unit == 1 else 1
        parts = []
        for depth, column in _places(tiling, tuple(unravel(slot, tiling.slots)))[::lanes]:
            depth, is_deep = within(step * multiplier.step + depth, tiling.problem.depth, tiling.depth)
            column, _ = within(
                self.first + column, tiling.problem.columns, tiling.blocks[2] * tiling.width, lanes
            )
            found = self.read(depth, column, lanes)
            parts.append(is_deep.select(found, k.literal(0, found.type, lanes)))
        return join(parts).cast(multiplier.element).reinterpret(multiplier.word)


class Matrix(Unpacked):
    """Known only at run time."""

    def __init__(self, frame: Frame, tiling: Tiling, batch: Register, block: Register) -> None:
        super().__init__(tiling, block)
        self.strides = frame.inputs[1].strides[-2:]
        self.y = frame.input(1) + flat_offset(frame.inputs[1], batch, slice(-2))

    def read(self, depth: Register, column: Register, lanes: int) -> Register:
        return self.y.load(depth * self.strides[0] + column * self.strides[1], lanes, self.strides[1])
