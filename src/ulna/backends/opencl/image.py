"""Where the input of a convolution lies, for any pixel of its output."""

from typing import NamedTuple

import numpy as np

from ulna.core import frozen
from ulna.kernels.frame import Frame, unravel
from ulna.kernels.images import ImageBatch
from ulna.kernels.span import Span, spans_of
from ulna.layers.window import Window
from ulna.loops import Index, Pointer, Register
from ulna.primitives import View

_MOST_LANES = 16


class Padded:
    """A kernel's first input. A load of padding is turned to a constant, which needs no branch and no select."""

    def __init__(self, frame: Frame, padding: int) -> None:
        self._frame, self.x = frame, frame.input(0)
        self._padding = np.full(_MOST_LANES, padding, self.x.element.dtype)

    def at(self, offset: Register, inside: Register) -> Pointer:
        return (
            self.x + offset
            if inside.known
            else self._frame.constant(self._padding).unless(inside, self.x + offset)
        )


class Corner(NamedTuple):
    """The first pixel that a window sees, which may be padding."""

    offset: Register
    line: Register
    pixel: Register


@frozen
class Image(ImageBatch):
    """An axis that the window lacks has one pixel."""

    channel_stride: int

    @classmethod
    def of(cls, view: View, window: Window) -> "Image":
        lines, pixels = (Span(), Span(), *spans_of(window, view.shape, view.strides))[-2:]
        batches = view.runs(slice(len(view.shape) - 1 - window.rank))
        return cls(tuple(batches), lines, pixels, 1 if view.has_dense_rows else view.strides[-1])

    @property
    def taps(self) -> int:
        return self.lines.taps * self.pixels.taps

    @property
    def strides(self) -> list[int]:
        return [*(stride for _, stride in self.batches), self.lines.stride, self.pixels.stride]

    def corner(self, image: Register, line: Register, pixel: Register) -> Corner:
        """For that pixel of the output."""
        line = line * self.lines.step - self.lines.before
        pixel = pixel * self.pixels.step - self.pixels.before
        return Corner(self.origin(image) + line * self.lines.stride + pixel * self.pixels.stride, line, pixel)

    def corner_of_row(self, row: Register) -> Corner:
        return self.corner(*unravel(row, (self.count, self.lines.outputs, self.pixels.outputs)))

    def tap(self, corner: Corner, tap: Index) -> tuple[Register, Register]:
        """The offset of what a tap sees, and whether that is a pixel rather than padding."""
        lines, pixels = self.lines, self.pixels
        down, across = unravel(corner.offset.kernel.index(tap), (lines.taps, pixels.taps))
        down, across = down * lines.dilation, across * pixels.dilation
        inside = lines.holds(corner.line + down) & pixels.holds(corner.pixel + across)
        return corner.offset + (down * lines.stride + across * pixels.stride), inside
