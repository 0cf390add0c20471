"""Goes on without a backend that is absent or that fails, and tells the user so."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ulna.backends.base import Backend
from ulna.core import DeviceError, Error, Refusal
from ulna.core.placement import FallbackWarning
from ulna.runtime.planning import warn_caller
from ulna.runtime.stage import Stage

_ON_THE_HOST = ("cpu", "reference")
"""These have no device that could fail them."""


def warn_of_absent(backends: Sequence[Backend], stage: Stage) -> None:
    """A backend says that it is absent when it is asked, or by refusing layers for want of a driver."""
    if all(obstacles := [backend.obstacle() for backend in backends]):
        raise DeviceError(obstacles[0])
    for backend, obstacle in zip(backends, obstacles, strict=True):
        refusals = (row.refusals.get(backend.name, "") for row in stage.placement)
        if reason := obstacle or next((why for why in refusals if why.startswith("driver:")), None):
            _warn(f"the {backend.name} backend is absent", stage, reason.removeprefix("driver: "))


class Fallback:
    """A network's backends, less those that have failed to compile."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self.failures: dict[str, str] = {}
        """For each such backend, the refusal that `Placement` shows."""

    @property
    def working(self) -> list[Backend]:
        return [backend for backend in self._backends if backend.name not in self.failures]

    def compile(self, compile_for: Callable[[Sequence[Backend]], Stage]) -> Stage:
        try:
            stage = compile_for(self.working)
        except DeviceError as failure:
            stage = self._without_culprit(compile_for, failure)
        if not self.failures:
            return stage
        rows = (replace(row, refusals=self.failures | row.refusals) for row in stage.placement)
        return replace(stage, placement=tuple(rows))

    def _without_culprit(
        self, compile_for: Callable[[Sequence[Backend]], Stage], failure: DeviceError
    ) -> Stage:
        """The backend at fault is the one that the others succeed without. If there is none, the failure stands."""
        for suspect in self.working:
            others = [backend for backend in self.working if backend is not suspect]
            if suspect.name in _ON_THE_HOST or not others:
                continue
            try:
                stage = compile_for(others)
            except Error:
                continue
            self.failures[suspect.name] = str(Refusal("driver", str(failure).partition("\n")[0]))
            try:
                _warn(f"the {suspect.name} backend failed", stage, str(failure))
            except FallbackWarning:  # The user has made it an error.
                stage.executable.close()
                raise
            return stage
        raise failure


def _warn(event: str, stage: Stage, reason: str) -> None:
    used = " and ".join(dict.fromkeys(row.backend for row in stage.placement)) or "the other backends"
    warn_caller(FallbackWarning(f"{event}, so the model runs on {used}: {reason}"))
