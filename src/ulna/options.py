"""The options of `ulna.load`, checked once."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import field, fields
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ulna.core import InputError, Rounding, Shape, frozen
from ulna.core.pool import MemoryPool
from ulna.core.resources import usable_cores
from ulna.store.tuning import Tuning

MOST_THREADS = 1024


class HostBackends(tuple[str, ...]):
    """The default backends less any GPU. Since nobody has asked for `reference`, a layer on it gets a warning."""


ON_THE_HOST = HostBackends(("cpu", "reference"))


@frozen
class Options:
    """docs/api.md says what each one means."""

    backends: Sequence[str] | None = None
    device: int | str | None = None
    threads: int = field(default_factory=lambda: min(usable_cores(), MOST_THREADS))
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    signature: str | None = None
    outputs: Sequence[str | int] | None = None
    carry: Mapping[str, str] = field(default_factory=dict)
    precision: Literal["float32", "float16"] = "float32"
    keep_float32: Sequence[str] = ()
    fast_math: bool = True
    rounding: Rounding = "float"
    tuning: Tuning = field(default_factory=Tuning)
    cache: bool = True
    trust_code: bool = False
    pool: MemoryPool = field(default_factory=MemoryPool)

    @property
    def has_default_backends(self) -> bool:
        return self.backends is None or isinstance(self.backends, HostBackends)

    def require_kept_layers(self, names: Iterable[str]) -> None:
        """Given the names of all the model's layers."""
        if unknown := set(self.keep_float32).difference(names):
            raise InputError(
                f"keep_float32 names {min(unknown)!r}, which is no layer; `ulna explain --all` lists them"
            )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """An option that is None takes its default."""
        known = [option.name for option in fields(cls)]
        for name in given:
            if name not in known:
                raise InputError(f"there is no option {name!r}; there are {', '.join(known)}")
        chosen = {name: value for name, value in given.items() if value is not None}
        if isinstance(chosen.get("backends"), str):
            chosen["backends"] = [name.strip() for name in chosen["backends"].split(",")]
        for name, value in chosen.items():
            holds, wanted = _CHECKS[name]
            if isinstance(value, np.ndarray) or not holds(value):
                raise InputError(f"{name} is {value!r}; it needs to be {wanted}")
        if "shapes" in chosen:
            chosen["shapes"] = {name: tuple(map(int, shape)) for name, shape in chosen["shapes"].items()}
        if "outputs" in chosen:
            chosen["outputs"] = tuple(dict.fromkeys(chosen["outputs"]))
        chosen["carry"] = dict(chosen.get("carry", {}))
        if chosen.get("keep_float32") and chosen.get("precision") != "float16":
            raise InputError(
                "keep_float32 names layers to leave out of float16; give precision='float16' too"
            )
        chosen["keep_float32"] = tuple(sorted(chosen.get("keep_float32", ())))
        return cls(**chosen)


def _is_shape(shape: Any) -> bool:
    return (isinstance(shape, list | tuple) or np.ndim(shape) == 1) and all(
        isinstance(size, Integral) and int(size) >= 0 for size in shape
    )


def _is_names(names: Any) -> bool:
    return isinstance(names, list | tuple | Set) and all(isinstance(name, str) for name in names)


def _is_carried_pair(name: Any, output: Any) -> bool:
    return isinstance(name, str) and isinstance(output, str) and name.count("*") == output.count("*") <= 1


_CHECKS: dict[str, tuple[Any, str]] = {
    "backends": (
        lambda x: isinstance(x, Sequence) and x and _is_names(x),
        "a list of one or more names, such as ['cpu', 'reference']",
    ),
    "device": (
        lambda x: isinstance(x, Integral | str) and not isinstance(x, bool) and x != "",
        "an index or a part of a name, as `ulna devices` lists them",
    ),
    "threads": (
        lambda x: isinstance(x, Integral) and 0 < int(x) <= MOST_THREADS,
        f"from 1 to {MOST_THREADS}",
    ),
    "shapes": (lambda x: isinstance(x, Mapping) and all(map(_is_shape, x.values())), "{input name: shape}"),
    "signature": (lambda x: isinstance(x, str), "the name of one of the model's signatures"),
    "outputs": (
        lambda x: isinstance(x, list | tuple) and x and all(isinstance(y, str) or type(y) is int for y in x),
        "a list of one or more tensors' names",
    ),
    "carry": (
        lambda x: isinstance(x, Mapping) and all(map(_is_carried_pair, x, x.values())),
        "{input name: output name}, with one * on both sides or on neither",
    ),
    "precision": (lambda x: x in ("float32", "float16"), "'float16' or 'float32'"),
    "keep_float32": (_is_names, "a list of layers' names"),
    "fast_math": (lambda x: x in (True, False), "True or False"),
    "rounding": (lambda x: x in ("float", "fixed_point"), "'float' or 'fixed_point'"),
    "tuning": (lambda x: isinstance(x, Tuning), "a ulna.Tuning"),
    "cache": (lambda x: x in (True, False), "True or False"),
    "trust_code": (lambda x: x in (True, False), "True or False"),
    "pool": (lambda x: isinstance(x, MemoryPool), "a ulna.MemoryPool"),
}
