"""What holds of a size in every run. None of it records a guard."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache

from ulna.core.sizes.size import OPERATIONS, Atom, Quotient, Size, Symbol
from ulna.core.types import LARGEST

# How many floors, minima and maxima a proof may open up.
_DEPTH = 4
_SAMPLES: tuple[Callable[[Symbol], int], ...] = (
    lambda symbol: 0,
    lambda symbol: 1,
    lambda symbol: 1009 * (symbol.number + 1),
    lambda symbol: 1000003 // (symbol.number + 1) ** 2,
)

Interval = tuple[int, int]


def known(low: int, high: int) -> bool:
    """Whether `low <= high` whatever the sizes are. False may also mean that it is too hard to prove."""
    return all(map(operator.le, _samples(low), _samples(high))) and _is_never_negative(high - low, _DEPTH)


def upper_bound(x: int) -> int:
    return _interval(x)[1]


def minimum(x: int, y: int) -> int:
    """Unlike `min`, it leaves the choice to each run."""
    return x if known(x, y) else y if known(y, x) else Atom("min", *sorted((x, y), key=_key)).size


def maximum(x: int, y: int) -> int:
    """Unlike `max`, it leaves the choice to each run."""
    return y if known(x, y) else x if known(y, x) else Atom("max", *sorted((x, y), key=_key)).size


@lru_cache(maxsize=1 << 14)
def _samples(x: int) -> tuple[int, ...]:
    """Its values in a few runs. They refute most false claims, far sooner than a proof gives up."""
    if not isinstance(x, Size):
        return (x,) * len(_SAMPLES)
    terms = (
        map(math.prod, zip(_samples(times), *map(_atom_samples, atoms), strict=True))
        for atoms, times in x.terms
    )
    return tuple(map(sum, zip(*terms, strict=True)))


@lru_cache(maxsize=1 << 14)
def _atom_samples(atom: Atom) -> tuple[int, ...]:
    if isinstance(atom, Symbol):
        return tuple(value(atom) for value in _SAMPLES)
    if isinstance(atom, Quotient):
        return _atom_samples(atom.floor)
    return tuple(map(OPERATIONS[atom.kind], *map(_samples, atom.args)))


def _key(x: int) -> str:
    return x.key if isinstance(x, Size) else str(x)


@lru_cache(maxsize=1 << 14)
def _is_never_negative(x: int, depth: int) -> bool:
    low, high = _interval(x)
    if low >= 0 or high < 0 or not depth or not isinstance(x, Size):
        return low >= 0
    for atoms, times in x.terms:
        for position, atom in enumerate(atoms):
            others = math.prod(own.size for own in atoms[:position] + atoms[position + 1 :])
            if atom.args and _interval(others)[0] >= 0:
                return _holds_without(
                    atom, x - times * others * atom.size, times * others, times > 0, depth - 1
                )
    return False


def _holds_without(atom: Atom, rest: int, factor: int, adds: bool, depth: int) -> bool:
    """Whether `rest + factor * atom` is never negative, by a bound on the atom from the side that matters."""
    low, high = _atom_interval(atom)
    if _is_never_negative(rest + factor * (low if adds else high), depth):
        return True
    if atom.kind != "floor":
        each = (_is_never_negative(rest + factor * arg, depth) for arg in atom.args)
        return any(each) if adds == (atom.kind == "max") else all(each)
    dividend, divisor = atom.args
    if isinstance(divisor, Size):
        is_smaller = not adds and _interval(dividend)[0] >= 0 <= _interval(divisor)[0]
        return is_smaller and _is_never_negative(rest + factor * dividend, depth)
    # The whole is an integer, so it is enough that it lies above -1.
    bound = dividend - (divisor - 1) * adds
    return _is_never_negative(rest * divisor + factor * bound + divisor - 1, depth)


@lru_cache(maxsize=1 << 14)
def _interval(x: int) -> Interval:
    if not isinstance(x, Size):
        return x, x
    lows, highs = 0, 0
    for atoms, times in x.terms:
        low = high = times
        for atom in atoms:
            corners = [edge * other for edge in (low, high) for other in _atom_interval(atom)]
            low, high = min(corners), max(corners)
        lows, highs = lows + low, highs + high
    return lows, highs


@lru_cache(maxsize=1 << 14)
def _atom_interval(atom: Atom) -> Interval:
    if isinstance(atom, Symbol):
        return 0, LARGEST
    if isinstance(atom, Quotient):
        return _atom_interval(atom.floor)
    (low, high), (other_low, other_high) = map(_interval, atom.args)
    if atom.kind != "floor":
        choose = min if atom.kind == "min" else max
        return choose(low, other_low), choose(high, other_high)
    if other_low == other_high:
        return low // other_low, high // other_low
    return (min(low, 0), max(high, 0)) if other_low >= 0 else (-max(-low, high), max(-low, high))
