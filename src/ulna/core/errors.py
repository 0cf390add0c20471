"""Everything that a user's file, input or option can cause."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Literal, ParamSpec, Self, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Error(Exception):
    """The base of Ulna's errors. A message says what was found and what would work."""

    _reason: str | None = None

    def in_layer(self, layer: object) -> Self:
        """The same error, with a message that starts by naming `layer`, in place of any layer that it named."""
        reason = str(self) if self._reason is None else self._reason
        error = type(self)(f"{layer}: {reason}")
        error._reason = reason
        return error


class ModelError(Error):
    """The model is missing, damaged or contradicts itself."""


class WeightsError(ModelError):
    """A model's constants do not fit each other, so no shapes of its inputs could make it run."""


class UnsupportedError(Error):
    """The model is valid, but the chosen backends cannot run it."""

    @classmethod
    def listing(cls, reasons: Iterable[str], advice: str = "") -> Self:
        """One error for all the layers that cannot run, given a sentence for each."""
        lines = [f"  {reason}" for reason in reasons]
        heading = "1 layer cannot run:" if len(lines) == 1 else f"{len(lines)} layers cannot run:"
        return cls("\n".join([heading, *lines, advice]).rstrip())


class InputError(Error):
    """An input or an option does not fit."""


class DeviceError(Error):
    """A backend or device is absent, or it failed."""


class OutOfMemory(DeviceError):
    """The process could not get the host's memory that a model, or one input's shapes, needs."""


class BeyondDevice(UnsupportedError, DeviceError):
    """Some layers cannot run because they are past a device's limits."""


class Refusal(Exception):
    """Why a backend does not take a layer. Lowering raises it, `select` returns it, and users see its text."""

    def __init__(
        self, code: Literal["layer", "type", "shape", "parameter", "limit", "driver"], reason: str
    ) -> None:
        super().__init__(code, reason)
        self.code, self.reason = code, reason

    def __str__(self) -> str:
        return f"{self.code}: {self.reason}"


def needs_memory(function: Callable[P, R]) -> Callable[P, R]:
    """Makes its `MemoryError` an `OutOfMemory`: a model within the limits may need more than the process has."""

    @wraps(function)
    def guarded(*args: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*args, **keywords)
        except MemoryError as error:
            raise OutOfMemory(f"there is not enough memory for this model. {error}".rstrip()) from None

    return guarded


def require(condition: object, message: str) -> None:
    """Raises `ModelError` unless `condition` holds."""
    if not condition:
        raise ModelError(message)
