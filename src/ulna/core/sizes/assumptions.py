"""What one compile assumes of the sizes. Its plan serves every run of which the same is true."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ulna.core.sizes.bounds import known, maximum, minimum
from ulna.core.sizes.size import (
    Atom,
    Quotient,
    Size,
    Symbol,
    atoms_of,
    evaluated,
    judge,
    polynomial,
    symbols_of,
)

_REBUILD: dict[str, Callable[[int, int], int]] = {
    "floor": lambda x, y: x // y if y != 0 else 0,
    "min": minimum,
    "max": maximum,
}


class Fixing(BaseException):
    """Some code needs the value of a size, so the compile starts over with it fixed. No handler of errors takes it."""


class Assumptions:
    """`sizes` has each symbol's value in the run that the compile is for.

    With None it compiles ahead of any run, for typical sizes, and takes the model's word that its sizes agree.
    """

    def __init__(self, sizes: Sequence[int] | None) -> None:
        self.sizes = sizes
        self.guards: dict[int, str] = {}
        """Sizes that must not be negative, each with the line that asked."""
        self.limited: dict[tuple[str, str], dict[int, None]] = {}
        """The sizes that each run must hold to a limit, by the limit's name and the words for what they count."""
        self.fixed: dict[Symbol, str] = {}
        """The symbols that some code could not leave open, each with the reason."""
        self.activity: object = ""
        """What the compile is working on, for those reasons."""
        self._rules: dict[Atom, int] = {}
        self._simplified: dict[int, int] = {}
        self._bounds: list[int] = []
        self._answers: dict[int, bool] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = judge.set(self)
        try:
            yield
        finally:
            judge.reset(token)

    @property
    def revision(self) -> int:
        """It grows with each equality that is learned. Formulas from before are right, but are not canonical."""
        return len(self._rules)

    def value(self, size: int) -> int:
        sizes = self.sizes
        return evaluated(size, lambda x: x.typical if sizes is None else sizes[x.number])

    def is_at_least(self, size: int, least: int) -> bool:
        excess = self.simplified(size) - least
        if (holds := self._answers.get(excess)) is None:
            self._answers[excess] = holds = self.value(excess) >= 0
            self._bound(excess if holds else -1 - excess)
        return holds

    def is_zero(self, size: int, expected: bool = False) -> bool:
        size = self.simplified(size)
        if not isinstance(size, Size):
            return size == 0
        possible = not (known(1, size) or known(size, -1))
        if not (self.value(size) == 0 or (self.sizes is None and expected and possible)):
            self._bound(size - 1 if self.value(size) > 0 else -1 - size)
            return False
        self._guard(size)
        self._guard(-size)
        self._learn(size)
        return True

    def fix(self, size: int) -> int:
        """Its value, if that is the same for all the runs that the plan will serve. If not, it makes it so."""
        if isinstance(size := self.simplified(size), Size):
            self.specialize([size], f"{self.activity or 'the compiler'} needs its value ({_caller()})")
            raise Fixing
        return size

    def specialize(self, sizes: Iterable[int], reason: str) -> None:
        """Fixes the symbols of those sizes at this run's values."""
        for symbol in dict.fromkeys(x for size in sizes for x in symbols_of(self.simplified(size))):
            value = self.value(symbol.size)
            self.fixed.setdefault(symbol, reason)
            self._guard(symbol.size - value)
            self._guard(value - symbol.size)
            self._add_rule(symbol, value)

    def simplified(self, size: int) -> int:
        """In terms of the atoms that no equality has replaced."""
        if not self._rules or not isinstance(size, Size):
            return size
        if size not in self._simplified:
            self._simplified[size] = sum(
                times * math.prod(map(self._replaced, atoms)) for atoms, times in size.terms
            )
        return self._simplified[size]

    def _replaced(self, atom: Atom) -> int:
        if atom in self._rules:
            return self.simplified(self._rules[atom])
        if isinstance(atom, Quotient) and all(x in self.fixed for x in symbols_of(atom.size)):
            return self.value(atom.size)
        args = tuple(map(self.simplified, atom.args))
        return atom.size if args == atom.args else _REBUILD[atom.kind](*args)

    def _bound(self, size: int) -> None:
        """Guards an inequality, unless an earlier one implies it."""
        if not known(0, size) and not any(known(earlier, size) for earlier in self._bounds):
            self._bounds.append(size)
            self._guard(size)

    def _guard(self, size: int) -> None:
        if not known(0, size):
            self.guards.setdefault(size, _caller())

    def _add_rule(self, atom: Atom, size: int) -> None:
        self._rules[atom] = size
        self._simplified.clear()
        self._answers.clear()

    def _learn(self, zero: Size) -> None:
        """Solves for one atom, if that can be done, so that both sides of the equality become one formula."""
        shared = math.gcd(*(times for _, times in zero.terms))
        terms = {atoms: times // shared for atoms, times in zero.terms}
        solutions = [
            (atoms[0], atoms[0].size - times * polynomial(terms))
            for atoms, times in terms.items()
            if len(atoms) == abs(times) == 1
        ]
        if free := [(atom, size) for atom, size in solutions if atom not in atoms_of(size)]:
            self._add_rule(*max(free, key=lambda rule: (known(0, rule[1]), _is_symbol(rule[0]), rule[0].key)))
            return
        for atom, size in solutions:
            floors = [x for x in atoms_of(size) if x.kind == "floor" and atom in atoms_of(x.size)]
            # An atom that also stands outside the floor, as in a = a * b + a // 4, would be defined by itself.
            if len(floors) == 1 and [*atoms_of(size)].count(atom) == [*atoms_of(floors[0].size)].count(atom):
                self._add_rule(floors[0], Quotient(floors[0]).size)
                self._add_rule(atom, self.simplified(size))
                return


def _is_symbol(atom: Atom) -> bool:
    return isinstance(atom, Symbol)


def _caller() -> str:
    """The innermost line outside this package."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        name = frame.f_globals.get("__name__", "")
        if name.startswith("ulna.") and not name.startswith(__package__ or ""):
            return f"{name}, line {frame.f_lineno}"
    return "a caller, line 0"


def current_assumptions() -> Assumptions:
    """Those of the compile that is under way. Sizes exist only within one."""
    assumptions = judge.get()
    assert isinstance(assumptions, Assumptions)
    return assumptions


def is_compiling() -> bool:
    """Whether a model is being imported for a run, and not just to be looked at or saved."""
    return judge.get(None) is not None


def equal(x: int, y: int) -> bool:
    """Whether they are equal in this run, with a guard."""
    return x == y or (isinstance(x - y, Size) and current_assumptions().is_zero(x - y))


def is_nothing(size: int) -> bool:
    """As `equal` to 0. If so, the compile starts over until the size is the integer 0, and its tensors are empty."""
    return equal(size, 0) and int(size) == 0


def working_on(subject: object) -> None:
    """Names a layer, in case what follows fixes a size."""
    assumptions = judge.get(None)
    if isinstance(assumptions, Assumptions):
        assumptions.activity = subject


def agree(x: int, *others: int) -> bool:
    """As `equal`, for a check that every valid run passes. A compile ahead of any run can then assume it."""
    return all(
        x == y or (isinstance(x - y, Size) and current_assumptions().is_zero(x - y, True)) for y in others
    )


def shapes_agree(x: Sequence[int], y: Sequence[int]) -> bool:
    return len(x) == len(y) and all(map(agree, x, y))
