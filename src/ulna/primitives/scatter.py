"""The primitive that changes a few rows of a large tensor."""

from ulna.core import frozen
from ulna.graph import Node
from ulna.primitives.operations import Primitive
from ulna.primitives.view import View


@frozen
class ScatterRows(Primitive):
    """Takes x of [*batch, height, width], places of [*batch, count] and rows of [*batch, count, width].

    The output is x with each row at its place, which may count from the end. The memory plan puts x where the
    output lies, so the kernel writes only the rows.
    """

    def accepts(self, position: int, view: View) -> bool:
        return position < 2 or view.has_dense_rows

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows

    def operations(self, node: Node) -> int:
        return node.inputs[2].info.size
