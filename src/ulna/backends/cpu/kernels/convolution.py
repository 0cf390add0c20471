"""Convolution as a matrix product. A row is an output pixel, and im2col is only the way that it is walked."""

import math
from dataclasses import dataclass

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.image import Image, Staging
from ulna.backends.cpu.kernels.panels import WeightPanels, best_fold, integer_dot
from ulna.backends.cpu.kernels.tiles import (
    MANY,
    Heights,
    Tiler,
    divide_work,
    for_each_panel,
    for_each_tile,
    tile_position,
)
from ulna.core import ceil_divide
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.kernels.weights import centered_weights, corrected_bias
from ulna.loops import INDEX, Pointer, Register
from ulna.primitives import Convolve

_LEVEL1_BYTES = 16 << 10


def convolve(frame: CpuFrame) -> None:
    Convolution(frame, Image.of(frame.node, frame.inputs[0])).write()


@dataclass(frozen=True)
class _Block:
    """What one task works on."""

    source: Pointer
    first_row: Register
    group: Register
    share: Register


class Convolution:
    def __init__(self, frame: CpuFrame, image: Image) -> None:
        primitive, weights = frame.node.layer, centered_weights(frame.node)
        assert isinstance(primitive, Convolve)
        self.frame, self.k, self.groups = frame, frame.k, primitive.groups
        self.image, self.epilogue = image, Epilogue(frame)
        self.columns, self.channels = len(weights) // self.groups, weights.shape[-1]
        width, self.dot = image.pixels.reach(image.pixels.outputs), FLOAT
        dense = width * self.channels, self.channels
        if not image.element.is_float:
            by_runs = weights.reshape(len(weights), -1, self._runs(dense)[-1][0])
            self.dot = integer_dot(frame.isa, by_runs, self.epilogue.rows)[0]
        self.staging = Staging(frame, image, self.dot.x, self.channels, width)
        self.strides = image.lines.stride, image.pixels.stride
        self.staged = (
            image.element != self.dot.x
            or (image.lines.taps > 1 and not frame.whole_image)
            or not frame.inputs[0].has_dense_rows
            or image.lines.pads
            or image.pixels.pads
            or self._runs(self.strides)[-1][0] % self.dot.depth != 0
        )
        self.strides = dense if self.staged else self.strides
        *outer, (run, _) = self._runs(self.strides)
        bias = corrected_bias(frame.node, self.staging.zero_point)
        weights, rows = weights.reshape(self.groups, self.columns, -1, run), self.epilogue.rows
        tiler = best_fold(Tiler(frame.isa, self.dot), rows, *weights.shape[1:])[0]
        self.panels = WeightPanels(frame, tiler, weights, bias.reshape(self.groups, -1), outer, rows)
        self._divide()
        self._locate_rows()

    def _runs(self, strides: tuple[int, int]) -> list[tuple[int, int]]:
        """The window's loops, with those merged whose elements follow each other in memory."""
        runs = [(self.channels, 1)]
        for span, stride in zip((self.image.pixels, self.image.lines), strides[::-1], strict=True):
            if span.taps > 1 and span.dilation * stride == math.prod(runs[0]):
                runs[0] = runs[0][0] * span.taps, runs[0][1]
            elif span.taps > 1:
                runs.insert(0, (span.taps, span.dilation * stride))
        return runs

    def _divide(self) -> None:
        """Small weights stay in cache while rows stream past. Large ones pass once over a block of many rows."""
        image, frame, panels, level2 = self.image, self.frame, self.panels, self.frame.isa.level2_bytes
        self.resident = panels.group_bytes <= level2 // 4
        pixels, tallest = image.pixels.outputs, panels.heights(MANY, panels.width)[0][1]
        line_bytes = image.lines.step * self.staging.line_elements * self.dot.x.bytes
        halo = image.lines.reach(1) // image.lines.step
        budget = _LEVEL1_BYTES if self.resident and halo <= 1 else level2 // 3
        budget = level2 if panels.group_bytes > 4 * level2 else budget
        most = max(budget // line_bytes, ceil_divide(4 * tallest, pixels))
        overhead = (tallest / 2 if self.resident else 2 * tallest) / pixels + 0.1 * (halo - 1)
        self.lines, self.shares = divide_work(
            image.lines.outputs,
            most,
            ceil_divide(self.columns, panels.width),
            image.count * self.groups,
            frame.threads,
            overhead,
        )
        self.lines = 1 if image.line_by_line else self.lines
        self.rows = self.lines * pixels
        work = self.epilogue.rows * self.groups * panels.vectors
        frame.cycles = work * (panels.words * self.dot.cycles + 2) + panels.group_bytes / 32

    def _locate_rows(self) -> None:
        """A block's rows are evenly spaced, or else a table gives their offsets."""
        lines, pixels = self.image.lines, self.image.pixels
        offsets = np.add.outer(
            np.arange(self.lines) * lines.step * self.strides[0],
            np.arange(pixels.outputs) * pixels.step * self.strides[1],
        ).ravel()
        self.spacing = int(offsets[:2][-1])
        even = np.array_equal(offsets, np.arange(self.rows) * self.spacing)
        self.offsets = None if even else self.frame.constant(offsets.astype(np.int64))

    def write(self) -> None:
        frame, image, lines = self.frame, self.image, self.image.lines
        extents = image.count, self.groups, ceil_divide(lines.outputs, self.lines), self.shares
        with frame.tasks(math.prod(extents)) as task:
            number, group, strip, share = unravel(task, extents)
            self._lines(number, group, (strip * self.lines).minimum(lines.outputs - self.lines), share)

    def write_line(self, line: Register) -> None:
        zero = self.k.index(0)
        with self.k.loop(self.groups) as group:
            self._lines(zero, group, line, zero)

    def _lines(self, number: Register, group: Register, line: Register, share: Register) -> None:
        frame, image, lines = self.frame, self.image, self.image.lines

        def source(line: Register) -> Pointer:
            return image.line(frame, number, line) + group * self.channels

        if self.staged:
            count = lines.reach(self.lines)
            # A run's last word may read a little further, where the weights are zero.
            scratch = frame.scratch(self.dot.x, count * self.staging.line_elements + self.dot.depth)
            self.staging.lines(source, line * lines.step, count, scratch)
        first_row = (number * lines.outputs + line) * image.pixels.outputs
        self._block(_Block(scratch if self.staged else source(line * lines.step), first_row, group, share))

    def _block(self, block: _Block) -> None:
        k, width = self.k, self.panels.width

        def heights(columns: int) -> Heights:
            return self.panels.heights(self.rows, columns)

        def across(row: Register, height: int) -> None:
            def panel(column: Register, columns: int) -> None:
                self._tile(block, row, height, column, columns)

            for_each_panel(k, self.columns, width, block.share, self.shares, panel)

        def down(column: Register, columns: int) -> None:
            def tile(row: Register, height: int) -> None:
                self._tile(block, row, height, column, columns)

            for_each_tile(k, self.rows, heights(columns), tile)

        if self.resident:
            for_each_tile(k, self.rows, heights(width), across)
        else:
            for_each_panel(k, self.columns, width, block.share, self.shares, down)

    def _tile(self, block: _Block, row: Register, height: int, column: Register, columns: int) -> None:
        rows = [
            block.source
            + (self.offsets.load(row + i).cast(INDEX) if self.offsets else (row + i) * self.spacing)
            for i in range(height)
        ]
        for i in range(height):
            self.epilogue.prefetch(
                block.first_row + row + i,
                block.group * self.columns + column,
                columns,
                self.frame.isa.level2_bytes,
            )
        position = None if self.resident or height == self.rows else tile_position(row, height, self.rows)
        totals = self.panels.multiply(rows, block.group, column, columns, position)
        with self.frame.finishing():
            for i, total in enumerate(totals):
                self.epilogue.store(
                    block.first_row + row + i, block.group * self.columns + column, total.part(0, columns)
                )
