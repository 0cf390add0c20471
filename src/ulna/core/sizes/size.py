"""The algebra of sizes. Each is a polynomial in one canonical form, so that equal formulas compare as equal."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ulna.core.types import OpenSize

_remembered = lru_cache(maxsize=1 << 14)


class Atom:
    """A factor of a term: a `Symbol`, or the floor of a quotient, the min or the max of two sizes."""

    def __init__(self, kind: str, *args: int) -> None:
        self.kind, self.args = kind, args
        self.key = f"{kind}({','.join(x.key if isinstance(x, Size) else str(x) for x in args)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        if self.kind != "floor":
            return f"{self.kind}({self.args[0]}, {self.args[1]})"
        return f"({' // '.join(f'({x})' if ' ' in str(x) else str(x) for x in self.args)})"

    @property
    def size(self) -> int:
        return Size((((self,), 1),))


class Symbol(Atom):
    """A size from 0 to `LARGEST` that each run gives anew. `number` is its place among those of the run."""

    def __init__(self, number: int, name: str, typical: int) -> None:
        self.kind, self.args, self.key = "symbol", (), f"#{number:04}:{typical}:{name!r}"
        self.number, self.name, self.typical = number, name, typical

    def __str__(self) -> str:
        return self.name


class Quotient(Atom):
    """A floor that is known to be exact. Its dividend can then be written as a multiple of it, so it is opaque."""

    def __init__(self, floor: Atom) -> None:
        self.kind, self.args, self.key, self.floor = "quotient", (), f"exact {floor.key}", floor

    def __str__(self) -> str:
        return str(self.floor)


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "floor": lambda x, y: x // y if y else 0,
    "min": min,
    "max": max,
}


class Judge(Protocol):
    """Answers what a size cannot answer by itself. See `Assumptions`."""

    def is_at_least(self, size: int, least: int) -> bool: ...
    def fix(self, size: int) -> int: ...
    def simplified(self, size: int) -> int: ...


judge: ContextVar[Judge] = ContextVar("judge")

if TYPE_CHECKING:
    # It does all that an integer does. If it were one in fact, C code would read its value with no guard.
    _Integer = int
else:
    _Integer = object


class Size(OpenSize, _Integer):
    """A polynomial that is not a constant. Arithmetic whose result is one gives a plain integer."""

    __slots__ = ("key", "terms")
    __array_priority__ = 1  # NumPy's scalars leave their arithmetic with a size to it.
    terms: tuple[tuple[Monomial, int], ...]
    key: str

    def __new__(cls, terms: tuple[tuple[Monomial, int], ...]) -> "Size":
        size = super().__new__(cls)
        size.terms = terms
        size.key = "+".join("*".join([str(times), *(x.key for x in atoms)]) for atoms, times in terms)
        return size

    def __getnewargs__(self) -> tuple[Any]:
        return (self.terms,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return _spelled(self)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __add__(self, other: Any) -> Any:
        return _apply(_add, operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _apply(_subtract, operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _apply(_subtract, operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return _apply(_multiply, operator.mul, self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Any:
        return _apply(_divide, operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _apply(_divide, operator.floordiv, other, self)

    def __mod__(self, other: Any) -> Any:
        return _apply(_remainder, operator.mod, self, other)

    def __rmod__(self, other: Any) -> Any:
        return _apply(_remainder, operator.mod, other, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> int:
        return self * -1

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __lshift__(self, bits: int) -> int:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> int:
        return self // (1 << bits)

    def __pow__(self, power: Any, modulus: Any = None) -> Any:
        return math.prod([self] * power) if isinstance(power, int) and power >= 0 else int(self) ** power

    def __ge__(self, other: Any) -> Any:
        return _is_ordered(other, self, 0)

    def __gt__(self, other: Any) -> Any:
        return _is_ordered(other, self, 1)

    def __le__(self, other: Any) -> Any:
        return _is_ordered(self, other, 0)

    def __lt__(self, other: Any) -> Any:
        return _is_ordered(self, other, 1)

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> int:
        return judge.get().fix(self)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(int(self), dtype)


def _by_value(name: str, reflected: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(size: Size, other: Any) -> Any:
        return function(
            *(int(x) if isinstance(x, Size) else x for x in (size, other)[:: -1 if reflected else 1])
        )

    return method


for _name in ("truediv", "and", "or"):
    setattr(Size, f"__{_name}__", _by_value(_name, reflected=False))
for _name in ("truediv", "and", "or", "pow", "lshift", "rshift"):
    setattr(Size, f"__r{_name}__", _by_value(_name, reflected=True))


_PLAIN = int, Size


@_remembered
def _spelled(size: Size) -> str:
    def term(atoms: Monomial, times: int) -> str:
        return " * ".join([*[str(abs(times))] * (abs(times) != 1 or not atoms), *map(str, atoms)])

    text = "".join(f" {'+-'[times < 0]} {term(atoms, times)}" for atoms, times in size.terms)
    return "-" * (text[1] == "-") + text[3:]


def _is_whole(x: object) -> bool:
    return isinstance(x, int | Size | Integral)


def _apply(whole: Callable[[int, int], int], otherwise: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """With a float or an array the result is no size, so it needs the value. A kernel's operand has its own way."""
    if type(x) in _PLAIN and type(y) in _PLAIN:
        return whole(x, y)
    if _is_whole(x) and _is_whole(y):
        return whole(as_size(x), as_size(y))
    if any(isinstance(own, float) or hasattr(own, "__array_interface__") for own in (x, y)):
        return otherwise(*(int(own) if isinstance(own, Size) else own for own in (x, y)))
    return NotImplemented


def _is_ordered(low: Any, high: Any, gap: int) -> Any:
    """Whether `low + gap <= high`."""
    if isinstance(low, float):
        return (
            low < 0 if math.isinf(low) else _is_ordered(math.floor(low) if gap else math.ceil(low), high, gap)
        )
    if isinstance(high, float):
        return _is_ordered(-high, -low, gap)
    if not (_is_whole(low) and _is_whole(high)):
        return _apply(operator.le, operator.le, low, high)
    excess = as_size(high) - as_size(low)
    return judge.get().is_at_least(excess, gap) if isinstance(excess, Size) else excess >= gap


def as_size(x: Any) -> int:
    """A size as it is, or any other whole number as Python's own."""
    return x if isinstance(x, Size) else operator.index(x)


def terms_of(x: int) -> Terms:
    return dict(x.terms) if isinstance(x, Size) else {(): x} if x else {}


def _order(atoms: Monomial) -> tuple[int, list[str]]:
    """Highest degree first. Multiplying keeps this order, which division relies on."""
    return -len(atoms), [x.key for x in atoms]


def polynomial(terms: Terms) -> int:
    kept = sorted((term for term in terms.items() if term[1]), key=lambda term: _order(term[0]))
    return Size(tuple(kept)) if kept and kept[0][0] else terms.get((), 0)


@_remembered
def _add(x: int, y: int) -> int:
    terms = terms_of(x)
    for atoms, times in terms_of(y).items():
        terms[atoms] = terms.get(atoms, 0) + times
    return polynomial(terms)


@_remembered
def _subtract(x: int, y: int) -> int:
    return _add(x, -y)


@_remembered
def _multiply(x: int, y: int) -> int:
    terms: Terms = {}
    for left, times in terms_of(x).items():
        for right, other in terms_of(y).items():
            atoms = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[atoms] = terms.get(atoms, 0) + times * other
    return polynomial(terms)


def _divide(x: int, y: int) -> int:
    """It rounds down. A divisor that is a size may be 0 in some run, and the result then has no meaning."""
    return simplified(_floor(x, y))


def simplified(x: int) -> int:
    """With the equalities that the compile has learned."""
    return own.simplified(x) if isinstance(x, Size) and (own := judge.get(None)) else x


def _remainder(x: int, y: int) -> int:
    return x - y * _divide(x, y)


@_remembered
def _floor(x: int, y: int) -> int:
    if isinstance(y, Size):
        return exact if (exact := _exact_quotient(x, y)) is not None else Atom("floor", x, y).size
    if not isinstance(x, Size):
        return x // y
    if y < 0:
        return _floor(-x, -y)
    whole = {atoms: times // y for atoms, times in x.terms if not (atoms and times % y)}
    rest = x - polynomial(whole) * y
    return polynomial(whole) + (_proper_floor(rest, y) if isinstance(rest, Size) else 0)


def _proper_floor(x: Size, y: int) -> int:
    """Where `y` divides no term, and the constant is below it."""
    if x.terms[0][1] < 0:
        return -_floor(y - 1 - x, y)
    if (shared := math.gcd(y, *(times for atoms, times in x.terms if atoms))) > 1:
        return _floor(polynomial({atoms: times // shared for atoms, times in x.terms}), y // shared)
    for atoms, times in x.terms:
        # One floor within another is a single one, so strided layers in a row give a short formula.
        if times == len(atoms) == 1 and atoms[0].kind == "floor" and not isinstance(atoms[0].args[1], Size):
            inner, divisor = atoms[0].args
            return _floor(inner + (x - atoms[0].size) * divisor, divisor * y)
    return Atom("floor", x, y).size


def _exact_quotient(x: int, y: Size) -> int | None:
    """Long division of polynomials. None if anything is left over."""
    quotient, (divisor, scale) = 0, y.terms[0]
    while isinstance(x, Size):
        atoms, times = list(x.terms[0][0]), x.terms[0][1]
        if times % scale or any(atoms.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        for atom in divisor:
            atoms.remove(atom)
        step = polynomial({tuple(atoms): times // scale})
        quotient, x = quotient + step, x - step * y
    return None if x else quotient


def atoms_of(x: int) -> Iterator[Atom]:
    """With those that lie within others."""
    for atoms, _ in x.terms if isinstance(x, Size) else ():
        for atom in atoms:
            yield atom
            for arg in atom.args:
                yield from atoms_of(arg)


def symbols_of(x: int) -> Iterator[Symbol]:
    for atom in atoms_of(x):
        if isinstance(atom, Symbol):
            yield atom
        elif isinstance(atom, Quotient):
            yield from symbols_of(atom.floor.size)


def evaluated(x: int, value: Callable[[Symbol], int]) -> int:
    def of(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return value(atom)
        if isinstance(atom, Quotient):
            return of(atom.floor)
        return OPERATIONS[atom.kind](*(evaluated(arg, value) for arg in atom.args))

    return sum(times * math.prod(map(of, atoms)) for atoms, times in x.terms) if isinstance(x, Size) else x


def value_of(x: int, sizes: Sequence[int]) -> int:
    """In a run whose symbols have those values. For many formulas at each run, `Formulas` is quicker."""
    return evaluated(x, lambda symbol: sizes[symbol.number])


def hint(x: int) -> int:
    """A typical value. It is the same whatever sizes the model has been run at, and so are the choices made by it."""
    return _hint(x) if isinstance(x, Size) else x


@_remembered
def _hint(x: Size) -> int:
    return max(evaluated(x, lambda symbol: symbol.typical), 1)


def hints(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def is_open(*sizes: object) -> bool:
    """Whether any of them is known only at run time."""
    return any(isinstance(x, Size) for x in sizes)


def as_inequality(size: int) -> str:
    """That the size is not negative, with no minus sign, as in "batch <= 1"."""
    terms = terms_of(size)
    more, less = (polynomial({x: sign * n for x, n in terms.items() if sign * n > 0}) for sign in (1, -1))
    return f"{more} >= {less}" if isinstance(more, Size) else f"{less} <= {more}"
