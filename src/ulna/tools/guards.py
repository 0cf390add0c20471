"""Puts a variant's guards in words."""

from bisect import bisect_left

from ulna.core.sizes import LARGEST, Assumptions
from ulna.core.sizes.size import evaluated, polynomial, symbols_of, terms_of


def guards_in_words(assumptions: Assumptions) -> list[str]:
    """A range for each axis that has one, and then the other equations and inequalities.

    It leaves out those that only say that axes of one name are equal, and those of the axes that are fixed.
    """
    ranges: dict[str, tuple[int, int]] = {}
    others: dict[str, None] = {}
    for size in assumptions.guards:
        symbols = set(symbols_of(size))
        if all(symbol in assumptions.fixed for symbol in symbols):
            continue
        # A single term only rises with its axis, or only falls.
        if len(symbols) == 1 and sum(bool(atoms) for atoms in terms_of(size)) == 1:
            (symbol,) = symbols
            low, high = _range(size, assumptions.value(symbol.size))
            known_low, known_high = ranges.get(symbol.name, (0, LARGEST))
            ranges[symbol.name] = max(low, known_low), min(high, known_high)
        elif text := _relation(size, is_equality=-size in assumptions.guards):
            others[text] = None
    return [*filter(None, (_range_in_words(name, *ends) for name, ends in ranges.items())), *others]


def _range(size: int, inside: int) -> tuple[int, int]:
    """The values of its one symbol for which the size is not negative, given one of them."""

    def holds(value: int) -> bool:
        return evaluated(size, lambda _: value) >= 0

    low = bisect_left(range(inside), True, key=holds)
    return low, inside + bisect_left(range(inside + 1, LARGEST + 1), True, key=lambda value: not holds(value))


def _range_in_words(name: str, low: int, high: int) -> str:
    if low == high:
        return f"{name} = {low}"
    if high == LARGEST:
        return f"{name} >= {low}" * bool(low)
    return f"{low} <= " * bool(low) + f"{name} <= {high}"


def _relation(size: int, is_equality: bool) -> str:
    """With its first term on the left, and no minus there. An equality is two guards, and both give one text."""
    rises = next(iter(terms_of(size).values())) > 0
    terms = terms_of(size if rises else -size)
    left = polynomial({atoms: times for atoms, times in terms.items() if atoms and times > 0})
    right = left - polynomial(terms)
    if str(left) == str(right):
        return ""
    return f"{left} {'=' if is_equality else '>=' if rises else '<='} {right}"
