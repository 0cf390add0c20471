"""The primitive that changes a few rows of a large tensor."""

from ulna.core import ceil_divide, frozen
from ulna.core.types import JOURNAL_HEADER_WORDS
from ulna.graph import Node, Value
from ulna.primitives.operations import Primitive
from ulna.primitives.view import View


@frozen
class ScatterRows(Primitive):
    """Takes x of [*batch, height, width], places of [*batch, count] and rows of [*batch, count, width].

    The output is x with each row at its place, which may count from the end. The memory plan puts x where the
    output lies, so the kernel writes only the rows.

    Where it writes into a tensor that outlasts the run, it has a second output, the journal, with an entry for each
    row. A fourth input then has the number for the entries' headers. See `runtime.carry.journal`.
    """

    offset: int = 0
    """With a journal: how many elements into that tensor the output starts."""
    old_size: int = 0
    """With a journal: that tensor's size before the run. Rows past this are new, so they are not saved."""

    @staticmethod
    def entry_words(rows: Value) -> int:
        """An even number, so that each entry is aligned for a vector."""
        return JOURNAL_HEADER_WORDS + 2 * ceil_divide(rows.shape[-1] * rows.dtype.itemsize, 16)

    def accepts(self, position: int, view: View) -> bool:
        return position < 2 or view.has_dense_rows

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows

    def operations(self, node: Node) -> int:
        return node.inputs[2].info.size
