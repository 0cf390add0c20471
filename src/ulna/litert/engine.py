"""Compiles and runs an interpreter's subgraphs, which share one set of variables."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from ulna import backends
from ulna.core import Array, Shape, TensorInfo
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime.entropy import system_entropy
from ulna.runtime.entry import Entry, State
from ulna.runtime.fallback import warn_of_absent
from ulna.runtime.source import Source
from ulna.runtime.variants import Variants

_MOST_ENTRIES = 16


class Engine:
    """Inputs and outputs go by position. `compiling` gives the context for whatever may compile."""

    def __init__(
        self, source: Source, options: Options, compiling: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.source, self._pool, self._compiling = source, options.pool, compiling
        self._backends, self._state = backends.create(options), State(system_entropy)

    def prepare(self, selection: Selection, shapes: Sequence[Shape]) -> Sequence[TensorInfo] | None:
        """Gives the outputs for inputs of those shapes, unless they depend on data."""
        with self._pool.lock:
            entry = self._entry(selection)
            with self._compiling():
                return entry.prepare({x.name: shape for x, shape in zip(entry.inputs, shapes, strict=True)})

    def run(
        self, selection: Selection, inputs: Sequence[Array], variables: dict[str, Array] | None = None
    ) -> list[Array]:
        """Given `variables`, it starts from those, and leaves its own as they are."""
        with self._pool.lock:
            entry = self._entry(selection)
            feed = {info.name: x for info, x in zip(entry.inputs, inputs, strict=True)}
            if variables is not None or (results := entry.shortcut(feed)) is None:
                state = self._state
                if variables is not None:
                    state = State(system_entropy, {None: entry})
                    state.commit(dict(variables))
                with self._compiling():
                    results = entry.run(feed, None, state)[0]
                if state is not self._state:
                    state.clear()  # The entry's shortcut would go on with these variables.
            return list(results.values())

    def variables(self) -> dict[str, Array]:
        """A copy of their present values."""
        return {name: x.copy() for name, x in self._state.arrays.items()}

    def reset(self) -> None:
        with self._pool.lock:
            self._state.clear()

    def _entry(self, selection: Selection) -> Entry:
        entries = self._state.entries
        if not (entry := entries.pop(selection, None)):
            with self._compiling():
                variants = Variants(self.source.selecting(selection), self._backends, {})
            warn_of_absent(variants.fallback.working, variants.outline.placement)
            entry = Entry(variants)
            if len(entries) >= _MOST_ENTRIES:
                entries.pop(next(iter(entries))).close()
        entries[selection] = entry  # The most recently used is last.
        return entry
