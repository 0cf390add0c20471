"""A depthwise convolution computed inside the pointwise one that follows it, so its output is never stored."""

import math
from contextlib import AbstractContextManager
from dataclasses import field
from typing import Any

import numpy as np

from ulna.backends.opencl.depthwise import Filter
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.product.operands import Rows
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core import frozen
from ulna.graph import Node, origins_of
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import Argument, Frame
from ulna.loops import Pointer, Register, Type
from ulna.primitives import Buffer, Convolve, Depthwise, View

_MOST_TAPS = 9
# Each block of columns computes the depthwise sums again, so there must be few.
_MOST_COLUMNS = 320


@frozen
class Separable(Convolve):
    """A pointwise convolution fused with the depthwise one before it.

    Its first input is that of the node `depthwise`, whose other inputs are all constant.
    """

    depthwise: Node = field(kw_only=True)

    def operations(self, node: Node) -> int:
        assert isinstance(self.depthwise.layer, Depthwise)
        return super().operations(node) + self.depthwise.layer.operations(self.depthwise)


def joined(first: Node, second: Node) -> Node | None:
    """A node and its only reader as one `Separable`, if they have that form."""
    depthwise, layer, channels = first.layer, second.layer, first.output.shape[-1:]
    if not (
        type(depthwise) is Depthwise
        and type(layer) is Convolve
        and (layer.window.rank, layer.groups) == (0, 1)
        and [x is first.output for x in second.inputs] == [True] + [False] * (len(second.inputs) - 1)
        and all(x.constant is not None for x in first.inputs[1:])
        and math.prod(depthwise.window.size) <= _MOST_TAPS
        and channels[0] % (16 if first.output.dtype.itemsize == 1 else 8) == 0
        and second.output.shape[-1] <= min(_MOST_COLUMNS, channels[0])
    ):
        return None
    origins = origins_of(first, second)
    primitive = Separable(**vars(layer), depthwise=first)
    return primitive.node([first.inputs[0], *second.inputs[1:3]], second.output, second.name, origins)


class _DepthwiseFrame(Frame):
    """The depthwise node's own frame, within the kernel of another."""

    whole_rows = False

    def __init__(self, outer: Frame, node: Node) -> None:
        views = [
            View.dense(Buffer("constant", x.info.nbytes), x.shape) for x in (*node.inputs[1:], node.output)
        ]
        super().__init__(node, [outer.inputs[0], *views[:-1]], views[-1:])
        self.k, self.functions, self._outer = outer.k, outer.functions, outer

    def bind(self, argument: Argument, element: Type) -> Pointer:
        if argument.role == "input" and argument.position == 0:
            return self._outer.input(0)
        array = (
            self.node.inputs[argument.position].constant if argument.constant is None else argument.constant
        )
        return self._outer.constant(np.asarray(array))

    def bind_size(self, argument: Argument) -> Register:
        raise AssertionError("the kernel is the outer frame's, and asks that one for its sizes")

    def lanes(self, type: Type) -> int:
        return 1

    def tasks(self, count: int) -> AbstractContextManager[Register]:
        return self._outer.tasks(count)


class Filtered(Rows):
    """The left operand of a `Separable`, where a row is one pixel of the depthwise convolution's output."""

    def __init__(self, frame: Frame, tiling: Tiling, primitive: Separable) -> None:
        inner, self.tiling, self.padding = (
            _DepthwiseFrame(frame, primitive.depthwise),
            tiling,
            primitive.zero_point,
        )
        self.filter, self.epilogue = Filter(inner, tiling.multiplier.chunk), Epilogue(inner)

    def row(self, index: Register) -> Any:
        return index, self.filter.image.corner_of_row(index)

    def chunk(self, row: Any, depth: Register) -> Register:
        (index, corner), tiling, multiplier = row, self.tiling, self.tiling.multiplier
        channel, is_deep = within(depth, tiling.problem.depth, tiling.depth, multiplier.chunk)
        ((stored, _),) = self.epilogue.finish(index, channel, self.filter.patch(corner, channel, 1, 1)[0, 0])
        padding = depth.kernel.literal(self.padding, multiplier.element, multiplier.chunk)
        return is_deep.select(
            *(x.reinterpret(multiplier.word) for x in (stored.cast(multiplier.element), padding))
        )
