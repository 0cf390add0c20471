"""How PyArmNN treats arguments and errors, which it owes to C++ and SWIG.

Each check takes a value and what to call it, and gives the value as C++ would keep it.
"""

import copy
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Real
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np

from ulna.armnn import enumerations
from ulna.core import Error

T = TypeVar("T")
Check = Callable[[Any, str], T]


@contextmanager
def runtime_errors() -> Iterator[None]:
    """Every fault that Arm NN finds reaches Python as a RuntimeError."""
    try:
        yield
    except Error as error:
        raise RuntimeError(str(error)) from error


def wrong_type(value: Any, what: str, wanted: str) -> TypeError:
    return TypeError(f"{what} is of type {type(value).__name__}; it needs to be {wanted}")


def _within(value: Any, what: str, low: int, high: int) -> int:
    if not isinstance(value, (int, np.integer)):
        raise wrong_type(value, what, "an integer")
    if not low <= int(value) <= high:
        raise OverflowError(f"{what} is {value}; it needs to be from {low} to {high}")
    return int(value)


def unsigned(value: Any, what: str) -> int:
    return _within(value, what, 0, 2**32 - 1)


def signed(value: Any, what: str) -> int:
    return _within(value, what, -(2**31), 2**31 - 1)


def real(value: Any, what: str) -> float:
    if not isinstance(value, Real):
        raise wrong_type(value, what, "a number")
    if float(np.finfo(np.float32).max) < abs(float(value)) < np.inf:
        raise OverflowError(f"{what} is {value}, which float32 cannot hold")
    return float(np.float32(float(value)))


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise wrong_type(value, what, "True or False")
    return bool(value)


def text(value: Any, what: str) -> str:
    """A path will do too."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, what, "a string")
    return os.fsdecode(value)


def instance(value: Any, what: str, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise wrong_type(value, what, f"of type {kind.__name__}")
    return value


def copy_of(kind: type[T]) -> Check[T]:
    return lambda value, what: copy.deepcopy(instance(value, what, kind))


def list_of(check: Check[T]) -> Check[list[T]]:
    def each(values: Any, what: str) -> list[T]:
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray):
            raise wrong_type(values, what, "a list")
        try:
            return [check(value, f"an item of {what}") for value in values]
        except OverflowError as error:
            raise TypeError(str(error)) from None

    return each


def pair(value: Any, what: str) -> tuple[int, int]:
    if len(numbers := list_of(unsigned)(value, what)) != 2:
        raise TypeError(f"{what} is {value}; it needs to be a pair")
    return numbers[0], numbers[1]


def sizes(value: Any, what: str) -> list[int]:
    """A tuple of anything that `int` takes."""
    if not isinstance(value, tuple):
        raise wrong_type(value, what, "a tuple")
    try:
        return [unsigned(int(size), f"an item of {what}") for size in value]
    except (TypeError, ValueError):
        raise TypeError(f"{what} is {value}; its items need to be numbers") from None


@cache
def members(enumeration: str) -> dict[int, str]:
    """The first name of each value."""
    found = ((*name.partition("_")[::2], value) for name, value in reversed(vars(enumerations).items()))
    return dict(sorted({value: member for own, member, value in found if own == enumeration}.items()))


def member(enumeration: str, value: int, what: str) -> str:
    if value not in members(enumeration):
        raise RuntimeError(f"{what} is {value}, which is no {enumeration}; there are {members(enumeration)}")
    return members(enumeration)[value]


def snake_case(field: str) -> str:
    """`m_PadLeft` is `pad_left`, and `m_vAxis` is `axis`."""
    return "_".join(re.findall("[A-Z][a-z0-9]*", field)).lower()


class Proxy:
    """An object that in PyArmNN stands for one in C++."""

    thisown = True
    """SWIG's record of whether Python frees that object. It has no effect here."""


class Borrowed(Proxy):
    """A class with no public constructor, whose instances come only from other objects' methods."""

    thisown = False

    def __init__(self, *_: object) -> None:
        raise AttributeError(f"{type(self).__name__} has no constructor; other objects give one")


def borrow(kind: type[T], **attributes: Any) -> T:
    made = object.__new__(kind)
    vars(made).update(attributes)
    return made


@dataclass
class Field(Generic[T]):
    """A struct's member. Assigning checks the value, and reading a list gives a copy of it."""

    check: Check[T]
    default: T
    enumeration: str = ""
    implied: T | None = None
    """What it counts as until it is assigned, where later releases changed the default."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, struct: object, owner: type | None = None) -> T:
        if struct is None:
            return self  # type: ignore[return-value]
        if isinstance(self.default, Proxy) and self.name not in vars(struct):
            vars(struct)[self.name] = copy.deepcopy(self.default)
        value: Any = vars(struct).get(self.name, self.default)
        return cast(T, list(value) if type(value) is list else value)

    def __set__(self, struct: object, value: T) -> None:
        vars(struct)[self.name] = self.check(value, f"{type(struct).__name__}.{self.name}")

    def option(self, struct: object) -> Any:
        """The field's value in the form that a layer's record stores."""
        value: Any = (
            self.__get__(struct) if self.implied is None else vars(struct).get(self.name, self.implied)
        )
        return member(self.enumeration, value, self.name) if self.enumeration else value


def choice(enumeration: str, default: int) -> Field[int]:
    return Field(signed, default, enumeration)


class Struct(Proxy):
    """Made with no arguments, or with the fields that it `takes`. Those after a "|" may be left out."""

    _takes: ClassVar[str]
    _fields: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls, takes: str = "") -> None:
        cls._takes = takes
        cls._fields = {name: field for name in dir(cls) if isinstance(field := getattr(cls, name), Field)}

    def __init__(self, *arguments: Any) -> None:
        required, _, optional = (part.split() for part in self._takes.partition("|"))
        if arguments and not len(required) <= len(arguments) <= len(required + optional):
            listed = ", ".join([*required, *(f"[{name}]" for name in optional)])
            forms = f"none, or ({listed})" if listed else "none"
            raise TypeError(f"{type(self).__name__} was given {len(arguments)} argument(s); it takes {forms}")
        for name, value in zip(required + optional, arguments, strict=False):
            setattr(self, name, value)

    def _options(self) -> SimpleNamespace:
        return SimpleNamespace(
            **{snake_case(name): field.option(self) for name, field in self._fields.items()}
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"
        )


class Descriptor(Struct):
    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in self._fields)
