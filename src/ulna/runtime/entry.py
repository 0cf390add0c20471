"""One way into a network: the model as it was loaded, or another of its signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ulna.backends.base import Backend
from ulna.core import Array, TensorInfo
from ulna.core.placement import Placement
from ulna.runtime import resident
from ulna.runtime.arrays import on_host
from ulna.runtime.dispatch import Dispatcher
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import Buffers, Feed, checked_inputs
from ulna.runtime.shortcut import Shortcut, no_shortcut, shortcut_to


@dataclass(eq=False)
class State:
    """What carries over between a network's runs, through whichever entry."""

    entropy: Entropy
    arrays: dict[str, Array] = field(default_factory=dict)
    """A state that is not here has its initial value. After a run on a device's arrays, they are there too."""
    entries: dict[str | None, "Entry"] = field(default_factory=dict)
    """By signature, with None for the one that was loaded."""

    def commit(self, draft: dict[str, Array]) -> None:
        """Takes the copy of `arrays` that a run has changed. One that fails leaves the state as it was."""
        if any(
            (draft[name].shape, type(draft[name])) != (x.shape, type(x)) for name, x in self.arrays.items()
        ):
            self._drop_shortcuts()
        self.arrays.update(draft)

    def on_host(self) -> dict[str, Array]:
        return {name: on_host(x) for name, x in self.arrays.items()}

    def clear(self) -> None:
        self._drop_shortcuts()
        self.arrays = {}

    def _drop_shortcuts(self) -> None:
        """They take it on trust that their arrays are here, in the shapes that they had."""
        for entry in self.entries.values():
            entry.shortcut = no_shortcut


class Entry:
    """The stages of one signature, and the quick way to repeat its latest run."""

    def __init__(self, dispatcher: Dispatcher, inputs: tuple[TensorInfo, ...]) -> None:
        self.dispatcher, self.inputs = dispatcher, inputs
        self.resizable = [info.name for info in inputs if info.open_axes]
        self.shortcut: Shortcut = no_shortcut
        self._call: resident.DeviceRun | None = None

    def run(self, feed: Feed, out: Buffers, state: State) -> tuple[dict[str, Array], tuple[Placement, ...]]:
        """The long way, for what `shortcut` does not take. It also says where the layers ran."""
        if not (self._call and self._call.repeats(feed, out)):
            self._forget()
            if resident.is_resident(feed) or resident.is_resident(out):
                self._call = resident.DeviceRun(self.dispatcher, self.inputs, self.resizable, feed, out)
        if call := self._call:
            results = call.run(draft := dict(state.arrays), state.entropy)
            state.commit(draft)
            return results, call.stage.placement
        tensors, draft = checked_inputs(feed, self.inputs), state.on_host()
        results, path = self.dispatcher.run(tensors, self.resizable, draft, state.entropy, out)
        state.commit(draft)
        if len(path) == 1:
            self.shortcut = shortcut_to(path[0], state.arrays, state.entropy)
        return results, sum((stage.placement for stage in path), ())

    def prepare(self, feed: Feed) -> None:
        self._forget()
        self.dispatcher.first(checked_inputs(feed, self.inputs), self.resizable)

    def _forget(self) -> None:
        """Before anything is compiled, since that may evict the stage of the latest run."""
        self.shortcut, self._call = no_shortcut, None

    def clone(self, backends: Sequence[Backend]) -> "Entry":
        return Entry(self.dispatcher.clone(backends), self.inputs)

    def close(self) -> None:
        self._forget()
        self.dispatcher.close()
