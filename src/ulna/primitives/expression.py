"""What one element of a tensor is, as a formula in its indices.

Expressions are immutable and shared: two that are built alike are one object. Beside `Operand`'s
arithmetic there are these operations:

    axis        an index that runs over an extent
    size        an open size, which is the same throughout a run
    load        an element of a graph's value, with an index for each axis
    reduce      the sum, product, max or min of an expression along an axis
    total       the same along a whole row, in `Rows`
    function    its first argument, which is known to be a named function of its second
    checked     an index that came from data
    quantize    a float rounded, offset by its second argument, and saturated to a small integer
    dot         the sum of four products, of the bytes of two int32. The first has only bytes from 0 to 127.
                It is only the term of a sum in a `Scan`
    sums        what a product has summed, in that product's epilogue
    zip         a whole epilogue on `opencl`, in which the last axis counts the product's columns. Each column gives one
                element for each argument, side by side
    deal        the same, with one argument. The columns are a number of equal parts, whose elements are stored in turn
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any, Literal, Self, cast
from weakref import WeakValueDictionary

from ulna.core import Shape
from ulna.core.sizes import Size
from ulna.graph import Value
from ulna.loops import BOOL, F32, I32, INDEX, Number, Operand, Type
from ulna.loops.mathematics import ROUNDER


class Expression(Operand):
    __slots__ = ("__weakref__", "_parts", "args", "axes", "data", "op", "type")
    args: tuple["Expression", ...]
    axes: frozenset["Expression"]
    """The axes that it depends on, apart from those that it reduces."""
    _parts: "list[Expression] | None"
    """What `walk` gives before this itself, once it has been asked."""

    def literal(self, number: Number, type: Type) -> Self:
        return cast(Self, literal(number, type))

    def emit(self, op: str, args: Sequence[Self], type: Type, data: Any = None) -> Self:
        if op == "cast" and type == F32 and (steps := _rounded_steps(args[0])) is not None:
            return cast(Self, steps)
        return cast(Self, _make(op, tuple(args), type, data))

    def __repr__(self) -> str:
        return (
            f"{self.op}({', '.join(map(repr, self.args if self.data is None else (self.data, *self.args)))})"
        )

    @property
    def extent(self) -> int:
        """Of an axis. One of extent 1 is the literal 0."""
        return 1 if self.op == "literal" else self.data[1]

    def known_as(self, function: str, x: Self) -> Self:
        return self.emit("function", (self, x), self.type, function) if self.type == F32 else self

    def checked(self, extent: int) -> "Expression":
        """This integer as an index. Outside 0 to `extent`, it gives 0 and the run ends in an `InputError`.

        An empty axis has no element 0, so the caller must rule out that an open one is empty while this is read.
        """
        return _make("checked", (self,), INDEX, extent)

    def quantize(self, type: Type, zero_point: int, low: int, high: int, tame: bool = False) -> "Expression":
        """As `Quantization.round`, within stored bounds. A `tame` float is known to fit an int32."""
        return _make("quantize", (self, literal(zero_point, I32)), type, (low, high, tame))

    def walk(self) -> Iterator["Expression"]:
        """Each distinct part once, after its own parts."""
        if self._parts is None:
            self._parts = list(self._search())[:-1]
        return chain(self._parts, (self,))

    def _search(self) -> Iterator["Expression"]:
        seen, pending = {self}, [(self, iter(self.args))]
        while pending:
            args = pending[-1][1]
            if (arg := next(args, None)) is None:
                yield pending.pop()[0]
            elif arg not in seen:
                seen.add(arg)
                pending.append((arg, iter(arg.args)))

    def find(self, op: str) -> list["Expression"]:
        return [part for part in self.walk() if part.op == op]

    def rewrite(self, rule: Callable[["Expression"], "Expression | None"]) -> "Expression":
        """Rebuilds from the leaves up, with whatever `rule` gives in place of a part."""
        new: dict[Expression, Expression] = {}
        for part in self.walk():
            args = tuple(map(new.__getitem__, part.args))
            rebuilt = part if args == part.args else _rebuild(part, args)
            replacement = rule(rebuilt)
            new[part] = rebuilt if replacement is None else replacement
        return new[self]

    def substitute(self, replacements: Mapping["Expression", "Expression"]) -> "Expression":
        """Replaces leaves, such as axes."""
        return self.rewrite(lambda part: None if part.args else replacements.get(part))

    def at(self, shape: Shape, indices: Sequence["Expression"]) -> "Expression":
        """The element at `indices`, of a tensor of that shape that this expression defines."""
        pairs = zip(axes_of(shape), indices, strict=True)
        return self.substitute({axis: index for axis, index in pairs if axis.op == "axis"})

    def linear(self) -> tuple[dict["Expression", int], int]:
        """This index as a sum of multiples of other expressions, and a constant. Either number may be an open size."""
        if self.op in ("literal", "size"):
            return {}, self.data
        if self.op == "multiply":
            (terms, constant), (others, other) = (arg.linear() for arg in self.args)
            if not (terms and others):
                terms, factor = (terms, other) if terms else (others, constant)
                return {term: times * factor for term, times in terms.items()}, constant * other
        if self.op not in ("add", "subtract"):
            return {self: 1}, 0
        (terms, constant), (others, other) = (arg.linear() for arg in self.args)
        sign = 1 if self.op == "add" else -1
        for term, times in others.items():
            terms[term] = terms.get(term, 0) + sign * times
        return {term: times for term, times in terms.items() if times != 0}, constant + sign * other


Axis = Expression

_shared: WeakValueDictionary[Hashable, Expression] = WeakValueDictionary()
_serials = count()


def _make(op: str, args: tuple[Expression, ...], type: Type, data: Any = None) -> Expression:
    key = op, args, type, repr(data) if op == "literal" else data
    if (made := _shared.get(key)) is None:
        made = Expression()
        made.op, made.args, made.type, made.data, made._parts = op, args, type, data, None
        made.axes = frozenset([made] if op == "axis" else []).union(*(arg.axes for arg in args))
        if op == "reduce":
            made.axes -= {args[0]}
        _shared[key] = made
    return made


def _rebuild(part: Expression, args: tuple[Expression, ...]) -> Expression:
    """With new arguments, simplifying as the operators do."""
    if part.op == "select":
        return args[0].select(*args[1:])
    if part.op == "cast":
        return args[0].cast(part.type)
    if part.data is None and len(args) == 2 and part.op != "zip":
        return args[0].apply(part.op, args[1], type=part.type)
    return part.emit(part.op, args, part.type, part.data)


def _rounded_steps(x: Expression) -> Expression | None:
    """Where fusion dequantizes what was just quantized, the rounding can stay in float32."""
    zero_point = 0
    if x.op == "subtract" and x.args[1].known is not None:
        x, zero_point = x.args[0], x.args[1].known
    if x.op != "cast" or x.type != I32 or x.args[0].op != "quantize":
        return None
    (steps, own_zero_point), (low, high, _) = x.args[0].args, x.args[0].data
    if own_zero_point.known != zero_point:
        return None
    # Unlike `round`, this gives no negative zero, which an integer could not have held.
    return saturate(steps, low - zero_point, high - zero_point) + ROUNDER - ROUNDER


def saturate(x: Any, low: float, high: float) -> Any:
    """Clamps an operand, with NaN as `low`."""
    x = (x > low).select(x, low)
    return (x < high).select(x, high)


def literal(number: Number, type: Type) -> Expression:
    if isinstance(number, Size):
        return _make("size", (), INDEX, number).cast(type)
    return _make("literal", (), type, type.hold(number))


def axis(name: Hashable, extent: int) -> Axis:
    return literal(0, INDEX) if extent == 1 else _make("axis", (), INDEX, (name, extent))


def axes_of(shape: Shape) -> tuple[Axis, ...]:
    """The indices of the element that an expression for a tensor of that shape defines."""
    return tuple(map(axis, count(), shape))


def reshaped_index(at: Sequence[Expression], old: Shape, new: Shape) -> tuple[Expression, ...]:
    """Where the element at `at` in the old shape lies in the new. Axes that both have need no arithmetic."""
    if old and new and old[-1] == new[-1]:
        return *reshaped_index(at[:-1], old[:-1], new[:-1]), at[-1]
    if old and new and old[0] == new[0]:
        return at[0], *reshaped_index(at[1:], old[1:], new[1:])
    flat = literal(0, INDEX)
    for index, size in zip(at, old, strict=True):
        flat = flat * size + index
    quotients = (flat // math.prod(new[axis + 1 :]) for axis in range(len(new)))
    return tuple(x % size if axis else x for axis, (x, size) in enumerate(zip(quotients, new, strict=True)))


def sums(type: Type) -> Expression:
    return _make("sums", (), type)


def zip_of(parts: Sequence[Expression]) -> Expression:
    return _make("zip", tuple(parts), parts[0].type)


def deal(value: Expression, parts: int) -> Expression:
    return _make("deal", (value,), value.type, parts)


def total(function: str, term: Expression) -> Expression:
    return _make("total", (term,), term.type, function)


def load(value: Value, indices: Sequence[Expression | int]) -> Expression:
    """A stored element. The indices must be within the shape: see `Expression.checked`."""
    assert len(indices) == value.rank, f"{len(indices)} indices for {value}"
    type = Type.of(value.dtype)
    if value.info.is_empty:
        return literal(0, type)
    if value.constant is not None and value.info.size == 1:
        return literal(value.constant.item(), type)
    args = tuple(x.cast(INDEX) if isinstance(x, Expression) else literal(x, INDEX) for x in indices)
    return _make("load", args, type, value)


def element(value: Value, indices: Sequence[Expression]) -> Expression:
    """As `load`, broadcasting the value as NumPy does."""
    own = zip(indices[len(indices) - value.rank :], value.shape, strict=True)
    return load(value, [0 if size == 1 else index for index, size in own])


def identity(function: str, type: Type) -> Number:
    """What a reduction starts from."""
    low, high = (-math.inf, math.inf) if type.is_float else (0, 1) if type == BOOL else type.limits
    return {"sum": 0, "product": 1, "max": low, "min": high}[function]


def reduction(
    function: Literal["sum", "product", "max", "min"], extents: Sequence[int], term: Callable[..., Expression]
) -> Expression:
    """Combines `term(*indices)` over those extents, in an order that the backend chooses."""
    return reductions(function, extents, lambda *indices: [term(*indices)])[0]


def reductions(
    function: str, extents: Sequence[int], terms: Callable[..., list[Expression]]
) -> list[Expression]:
    """Several reductions along the same axes, which a kernel may do in one loop."""
    axes = [axis(f"r{next(_serials)}", extent) for extent in extents]
    results = terms(*axes)
    if 0 in extents:
        return [literal(identity(function, x.type), x.type) for x in results]
    for inner in reversed(axes):
        results = [
            _make("reduce", (inner, x), x.type, function) if inner.op == "axis" else x for x in results
        ]
    return results
