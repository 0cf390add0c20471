"""What each Ray actor does."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ulna.core import Array, DeviceError, Error, InputError
from ulna.core.errors import OutOfMemory
from ulna.runtime.network import Network
from ulna.runtime.source import Model, opened
from ulna.tools.batch.attempts import Attempts, guard_for
from ulna.tools.batch.results import table_of
from ulna.tools.batch.sources import Chunk, DataSet, Folder, Naming, Run

Outcome = Mapping[str, Array] | str
"""The outputs, or an error."""


class Worker:
    """`digest` is that of the driver's model. `attempts` is shared by all the workers of a job."""

    def __init__(
        self,
        model: Model,
        digest: str,
        options: Mapping[str, Any],
        source: Folder | DataSet,
        attempts: Any = None,
    ) -> None:
        if not source.path.is_dir():  # Or else each of its inputs would be recorded as unreadable.
            raise InputError(
                f"a node has no {source.path}; all must see the model and the source at the same paths"
            )
        origin, chosen = opened(model, options)
        if origin.digest != digest:
            raise InputError("a worker found other weights than the batch began with; put those back")
        self._network, self._source, self._attempts = Network(origin, chosen), source, attempts or Attempts()

    def __call__(self, chunks: Any) -> Any:
        naming, outcomes = zip(
            *(row for chunk in chunks.to_pylist() for row in self._rows(chunk)), strict=True
        )
        return table_of(naming, outcomes, self._network.outputs)

    def _rows(self, chunk: Chunk) -> Iterator[tuple[Naming, Outcome]]:
        guard = guard_for(chunk["number"], self._attempts)
        for naming, run in self._source.tasks(chunk, self._network, guard):
            yield naming, guard(str(naming[self._source.naming[-1]]), partial(_outcome, run))


def _outcome(run: Run) -> Outcome:
    try:
        return run()
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        # A device that fails is no fault of this input. One that is too large would stop every resumption too.
        if isinstance(error, DeviceError) and not isinstance(error, OutOfMemory):
            raise
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        return text.encode(errors="backslashreplace").decode()
