"""A 3x3 convolution in a quarter of the multiplications: Winograd's F(4x4, 3x3), as three workloads.

The input's tiles are transformed, each of their 36 places is one group of an ordinary product, and the
products are transformed back on their way into the convolution's own epilogue.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ulna.backends.base import Workload
from ulna.backends.opencl.edges import Run, store_runs, within
from ulna.backends.opencl.frame import OpenclFrame, Spread
from ulna.backends.opencl.image import Image, Padded
from ulna.backends.opencl.target import Target
from ulna.core import Array, Shape, TensorInfo, ceil_divide
from ulna.graph import Node
from ulna.graph import Value as Tensor
from ulna.kernels.frame import unravel
from ulna.kernels.transforms import transforms
from ulna.layers.window import Window
from ulna.loops import F32, Value
from ulna.primitives import Convolve, Fusing, Primitive, View
from ulna.primitives.expression import sums

_TRANSFORM = next(own for own in transforms(3, whole=False) if own.size == 4)
_SIZE, _SPAN = _TRANSFORM.size, _TRANSFORM.span
# With fewer channels the transforms cost more than they save, and with fewer tiles the larger weights do.
_LEAST_CHANNELS, _LEAST_TILES = 32, 96


@dataclass(frozen=True)
class WinogradInput(Primitive):
    """From images to [tiles, places x channels]."""

    window: Window

    def accepts(self, position: int, view: View) -> bool:
        return view.has_dense_rows


@dataclass(frozen=True)
class WinogradOutput(Fusing):
    """From [tiles, places x channels] and a bias to images."""

    operands = 2


def _tiles(shape: Shape) -> tuple[int, int, int]:
    """For an output of that shape: the images, and the tiles down and across each."""
    return math.prod(shape[:-3]), ceil_divide(shape[-3], _SIZE), ceil_divide(shape[-2], _SIZE)


def by_winograd(node: Node, most_bytes: int) -> list[Node] | None:
    """Its tensors are larger than the convolution's, so it is taken only if all of them fit in `most_bytes`."""
    layer = node.layer
    if type(layer) is not Convolve or layer.groups > 1:
        return None
    (x, weights, bias), window = node.inputs[:3], layer.window
    if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
        return None
    tiles, places = math.prod(_tiles(node.output.shape)), _SPAN**2
    channels, outputs = x.shape[-1], node.output.shape[-1]
    transformed = places * (tiles * (channels + outputs) + channels * outputs)
    if (
        not x.dtype == weights.dtype == np.float32
        or min(channels, outputs) < _LEAST_CHANNELS
        or tiles < _LEAST_TILES
        or node.output.info.size < tiles * outputs * _SIZE**2 / 2
        or x.info.nbytes + node.output.info.nbytes + transformed * F32.bytes > most_bytes
    ):
        return None
    taps = np.einsum(
        "ai,bj,oijc->aboc", *[_TRANSFORM.weights] * 2, np.asarray(weights.constant), optimize=True
    )
    spread, products = (
        Tensor(TensorInfo((tiles, places * count), np.float32)) for count in (channels, outputs)
    )
    constants = map(_constant, (taps.reshape(places * outputs, -1), np.zeros(places * outputs)))
    return [
        Node(WinogradInput(window), (x,), (spread,), node.name, node.origins),
        Convolve(sums(F32), Window(), places).node([spread, *constants], products, node.name, node.origins),
        WinogradOutput(layer.expression).node([products, bias], node.output, node.name, node.origins),
    ]


def _constant(array: Array) -> Tensor:
    return Tensor(TensorInfo(array.shape, np.float32), array.astype(np.float32))


def _both_ways(
    apply: Callable[[Sequence[Value]], list[Value]], load: Callable[[int, int], Value]
) -> list[list[Value]]:
    """By row and then column."""
    columns = [apply([load(row, column) for row in range(_SPAN)]) for column in range(_SPAN)]
    return [apply(row) for row in zip(*columns, strict=True)]


def winograd_input(frame: OpenclFrame) -> None:
    primitive, lanes, channels = frame.node.layer, frame.schedule.lanes, frame.inputs[0].shape[-1]
    assert isinstance(primitive, WinogradInput)
    image, x = Image.of(frame.inputs[0], primitive.window), Padded(frame, 0)
    lines, pixels = image.lines, image.pixels
    extents = _tiles((image.count, lines.outputs, pixels.outputs, channels))
    with frame.tasks(math.prod(extents) * channels // lanes) as task:
        tile, channel = task // (channels // lanes), task % (channels // lanes) * lanes
        number, down, across = unravel(tile, extents)
        corner = image.corner(number, down * _SIZE, across * _SIZE)

        def load(row: int, column: int) -> Value:
            inside = lines.holds(corner.line + row, extents[1] * _SIZE)
            inside &= pixels.holds(corner.pixel + column, extents[2] * _SIZE)
            return x.at(corner.offset + channel + (row * lines.stride + column * pixels.stride), inside).load(
                0, lanes
            )

        target = frame.output() + (tile * (_SPAN**2 * channels) + channel)
        for place, value in enumerate(value for row in _both_ways(_TRANSFORM.spread, load) for value in row):
            target.store(place * channels, value)


def winograd_output(frame: OpenclFrame) -> None:
    lanes, (*_, height, width, channels) = frame.schedule.lanes, frame.node.output.shape
    extents = _tiles(frame.node.output.shape)
    with frame.tasks(math.prod(extents) * channels // lanes) as task:
        tile, channel = task // (channels // lanes), task % (channels // lanes) * lanes
        number, down, across = unravel(tile, extents)
        source = frame.input(0) + (tile * frame.inputs[0].strides[0] + channel)
        bias = frame.input(1).load(channel, lanes)
        totals = _both_ways(
            _TRANSFORM.gather, lambda row, column: source.load((row * _SPAN + column) * channels, lanes)
        )
        runs = []
        for row, column in product(range(_SIZE), repeat=2):
            line, has_line = within(down * _SIZE + row, height, extents[1] * _SIZE)
            pixel, has_pixel = within(across * _SIZE + column, width, extents[2] * _SIZE)
            total = totals[row][column] + bias
            runs.append(Run((number * height + line) * width + pixel, channel, total, has_line & has_pixel))
        store_runs(frame, runs)


def spreads(workload: Workload, target: Target) -> list[Spread]:
    """A work-item holds a whole tile, so its vectors are narrow."""
    node = workload.node
    channels = (node.inputs[0] if isinstance(node.layer, WinogradInput) else node.output).shape[-1]
    lanes = [count for count in ((2, 1, 4) if target.registers > 128 else (1, 2)) if channels % count == 0]
    return [Spread(size, count) for size, count in product(target.work_groups, lanes)]
