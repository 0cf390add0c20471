"""Convolution as a matrix product. A row is an output pixel, and im2col is only the way that it is walked."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.image import Image, Staging
from ulna.backends.cpu.kernels.narrowing import widen
from ulna.backends.cpu.kernels.panels import WeightPanels, best_fold, integer_dot, packed_rows
from ulna.backends.cpu.kernels.tasks import block_of, divide_work, for_each_panel
from ulna.backends.cpu.kernels.tiles import MANY, Tiler, for_each_tile, is_fixed
from ulna.core import ceil_divide, frozen
from ulna.core.sizes import hint, is_open, maximum
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import unravel
from ulna.kernels.weights import centered_weights, corrected_bias
from ulna.loops import F32, INDEX, Index, Pointer, Register
from ulna.primitives import Convolve

_LEVEL1_BYTES = 16 << 10
_LEAST_WIDENED_ROWS = 32
"""With fewer, it costs less for each tile to widen hybrid weights in its registers."""
_LONG_EPILOGUE = 14
"""Beside this many operations a trip through memory costs nothing, and a loop saves much code."""


def convolve(frame: CpuFrame) -> None:
    kernel = Convolution(frame, Image.of(frame.node, frame.inputs[0]))
    frame.write_once((kernel.dot, kernel.staging.literals), kernel.write)


@frozen
class _Block:
    """What one task works on."""

    source: Pointer
    first_row: Register
    rows: Index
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
        rows = packed_rows(frame, self.epilogue.rows)
        dense = width * self.channels, self.channels
        if not image.element.is_float:
            by_runs = weights.reshape(len(weights), -1, self._runs(dense)[-1][0])
            self.dot = integer_dot(frame.isa, by_runs, rows)[0]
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
        weights = weights.reshape(self.groups, self.columns, -1, run)
        tiler = best_fold(Tiler(frame.isa, self.dot), rows, *weights.shape[1:])[0]
        tiler = replace(tiler, finishes_in_a_loop=self.epilogue.length >= _LONG_EPILOGUE)
        self.panels = WeightPanels(frame, tiler, weights, bias.reshape(self.groups, -1), outer, rows)
        self._divide()
        self._widened = self._room_to_widen()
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
        most = maximum(budget // line_bytes, ceil_divide(4 * tallest, pixels))
        overhead = (tallest / 2 if self.resident else 2 * tallest) / hint(pixels) + 0.1 * (halo - 1)
        self.lines, self.shares = 1, 1
        if not image.line_by_line:
            self.lines, self.shares = divide_work(
                image.lines.outputs,
                most,
                ceil_divide(self.columns, panels.width),
                image.count * self.groups,
                frame.threads,
                overhead,
                tallest if pixels == 1 else 1,
            )
        self.rows = self.lines * pixels
        work = hint(self.epilogue.rows) * self.groups * panels.vectors
        frame.least_cycles = self.groups * panels.group_bytes // 32
        frame.cycles = work * (panels.words * self.dot.cycles + 2) + panels.group_bytes / 32

    def _room_to_widen(self) -> Pointer | None:
        """Small hybrid weights are widened as a thread starts. Large ones need room for one panel at a time."""
        panels, rows_at_once = self.panels, hint(self.epilogue.rows) // self.frame.threads
        if panels.widens and self.groups * panels.group_bytes <= self.frame.isa.level2_bytes // 4:
            if rows_at_once >= _LEAST_WIDENED_ROWS:
                panels.widen_all()
        elif panels.widens and not self.resident and hint(self.rows) >= _LEAST_WIDENED_ROWS:
            return self.frame.scratch(F32, panels.size(panels.width))
        return None

    def _locate_rows(self) -> None:
        """A block's rows are evenly spaced, or else a table gives their offsets."""
        k, pixels = self.k, self.image.pixels.outputs
        down, across = self.image.lines.step * self.strides[0], self.image.pixels.step * self.strides[1]
        self.spacing, self.offsets = down if pixels == 1 else across, None
        if self.lines == 1 or down == pixels * self.spacing:
            return
        if is_open(self.rows, down, across):
            self.offsets = self.frame.scratch(INDEX, self.rows)
            with k.loop(self.lines) as line, k.loop(pixels) as pixel:
                self.offsets.store(line * pixels + pixel, line * down + pixel * across)
        else:
            offsets = np.add.outer(np.arange(self.lines) * down, np.arange(pixels) * across)
            self.offsets = self.frame.constant(offsets.ravel().astype(np.int64))

    def write(self) -> None:
        frame, image, lines = self.frame, self.image, self.image.lines
        extents = image.count, self.groups, ceil_divide(lines.outputs, self.lines), self.shares
        with frame.tasks(math.prod(extents)) as task:
            number, group, strip, share = unravel(task, extents)
            self._lines(number, group, *block_of(strip, self.lines, lines.outputs), share)

    def write_line(self, number: Register, line: Register) -> None:
        with self.k.loop(self.groups) as group:
            self._lines(number, group, line, 1, self.k.index(0))

    def _lines(
        self, number: Register, group: Register, line: Register, count: Index, share: Register
    ) -> None:
        frame, image, lines = self.frame, self.image, self.image.lines

        def source(line: Register) -> Pointer:
            return image.line(frame, number, line) + group * self.channels

        if self.staged:
            # A run's last word may read a little further, where the weights are zero.
            scratch = frame.scratch(
                self.dot.x, lines.reach(self.lines) * self.staging.line_elements + self.dot.depth
            )
            self.staging.lines(source, line * lines.step, lines.reach(count), scratch)
        first_row, rows = (number * lines.outputs + line) * image.pixels.outputs, count * image.pixels.outputs
        self._block(
            _Block(scratch if self.staged else source(line * lines.step), first_row, rows, group, share)
        )

    def _block(self, block: _Block) -> None:
        k, panels = self.k, self.panels

        def across(row: Register, height: int) -> None:
            def panel(column: Register, columns: int) -> None:
                totals = panels.multiply(
                    self._rows(block, column, columns, row, height), block.group, column, columns
                )
                panels.tiler.finish_rows(row, totals, partial(self._store, block, column, columns))

            for_each_panel(k, self.columns, panels.width, block.share, self.shares, panel)

        def down(column: Register, columns: int) -> None:
            rows, finish = (
                partial(self._rows, block, column, columns),
                partial(self._store, block, column, columns),
            )
            one_tile = is_fixed(block.rows) and panels.heights(block.rows, columns) == [(1, block.rows)]
            prefetch = not (self.resident or one_tile)
            source = self._widened and widen(
                self.frame, panels.panel(block.group, column), panels.size(columns), self._widened
            )
            panels.multiply_block(block.rows, rows, block.group, column, columns, finish, prefetch, source)

        if self.resident and is_fixed(block.rows):
            for_each_tile(k, block.rows, panels.heights(block.rows, panels.width), across)
        else:
            for_each_panel(k, self.columns, panels.width, block.share, self.shares, down)

    def _rows(
        self, block: _Block, column: Register, columns: int, row: Register, height: int
    ) -> list[Pointer]:
        """Where a tile's rows start. It also asks for the memory that their epilogue will touch."""
        rows = [
            block.source
            + (self.offsets.load(row + i).cast(INDEX) if self.offsets else (row + i) * self.spacing)
            for i in range(height)
        ]
        first_column = block.group * self.columns + column
        self.epilogue.prefetch(
            block.first_row + row, height, first_column, columns, self.frame.isa.level2_bytes
        )
        return rows

    def _store(self, block: _Block, column: Register, columns: int, row: Register, total: Register) -> None:
        self.epilogue.store(
            block.first_row + row, block.group * self.columns + column, total.part(0, columns)
        )
