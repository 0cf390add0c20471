"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods from text for each frozen class, and a first load defines 170 such classes. Here it
compiles only `__init__`, and the others are closures. That takes a twentieth off a first load.
"""

from collections.abc import Callable, Sequence
from dataclasses import FrozenInstanceError, dataclass, field, fields, is_dataclass
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_T = TypeVar("_T")


@overload
def frozen(cls: type[_T], /) -> type[_T]: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[_T]], type[_T]]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """As `@dataclass(frozen=True)`. A method that the class defines for itself is kept."""
    if cls is None:
        return partial(frozen, eq=eq, kw_only=kw_only)
    # A dataclass has to be marked as frozen just if its bases are, whoever defines it.
    options = {"init": "__init__" not in vars(cls), "frozen": is_dataclass(cls), "kw_only": kw_only}
    dataclass(repr=False, eq=False, **options)(cls).__dataclass_params__.frozen = True
    methods = {"__setattr__": _set_once, "__delattr__": _refuse, "__repr__": _describe}
    if eq:
        methods |= _comparisons(cls)
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _set_once(self: Any, name: str, value: object) -> None:
    if name in (values := self.__dict__) or name not in self.__dataclass_fields__:
        _refuse(self, name)
    values[name] = value


def _refuse(self: Any, name: str) -> None:
    raise FrozenInstanceError(f"a {type(self).__name__} is frozen, so its {name!r} cannot be changed")


def _describe(self: Any) -> str:
    shown = (f"{x.name}={getattr(self, x.name)!r}" for x in fields(self) if x.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _comparisons(cls: Any) -> dict[str, Any]:
    compared = _values([x.name for x in fields(cls) if x.compare])
    hashed = _values([x.name for x in fields(cls) if (x.compare if x.hash is None else x.hash)])

    def equals(self: Any, other: Any) -> Any:
        return compared(self) == compared(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": equals, "__hash__": lambda self: hash(hashed(self))}


def _values(names: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names) if len(names) > 1 else lambda x: tuple([getattr(x, name) for name in names])
