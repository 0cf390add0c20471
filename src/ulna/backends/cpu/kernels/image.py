"""A product's input as lines of pixels, and the copy of some lines that gives a kernel the form it needs."""

from collections.abc import Callable

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.kernels.tiles import is_fixed
from ulna.core import frozen
from ulna.core.sizes import minimum
from ulna.graph import Node
from ulna.kernels.images import ImageBatch
from ulna.kernels.span import Span, spans_of
from ulna.loops import F32, Index, Pointer, Register, Type, zipped
from ulna.primitives import Convolve, View


@frozen
class Image(ImageBatch):
    """Any input of `Convolve`, as a batch of images. With fewer than two axes, a line is one pixel."""

    element: Type
    zero_point: int
    line_by_line: bool = False
    """Whether the kernel is asked for one line of output at a time."""

    @classmethod
    def by_lines(cls, node: Node, view: View | None = None) -> "Image":
        """For an input of [batch, lines, pixels, channels], whatever the window."""
        primitive, x = node.layer, node.inputs[0]
        assert isinstance(primitive, Convolve)
        strides = view.strides if view else (0,) * x.rank
        spans = spans_of(primitive.window, x.shape, strides) or map(Span, x.shape[1:3], strides[1:3])
        lines, pixels = spans
        batches = [(x.shape[0], strides[0])]
        return cls(batches, lines, pixels, Type.of(x.dtype), primitive.zero_point, line_by_line=True)

    @classmethod
    def of(cls, node: Node, view: View) -> "Image":
        primitive = node.layer
        assert isinstance(primitive, Convolve)
        spans = spans_of(primitive.window, view.shape, view.strides)
        batches = view.runs(slice(len(view.shape) - 1 - len(spans)))
        spans = [span for span in spans if span.outputs != 1 or span.taps > 1 or span.pads]
        while len(spans) < 2 and batches and all(span.taps == 1 for span in spans):
            spans.insert(0, Span(*batches.pop()))
        lines, pixels = (*spans, Span(), Span())[:2]
        return cls(batches, lines, pixels, Type.of(node.inputs[0].dtype), primitive.zero_point)

    def line(self, frame: CpuFrame, image: Register, line: Register) -> Pointer:
        return frame.image(image * self.lines.extent + line) + self.origin(image) + line * self.lines.stride


def for_each_vector(frame: CpuFrame, count: Index, lanes: int, body: Callable[[Register, int], None]) -> None:
    """Covers `count` elements. The last vector overlaps the one before, so doing one twice must be harmless."""
    k = frame.k
    if not is_fixed(count):
        total = k.index(count)
        with k.when(total >= lanes), k.loop(total, step=lanes) as index:
            body(index.minimum(total - lanes), lanes)
        with k.otherwise(), k.loop(total) as index:
            body(index, 1)
        return
    lanes = min(lanes, 1 << count.bit_length() >> 1)
    if count >= lanes > 0:
        with k.loop(count - count % lanes, step=lanes) as index:
            body(index, lanes)
        if count % lanes:
            body(k.index(count - lanes), lanes)


@frozen
class Staging:
    """Copies `channels` of each pixel to dense lines of `width` pixels, padded and in the type that is multiplied."""

    frame: CpuFrame
    image: Image
    type: Type
    channels: int
    width: int

    @property
    def shift(self) -> int:
        """What is subtracted from an integer: its zero point if there is room, else what changes its sign."""
        source = self.image.element
        return self.image.zero_point if self.type.bits > 8 else source.limits[0] - self.type.limits[0]

    @property
    def zero_point(self) -> int:
        return self.image.zero_point - self.shift

    @property
    def literals(self) -> tuple[int, ...]:
        """What its code takes from the image's zero point."""
        return (
            (self.shift, self.zero_point)
            if self.image.lines.pads or self.image.pixels.pads
            else (self.shift,)
        )

    @property
    def line_elements(self) -> int:
        return self.width * self.channels

    def convert(self, x: Register) -> Register:
        if x.type.is_float:
            return x.cast(F32)
        return x.cast(self.type) - self.shift if self.shift else x.cast(self.type)

    def lines(
        self, source: Callable[[Register], Pointer], first: Register, count: Index, target: Pointer
    ) -> None:
        """`source` gives a line of the image. `first` counts from the start of the padding."""
        lines, pixels = self.image.lines, self.image.pixels
        dense = self.frame.inputs[0].has_dense_rows and (pixels.extent == 1 or pixels.stride == self.channels)
        if (
            dense
            and lines.stride == self.line_elements == pixels.extent * self.channels
            and not (lines.pads or pixels.pads)
            and self.frame.whole_image
        ):
            self._copy(source(first), target, count * self.line_elements)
            return
        with self.frame.k.loop(count) as number:
            line = first + number - lines.before
            self._line(source(line), line, target + number * self.line_elements)

    def _line(self, source: Pointer, line: Register, target: Pointer) -> None:
        k, lines, pixels, channels = self.frame.k, self.image.lines, self.image.pixels, self.channels
        before = minimum(pixels.before, self.width)
        copied = minimum(pixels.extent, self.width - before)
        with k.when((line >= 0) & (line < lines.extent) | (not lines.pads)):
            self._fill(target, before * channels)
            if not self.frame.inputs[0].has_dense_rows:
                self._interleave(source, target + before * channels, copied)
            elif pixels.stride == channels:
                self._copy(source, target + before * channels, copied * channels)
            else:
                with k.loop(copied) as pixel:
                    self._copy(source + pixel * pixels.stride, target + (before + pixel) * channels, channels)
            self._fill(target + (before + copied) * channels, (self.width - before - copied) * channels)
        with k.otherwise():
            self._fill(target, self.line_elements)

    def _copy(self, source: Pointer, target: Pointer, count: Index) -> None:
        def move(index: Index, lanes: int) -> None:
            target.store(index, self.convert(source.load(index, lanes)))

        for_each_vector(self.frame, count, self.frame.lanes(self.type), move)

    def _interleave(self, source: Pointer, target: Pointer, count: int) -> None:
        """That many pixels, from a plane for each channel."""
        channels, stride, plane = self.channels, self.image.pixels.stride, self.frame.inputs[0].strides[-1]

        def move(pixel: Index, lanes: int) -> None:
            planes = [
                source.load(pixel * stride + channel * plane, lanes, stride) for channel in range(channels)
            ]
            target.store(pixel * channels, self.convert(zipped(planes)))

        for_each_vector(self.frame, count, max(self.frame.isa.lanes, 16 // self.image.element.bytes), move)

    def _fill(self, target: Pointer, count: int) -> None:
        def fill(index: Index, lanes: int) -> None:
            target.store(index, self.frame.k.literal(self.zero_point, self.type, lanes))

        for_each_vector(self.frame, count, self.frame.lanes(self.type), fill)
