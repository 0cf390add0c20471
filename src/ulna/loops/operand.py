"""Arithmetic on things that stand for numbers computed later."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, cast

from ulna.loops.types import BOOL, F16, F32, F64, I32, INDEX, Type

Number = int | float

_FOLDS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "remainder": operator.mod,
    "min": min,
    "max": max,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
}


class Operand:
    """Operators build operations instead of doing them. Both sides have one type; a number takes the other's.

    Each float operation rounds as IEEE 754 says, and none is reordered or fused, except `multiply_add`.
    """

    # It has no `ABC` for a base, which would slow `isinstance` at every instruction of every kernel.
    __slots__ = ()
    op: str
    args: tuple[Any, ...]
    type: Type
    data: Any

    @abstractmethod
    def literal(self, number: Number, type: Type) -> Self: ...

    @abstractmethod
    def emit(self, op: str, args: Sequence[Self], type: Type, data: Any = None) -> Self: ...

    def __bool__(self) -> NoReturn:
        raise TypeError("this value is known only when the kernel runs; use select, or Kernel.when")

    @property
    def known(self) -> Any:
        """The number, if this is a literal, else None."""
        return self.data if self.op == "literal" else None

    def like(self, other: Self | Number) -> Self:
        if not isinstance(other, Operand):
            return self.literal(other, self.type)
        assert other.type == self.type, f"{self.type} meets {other.type}"
        return other

    def apply(self, op: str, *others: Self | Number, type: Type | None = None) -> Self:
        args = (self, *map(self.like, others))
        if self.type in (INDEX, BOOL) and (simpler := _simplify(op, type or self.type, *args)) is not None:
            return cast(Self, simpler)
        return self.emit(op, args, type or self.type)

    def __add__(self, other: Self | Number) -> Self:
        return self.apply("add", other)

    __radd__ = __add__

    def __sub__(self, other: Self | Number) -> Self:
        return self.apply("subtract", other)

    def __rsub__(self, other: Number) -> Self:
        return self.like(other) - self

    def __mul__(self, other: Self | Number) -> Self:
        return self.apply("multiply", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Self | Number) -> Self:
        return self.apply("divide", other)

    def __rtruediv__(self, other: Number) -> Self:
        return self.like(other) / self

    def __floordiv__(self, other: Self | Number) -> Self:
        """Integer division, which truncates. The divisor must not be zero."""
        return self.apply("divide", other)

    def __rfloordiv__(self, other: int) -> Self:
        return self.like(other) // self

    def __mod__(self, other: Self | Number) -> Self:
        return self.apply("remainder", other)

    def __neg__(self) -> Self:
        return self.apply("negate") if self.type.is_float else 0 - self

    def __abs__(self) -> Self:
        return self.apply("abs") if self.type.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Self | Number) -> Self:
        return self.apply("and", other)

    def __or__(self, other: Self | Number) -> Self:
        return self.apply("or", other)

    def __xor__(self, other: Self | Number) -> Self:
        return self.apply("xor", other)

    def __invert__(self) -> Self:
        return self ^ -1

    def __lshift__(self, bits: Self | int) -> Self:
        return self.apply("shift_left", bits)

    def __rshift__(self, bits: Self | int) -> Self:
        return self.apply("shift_right", bits)

    def __lt__(self, other: Self | Number) -> Self:
        return self.apply("less", other, type=BOOL)

    def __le__(self, other: Self | Number) -> Self:
        return self.apply("less_equal", other, type=BOOL)

    def __gt__(self, other: Self | Number) -> Self:
        return self.like(other) < self

    def __ge__(self, other: Self | Number) -> Self:
        return self.like(other) <= self

    def equal(self, other: Self | Number) -> Self:
        return self.apply("equal", other, type=BOOL)

    def not_equal(self, other: Self | Number) -> Self:
        return self.apply("not_equal", other, type=BOOL)

    def is_nan(self) -> Self:
        return self.not_equal(self)

    def select(self, then: Self | Number, otherwise: Self | Number) -> Self:
        """Chooses by this bool. Both sides are computed, and at least one is not a plain number."""
        typed = cast(Self, then if isinstance(then, Operand) else otherwise)
        then, otherwise = typed.like(then), typed.like(otherwise)
        if self.known is not None:
            return then if self.known else otherwise
        return self.emit("select", (self, then, otherwise), typed.type)

    def maximum(self, other: Self | Number) -> Self:
        """NaN on either side gives NaN."""
        other = self.like(other)
        return self._prefer(self < other, other) if self.type.is_float else self.apply("max", other)

    def minimum(self, other: Self | Number) -> Self:
        other = self.like(other)
        return self._prefer(other < self, other) if self.type.is_float else self.apply("min", other)

    def _prefer(self, better: Self, other: Self) -> Self:
        # Against a literal, this pattern is one instruction on x86.
        chosen = better.select(other, self)
        ordinary = other.known is not None and other.known == other.known
        return chosen if ordinary else other.is_nan().select(other, chosen)

    def clamp(self, low: Self | Number, high: Self | Number) -> Self:
        return self.maximum(low).minimum(high)

    def multiply_add(self, factor: Self | Number, addend: Self | Number) -> Self:
        """self * factor + addend. Floats round once where the device can, and twice elsewhere."""
        return self.apply("multiply_add", factor, addend) if self.type.is_float else self * factor + addend

    def known_as(self, function: str, x: Self) -> Self:
        """This value, with a note that it is that function of `x`, for a device that has a quicker way to it."""
        return self

    def sqrt(self) -> Self:
        return self.apply("sqrt")

    def floor(self) -> Self:
        return self.apply("floor")

    def ceil(self) -> Self:
        return self.apply("ceil")

    def round(self) -> Self:
        """To the nearest whole float, with ties to even."""
        return self.apply("round")

    def round_to_integer(self) -> Self:
        """As `round`, giving int32. The result must fit."""
        return self.apply("round_to_integer", type=I32)

    def add_saturating(self, other: Self | Number) -> Self:
        return self.apply("add_saturating", other)

    def cast(self, type: Type) -> Self:
        """As in C: integers wrap, and a float truncates to an integer that it must fit."""
        if type == self.type:
            return self
        if self.known is not None and (type.is_float or not self.type.is_float):
            return self.literal(self.known, type)
        if (self.type, type) == (F64, F16):
            return self._rounded_to_odd().cast(F16)
        return self.not_equal(0) if type == BOOL else self.emit("cast", (self,), type)

    def _rounded_to_odd(self) -> Self:
        """float64 as the float32 neighbor whose last bit is set, unless it is exact, so it can be rounded again.

        Few devices have an instruction that goes straight to float16.
        """
        nearest = self.cast(F32)
        size, rounded = self.apply("abs"), nearest.cast(F64).apply("abs")
        truncated = nearest.reinterpret(I32) - (rounded > size).cast(I32)
        return (truncated | rounded.not_equal(size).cast(I32)).reinterpret(F32)

    def narrow(self, type: Type) -> Self:
        """To a smaller integer type, saturating."""
        return self.clamp(*type.limits).cast(type)

    def reinterpret(self, type: Type) -> Self:
        """The same bits as another type."""
        return self if type == self.type else self.emit("reinterpret", (self,), type)


def _simplify(op: str, type: Type, x: Operand, y: Operand) -> Operand | None:
    """Keeps addresses in the form `variable + constant`, so that unrolled accesses share their arithmetic."""
    left, right = x.known, y.known
    if left is not None and right is not None and op in _FOLDS:
        return x.literal(_FOLDS[op](left, right), type)
    if left is not None and op in ("add", "multiply", "and", "or"):
        return x.like(y).apply(op, x)
    if x.type == BOOL:
        return None if right is None or op not in ("and", "or") else x if right == (op == "and") else y
    if (op, right) in (("add", 0), ("multiply", 1), ("divide", 1)):
        return x
    if (op, right) in (("multiply", 0), ("remainder", 1)):
        return x.like(0)
    if op == "subtract" and right is not None:
        return x + -right
    if op == "add" and y.op == "add" and y.args[1].known is not None:
        return x + y.args[0] + y.args[1]
    if x.op == "add" and (constant := x.args[1].known) is not None:
        if op == "add":
            return x.args[0] + y + constant if right is None else x.args[0] + (right + constant)
        if op == "multiply" and right is not None:
            return x.args[0] * y + constant * right
    return None
