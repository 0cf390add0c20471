"""Winograd's convolution for windows of up to five taps each way. For 3x3 it takes a quarter of the multiplies.

A task spreads a block of input tiles, does one matrix product for each place in a tile, and gathers the
results. In integers it is exact: sums wrap round, and the transforms' scale is undone at the end. In floats,
a tile that holds an outlier is computed directly instead: see `kernels.outliers`.

Transformed weights are many times as large as hybrid ones, so those stay bytes, and each task transforms them.
"""

import math
from functools import partial
from itertools import product

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT, InstructionSet
from ulna.backends.cpu.kernels.image import Image, for_each_vector
from ulna.backends.cpu.kernels.panels import WeightPanels, as_words, best_fold, integer_dot
from ulna.backends.cpu.kernels.tasks import block_of, divide_work, for_each_panel
from ulna.backends.cpu.kernels.tiles import MANY, Tiler
from ulna.core import Array, ceil_divide, frozen, round_up
from ulna.core.sizes import hint, is_open
from ulna.graph import Node
from ulna.kernels import outliers
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.kernels.span import Span
from ulna.kernels.transforms import Transform, transforms
from ulna.kernels.weights import centered_weights, corrected_bias, is_hybrid, multiplied_bytes
from ulna.loops import BOOL, F32, I32, INDEX, Index, Pointer, Register, Type
from ulna.primitives import Convolve, View

_MEMORY_BYTES_A_CYCLE = 6
# Transforming a vector at one place of a tile, either way.
_TRANSFORM_CYCLES = 3

Tiling = tuple[Transform, Transform]
"""Down the lines, and along them."""


def best_tiling(node: Node, isa: InstructionSet, fast_math: bool) -> Tiling | None:
    """None if the plain product is as fast. The number of threads has no say, so that it changes no result."""
    primitive = node.layer
    exact = node.inputs[0].dtype.kind != "f"
    columns, *_, channels = node.inputs[1].shape
    assert isinstance(primitive, Convolve)
    image = Image.of(node, View.unplaced(node.inputs[0].shape))
    spans = image.lines, image.pixels
    # An open batch is taken as one image, so that its variants choose alike and share their weights.
    count = 1 if is_open(image.count) else image.count
    taps = image.lines.taps * image.pixels.taps
    if not (exact or fast_math) or primitive.groups > 1 or channels < isa.lanes or taps == 1:
        return None
    choices = (transforms(span.taps, exact) if 1 in (span.step, span.taps) else [] for span in spans)
    if not (tilings := [(down, across) for down, across in product(*choices)]):
        return None
    dot = direct_dot = isa.pairs if exact else FLOAT
    vectors = ceil_divide(columns, isa.lanes)
    pixels = count * hint(image.lines.outputs) * hint(image.pixels.outputs)
    words = ceil_divide(channels, dot.depth)
    run, penalty = image.pixels.taps * channels, 1.0
    if exact:
        weights = centered_weights(node).reshape(columns, -1, run)
        sizes = np.abs(weights)
        largest, heaviest = int(sizes.max()), int(sizes.sum(axis=(1, 2)).max())
        tilings = [tiling for tiling in tilings if _fits_integers(tiling, largest, heaviest)]
        direct_dot, cost = integer_dot(isa, weights, pixels)
        penalty = cost / (taps * channels / direct_dot.depth * direct_dot.cycles)
    direct = pixels * best_fold(Tiler(isa, direct_dot), pixels, columns, image.lines.taps, run)[1] * penalty

    def cycles(tiling: Tiling | None) -> float:
        if tiling is None:
            return 0.85 * max(direct, multiplied_bytes(node) / _MEMORY_BYTES_A_CYCLE)
        tiles = count * math.prod(hint(_Axis(*pair).tiles) for pair in zip(spans, tiling, strict=True))
        products = Tiler(isa, dot).cycles(tiles, 2) / 2 * vectors * (words + 3)
        fetching = words * vectors * isa.vector_bytes / _MEMORY_BYTES_A_CYCLE
        moving = tiles * (words / isa.lanes + vectors) * _TRANSFORM_CYCLES
        return tiling[0].span * tiling[1].span * (max(products, fetching) + moving)

    best = min((None, *tilings), key=cycles)
    return best if best and (exact or outliers.suits_winograd(node)) else None


def _fits_integers(tiling: Tiling, largest: int, heaviest: int) -> bool:
    """Given the largest weight, and the largest sum of a column's. A spread byte always fits in 16 bits."""
    gain = math.prod(np.abs(transform.weights).sum(axis=1).max() for transform in tiling)
    return (
        bool(gain * largest < 1 << 15)
        and 255 * heaviest << _twos(tiling[0].scale * tiling[1].scale) < 1 << 31
    )


def _twos(number: int) -> int:
    """How many times 2 divides it."""
    return (number & -number).bit_length() - 1


def _odd_lines(count: int, type: Type) -> int:
    """Rounds up to an odd number of cache lines. So far apart, places do not compete for one set of the cache."""
    return (ceil_divide(count * type.bytes, 64) | 1) * 64 // type.bytes


@frozen
class _Axis:
    """One spatial axis, cut into tiles.

    With dilation, a tile takes outputs that far apart, and its neighbors take those between.
    """

    span: Span
    transform: Transform

    @property
    def _gap(self) -> int:
        return self.span.dilation if self.span.taps > 1 else 1

    @property
    def tiles(self) -> int:
        return ceil_divide(self.span.outputs, self.transform.size * self._gap) * self._gap

    def output(self, tile: Register, place: Register | int) -> Register:
        return (tile // self._gap * self.transform.size + place) * self._gap + tile % self._gap

    def exists(self, output: Register) -> Register:
        return (output < self.span.outputs) | (self.tiles * self.transform.size == self.span.outputs)

    def input(self, tile: Register, place: Register | int) -> tuple[Register, Register]:
        """The index of a tile's input at that place, and whether it lies in the padding."""
        index = self.output(tile, place) * self.span.step - self.span.before
        return index, (index < 0) | (index >= self.span.extent)


def winograd(tiling: Tiling, frame: CpuFrame) -> None:
    of_floats = _HybridWinograd if is_hybrid(frame.node) else _FloatWinograd
    kernel = (of_floats if frame.node.inputs[0].dtype.kind == "f" else _Winograd)(tiling, frame)
    assert isinstance(frame.node.layer, Convolve)
    frame.write_once((*(x.size for x in tiling), frame.node.layer.zero_point), kernel.write)


class _Winograd:
    least_tiles = 16
    """With fewer in a block, getting the weights for each block would take longer than using them."""

    def __init__(self, tiling: Tiling, frame: CpuFrame) -> None:
        self.frame, self.k, self.lanes = frame, frame.k, frame.isa.lanes
        self.image, self.epilogue = Image.of(frame.node, frame.inputs[0]), Epilogue(frame)
        self.down, self.across = map(_Axis, (self.image.lines, self.image.pixels), tiling)
        self.dot = dot = FLOAT if self.image.element.is_float else frame.isa.pairs
        weights, bias = centered_weights(frame.node), corrected_bias(frame.node, self.image.zero_point)
        self.columns = len(weights)
        self.channels = weights.shape[-1]
        self.places = tiling[0].span * tiling[1].span
        weights = weights.reshape(self.columns, -1, self.channels)
        self.bias = frame.constant(bias.astype(dot.sums.dtype))
        self.blank = frame.constant(np.full(self.channels, self.image.zero_point, self.image.element.dtype))
        self.grid = self.image.count, self.down.tiles, self.across.tiles
        self.tiles, words = math.prod(self.grid), ceil_divide(self.channels, dot.depth)
        stored = self._stored(weights.swapaxes(0, 1))[:, :, None]
        self.panels = WeightPanels(frame, Tiler(frame.isa, dot), stored, None, [], self.tiles)
        self.row_in, self.row_out = words * dot.depth, self.panels.vectors * self.lanes
        most = max(
            frame.isa.level2_bytes * 2 // 3 // (4 * self.places * (words + self.row_out)), self.least_tiles
        )
        panels, grain = (
            ceil_divide(self.columns, self.panels.width),
            self.panels.heights(MANY, self.panels.width)[0][1],
        )
        self.block, self.shares = divide_work(
            self.tiles, most, panels, 1, frame.threads, self.least_tiles / 4, grain
        )
        self.room = round_up(most, grain) if is_open(self.block) else self.block
        """The most tiles in a block."""
        self.place_in = _odd_lines(self.room * self.row_in, dot.x)
        self.place_out = _odd_lines(self.room * self.row_out, dot.sums)
        self.spread = frame.scratch(dot.x, self.places * self.place_in)
        self.products = frame.scratch(dot.sums, self.places * self.place_out)
        frame.cycles = (
            hint(self.tiles)
            * self.places
            * self.panels.vectors
            * (words * dot.cycles + 2 * _TRANSFORM_CYCLES)
        )

    def _stored(self, taps: Array) -> Array:
        """From weights of [taps, columns, channels], those of each place."""
        factors = np.kron(self.down.transform.weights, self.across.transform.weights).astype(np.float32)
        spread = factors @ taps.astype(np.float32, order="C").reshape(len(taps), -1)
        return spread.astype(self.dot.weights.dtype, copy=False).reshape(self.places, *taps.shape[1:])

    def write(self) -> None:
        k, extents = self.k, (ceil_divide(self.tiles, self.block), self.shares)
        with self.frame.tasks(math.prod(extents)) as task:
            number, share = unravel(task, extents)
            first, count = block_of(number, self.block, self.tiles)
            with k.loop(count) as row:
                self._spread(self._sources(first + row), row)
            self._multiply_places(count, share)
            with k.loop(count) as row:
                self._finish(first + row, row, share)

    def _finish(self, tile: Register, row: Register, share: Register) -> None:
        """Stores a share of the outputs of a tile, which is that row of its block."""
        gather = partial(self._gather, unravel(tile, self.grid), self.products + row * self.row_out)
        for_each_panel(self.k, self.columns, self.panels.width, share, self.shares, gather)

    def _sources(self, tile: Register) -> Pointer:
        """The address of each pixel of a tile."""
        k, image, (number, down, across) = self.k, self.image, unravel(tile, self.grid)
        sources, width = k.array(INDEX, self.places), self.across.transform.span
        with k.loop(self.down.transform.span) as i:
            line, no_line = self.down.input(down, i)
            for j in range(width):
                pixel, no_pixel = self.across.input(across, j)
                source = image.line(self.frame, number, line) + pixel * image.pixels.stride
                sources.store(i * width + j, source.unless(no_line | no_pixel, self.blank).as_index)
        return sources

    def _spread(self, sources: Pointer, row: Register) -> None:
        k, type, down, across = self.k, self.dot.x, self.down.transform, self.across.transform
        target = self.spread + row * self.row_in
        between = k.array(type, self.places * self.lanes * self.dot.depth)

        def spread(channel: Register, lanes: int) -> None:
            with k.loop(across.span) as pixel:
                addresses = [sources.load(pixel + i * across.span) for i in range(down.span)]
                column = [
                    k.pointer(at, self.image.element).load(channel, lanes).cast(type) for at in addresses
                ]
                for i, x in enumerate(down.spread(column)):
                    between.store((pixel + i * across.span) * lanes, x)
            with k.loop(self.places, step=across.span) as place:
                line = [between.load((place + j) * lanes, lanes) for j in range(across.span)]
                for j, x in enumerate(across.spread(line)):
                    target.store((place + j) * self.place_in + channel, x)

        for_each_vector(self.frame, self.channels, self.lanes * self.dot.depth, spread)

    def _multiply_places(self, count: Index, share: Register) -> None:
        with self.k.loop(self.places) as place:
            multiply = partial(self._multiply, count, place)
            for_each_panel(self.k, self.columns, self.panels.width, share, self.shares, multiply)

    def _multiply(
        self, count: Index, place: Register, column: Register, columns: int, weights: Pointer | None = None
    ) -> None:
        source, target = self.spread + place * self.place_in, self.products + place * self.place_out + column

        def rows(row: Register, height: int) -> list[Pointer]:
            return [source + (row + i) * self.row_in for i in range(height)]

        def finish(row: Register, total: Register) -> None:
            target.store(row * self.row_out, total)

        self.panels.multiply_block(count, rows, place, column, columns, finish, weights is None, weights)

    def _gather(self, tile: list[Register], source: Pointer, column: Register, columns: int) -> None:
        k, down, across = self.k, self.down.transform, self.across.transform
        lanes = round_up(columns, self.lanes)
        between = k.array(self.dot.sums, down.size * across.span * lanes)
        with k.loop(across.span) as place, k.loop(lanes, step=self.lanes) as lane:
            start = source + (place * self.place_out + column + lane)
            products = [start.load(i * across.span * self.place_out, self.lanes) for i in range(down.span)]
            for i, x in enumerate(down.gather(products)):
                between.store((place + i * across.span) * lanes + lane, x)
        with k.loop(down.size) as place:
            line = self.down.output(tile[1], place)
            k.leave_if(~self.down.exists(line))
            row = [between.load((place * across.span + j) * lanes, lanes) for j in range(across.span)]
            for j, x in enumerate(across.gather(row)):
                pixel = self.across.output(tile[2], j)
                with k.when(self.across.exists(pixel)):
                    total = self._unscaled(x).part(0, columns) + self.bias.load(column, columns)
                    self._store(tile[0], line, pixel, column, total)

    def _store(
        self, number: Register, line: Register, pixel: Register, column: Register, total: Register
    ) -> None:
        row = (number * self.image.lines.outputs + line) * self.image.pixels.outputs + pixel
        self.epilogue.store(row, column, total)

    def _unscaled(self, x: Register) -> Register:
        """An odd factor has an inverse modulo 2^32."""
        scale = self.down.transform.scale * self.across.transform.scale
        return x if scale == 1 else x * pow(scale >> _twos(scale), -1, 1 << 32) >> _twos(scale)


class _FloatWinograd(_Winograd):
    """Notes which tiles hold an outlier as it spreads them, and computes those directly in place of gathering them."""

    def __init__(self, tiling: Tiling, frame: CpuFrame) -> None:
        super().__init__(tiling, frame)
        weights, self.direct_width = centered_weights(frame.node), 2 * self.lanes
        packed = as_words(weights.reshape(1, self.columns, 1, -1), self.direct_width, 1)
        self.direct_weights = frame.constant(
            np.ascontiguousarray(packed, np.int8 if is_hybrid(frame.node) else np.float32)
        )
        self.gains = frame.constant(outliers.channel_gains(weights))
        self.is_direct = frame.scratch(BOOL, self.room)

    def _pixels(self, sources: Pointer, first: Register, count: int) -> list[Pointer]:
        return [self.k.pointer(sources.load(first + j), self.image.element) for j in range(count)]

    def _spread(self, sources: Pointer, row: Register) -> None:
        super()._spread(sources, row)
        k, down, across = self.k, self.down.transform, self.across.transform
        found = k.array(I32, self.places)
        with k.loop(self.places, step=across.span) as place:
            pixels = self._pixels(sources, place, across.span)
            line = outliers.magnitudes(pixels, self.gains, self.channels, self.lanes)
            is_padding = sources.load(place, across.span).equal(self.blank.as_index)
            found.store(place, is_padding.select(outliers.PADDING, line))
        lines = [found.load(i * across.span, across.span) for i in range(down.span)]
        self.is_direct.store(row, outliers.has_outlier(lines, down, across))

    def _finish(self, tile: Register, row: Register, share: Register) -> None:
        with self.k.when(self.is_direct.load(row)):
            convolve = partial(self._convolve, unravel(tile, self.grid), self._sources(tile))
            for_each_panel(self.k, self.columns, self.direct_width, share, self.shares, convolve)
        with self.k.otherwise():
            super()._finish(tile, row, share)

    def _convolve(self, tile: list[Register], sources: Pointer, column: Register, columns: int) -> None:
        k, down, across, width = self.k, self.down.transform, self.across.transform, self.direct_width
        taps, totals = down.taps * across.taps, k.array(F32, across.size * width)
        panel = self.direct_weights + column * (taps * self.channels)
        with k.loop(down.size) as place:
            line = self.down.output(tile[1], place)
            k.leave_if(~self.down.exists(line))

            def pixels(tap: Register) -> list[Pointer]:
                first = (place + tap // across.taps) * across.span + tap % across.taps
                return self._pixels(sources, first, across.size)

            biases = [self.bias.load(column, columns).widened(width)] * across.size
            sums = outliers.direct_sums(
                biases, taps, self.channels, pixels, lambda depth: panel.load(depth * width, width).cast(F32)
            )
            for j, total in enumerate(sums):
                totals.store(j * width, total)
            with k.loop(across.size) as number:
                pixel = self.across.output(tile[2], number)
                k.leave_if(~self.across.exists(pixel))
                self._store(tile[0], line, pixel, column, totals.load(number * width, columns))


class _HybridWinograd(_FloatWinograd):
    """Its panels hold the taps. It transforms one panel at a time, for the places in one line of a tile."""

    least_tiles = 64

    def __init__(self, tiling: Tiling, frame: CpuFrame) -> None:
        super().__init__(tiling, frame)
        self.pitch = _odd_lines(self.panels.size(self.panels.width), F32)
        self.transformed = frame.scratch(F32, self.across.transform.span * self.pitch)

    def _stored(self, taps: Array) -> Array:
        return taps

    def _multiply_places(self, count: Index, share: Register) -> None:
        k, span = self.k, self.across.transform.span
        with k.loop(self.down.transform.span) as line:

            def multiply(column: Register, columns: int) -> None:
                for own in range(self.down.transform.span):
                    with k.when(line.equal(own)):
                        self._transform(own, column, columns)
                with k.loop(span) as j:
                    self._multiply(count, line * span + j, column, columns, self.transformed + j * self.pitch)

            for_each_panel(k, self.columns, self.panels.width, share, self.shares, multiply)

    def _transform(self, line: int, column: Register, columns: int) -> None:
        down, across = self.down.transform, self.across.transform
        with self.k.loop(self.panels.size(columns), step=self.lanes) as index:
            panels = (self.panels.panel(tap, column) for tap in range(down.taps * across.taps))
            taps = [panel.load(index, self.lanes).cast(F32) for panel in panels]
            row = [down.spread_taps(taps[j :: across.taps])[line] for j in range(across.taps)]
            for j, x in enumerate(across.spread_taps(row)):
                self.transformed.store(j * self.pitch + index, x)
