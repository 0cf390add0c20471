"""A pointwise convolution that scales its input's channels as it reads them, as squeeze-and-excitation asks."""

from typing import Any

from ulna.backends.opencl.edges import within
from ulna.backends.opencl.product.operands import Rows
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core import frozen
from ulna.core.sizes import hint
from ulna.graph import Node, origins_of
from ulna.kernels.frame import Frame, flat_offset
from ulna.loops import F32, Register
from ulna.primitives import Compute, Convolve, Expression, axes_of, element

# Each block of columns scales the rows again, so there must be few.
_MOST_COLUMNS = 320


@frozen
class Gated(Convolve):
    """A pointwise convolution that first scales x by its fourth input, a factor for each channel of each image."""

    operands = 4


def joined(first: Node, second: Node) -> Node | None:
    """A node and its only reader as one `Gated`, if they have that form."""
    layer, at = second.layer, axes_of(first.output.shape)
    if not (
        type(first.layer) is Compute
        and type(layer) is Convolve
        and (layer.window.rank, layer.groups, len(first.inputs)) == (0, 1, 2)
        and [x is first.output for x in second.inputs] == [True] + [False] * (len(second.inputs) - 1)
        and first.output.dtype.kind == "f"
        and all(x.dtype == first.output.dtype and x.rank == len(at) > 2 for x in first.inputs)
        and first.output.shape[-1] % 8 == 0
        and second.output.shape[-1] <= _MOST_COLUMNS
    ):
        return None
    gate, x = sorted(first.inputs, key=lambda own: hint(own.info.size))
    if x.shape != first.output.shape or gate.shape != (x.shape[0], *[1] * (x.rank - 2), x.shape[-1]):
        return None
    factors: list[Expression] = [element(own, at).cast(F32) for own in first.inputs]
    if first.layer.expression is not (factors[0] * factors[1]).cast(first.layer.expression.type):
        return None
    origins = origins_of(first, second)
    return Gated(**vars(layer)).node([x, *second.inputs[1:3], gate], second.output, second.name, origins)


class Scaled(Rows):
    def __init__(self, frame: Frame, tiling: Tiling) -> None:
        self.frame, self.tiling = frame, tiling

    def row(self, index: Register) -> Any:
        (x, _, _, gate), frame = self.frame.inputs[:4], self.frame
        image = index // (self.tiling.problem.rows // x.shape[0])
        return frame.input(0) + flat_offset(x, index, slice(-1)), frame.input(3) + image * gate.strides[0]

    def chunk(self, row: Any, depth: Register) -> Register:
        tiling, multiplier = self.tiling, self.tiling.multiplier
        channel, is_deep = within(depth, tiling.problem.depth, tiling.depth, multiplier.chunk)
        x, gate = (start.load(channel, multiplier.chunk).cast(F32) for start in row)
        return is_deep.select(x * gate, 0).cast(multiplier.element).reinterpret(multiplier.word)
