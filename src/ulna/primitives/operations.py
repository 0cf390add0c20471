"""Primitives work on stored values: whatever quantization means is spelled out in their expressions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from ulna.core import frozen
from ulna.graph import Layer, Node, Value
from ulna.layers.window import Window
from ulna.primitives.expression import Expression
from ulna.primitives.view import View


class Primitive(Layer):
    """What a lowered graph holds beside views (Reshape, Transpose, Slice, Broadcast) and Concat.

    Lowering gives each its outputs, so it has no `infer`, and it has no `evaluate` either.
    """

    foldable = False

    def accepts(self, position: int, view: View) -> bool:
        """Whether the kernels can read that input through this view. If not, it is copied first."""
        return view.is_dense

    def produces(self, position: int, view: View) -> bool:
        """Whether the kernels can write that output through this view, and so into a larger tensor."""
        return view.is_dense

    def operations(self, node: Node) -> int:
        """Roughly how much arithmetic it takes. A multiply and an add count as two."""
        return sum(x.info.size for x in node.inputs + node.outputs)


@frozen
class Fusing(Primitive):
    """A primitive whose one output is `expression`, over `axes_of` its shape.

    Its inputs are `operands` of its own, and then the values that the expression loads.
    """

    expression: Expression
    operands: ClassVar[int] = 0
    has_epilogue: ClassVar[bool] = True
    """Whether the expression gives the output's elements, so that later work can join it."""

    def node(self, operands: Sequence[Value], output: Value, name: str, origins: tuple[Node, ...]) -> Node:
        loaded = dict.fromkeys(part.data for part in self.expression.find("load"))
        return Node(self, (*operands, *loaded), (output,), name, origins)

    def accepts(self, position: int, view: View) -> bool:
        return position >= self.operands or view.has_dense_rows

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows


@frozen
class Compute(Fusing):
    """Any expression, evaluated for each element: elementwise layers, copies, gathers, pools and reductions."""

    def operations(self, node: Node) -> int:
        outer = node.output.shape
        total = 0
        for part in self.expression.walk():
            own = [axis.data for axis in part.axes]
            depth = max((name + 1 for name, _ in own if isinstance(name, int)), default=0)
            repeats = math.prod(outer[:depth]) * math.prod(
                size for name, size in own if isinstance(name, str)
            )
            total += repeats * (bool(part.args) and part.type.kind != "x")
        return total


@frozen
class Convolve(Fusing):
    """Takes x of [*batch, *spatial, channels], and constant weights and bias as `Convolution` has them.

    The window has up to two axes; with none this is a fully connected layer. The expression is the
    epilogue, over `sums` of the bias and the products. Those are float32 for floats of either width.
    For 8-bit integers they are exact int32, of x and the weights less their zero points, and the padding
    counts for nothing. A hybrid one has floats for x and int8 for the weights, which kernels widen as they run.
    """

    window: Window
    groups: int = 1
    zero_point: int = 0
    weights_zero_points: tuple[int, ...] = (0,)
    scaled: bool = False
    """Whether x is floats and the weights are the levels of quantized ones, whose scales the epilogue applies."""
    operands = 3

    def operations(self, node: Node) -> int:
        return 2 * (node.output.info.size // self.elements_for_a_sum) * math.prod(node.inputs[1].shape[1:])

    @property
    def elements_for_a_sum(self) -> int:
        """Of the output."""
        return len(self.expression.args) if self.expression.op == "zip" else 1

    def without_zero_points(self) -> "Convolve":
        """For comparing kernels. Most of the work of zero points is done as the weights and the bias are packed."""
        return replace(self, zero_point=0, weights_zero_points=())


@frozen
class ConvolveColors(Convolve):
    """A convolution of a picture. Its few channels are read wherever they lie, so a planar one needs no copy."""

    most_channels: ClassVar[int] = 4
    """Past this, a copy that brings each pixel's together costs less than reading them apart."""

    @classmethod
    def where_suited(cls, node: Node) -> Node:
        """The node as one of these if it is a plain `Convolve` of few channels, and otherwise as it is."""
        if type(node.layer) is Convolve and node.inputs[0].shape[-1] <= cls.most_channels:
            return replace(node, layer=cls(**vars(node.layer)))
        return node

    def accepts(self, position: int, view: View) -> bool:
        return True


@frozen
class Depthwise(Convolve):
    """A `Convolve` with one input and one output channel in each group."""


@frozen
class Multiply(Fusing):
    """Floats of [*batch, rows, depth] times [*batch, depth, columns], with an epilogue over the `sums`.

    The second operand may also be hybrid weights, as int8.
    """

    operands = 2

    def accepts(self, position: int, view: View) -> bool:
        return position > 0 or view.has_dense_rows

    def operations(self, node: Node) -> int:
        return 2 * node.output.info.size * node.inputs[0].shape[-1]
