"""Goes on without a backend that is absent or that fails, and tells the user so."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

from ulna.backends.base import Backend
from ulna.core import DeviceError, Error, Refusal
from ulna.core.placement import FallbackWarning, Placement
from ulna.runtime.variant import Variant

_ON_THE_HOST = ("cpu", "reference")
"""These have no device that could fail them."""


def warn_of_absent(backends: Sequence[Backend], placement: Sequence[Placement]) -> None:
    """A backend says that it is absent when it is asked, or by refusing layers for want of a driver."""
    if all(obstacles := [backend.obstacle() for backend in backends]):
        raise DeviceError(obstacles[0])
    for backend, obstacle in zip(backends, obstacles, strict=True):
        refusals = (row.refusals.get(backend.name, "") for row in placement)
        if reason := obstacle or next((why for why in refusals if why.startswith("driver:")), None):
            _warn(f"the {backend.name} backend is absent", placement, reason.removeprefix("driver: "))


class Fallback:
    """A network's backends, less those that have failed to compile."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self.failures: dict[str, str] = {}
        """For each such backend, the refusal that `Placement` shows."""

    @property
    def working(self) -> list[Backend]:
        return [backend for backend in self._backends if backend.name not in self.failures]

    def compile(self, compile_for: Callable[[Sequence[Backend]], Variant]) -> Variant:
        try:
            variant = compile_for(self.working)
        except DeviceError as failure:
            variant = self._without_culprit(compile_for, failure)
        if not self.failures:
            return variant
        rows = (replace(row, refusals=self.failures | row.refusals) for row in variant.placement)
        return replace(variant, placement=tuple(rows))

    def _without_culprit(
        self, compile_for: Callable[[Sequence[Backend]], Variant], failure: DeviceError
    ) -> Variant:
        """The backend at fault is the one that the others succeed without. If there is none, the failure stands."""
        for suspect in self.working:
            others = [backend for backend in self.working if backend is not suspect]
            if suspect.name in _ON_THE_HOST or not others:
                continue
            try:
                variant = compile_for(others)
            except Error:
                continue
            self.failures[suspect.name] = str(Refusal("driver", str(failure).partition("\n")[0]))
            try:
                _warn(f"the {suspect.name} backend failed", variant.placement, str(failure))
            except FallbackWarning:  # The user has made it an error.
                variant.executable.close()
                raise
            return variant
        raise failure


def _warn(event: str, placement: Sequence[Placement], reason: str) -> None:
    used = " and ".join(dict.fromkeys(row.backend for row in placement)) or "the other backends"
    warn_caller(FallbackWarning(f"{event}, so the model runs on {used}: {reason}"))


def warn_caller(warning: Warning) -> None:
    """Points at the user's own line, however deep this is."""
    from traceback import walk_stack

    packages = (
        frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in walk_stack(inspect.currentframe())
    )
    warnings.warn(
        warning,
        stacklevel=next((n for n, name in enumerate(packages, 1) if name not in ("ulna", "contextlib")), 1),
    )
