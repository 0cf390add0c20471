"""Bounds on what a model may ask for, set well above what real models need."""

import os
import warnings
from dataclasses import dataclass, fields

from ulna.core.errors import ModelError
from ulna.core.resources import usable_memory
from ulna.core.types import OpenSize

_FITS_ANYWHERE = 1 << 24
"""Most tensors have fewer bytes than this, and checking them asks the system nothing."""


class _ShareOfMemory:
    """A limit that is three quarters of the memory that the process may use, until a number is assigned to it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._field = f"_{name}"

    def __get__(self, limits: "Limits", owner: type) -> int:
        assigned: int | None = getattr(limits, self._field, None)
        return _share() if assigned is None else assigned

    def __set__(self, limits: "Limits", most: int | None) -> None:
        # A program that restores the value that it read gets a limit that follows the memory again.
        setattr(limits, self._field, None if most == _share() else most)


def _share() -> int:
    return usable_memory() * 3 // 4


@dataclass(slots=True, eq=False, init=False)
class Limits:
    """Checked before the memory or the time is spent. docs/safety.md says what each one counts.

    To change one, assign to it in `ulna.limits`, or set a variable such as ULNA_LIMIT_RANK. The fields hold only
    settings, and nothing of this machine, so they can be part of a cache's key.
    """

    rank: int = 12
    _tensor_bytes: int | None = None
    _arena_bytes: int | None = None
    layers: int = 1_000_000
    nesting: int = 16
    unrolling: int = 50_000
    loop_trips: int = 1_000_000
    stages: int = 200
    work: int = 10**16

    tensor_bytes = _ShareOfMemory()
    arena_bytes = _ShareOfMemory()

    def __init__(self) -> None:
        for field in fields(self):
            setattr(self, field.name, field.default)
            if text := os.environ.get(variable := _variable(limit := field.name.lstrip("_"))):
                try:
                    setattr(self, limit, int(float(text)))
                except (ValueError, OverflowError):
                    warnings.warn(
                        f"{variable} is {text!r}, not a number such as 5e9, so it is not used", stacklevel=1
                    )

    def check(self, limit: str, found: int, what: str) -> None:
        """Refuses `what`, which amounts to `found`, if that is past the named limit. An open size waits for a run."""
        if isinstance(found, OpenSize):
            from ulna.core.sizes import current_assumptions

            current_assumptions().limited.setdefault((limit, what), {})[found] = None
            return
        follows_memory = getattr(self, f"_{limit}", 0) is None
        if follows_memory and found <= _FITS_ANYWHERE:
            return
        if found > (most := getattr(self, limit)):
            origin = ", three quarters of the memory that this process may use" if follows_memory else ""
            raise ModelError(
                f"{what} is {found:,}, past the limit of {most:,}{origin}. "
                f"If the model is trusted, raise ulna.limits.{limit} or set {_variable(limit)}."
            )


def _variable(limit: str) -> str:
    return f"ULNA_LIMIT_{limit.upper()}"


limits = Limits()
