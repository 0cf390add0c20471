"""Depthwise convolution. A tile is a few neighboring pixels, so each input that it loads serves several taps.

The input is read where it lies. A lane holds one channel: a float, or a word of integers from neighboring
lines, so that one dot product takes a whole column of the window. Lines of padding are one blank line.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT, ahead
from ulna.backends.cpu.kernels.image import Image
from ulna.backends.cpu.kernels.panels import as_words
from ulna.core import ceil_divide
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.kernels.weights import centered_weights, corrected_bias
from ulna.loops import I32, Index, Pointer, Register, Variable, join

_MOST_SUMS = 16
_UNROLLED_WORDS = 3
_SIGN_BITS = 0x80808080 - (1 << 32)
"""Of the four bytes in an int32."""

_Lines = Callable[[Index], Pointer]
"""Where the line for a row of the window starts."""


def depthwise(frame: CpuFrame) -> None:
    DepthwiseConvolution(frame, Image.of(frame.node, frame.inputs[0])).write()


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
        self.weights = frame.constant(np.ascontiguousarray(words, self.dot.weights.dtype))
        self.bias = frame.constant(bias.astype(self.dot.sums.dtype))
        self._choose_tile()
        frame.cycles = (
            self.epilogue.rows * ceil_divide(self.channels, isa.lanes) * (words[..., 0, 0].size * 0.7 + 3)
        )

    def _choose_tile(self) -> None:
        """Several vectors where that fills the narrowing to bytes, or a line is too short to keep the units busy."""
        isa, pixels, whole = self.frame.isa, self.image.pixels, self.channels // self.lanes

        def cost(tile: tuple[int, int]) -> float:
            vectors, count = tile
            tiles = ceil_divide(pixels.outputs, count) * ceil_divide(self.channels, vectors * self.lanes)
            loads = min(pixels.reach(count), count * pixels.taps) * (0.3 if self.dot is FLOAT else 0.8)
            step = max(
                (count * pixels.taps * self.dot.cycles + loads + 0.3 * pixels.taps) * vectors,
                pixels.taps * self.dot.latency,
            )
            return tiles * (self.words * step + count * (vectors + (0.5 if self.dot is FLOAT else 2.5)) + 4)

        free = min(_MOST_SUMS, isa.registers - 2) // self.dot.vectors

        def evenly(most: int) -> int:
            """The fewest pixels for a tile that cover the line in as few tiles as `most` would."""
            return ceil_divide(pixels.outputs, ceil_divide(pixels.outputs, most))

        tiles = [
            (vectors, evenly(free // vectors)) for vectors in (1, 2, 4, 8) if vectors <= min(whole, free)
        ]
        self.vectors, self.count = min(tiles, key=cost)

    def write(self) -> None:
        extents = self.image.count, self.image.lines.outputs
        with self.frame.tasks(extents[0] * extents[1]) as task:
            number, line = unravel(task, extents)
            self.write_line(line, number)

    def write_line(self, line: Register, number: Index = 0) -> None:
        frame, k, image, lines, pixels = self.frame, self.k, self.image, self.image.lines, self.image.pixels
        blank = None
        if lines.pads:
            reach = (pixels.extent - 1) * pixels.stride
            constant = np.full(abs(reach) + self.channels, image.zero_point, image.element.dtype)
            blank = frame.constant(constant) + max(-reach, 0)

        def source(tap: Index) -> Pointer:
            row = line * lines.step - lines.before + k.index(tap).minimum(lines.taps - 1) * lines.dilation
            start = image.line(frame, k.index(number), row)
            return start.unless((row < 0) | (row >= lines.extent), blank) if blank else start

        self._present: tuple[Index, Index] = 0, self.words
        """The words that count. Floats need none that are all padding."""
        if self.dot is FLOAT and lines.pads:
            top = line * lines.step - lines.before
            first, stop = (
                (edge - top + lines.dilation - 1).maximum(0) // lines.dilation for edge in (0, lines.extent)
            )
            self._present = first, stop.minimum(lines.taps)
        if self.words > _UNROLLED_WORDS:
            self._line(source, line + number * lines.outputs)
        else:
            starts = list(map(source, range(lines.taps)))
            self._line(lambda tap: starts[k.index(tap).known], line + number * lines.outputs)

    def _line(self, source: _Lines, line: Register) -> None:
        """One line of output. Tiles that meet the padding in the same way share their code."""
        k, pixels, unit = self.k, self.image.pixels, self.lanes * self.vectors

        @cache
        def columns(count: int, first: int, stop: int) -> frozenset[int]:
            seen = (
                i * pixels.step + tap * pixels.dilation for i in range(count) for tap in range(pixels.taps)
            )
            return frozenset(column for column in seen if first <= column < stop)

        def form(start: int) -> tuple[int, frozenset[int]]:
            count, left = min(self.count, pixels.outputs - start), start * pixels.step - pixels.before
            reach = pixels.reach(count)
            return count, columns(count, min(max(0, -left), reach), min(max(0, pixels.extent - left), reach))

        for (count, present), alike in groupby(range(0, pixels.outputs, self.count), form):
            starts = list(alike)
            with (
                k.loop(starts[-1] + 1, starts[0], self.count) as pixel,
                k.loop(self.channels, step=unit) as channel,
            ):
                channel = channel.minimum(self.channels - unit) if self.channels % unit else channel
                offset = (pixel * pixels.step - pixels.before) * pixels.stride + channel
                totals = self._tile(source, offset, channel, count, present)
                with self.frame.finishing():
                    for i, total in enumerate(totals):
                        self.epilogue.store(line * pixels.outputs + pixel + i, channel, total)

    def _tile(
        self, source: _Lines, offset: Register, channel: Register, count: int, present: frozenset[int]
    ) -> list[Register]:
        depth, taps, width = self.dot.depth, self.image.lines.taps, self.width
        firsts = [channel + v * self.lanes for v in range(self.vectors)]
        biases = [self.bias.load(first, self.lanes).widened(width) for first in firsts]
        sums = [[Variable(bias) for _ in range(count)] for bias in biases]

        def add_word(word: Index, lines: int) -> None:
            starts = [source(word * depth + line) + offset for line in range(lines)]
            weights = self.weights + word * (self.image.pixels.taps * self.channels * depth)
            for v, first in enumerate(firsts):
                self._add(
                    sums[v], [start + v * self.lanes for start in starts], weights + first * depth, present
                )

        if self.words > _UNROLLED_WORDS:
            with self.k.loop(self._present[1], self._present[0]) as word:
                add_word(word, depth)
        else:
            for number in range(self.words):
                add_word(number, min(depth, taps - number * depth))
        return [join([column[i].value.part(0, self.lanes) for column in sums]) for i in range(count)]

    def _add(
        self, sums: Sequence[Variable], starts: Sequence[Pointer], weights: Pointer, present: frozenset[int]
    ) -> None:
        """One word of every column, to the sums of one vector of channels."""
        pixels, dot, isa = self.image.pixels, self.dot, self.frame.isa
        held: dict[int, Register] = {}
        users: dict[int, list[tuple[int, int]]] = {}
        for i in range(len(sums)):
            for tap in range(pixels.taps):
                users.setdefault(i * pixels.step + tap * pixels.dilation, []).append((i, tap))
        zero_point = self.image.zero_point + self.shift
        columns = [column for column in sorted(users) if column in present or zero_point]

        def load(column: int) -> list[Register]:
            for _, tap in users[column]:
                if tap not in held:
                    loaded = weights.load(tap * self.channels * dot.depth, self.lanes * dot.depth)
                    held[tap] = loaded.widened(self.width * dot.depth).reinterpret(dot.sums)
            lines = starts if column in present else ()
            return [start.load(column * pixels.stride, self.lanes).widened(self.width) for start in lines]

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
