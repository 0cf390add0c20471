"""A window along one axis of an image, as convolution kernels step through it."""

from typing import overload

from ulna.core import Shape, frozen
from ulna.core.sizes import known
from ulna.layers.window import Window
from ulna.loops import BOOL, Index, Register


@frozen
class Span:
    """One spatial axis of the input, with the window along it."""

    extent: int = 1
    stride: int = 0
    """In memory."""
    taps: int = 1
    step: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @overload
    def reach(self, outputs: int) -> int: ...
    @overload
    def reach(self, outputs: Register) -> Register: ...
    def reach(self, outputs: Index) -> Index:
        """How many inputs that many neighboring outputs see, padding and all."""
        return (outputs - 1) * self.step + (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.extent + self.after - self.reach(1)) // self.step + 1

    @property
    def pads(self) -> bool:
        """Whether a window sees any padding, in any run."""
        return self.before != 0 or not known(self.reach(self.outputs), self.extent)

    def holds(self, index: Register, outputs: int = 0) -> Register:
        """Whether an index is not in the padding. `outputs` counts any that are computed past the end."""
        if self.pads or not known(self.reach(outputs), self.extent):
            return (index >= 0) & (index < self.extent)
        return index.kernel.literal(True, BOOL)


def spans_of(window: Window, shape: Shape, strides: Shape) -> list[Span]:
    """For each of the window's axes, which are the last before the channels."""
    own = slice(len(shape) - 1 - window.rank, -1)
    axes = zip(
        shape[own], strides[own], window.size, window.stride, window.dilation, window.padding, strict=True
    )
    return [Span(*axis, *padding) for *axis, padding in axes]
