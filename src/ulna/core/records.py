"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods from text for each frozen class, and a first load defines 170 such classes. Here
they are closures. That takes a fifteenth off a first load.
"""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields, is_dataclass
from functools import partial
from inspect import Parameter, Signature, signature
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
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would take long to make one up.
    # A dataclass has to be marked as frozen just if its bases are, whoever defines it.
    dataclass(init=False, repr=False, eq=False, frozen=is_dataclass(cls), kw_only=kw_only)(cls)
    cls.__dataclass_params__.frozen = True
    methods: dict[str, Any] = {"__setattr__": _set_once, "__delattr__": _refuse, "__repr__": _describe}
    methods |= {"__signature__": None} if "__init__" in vars(cls) else _initializer(cls)
    if eq:
        methods |= _comparisons(cls)
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _initializer(cls: Any) -> dict[str, Any]:
    given = [x for x in fields(cls) if x.init]
    positional, names = [x.name for x in given if not x.kw_only], {x.name for x in given}
    defaults = [(x.name, x.default) for x in fields(cls) if x.default is not MISSING]
    factories = [(x.name, x.default_factory) for x in fields(cls) if x.default_factory is not MISSING]
    count, finish = len(fields(cls)), getattr(cls, "__post_init__", None)

    def initialize(self: Any, /, *args: Any, **keywords: Any) -> None:
        values = self.__dict__
        values.update(zip(positional, args))  # noqa: B905  A keyword would double the time of this line.
        if keywords or not len(args) == len(values) == count:
            values.update(keywords)
            fits = len(values) == len(args) + len(keywords) and names.issuperset(keywords)
            for name, default in defaults:
                values.setdefault(name, default)
            for name, make in factories:
                if name not in values:
                    values[name] = make()
            if not fits or len(values) < count:
                _complain(cls, args, keywords)
        if finish:
            finish(self)

    return {"__init__": initialize, "__signature__": _Signature()}


class _Signature:
    """What `inspect` and `help` show of a class. It is worked out only if they ask."""

    def __get__(self, instance: object, cls: Any) -> Signature:
        def parameter(x: Field[Any]) -> Parameter:
            default = x.default if x.default_factory is MISSING else x.default_factory()
            kind = Parameter.KEYWORD_ONLY if x.kw_only else Parameter.POSITIONAL_OR_KEYWORD
            return Parameter(
                x.name, kind, default=Parameter.empty if default is MISSING else default, annotation=x.type
            )

        return Signature(sorted((parameter(x) for x in fields(cls) if x.init), key=attrgetter("kind")))


def _complain(cls: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
    try:
        signature(cls).bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{cls.__name__}(): {error}") from None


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
