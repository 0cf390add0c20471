"""Convolution and pooling, over any number of spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from ulna import layers
from ulna.core import Shape, TensorInfo, ceil_divide, frozen, require
from ulna.core.sizes import maximum
from ulna.importers.onnx.call import Call, Table, choose
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.interpolation import tap_coordinates
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor, decide, integers, sizes_of
from ulna.layers.window import Window, for_each_axis


@frozen
class Geometry:
    """The attributes that convolution and pooling share. A function takes them as `geometry`."""

    auto_pad: str = "NOTSET"
    dilations: Ints = ()
    kernel_shape: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def window(self, size: Shape) -> Window:
        """The window of that size, with the padding that `pads` states."""
        rank = len(size)
        require(self.kernel_shape in ((), size), f"the weights' size is not {list(self.kernel_shape)}")
        require(len(self.pads) in (0, 2 * rank), f"the pads {list(self.pads)} are not two for each axis")
        pads = self.pads if self.pads and self.auto_pad in ("NOTSET", "") else (0,) * 2 * rank
        return Window(
            for_each_axis("size", size, rank),
            for_each_axis("stride", self.strides or 1, rank),
            for_each_axis("dilation", self.dilations or 1, rank),
            tuple(zip(pads[:rank], pads[rank:], strict=True)),
        )

    @property
    def same(self) -> bool:
        modes = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
        return choose("auto_pad", self.auto_pad, modes)

    def halves(self, total: int) -> tuple[int, int]:
        less = maximum(total, 0) // 2
        more = maximum(total, 0) - less
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def over(self, x: Tensor, size: Shape) -> Window:
        require(x.rank == len(size) + 2, f"a window of {list(size)} does not fit {x}")
        window = self.window(size)
        if not self.same:
            return window
        return replace(window, padding=tuple(map(self.halves, window.shortfall(x.shape[2:]))))


def convolution(
    call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, geometry: Geometry, group: int = 1
) -> Tensor:
    window = geometry.over(x, weights.shape[2:])
    layer = layers.Convolution(window.stride, window.padding, window.dilation, group)
    return x.apply(layers.ChannelsFirst(layer), weights.move_axis(1, -1), bias)


def transposed_convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    geometry: Geometry,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    inputs, outputs, *size = weights.shape
    window, crops = geometry.window(tuple(size)), []
    wanted = output_shape[-window.rank :] or (None,) * window.rank
    extras = output_padding or (0,) * window.rank
    for extent, step, span, (before, after), extra, target in zip(
        x.shape[2:], window.stride, window.reach, window.padding, extras, wanted, strict=True
    ):
        full = (extent - 1) * step + span + extra
        if target is not None:
            before = geometry.halves(full - target)[0]
            after = full - target - before
        elif geometry.same:
            before, after = geometry.halves(full - extent * step)
        crops.append((before, after - extra))
    if group == 1:
        weights = weights.move_axis(0, -1)
    else:
        weights = weights.reshape(group, inputs // group, outputs, *size).move_axis(1, -1)
        weights = weights.reshape(group * outputs, *size, inputs // group)
    layer = layers.TransposeConvolution(window.stride, tuple(crops), window.dilation, group)
    return x.apply(layers.ChannelsFirst(layer), weights, bias)


def _pool(function: Literal["average", "max"], x: Tensor, geometry: Geometry, ceil_mode: int) -> layers.Pool:
    """As in ONNX Runtime, a window may be larger than the image by less than its stride. More padding makes it fit."""
    window = geometry.over(x, geometry.kernel_shape)
    axes = zip(window.padding, window.padded(x.shape[2:]), window.reach, window.stride, strict=True)
    padding = tuple(
        (before, after + span - room if not ceil_mode and 0 < room < span < room + step else after)
        for (before, after), room, span, step in axes
    )
    return layers.Pool(function, window.size, window.stride, padding, window.dilation, bool(ceil_mode))


def _channels_last(x: Tensor) -> Shape:
    return x.shape[0], *x.shape[2:], x.shape[1]


def average_pool(
    call: Call, x: Tensor, *, geometry: Geometry, ceil_mode: int = 0, count_include_pad: int = 0
) -> Tensor:
    pool = replace(_pool("average", x, geometry, ceil_mode), count_padding=bool(count_include_pad))
    if count_include_pad and max(geometry.dilations, default=1) > 1:
        # The standard counts what overhangs the padding, and PyTorch, which has no dilation here, does not.
        pool = replace(pool, padding=pool.window(_channels_last(x)).padding, ceil=False)
    y = x.apply(layers.ChannelsFirst(pool))
    if not count_include_pad or call.opset < 19 or ceil_mode:
        return y
    # From opset 19, the part of a window that is larger than the padded image does not count.
    window = geometry.over(x, geometry.kernel_shape)
    axes = zip(window.padded(x.shape[2:]), window.size, window.reach, window.dilation, strict=True)
    taps = math.prod(ceil_divide(room, gap) if room < span else size for room, size, span, gap in axes)
    return y if taps == math.prod(window.size) else y * (y.like(math.prod(window.size)) / y.like(taps))


def lp_pool(call: Call, x: Tensor, *, geometry: Geometry, ceil_mode: int = 0, p: int = 2) -> Tensor:
    """A convolution by ones gives the sums, which an average times its count would round."""
    window, channels = _pool("average", x, geometry, ceil_mode).window(_channels_last(x)), x.shape[1]
    powers = widened(x).unary("abs").binary("power", p)
    layer = layers.Convolution(window.stride, window.padding, window.dilation, channels)
    sums = powers.apply(layers.ChannelsFirst(layer), powers.full((channels, *window.size, 1), 1))
    return sums.binary("power", 1 / p).cast(x.dtype)


def _pixel_numbers(coordinates: Sequence[Tensor], extents: Shape) -> tuple[Tensor, Tensor]:
    """The number of each pixel, counted row by row, and whether it lies in the image at all."""
    number, inside = coordinates[0].like(0), coordinates[0].constant(True)
    for index, extent in zip(coordinates, extents, strict=True):
        number, inside = number * extent + index, inside & (index >= 0) & (index < extent)
    return number, inside


def max_pool(
    call: Call, x: Tensor, *, geometry: Geometry, ceil_mode: int = 0, storage_order: int = 0
) -> tuple[Tensor, ...]:
    pool = _pool("max", x, geometry, ceil_mode)
    y = x.apply(layers.ChannelsFirst(pool))
    if not call.wants(1):
        return (y,)
    extents, window = x.shape[2:], pool.window(_channels_last(x))
    coordinates = [own.transpose(1, 0) for own in tap_coordinates(x, window, extents)]
    taps, inside = _pixel_numbers(coordinates, extents)
    # A tap in the padding repeats the window's first pixel, which cannot change the first maximum.
    first = inside.apply(layers.ArgMinMax("max", keep_axis=True))

    def repeating(numbers: Tensor) -> Tensor:
        return numbers.where(inside, numbers.where(inside, 0).apply(layers.GatherElements(1), first))

    best = x.flatten(2).gather(repeating(taps), 2).apply(layers.ArgMinMax("max", dtype=np.int64))
    numbers = repeating(_pixel_numbers(coordinates[::-1], extents[::-1])[0] if storage_order else taps)
    within = numbers.flatten().gather(best + x.arange(taps.shape[0], np.int64) * taps.shape[1])
    planes = x.arange(math.prod(x.shape[:2]), np.int64).reshape(*x.shape[:2], 1)
    return y, (within + planes * math.prod(extents)).reshape(*y.shape)


def max_unpool(
    call: Call, x: Tensor, indices: Tensor, output_shape: Tensor | None = None, *, geometry: Geometry
) -> Tensor:
    window = geometry.window(geometry.kernel_shape)
    axes = zip(x.shape[2:], window.stride, window.size, window.padding, strict=True)
    natural = (*x.shape[:2], *((extent - 1) * step + size - sum(pads) for extent, step, size, pads in axes))
    shape = sizes_of(output_shape) or natural
    y = x.full([math.prod(shape)]).apply(layers.ScatterElements(), indices.flatten(), x.flatten())
    return y.reshape(*shape)


def global_pool(function: str, call: Call, x: Tensor) -> Tensor:
    return x.reduce(function, *range(2, x.rank))


def global_lp_pool(call: Call, x: Tensor, *, p: int = 2) -> Tensor:
    sums = global_pool("sum", call, widened(x).unary("abs").binary("power", p))
    return sums.binary("power", 1 / p).cast(x.dtype)


def columns_to_image(
    call: Call, x: Tensor, image_shape: Tensor, block_shape: Tensor, *, geometry: Geometry
) -> Tensor:
    """Adds each column where a convolution's window would have read it."""
    decide(image_shape, block_shape)
    extents, stated = sizes_of(image_shape), geometry.window(integers(block_shape))
    image = TensorInfo((1, *extents, 1), np.int32)
    window = Window.over(image.shape, stated.size, stated.stride, stated.dilation, stated.padding)
    positions = window.fitting(image.shape).positions(extents)
    x = x.reshape(x.shape[0], -1, math.prod(window.size) * math.prod(positions))
    numbers, inside = _pixel_numbers(tap_coordinates(x, window, extents), extents)
    targets = numbers.where(inside, image.size).flatten()
    canvas = x.full((*x.shape[:2], image.size + 1))  # Its last pixel takes what falls on the padding.
    summed = canvas.apply(layers.ScatterElements(2, "add"), targets.broadcast(*x.shape), x)
    return summed[..., :-1].reshape(*x.shape[:2], *extents)


OPERATORS: Table = {
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "AveragePool": average_pool,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
    "GlobalAveragePool": partial(global_pool, "mean"),
    "GlobalMaxPool": partial(global_pool, "max"),
    "GlobalLpPool": global_lp_pool,
    "Col2Im": columns_to_image,
}
