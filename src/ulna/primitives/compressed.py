"""The product with weights that stay compressed."""

from ulna.core import frozen
from ulna.graph import Node
from ulna.primitives.operations import Fusing
from ulna.primitives.view import View

GRAIN = 16
"""Every block is a multiple of this many codes, and so whole 32-bit words."""


@frozen
class MultiplyCodes(Fusing):
    """float32 of [*batch, rows, depth] times a constant matrix as `Decompress` has it, with an epilogue.

    The depth is whole blocks. The operands are x, the codes, the scales, and the zero points, which may be empty.
    On `opencl`, x may also be float16.
    """

    bits: int
    block: int
    signed: bool
    may_round: bool
    levels: tuple[float, ...]
    operands = 4

    def accepts(self, position: int, view: View) -> bool:
        return position >= self.operands or view.is_dense

    def operations(self, node: Node) -> int:
        return 2 * node.output.info.size * node.inputs[2].shape[1] * self.block
