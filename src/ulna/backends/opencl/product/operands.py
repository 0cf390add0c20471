"""The two sides of a product, which give their elements in chunks."""

import math
from abc import ABC, abstractmethod
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.opencl.constants import require_memory_to_pack
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.image import Image, Padded
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core import Array, ceil_divide, common_divisor
from ulna.kernels.frame import Frame, flat_offset, unravel
from ulna.kernels.weights import corrected_bias, is_hybrid
from ulna.loops import F16, I8, U32, Index, Pointer, Register, Type, join, zipped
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


class Bundle(NamedTuple):
    """The slots that one work-item loads together, since their elements are neighbors in memory."""

    size: int = 1
    stride: int = 1

    def slots(self, number: Any) -> list[Any]:
        """Those of the bundle with that number."""
        first = number // self.stride * (self.stride * self.size) + number % self.stride
        return [first + member * self.stride for member in range(self.size)]


class Columns(ABC):
    """The right side, for one block. A slot is the number of a chunk among `Tiling.slots`."""

    zero_points: Pointer | None = None
    """Of each column of the block, if any is not zero."""
    bias: Pointer | None = None
    packed: Pointer | None = None
    """The words of each slot of each step in order, if they are stored so."""
    bundle = Bundle()

    @abstractmethod
    def chunks(self, step: Register, slot: Register) -> list[Register]:
        """Those of the bundle that starts at that slot."""


def _places(tiling: Tiling, slot: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """The depth within its step and the column within its block, of each element of a slot."""
    (load, fragment, unit, lane), multiplier = slot, tiling.multiplier
    places = (multiplier.weight_place(load, lane, element) for element in range(multiplier.chunk))
    return [
        (depth, tiling.column(unit * multiplier.column_lanes + owner, fragment * multiplier.columns + own))
        for depth, owner, own in places
    ]


class Weights(Columns):
    """Constant, and packed at load in the order that they are read. Hybrid ones are widened as they are read."""

    def __init__(self, frame: Frame, tiling: Tiling, primitive: Convolve) -> None:
        """Those of the first block."""
        self.tiling, multiplier, (groups, _, blocks) = tiling, tiling.multiplier, tiling.blocks
        weights, bias = (np.asarray(x.constant) for x in frame.node.inputs[1:3])
        weights = weights.reshape(groups, tiling.problem.columns, -1)
        type: Type = multiplier.element if multiplier.element.is_float and not is_hybrid(frame.node) else I8

        shape = groups, blocks * tiling.width, tiling.depth
        require_memory_to_pack(math.prod(shape) * type.bytes)

        def by_column(numbers: Array, dtype: Any) -> Array:
            padded = np.zeros(shape[:2], dtype)
            padded[:, : weights.shape[1]] = np.broadcast_to(numbers, bias.shape).reshape(groups, -1)
            return padded

        zero_points = np.zeros(1, np.int64)
        if not multiplier.element.is_float:
            # With x padded by its zero point, the sum of (x - a)(w - b) is that of xw - bx - a(w - b).
            sign = 128 if weights.dtype == np.uint8 else 0
            weights = (weights ^ sign).view(np.int8) if sign else weights
            zero_points = np.subtract(primitive.weights_zero_points, sign)
            bias = corrected_bias(frame.node, primitive.zero_point - multiplier.shift)
            if zero_points.any():
                self.zero_points = frame.constant(by_column(zero_points, np.int32))
        self.bias = frame.constant(by_column(bias, multiplier.total.dtype))
        padded = np.empty(shape, type.dtype)
        padded[...] = by_column(zero_points, type.dtype)[..., None]
        padded[:, : weights.shape[1], : weights.shape[2]] = weights
        packed = self._pack(padded).view(np.int8 if is_hybrid(frame.node) else multiplier.word.dtype)
        self._stored, self._block_size = frame.constant(packed), packed[0].size
        self.packed = None if is_hybrid(frame.node) else self._stored

    def of_block(self, group: Register, block: Register) -> "Weights":
        own, number = copy(self), group * self.tiling.blocks[2] + block
        own._stored += number * self._block_size
        own.packed = self.packed and own._stored
        own.bias, own.zero_points = (
            x and x + number * self.tiling.width for x in (self.bias, self.zero_points)
        )
        return own

    def _pack(self, weights: Array) -> Array:
        tiling, step = self.tiling, self.tiling.multiplier.step
        places = _places(tiling, tuple(np.indices(tiling.slots).reshape(4, -1)))
        order = np.stack([column * step + depth for depth, column in places], axis=1).ravel()
        by_step = weights.reshape(-1, tiling.width, tiling.depth // step, step).swapaxes(1, 2)
        return by_step.reshape(*by_step.shape[:2], -1).take(order, axis=2)

    def chunks(self, step: Register, slot: Register) -> list[Register]:
        multiplier, number = self.tiling.multiplier, step * math.prod(self.tiling.slots) + slot
        if self.packed:
            return [self.packed.load(number * multiplier.words, multiplier.words)]
        levels = self._stored.load(number * multiplier.chunk, multiplier.chunk)
        if multiplier.element != F16:
            return [levels.cast(multiplier.element)]
        words = levels.reinterpret(U32)
        return [step.kernel.intrinsic("widen_pair", [zipped([words, words >> 16])], U32, multiplier.words)]


class Unpacked(Columns):
    """Not in the order of the slots, so a bundle is read in vectors, whose lanes are then dealt out to its chunks."""

    def __init__(self, tiling: Tiling, block: Register, depths: int = 1, columns: int = 1) -> None:
        """A vector is so many neighbors along the depth, or else so many columns. Each number divides its extent."""
        self.tiling, self.first, self.depths, self.columns = tiling, block * tiling.width, depths, columns
        multiplier, (loads, fragments, units, lanes) = tiling.multiplier, tiling.slots
        if depths == 1:
            self.bundle = Bundle(ceil_divide(columns, multiplier.columns), units * lanes)
        elif (sharing := multiplier.depth_lanes // multiplier.read_lanes) > 1:
            self.bundle = Bundle(sharing, 1)
        else:
            self.bundle = Bundle(loads, fragments * units * lanes)

    @abstractmethod
    def read(self, depth: Register, column: Register, lanes: int) -> Register:
        """The vector that starts there. All its lanes exist."""

    def chunks(self, step: Register, slot: Register) -> list[Register]:
        tiling, multiplier, depths, columns = self.tiling, self.tiling.multiplier, self.depths, self.columns
        top, left = _places(tiling, tuple(unravel(slot, tiling.slots)))[0]
        # Both are multiples already. Rounding them proves the vectors' alignment to the renderer.
        top = step * multiplier.step + top // depths * depths
        left = self.first + left // columns * columns

        @cache
        def vector(down: int, across: int) -> Register:
            depth, is_deep = within(top + down, tiling.problem.depth, tiling.depth, depths)
            column, _ = within(
                left + across, tiling.problem.columns, tiling.blocks[2] * tiling.width, columns
            )
            found = self.read(depth, column, depths * columns)
            return is_deep.select(found, step.kernel.literal(0, found.type, found.lanes))

        def element(down: int, across: int) -> Register:
            deeper, further = down % depths, across % columns
            return vector(down - deeper, across - further).part(deeper + further)

        # Every bundle has the pattern of the first.
        patterns = (
            _places(tiling, tuple(map(int, np.unravel_index(member, tiling.slots))))
            for member in self.bundle.slots(0)
        )
        return [
            join([element(*place) for place in places]).cast(multiplier.element).reinterpret(multiplier.word)
            for places in patterns
        ]


class Matrix(Unpacked):
    """Known only at run time, and read in vectors along whichever of its axes is dense."""

    def __init__(self, frame: Frame, tiling: Tiling, batch: Register, block: Register) -> None:
        self.strides = frame.inputs[1].strides[-2:]
        self.y = frame.input(1) + flat_offset(frame.inputs[1], batch, slice(-2))
        if self.strides[0] == 1:
            super().__init__(
                tiling, block, depths=common_divisor(tiling.multiplier.chunk, tiling.problem.depth)
            )
        else:
            super().__init__(tiling, block, columns=tiling.run if self.strides[1] in (0, 1) else 1)

    def read(self, depth: Register, column: Register, lanes: int) -> Register:
        stride = self.strides[0 if self.depths > 1 else 1]
        return self.y.load(depth * self.strides[0] + column * self.strides[1], lanes, stride)
