"""Depthwise convolution. A tile is a few neighboring pixels, so each input that it loads serves several taps.

The input is read where it lies. A lane holds one channel: a float, or a word of integers from neighboring
lines, so that one dot product takes a whole column of the window. Lines of padding are one blank line.

In a line of fixed width, tiles share their code if they differ only in whether a column or two lie in the padding.
With an open width, tiles take only what meets none, and the pixels at the ends go one at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT, ahead
from ulna.backends.cpu.kernels.image import Image, for_each_vector
from ulna.backends.cpu.kernels.narrowing import widen
from ulna.backends.cpu.kernels.panels import as_words
from ulna.core import ceil_divide
from ulna.core.sizes import hint, is_open, maximum
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.kernels.span import Span
from ulna.kernels.weights import centered_weights, corrected_bias, is_hybrid
from ulna.loops import F32, I32, Index, Pointer, Register, Variable, join

_MOST_SUMS = 16
_UNROLLED_WORDS = 3
_SINGLE_VECTORS, _SINGLE_COST = 4, 3
"""For a pixel by itself: the vectors that keep the units busy, and how many pixels of a tile take as long."""
_MOST_DOUBTFUL = 2
"""Columns of a tile that may turn out to be padding. Each costs a choice of pointer for every line."""
_MOST_OVERLAP = 0.04
"""The part of a line that may be computed twice, to save the code of a shorter last tile."""
_SIGN_BITS = 0x80808080 - (1 << 32)
"""Of the four bytes in an int32."""

_Lines = Callable[[Index, Register], Pointer]
"""Takes a row of the window and an offset in its line, and points there."""
_Columns = Callable[[int], Sequence[Pointer]]
"""Takes a column of a tile's window, and points to it in each line. It gives no pointers for padding."""
_Word = Callable[[Sequence[Sequence[Variable]], Callable[[Register], list[Pointer]], Pointer], None]
"""Adds one word of the window to the sums, given a way to point into its lines, and its weights."""


def depthwise(frame: CpuFrame) -> None:
    kernel = DepthwiseConvolution(frame, Image.of(frame.node, frame.inputs[0]))
    frame.write_once((kernel.dot, kernel.image.zero_point), kernel.write)


def _evenly(total: int, most: int) -> int:
    """The smallest piece that covers the total in as few pieces as `most` would."""
    return ceil_divide(total, ceil_divide(total, most))


class DepthwiseConvolution:
    def __init__(self, frame: CpuFrame, image: Image) -> None:
        weights, isa = centered_weights(frame.node), frame.isa
        self.frame, self.k, self.epilogue = frame, frame.k, Epilogue(frame)
        self.image, self.channels, self.dot = image, len(weights), FLOAT
        if not image.element.is_float:
            narrow = weights.min() >= -128 and weights.max() <= 127 and image.lines.taps > 2
            *quads, general = isa.depthwise or (*isa.quads, isa.pairs)
            self.dot = next((dot for dot in quads if narrow and not dot.saturating), general)
        self.width = isa.lanes * self.dot.vectors
        # Bytes of the other sign are moved by 128.
        self.shift = self.dot.x.limits[0] - image.element.limits[0] if self.dot.depth == 4 else 0
        bias = corrected_bias(frame.node, image.zero_point + self.shift)
        by_column = weights.reshape(1, self.channels, image.lines.taps, -1).swapaxes(2, 3)
        words = as_words(by_column, self.channels, self.dot.depth)[0, 0].swapaxes(0, 1)
        self.words, self.lanes = len(words), min(self.width, self.channels)
        if is_hybrid(frame.node):
            levels = frame.constant(np.ascontiguousarray(words))
            self.weights = widen(frame, levels, words.size, frame.scratch(F32, words.size))
        else:
            self.weights = frame.constant(np.ascontiguousarray(words, self.dot.weights.dtype))
        self.bias = frame.constant(bias.astype(self.dot.sums.dtype))
        pixels = image.pixels
        self.is_open = is_open(pixels.extent, pixels.stride, pixels.before, pixels.after)
        self._choose_tile()
        self.blank = self._blank() if image.lines.pads or pixels.pads or self.is_open else None
        vectors = hint(self.epilogue.rows) * ceil_divide(self.channels, isa.lanes)
        frame.cycles = vectors * (words[..., 0, 0].size * 0.7 + 3)

    def _choose_tile(self) -> None:
        """Several vectors where that fills the narrowing to bytes, or a line is too short to keep the units busy."""
        isa, pixels, whole = self.frame.isa, self.image.pixels, self.channels // self.lanes
        outputs = hint(pixels.outputs)

        def cost(tile: tuple[int, int]) -> float:
            vectors, count = tile
            along = outputs / count + 0.5 if self.is_open else ceil_divide(outputs, count)
            tiles = along * ceil_divide(self.channels, vectors * self.lanes)
            loads = min(pixels.reach(count), count * pixels.taps) * (0.3 if self.dot is FLOAT else 0.8)
            step = max(
                (count * pixels.taps * self.dot.cycles + loads + 0.3 * pixels.taps) * vectors,
                pixels.taps * self.dot.latency,
            )
            return tiles * (self.words * step + count * (vectors + (0.5 if self.dot is FLOAT else 2.5)) + 4)

        free = min(_MOST_SUMS, isa.registers - 2) // self.dot.vectors
        counts = {vectors: free // vectors for vectors in (1, 2, 4, 8) if vectors <= min(whole, free)}
        tiles = (
            counts.items() if self.is_open else ((x, _evenly(outputs, most)) for x, most in counts.items())
        )
        self.vectors, self.count = min(tiles, key=cost)

    def _blank(self) -> Pointer:
        """Padding for a whole line, or with an open width, for what one tile reads."""
        frame, image, pixels = self.frame, self.image, self.image.pixels
        reach = ((pixels.reach(self.count) if self.is_open else pixels.extent) - 1) * pixels.stride
        size = maximum(reach, -reach) + self.channels
        if not is_open(size):
            return frame.constant(np.full(size, image.zero_point, image.element.dtype)) + max(-reach, 0)
        blank = frame.scratch(image.element, size)

        def fill(index: Register, lanes: int) -> None:
            blank.store(index, self.k.literal(image.zero_point, image.element, lanes))

        for_each_vector(frame, size, frame.lanes(image.element), fill)
        return blank + maximum(-reach, 0)

    def write(self) -> None:
        extents = self.image.count, self.image.lines.outputs
        with self.frame.tasks(extents[0] * extents[1]) as task:
            self.write_line(*unravel(task, extents))

    def write_line(self, number: Register, line: Register) -> None:
        k, lines, blank = self.k, self.image.lines, self.blank

        def start(tap: Index, offset: Index = 0) -> Pointer:
            row = line * lines.step - lines.before + k.index(tap).minimum(lines.taps - 1) * lines.dilation
            inside = self.image.line(self.frame, number, row) + offset
            return inside.unless((row < 0) | (row >= lines.extent), blank) if blank and lines.pads else inside

        self._present: tuple[Index, Index] = 0, self.words
        """The words that count. Floats need none that are all padding."""
        if self.dot is FLOAT and lines.pads:
            top = line * lines.step - lines.before
            first, stop = (
                (edge - top + lines.dilation - 1).maximum(0) // lines.dilation for edge in (0, lines.extent)
            )
            self._present = first, stop.minimum(lines.taps)
        output = line + number * lines.outputs
        if self.is_open:
            self._open_line(start, output)
        elif self.words > _UNROLLED_WORDS:
            self._line(lambda tap, offset: start(tap) + offset, output)
        else:
            starts = list(map(start, range(lines.taps)))
            self._line(lambda tap, offset: starts[k.index(tap).known] + offset, output)

    def _line(self, source: _Lines, line: Register) -> None:
        """One line of output."""
        outputs, count = self.image.pixels.outputs, self.count
        rest = outputs % count if -outputs % count > _MOST_OVERLAP * outputs else 0
        for first, stop, own in (0, outputs - rest, count), (outputs - rest, outputs, rest):
            if first < stop:
                self._stretch(source, line, first, stop, own)

    def _stretch(self, source: _Lines, line: Register, first: int, stop: int, count: int) -> None:
        """Those pixels, in tiles of `count`. The last may overlap the one before."""
        pixels = self.image.pixels
        seen = {i * pixels.step + tap * pixels.dilation for i in range(count) for tap in range(pixels.taps)}

        @cache
        def between(first: int, stop: int) -> frozenset[int]:
            return frozenset(column for column in seen if first <= column < stop)

        def inside(start: int) -> frozenset[int]:
            left, reach = min(start, stop - count) * pixels.step - pixels.before, pixels.reach(count)
            return between(min(max(0, -left), reach), min(max(0, pixels.extent - left), reach))

        runs = [(list(starts), {own}) for own, starts in groupby(range(first, stop, count), inside)]
        forms = {own for _, (own,) in runs}
        if len(frozenset.union(*forms) - frozenset.intersection(*forms)) <= _MOST_DOUBTFUL:
            runs = [(list(range(first, stop, count)), forms)]
        for starts, forms in runs:
            present, certain = frozenset.union(*forms), frozenset.intersection(*forms)
            with self.k.loop(starts[-1] + 1, starts[0], count) as pixel:
                pixel = pixel.minimum(stop - count) if starts[-1] + count > stop else pixel
                self._tiles(source, line, pixel, count, present, present - certain)

    def _open_line(self, source: _Lines, line: Register) -> None:
        k, pixels, count = self.k, self.image.pixels, self.count
        before, outputs = k.index(pixels.before), k.index(pixels.outputs)
        first = (before + (pixels.step - 1)) // pixels.step
        stop = (before + pixels.extent + (pixels.step - pixels.reach(1))).maximum(0) // pixels.step
        inside = (stop - first).maximum(0)
        overlaps = (inside >= count) & (inside % count * _SINGLE_COST > count)
        tiled = overlaps.select(inside, inside - inside % count)
        with k.loop(tiled, step=count) as pixel:
            pixel = first + pixel.minimum(tiled - count)
            self._tiles(source, line, pixel, count, frozenset(range(pixels.reach(count))))
        with k.loop(outputs - tiled) as number:
            self._single(source, line, (number < first).select(number, number + tiled))

    def _tiles(
        self,
        source: _Lines,
        line: Register,
        pixel: Register,
        count: int,
        present: frozenset[int],
        doubtful: frozenset[int] = frozenset(),
    ) -> None:
        """Those pixels, of whose window only the `present` columns lie in the image, and the `doubtful` may not."""
        pixels = self.image.pixels
        left = pixel * pixels.step - pixels.before

        def add(
            sums: Sequence[Sequence[Variable]], lines: Callable[[Register], list[Pointer]], weights: Pointer
        ) -> None:
            starts = lines(left * pixels.stride)

            @cache
            def columns(column: int) -> Sequence[Pointer]:
                own = [start + column * pixels.stride for start in starts] if column in present else []
                return self._or_blank(own, left + column) if column in doubtful else own

            self._add(sums, columns, weights, pixels)

        self._across_channels(
            source, line * pixels.outputs + pixel, count, self.vectors, add, _UNROLLED_WORDS
        )

    def _single(self, source: _Lines, line: Register, pixel: Register) -> None:
        """One pixel, wherever it lies."""
        pixels = self.image.pixels

        def add(
            sums: Sequence[Sequence[Variable]], lines: Callable[[Register], list[Pointer]], weights: Pointer
        ) -> None:
            with self.k.loop(pixels.taps) as tap:
                column = pixel * pixels.step - pixels.before + tap * pixels.dilation
                starts = self._or_blank(lines(column * pixels.stride), column)
                own = weights + tap * (self.channels * self.dot.depth)
                self._add(sums, lambda _: starts, own, replace(pixels, taps=1))

        whole = self.channels // self.lanes
        vectors = _evenly(ceil_divide(self.channels, self.lanes), min(whole, _SINGLE_VECTORS))
        self._across_channels(source, line * pixels.outputs + pixel, 1, vectors, add, 1)

    def _or_blank(self, pointers: Sequence[Pointer], column: Register) -> list[Pointer]:
        """They point to that column of the image, which may be padding."""
        assert self.blank
        outside = (column < 0) | (column >= self.image.pixels.extent)
        return [pointer.unless(outside, self.blank) for pointer in pointers]

    def _across_channels(
        self, source: _Lines, row: Register, count: int, vectors: int, add: _Word, unrolled: int
    ) -> None:
        """Sums and stores `count` pixels from that row of the output on, so many vectors of channels at a time."""
        k, depth, taps, unit = self.k, self.dot.depth, self.image.lines.taps, self.lanes * vectors
        with k.loop(self.channels, step=unit) as channel:
            channel = channel.minimum(self.channels - unit) if self.channels % unit else channel
            # Otherwise LLVM spends long on finding the best way to step each of the tile's many addresses.
            channel = channel.pinned("r") if channel.known is None else channel
            biases = [
                self.bias.load(channel + v * self.lanes, self.lanes).widened(self.width)
                for v in range(vectors)
            ]
            sums = [[Variable(bias) for _ in range(count)] for bias in biases]

            def lines(first: Index, number: int, offset: Register) -> list[Pointer]:
                return [source(first + line, offset + channel) for line in range(number)]

            def add_word(word: Index, number: int) -> None:
                weights = (
                    self.weights + word * (self.image.pixels.taps * self.channels * depth) + channel * depth
                )
                add(sums, partial(lines, word * depth, number), weights)

            if self.words > unrolled:
                with k.loop(self._present[1], self._present[0]) as word:
                    add_word(word, depth)
            else:
                for number in range(self.words):
                    add_word(number, min(depth, taps - number * depth))
            totals = [join([column[i].value.part(0, self.lanes) for column in sums]) for i in range(count)]
            with self.frame.finishing():
                for i, total in enumerate(totals):
                    self.epilogue.store(row + i, channel, total)

    def _add(
        self, sums: Sequence[Sequence[Variable]], columns: _Columns, weights: Pointer, pixels: Span
    ) -> None:
        """One word of every column, to the sums of each vector of channels."""
        for v, own in enumerate(sums):
            first = v * self.lanes
            self._add_vector(own, columns, first, weights + first * self.dot.depth, pixels)

    def _add_vector(
        self, sums: Sequence[Variable], lines: _Columns, channel: int, weights: Pointer, pixels: Span
    ) -> None:
        dot, isa = self.dot, self.frame.isa
        held: dict[int, Register] = {}
        users: dict[int, list[tuple[int, int]]] = {}
        for i in range(len(sums)):
            for tap in range(pixels.taps):
                users.setdefault(i * pixels.step + tap * pixels.dilation, []).append((i, tap))
        zero_point = self.image.zero_point + self.shift
        columns = [column for column in sorted(users) if lines(column) or zero_point]

        def load(column: int) -> list[Register]:
            for _, tap in users[column]:
                if tap not in held:
                    loaded = weights.load(tap * self.channels * dot.depth, self.lanes * dot.depth)
                    held[tap] = loaded.widened(self.width * dot.depth).reinterpret(dot.sums)
            return [start.load(channel, self.lanes).widened(self.width) for start in lines(column)]

        def interleaved(parts: list[Register]) -> Register:
            if not parts:
                return self.k.literal(zero_point, dot.x, self.width * dot.depth).reinterpret(I32)
            x = dot.interleave([part.reinterpret(dot.x) if dot.depth == 4 else part for part in parts], dot.x)
            return x ^ _SIGN_BITS if self.shift else x

        words = ahead(map(interleaved, ahead(map(load, columns), isa.in_order)), isa.in_order)
        for column, x in zip(columns, words, strict=True):
            # Backwards, a sum's next turn is furthest off.
            for i, tap in reversed(users[column]):
                sums[i].value = isa.pinned(dot.accumulate(sums[i].value, x, held[tap]))
