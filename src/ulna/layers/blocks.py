"""Layers that repeat, reverse or regroup whole axes."""

import math
from dataclasses import replace

import numpy as np

from ulna.core import Array, Shape, TensorInfo, frozen, normalize_axis, require
from ulna.core.sizes import agree, as_size, shapes_agree
from ulna.graph import Layer, Movement, Order
from ulna.layers.checks import distinct_axes, require_alike, require_per_tensor
from ulna.layers.movement import before_transpose
from ulna.layers.window import Pairs


@frozen
class Tile(Movement):
    """Repeats the whole tensor along each axis."""

    repeats: Shape

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        require(
            len(self.repeats) == x.rank and all(count >= 0 for count in self.repeats),
            f"the repeats are {list(self.repeats)}; {x} needs {x.rank} that are not negative",
        )
        return x.with_shape(
            *(size * as_size(count) for size, count in zip(x.shape, self.repeats, strict=True))
        )

    def evaluate(self, x: Array) -> Array:
        return np.tile(x, self.repeats)

    def transposed(self, order: Order) -> Layer | None:
        return Tile(before_transpose(order, self.repeats))


@frozen
class Stack(Movement):
    """Joins tensors of one shape along a new axis."""

    axis: int = 0

    def infer(self, x: TensorInfo, *others: TensorInfo) -> TensorInfo:
        require_alike(x, *others)
        for part in (x, *others):
            require_per_tensor(part)
            require(shapes_agree(part.shape, x.shape), f"the shapes of {x} and {part} differ")
        axis = normalize_axis(self.axis, x.rank + 1)
        return x.with_shape(*x.shape[:axis], 1 + len(others), *x.shape[axis:])

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)


@frozen
class Reverse(Movement):
    """Reverses each of `axes`."""

    axes: tuple[int, ...]

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        distinct = distinct_axes(self.axes, x.rank)
        require(len(distinct) == len(self.axes), f"the axes {list(self.axes)} name one axis twice")
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axes)

    def transposed(self, order: Order) -> Layer | None:
        return Reverse(tuple(order[axis] for axis in self.axes))


@frozen
class ChannelShuffle(Movement):
    """Cuts `axis` into `groups`, and takes a channel from each in turn."""

    groups: int
    axis: int = -1

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        _require_divisible([x.shape[normalize_axis(self.axis, x.rank)]], [self.groups])
        return x

    def evaluate(self, x: Array) -> Array:
        axis = self.axis % x.ndim
        split = x.reshape(*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])
        return split.swapaxes(axis, axis + 1).reshape(x.shape)

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])


@frozen
class SpaceToDepth(Movement):
    """Moves each `block` x `block` patch of an NHWC tensor into the channels.

    Each pixel's channels stay together, unless `channel_major` keeps each channel's pixels together.
    """

    block: int
    channel_major: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, height, width, channels = _image(x)
        _require_divisible([height, width], [self.block] * 2)
        return x.with_shape(batch, height // self.block, width // self.block, channels * self.block**2)

    def evaluate(self, x: Array) -> Array:
        (batch, height, width, channels), block = x.shape, self.block
        patches = x.reshape(batch, height // block, block, width // block, block, channels)
        patches = patches.transpose((0, 1, 3, 5, 2, 4) if self.channel_major else (0, 1, 3, 2, 4, 5))
        return patches.reshape(batch, height // block, width // block, channels * block**2)


@frozen
class DepthToSpace(Movement):
    """Undoes `SpaceToDepth`. `channel_major` is ONNX's mode CRD, and PyTorch's pixel shuffle."""

    block: int
    channel_major: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, height, width, channels = _image(x)
        require(self.block > 0, f"the block is {self.block}; it needs to be positive")
        _require_divisible([channels], [self.block**2])
        return x.with_shape(batch, height * self.block, width * self.block, channels // self.block**2)

    def evaluate(self, x: Array) -> Array:
        (batch, height, width, _), block = x.shape, self.block
        channels = x.shape[-1] // block**2
        if self.channel_major:
            rows = x.reshape(batch, height, width, channels, block, block).transpose((0, 1, 4, 2, 5, 3))
        else:
            rows = x.reshape(batch, height, width, block, block, channels).swapaxes(2, 3)
        return rows.reshape(batch, height * block, width * block, channels)


@frozen
class SpaceToBatch(Layer):
    """Pads the axes after the first with zeros, and makes a batch of each position within a `block`."""

    block: Shape
    padding: Pairs = ()

    def infer(self, x: TensorInfo) -> TensorInfo:
        margins, count = _margins(x, self.block, self.padding), len(self.block)
        padded = [size + margin for size, margin in zip(x.shape[1:], margins, strict=False)]
        _require_divisible(padded, list(self.block))
        extents = (size // step for size, step in zip(padded, self.block, strict=True))
        return x.with_shape(x.shape[0] * math.prod(self.block), *extents, *x.shape[1 + count :])

    def evaluate(self, x: Array) -> Array:
        count = len(self.block)
        if self.padding:
            x = np.pad(x, ((0, 0), *self.padding, *[(0, 0)] * (x.ndim - 1 - count)))
        batch, rest = x.shape[0], x.shape[1 + count :]
        extents = [size // step for size, step in zip(x.shape[1:], self.block, strict=False)]
        split = x.reshape(batch, *_interleaved(extents, list(self.block)), *rest)
        within = np.moveaxis(split, range(2, 2 * count + 1, 2), range(count))
        return within.reshape(batch * math.prod(self.block), *extents, *rest)


@frozen
class BatchToSpace(Movement):
    """Undoes `SpaceToBatch`, with `crops` for its padding."""

    block: Shape
    crops: Pairs = ()

    def infer(self, x: TensorInfo) -> TensorInfo:
        margins, count = _margins(x, self.block, self.crops), len(self.block)
        _require_divisible([x.shape[0]], [math.prod(self.block)])
        extents = [x.shape[1 + axis] * self.block[axis] - margins[axis] for axis in range(count)]
        require(all(size >= 0 for size in extents), f"the crops {list(self.crops)} take more than {x} has")
        return x.with_shape(x.shape[0] // math.prod(self.block), *extents, *x.shape[1 + count :])

    def evaluate(self, x: Array) -> Array:
        count, batch = len(self.block), x.shape[0] // math.prod(self.block)
        split = x.reshape(*self.block, batch, *x.shape[1:])
        extents = [size * step for size, step in zip(x.shape[1:], self.block, strict=False)]
        x = np.moveaxis(split, range(count), range(2, 2 * count + 1, 2)).reshape(
            batch, *extents, *x.shape[1 + count :]
        )
        kept = zip(self.crops, extents, strict=False)
        return x[:, *(slice(before, extent - after) for (before, after), extent in kept)]


def _image(x: TensorInfo) -> Shape:
    require_per_tensor(x)
    require(x.rank == 4, f"the input is {x}; it needs a batch axis, height, width and channels")
    return x.shape


def _margins(x: TensorInfo, block: Shape, pairs: Pairs) -> list[int]:
    """What the padding or the crops add up to on each axis of the block."""
    require_per_tensor(x)
    require(0 < len(block) < x.rank and min(block) > 0, f"a block of {list(block)} does not fit {x}")
    require(
        len(pairs) in (0, len(block)) and all(len(pair) == 2 and pair[0] >= 0 <= pair[1] for pair in pairs),
        f"the margins are {list(pairs)}; the block needs {len(block)} pairs that are not negative",
    )
    return [sum(pair) for pair in pairs] or [0] * len(block)


def _require_divisible(sizes: list[int], parts: list[int]) -> None:
    require(
        all(part > 0 and agree(size % part, 0) for size, part in zip(sizes, parts, strict=True)),
        f"{sizes} does not divide by {parts}",
    )


def _interleaved(first: list[int], second: list[int]) -> list[int]:
    return [size for pair in zip(first, second, strict=True) for size in pair]
