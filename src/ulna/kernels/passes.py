"""The passes that a kernel makes over a row: one for each total of `Rows`, and then one for the output."""

from typing import NamedTuple

from ulna.primitives import Expression


class Total(NamedTuple):
    name: Expression
    """What stands for its result in later passes. The kernel provides the value."""
    function: str
    term: Expression


def passes(value: Expression) -> tuple[list[Total], Expression]:
    """The totals, each after those that it needs, and the value in terms of their names."""
    totals: list[Total] = []

    def named(part: Expression) -> Expression | None:
        if part.op != "total":
            return None
        totals.append(Total(part.emit("provided", (), part.type, len(totals)), part.data, part.args[0]))
        return totals[-1].name

    return totals, value.rewrite(named)
