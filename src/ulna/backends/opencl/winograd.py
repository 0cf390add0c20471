"""A 3x3 convolution in a quarter of the multiplications: Winograd's F(4x4, 3x3), as three workloads.

The input's tiles are transformed, each of their 36 places is one group of an ordinary product, and the
products are transformed back on their way into the convolution's own epilogue. A tile that holds an outlier is
computed directly there instead: see `kernels.outliers`.

Transformed weights are many times as large as hybrid ones, so those stay bytes, and are transformed with the input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from ulna.backends.opencl.edges import Run, store_runs, within
from ulna.backends.opencl.frame import OpenclFrame, Spread
from ulna.backends.opencl.image import Corner, Image, Padded
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Workload
from ulna.core import Array, Shape, TensorInfo, ceil_divide, frozen, limits, round_up
from ulna.core.sizes import hint
from ulna.graph import Layer, Node, Value
from ulna.kernels import outliers
from ulna.kernels.frame import unravel
from ulna.kernels.transforms import transforms
from ulna.kernels.weights import is_hybrid
from ulna.layers import Reshape, Transpose
from ulna.layers.window import Window
from ulna.loops import F32, I32, Index, Pointer, Register
from ulna.primitives import Convolve, Fusing, Multiply, Primitive, View
from ulna.primitives.expression import sums

_TRANSFORM = next(own for own in transforms(3, whole=False) if own.size == 4)
_SIZE, _SPAN = _TRANSFORM.size, _TRANSFORM.span
_OUTPUTS = list(product(range(_SIZE), repeat=2))
# With fewer channels the transforms cost more than they save, and with fewer tiles the larger weights do.
_LEAST_CHANNELS, _LEAST_TILES = 32, 96
# For each compute unit of a GPU. Less work takes less time than the two further launches.
_LEAST_OPERATIONS = 2_500_000
# One work-item reads all of a pixel's channels, so it needs several loads under way at once.
_MAGNITUDE_LANES = 16


@frozen
class WinogradInput(Primitive):
    """Winograd's input transform.

    It takes images and their channels' gains, and gives [tiles, places x channels] and the pixels' magnitudes.
    If it also takes hybrid weights, it gives them as [outputs, places x channels].
    """

    window: Window

    def accepts(self, position: int, view: View) -> bool:
        return view.has_dense_rows


@frozen
class WinogradOutput(Fusing):
    """To images, from the products, the bias, the magnitudes, and the input and weights of a direct convolution."""

    window: Window
    operands = 5


def _tiles(shape: Shape) -> tuple[int, int, int]:
    """For an output of that shape: the images, and the tiles down and across each."""
    return math.prod(shape[:-3]), ceil_divide(shape[-3], _SIZE), ceil_divide(shape[-2], _SIZE)


def _magnitudes_shape(tiles: tuple[int, int, int]) -> Shape:
    """All the pixels that the tiles cover, padding included. Each tile starts at a multiple of its size."""
    count, down, across = tiles
    return count, (down - 1) * _SIZE + _SPAN, round_up((across - 1) * _SIZE + _SPAN, _SIZE)


def by_winograd(node: Node, target: Target) -> list[Node] | None:
    """The nodes that do a convolution by Winograd's method, if it suits and their tensors are within the limits."""
    layer = node.layer
    if type(layer) is not Convolve or layer.groups > 1:
        return None
    (x, weights, bias), window = node.inputs[:3], layer.window
    if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
        return None
    tiles, places = math.prod(_tiles(node.output.shape)), _SPAN**2
    channels, outputs = x.shape[-1], node.output.shape[-1]
    transformed = places * (tiles * (channels + outputs) + channels * outputs)
    most_bytes = min(limits.tensor_bytes, target.limits.buffer_bytes)
    if (
        x.dtype != np.float32
        or not (weights.dtype == np.float32 or is_hybrid(node))
        or min(channels, outputs) < _LEAST_CHANNELS
        or hint(tiles) < _LEAST_TILES
        or (target.is_gpu and hint(layer.operations(node)) < _LEAST_OPERATIONS * target.units)
        or hint(node.output.info.size) < hint(tiles) * outputs * _SIZE**2 / 2
        or x.info.nbytes + node.output.info.nbytes + transformed * F32.bytes > most_bytes
        or not outliers.suits_winograd(node)
    ):
        return None
    filters = np.asarray(weights.constant)
    spread, products = (
        Value(TensorInfo((tiles, places * count), np.float32)) for count in (channels, outputs)
    )
    gains, by_depth = _constant(outliers.channel_gains(filters)), _constant(filters.reshape(outputs, -1).T)
    magnitudes = Value(TensorInfo(_magnitudes_shape(_tiles(node.output.shape)), np.int32))
    first = Node(WinogradInput(window), (x, gains), (spread, magnitudes), node.name, node.origins)
    if is_hybrid(node):
        taps = Value(TensorInfo((outputs, places * channels), np.float32))
        first = replace(first, inputs=(*first.inputs, _constant(filters)), outputs=(*first.outputs, taps))
        middle = _by_places(node, spread, taps, products)
    else:
        by_place = np.einsum("ai,bj,oijc->aboc", *[_TRANSFORM.weights] * 2, filters, optimize=True)
        arrays = by_place.reshape(places * outputs, -1), np.zeros(places * outputs)
        inputs = spread, *(_constant(array.astype(np.float32, order="C")) for array in arrays)
        middle = [Convolve(sums(F32), Window(), places).node(inputs, products, node.name, node.origins)]
    operands = products, bias, magnitudes, x, by_depth
    last = WinogradOutput(layer.expression, window).node(operands, node.output, node.name, node.origins)
    return [first, *middle, last]


def _constant(array: Array) -> Value:
    return Value(TensorInfo(array.shape, array.dtype), np.ascontiguousarray(array))


def _by_places(node: Node, spread: Value, taps: Value, products: Value) -> list[Node]:
    """The product for weights that are not constant. Its batch is the places, which views bring to the front."""
    nodes, places = list[Node](), _SPAN**2

    def add(layer: Layer, inputs: Sequence[Value], *shape: int) -> Value:
        nodes.append(
            Node(layer, tuple(inputs), (Value(products.info.with_shape(*shape)),), node.name, node.origins)
        )
        return nodes[-1].output

    def by_place(x: Value, *order: int) -> Value:
        shape = x.shape[0], places, x.shape[1] // places
        return add(Transpose(order), [add(Reshape(shape), [x], *shape)], *(shape[axis] for axis in order))

    tiles, outputs = spread.shape[0], node.output.shape[-1]
    total = add(
        Multiply(sums(F32)), [by_place(spread, 1, 0, 2), by_place(taps, 1, 2, 0)], places, tiles, outputs
    )
    turned = add(Transpose((1, 0, 2)), [total], tiles, places, outputs)
    return [*nodes, Node(Reshape(products.shape), (turned,), (products,), node.name, node.origins)]


def _both_ways(
    apply: Callable[[Sequence[Register]], list[Register]],
    load: Callable[[int, int], Register],
    span: int = _SPAN,
) -> list[list[Register]]:
    """By row and then column."""
    columns = [apply([load(row, column) for row in range(span)]) for column in range(span)]
    return [apply(row) for row in zip(*columns, strict=True)]


def winograd_input(frame: OpenclFrame) -> None:
    """The magnitudes are the first tasks, so that they need no launch of their own and are not waited for."""
    primitive, lanes, channels = frame.node.layer, frame.schedule.lanes, frame.inputs[0].shape[-1]
    assert isinstance(primitive, WinogradInput)
    image, pixels = Image.of(frame.inputs[0], primitive.window), frame.node.outputs[1].info.size
    extents = _tiles((image.count, image.lines.outputs, image.pixels.outputs, channels))
    first = round_up(pixels, frame.schedule.work_group)
    last = first + math.prod(extents) * channels // lanes
    filters = frame.node.outputs[2].info.size // _SPAN**2 if len(frame.outputs) > 2 else 0
    with frame.tasks(last + filters // lanes) as task:
        with frame.k.when(task < pixels):
            _note_magnitude(frame, image, task)
        with frame.k.when((task >= first) & (task < last) if filters else task >= first):
            _spread(frame, image, extents, task - first)
        if filters:
            with frame.k.when(task >= last):
                _spread_taps(frame, task - last)


def _spread_taps(frame: OpenclFrame, task: Register) -> None:
    lanes, taps, channels = frame.schedule.lanes, _TRANSFORM.taps, frame.inputs[0].shape[-1]
    output, channel = task // (channels // lanes), task % (channels // lanes) * lanes
    source = frame.input(2) + (output * (taps**2 * channels) + channel)

    def load(row: int, column: int) -> Register:
        return source.load((row * taps + column) * channels, lanes).cast(F32)

    target = frame.output(2) + (output * (_SPAN**2 * channels) + channel)
    for place, value in enumerate(chain(*_both_ways(_TRANSFORM.spread_taps, load, taps))):
        target.store(place * channels, value)


def _note_magnitude(frame: OpenclFrame, image: Image, place: Register) -> None:
    k, corner = frame.k, image.corner(*unravel(place, frame.node.outputs[1].shape))
    magnitude = k.variable(k.literal(outliers.PADDING, I32))
    with k.when(_is_inside(image, corner, 0, 0)):
        pixel, channels = frame.input(0) + corner.offset, frame.inputs[0].shape[-1]
        magnitude.value = outliers.magnitudes([pixel], frame.input(1), channels, _MAGNITUDE_LANES)
    frame.output(1).store(place, magnitude.value)


def _is_inside(image: Image, corner: Corner, down: Index, across: Index) -> Register:
    line, pixel = corner.line + down, corner.pixel + across
    return (line >= 0) & (line < image.lines.extent) & (pixel >= 0) & (pixel < image.pixels.extent)


def _offset(image: Image, corner: Corner, down: Index, across: Index) -> Register:
    return corner.offset + (down * image.lines.stride + across * image.pixels.stride)


def _spread(frame: OpenclFrame, image: Image, extents: tuple[int, int, int], task: Register) -> None:
    x, lanes, channels = Padded(frame, 0), frame.schedule.lanes, frame.inputs[0].shape[-1]
    tile, channel = task // (channels // lanes), task % (channels // lanes) * lanes
    number, down, across = unravel(tile, extents)
    corner = image.corner(number, down * _SIZE, across * _SIZE)

    def load(row: int, column: int) -> Register:
        inside = _is_inside(image, corner, row, column)
        return x.at(_offset(image, corner, row, column) + channel, inside).load(0, lanes)

    target = frame.output() + (tile * (_SPAN**2 * channels) + channel)
    for place, value in enumerate(chain(*_both_ways(_TRANSFORM.spread, load))):
        target.store(place * channels, value)


def winograd_output(frame: OpenclFrame) -> None:
    lanes, (*_, height, width, channels) = frame.schedule.lanes, frame.node.output.shape
    extents, strides = _tiles(frame.node.output.shape), frame.inputs[2].strides
    with frame.tasks(math.prod(extents) * channels // lanes) as task:
        tile, channel = task // (channels // lanes), task % (channels // lanes) * lanes
        number, down, across = unravel(tile, extents)
        top, left = down * _SIZE, across * _SIZE
        magnitudes = frame.input(2) + (number * strides[0] + top * strides[1] + left)
        lines = [magnitudes.load(row * strides[1], _SPAN) for row in range(_SPAN)]
        is_direct = outliers.has_outlier(lines, _TRANSFORM, _TRANSFORM)
        source = frame.input(0) + (tile * frame.inputs[0].strides[0] + channel)
        bias = frame.input(1).load(channel, lanes)
        gathered = _both_ways(
            _TRANSFORM.gather, lambda row, column: source.load((row * _SPAN + column) * channels, lanes)
        )
        totals = [frame.k.variable(gathered[row][column] + bias) for row, column in _OUTPUTS]
        with frame.k.when(is_direct):
            for total, value in zip(
                totals, _convolve(frame, (number, top, left), channel, bias), strict=True
            ):
                total.value = value
        runs = []
        for (row, column), total in zip(_OUTPUTS, totals, strict=True):
            line, has_line = within(top + row, height, extents[1] * _SIZE)
            pixel, has_pixel = within(left + column, width, extents[2] * _SIZE)
            place = (number * height + line) * width + pixel
            runs.append(Run(place, channel, total.value, has_line & has_pixel))
        store_runs(frame, runs)


def _convolve(
    frame: OpenclFrame, first: tuple[Register, Register, Register], channel: Register, bias: Register
) -> list[Register]:
    """The sums of the tile that starts at that image, line and pixel, with no transform."""
    primitive, channels, outputs = frame.node.layer, frame.inputs[3].shape[-1], frame.node.output.shape[-1]
    assert isinstance(primitive, WinogradOutput)
    image, blank = Image.of(frame.inputs[3], primitive.window), frame.constant(np.zeros(channels, np.float32))
    corner = image.corner(*first)

    def pixels(tap: Register) -> list[Pointer]:
        down, across = unravel(tap, primitive.window.size)
        places = [(image, corner, down + row, across + column) for row, column in _OUTPUTS]
        return [blank.unless(_is_inside(*place), frame.input(3) + _offset(*place)) for place in places]

    def weights(depth: Register) -> Register:
        return frame.input(4).load(depth * outputs + channel, bias.lanes).cast(F32)

    return outliers.direct_sums([bias] * len(_OUTPUTS), image.taps, channels, pixels, weights)


def spreads(workload: Workload, target: Target) -> list[Spread]:
    """A work-item holds a whole tile, so its vectors are narrow."""
    node = workload.node
    channels = (node.inputs[0] if isinstance(node.layer, WinogradInput) else node.output).shape[-1]
    lanes = [count for count in ((2, 1, 4) if target.registers > 128 else (1, 2)) if channels % count == 0]
    return [Spread(size, count) for size, count in product(target.work_groups, lanes)]
