"""The primitives that work along rows: normalizations, softmax and attention."""

import math

from ulna.core import Shape, frozen
from ulna.graph import Node
from ulna.primitives.expression import Axis
from ulna.primitives.operations import Fusing


@frozen
class Rows(Fusing):
    """An expression with `total`s, each of which is the same for a whole row. A kernel holds one row at a time.

    A row is all the indices of the axes `along`. They are either axes of the output, as in a normalization, or all
    further ones, as in a mean.
    """

    along: tuple[Axis, ...]

    def operations(self, node: Node) -> int:
        axes = {*self.along, *self.expression.axes}
        steps = sum(bool(part.args) and part.type.kind != "x" for part in self.expression.walk())
        return steps * math.prod(own.extent for own in axes)


@frozen
class Attention(Fusing):
    """The softmax of some scores, times values. No tensor holds the scores.

    It takes floats: queries of [*batch, rows, depth], keys of [*batch, keys, depth] and values of
    [*batch, keys, columns]. Their batches have as many matrices, in the same order, but may differ in shape.
    The expression gives a score in float32, for an index of `scores`, from the `sums` of a query times a key.
    So it has the scale, and any bias or mask.
    """

    scores: Shape
    guarded: bool = False
    """Whether a row whose softmax is NaN, as when all of it is masked, gives zeros."""
    operands = 3
    has_epilogue = False

    def operations(self, node: Node) -> int:
        return 2 * math.prod(self.scores) * (node.inputs[1].shape[-1] + node.inputs[2].shape[-1])
