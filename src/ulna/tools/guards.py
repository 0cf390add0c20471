"""Puts a variant's guards in words."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import groupby, islice

from ulna.core.sizes import LARGEST, Assumptions, Formulas, Symbol, equal
from ulna.core.sizes.size import polynomial, symbols_of, terms_of

_MOST_SCANNED, _MOST_RANGES = 4096, 3


def guards_in_words(assumptions: Assumptions, names: Mapping[Symbol, str]) -> list[str]:
    """The sizes that each axis may have, and then the equations and inequalities between axes.

    It leaves out the guards of axes that are fixed, and those that only say that axes of one name are equal.
    """
    by_axis: dict[Symbol, list[int]] = {}
    relations = []
    for size in (guards := _with_one_symbol_for_a_name(assumptions, names)):
        symbols = set(symbols_of(size))
        if symbols <= assumptions.fixed.keys():
            continue
        if len(symbols) == 1:
            by_axis.setdefault(symbols.pop(), []).append(size)
        else:
            relations.append(_relation(size, is_equality=-size in guards))
    axes = (_sizes_in_words(x, names[x], own, assumptions.value(x.size)) for x, own in by_axis.items())
    return list(dict.fromkeys([*filter(None, axes), *relations]))


def _with_one_symbol_for_a_name(assumptions: Assumptions, names: Mapping[Symbol, str]) -> dict[int, None]:
    merging, first = Assumptions(assumptions.sizes), dict[str, Symbol]()
    with merging.in_force():
        for symbol, name in names.items():
            equal(first.setdefault(name, symbol).size, symbol.size)
        return dict.fromkeys(map(merging.simplified, assumptions.guards))


def _sizes_in_words(symbol: Symbol, name: str, guards: Sequence[int], inside: int) -> str:
    """The values that pass guards on just this symbol, given one that does."""

    def passes(formulas: Formulas, value: int) -> bool:
        return min(formulas([value] * (symbol.number + 1)), default=0) >= 0

    # A single term only rises with its axis, or only falls. Others, such as a remainder, can come and go.
    steady = Formulas.of(x for x in guards if sum(map(bool, terms_of(x))) == 1)
    low = bisect_left(range(inside), True, key=lambda value: passes(steady, value))
    high = inside + bisect_left(range(inside + 1, LARGEST + 1), True, key=lambda x: not passes(steady, x))
    scanned, every = range(low, min(high + 1, low + _MOST_SCANNED)), Formulas.of(guards)
    runs = (list(values) for holds, values in groupby(scanned, lambda value: passes(every, value)) if holds)
    ranges = [(values[0], values[-1]) for values in islice(runs, _MOST_RANGES + 1)]
    if len(ranges) > 1:
        texts = [str(first) if first == last else f"{first}..{last}" for first, last in ranges[:_MOST_RANGES]]
        return f"{name} is {' or '.join(texts)}" + " and so on" * (len(ranges) > _MOST_RANGES)
    for first, last in ranges:
        low, high = first, high if last == scanned[-1] else last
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
    return f"{left} {'=' if is_equality else '>=' if rises else '<='} {left - polynomial(terms)}"
