"""One way into a network: the model as it was loaded, or another selection of its inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from ulna.backends.base import Backend
from ulna.core import Array, TensorInfo
from ulna.core.placement import Placement
from ulna.core.selection import Selection
from ulna.graph import Shapes
from ulna.runtime import resident
from ulna.runtime.arrays import on_host
from ulna.runtime.binding import Binding, Shortcut, no_shortcut
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import Buffers, Feed, checked_inputs, checked_shapes
from ulna.runtime.variants import Variants


@dataclass(eq=False)
class State:
    """What carries over between a network's runs, through whichever entry."""

    entropy: Entropy
    arrays: dict[str, Array] = field(default_factory=dict)
    """A state that is not here has its initial value. After a run on a device's arrays, they are there too."""
    entries: dict[Selection | None, "Entry"] = field(default_factory=dict)
    """With None for the one that was loaded."""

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
    """The variants of one selection, and the quick way to repeat its latest run."""

    def __init__(self, variants: Variants) -> None:
        self.variants, self.inputs = variants, variants.outline.inputs
        self.names = frozenset(info.name for info in self.inputs)
        self.shortcut: Shortcut = no_shortcut
        self._call: resident.DeviceRun | None = None

    def run(self, feed: Feed, out: Buffers, state: State) -> tuple[dict[str, Array], tuple[Placement, ...]]:
        """The long way, for what `shortcut` does not take. It also says where the layers ran."""
        if not (self._call and self._call.repeats(feed, out)):
            self._forget()
            if resident.is_resident(feed) or resident.is_resident(out):
                self._call = resident.DeviceRun(self.variants, feed, out)
        if call := self._call:
            results = call.run(draft := dict(state.arrays), state.entropy)
            state.commit(draft)
            return results, call.binding.variant.placement
        tensors, draft = checked_inputs(feed, self.inputs), state.on_host()
        results, path = self.variants.run(tensors, draft, state.entropy, out)
        state.commit(draft)
        if len(path) > 1:
            return results, tuple(chain.from_iterable(x.variant.placement for x in path))
        self.shortcut = path[0].shortcut(tensors, state.arrays, state.entropy)
        return results, path[0].variant.placement

    def prepare(self, shapes: Shapes) -> list[TensorInfo] | None:
        """Gives the outputs for inputs of those shapes, unless they depend on data."""
        self._forget()
        binding = Binding(*self.variants.prepare(checked_shapes(shapes, self.inputs)))
        return None if binding.variant.deciders else binding.outputs

    def _forget(self) -> None:
        """Before anything is compiled or bound, since that may evict or resize the variant of the latest run."""
        self.shortcut, self._call = no_shortcut, None

    def clone(self, backends: Sequence[Backend]) -> "Entry":
        return Entry(self.variants.clone(backends))

    def close(self) -> None:
        self._forget()
        self.variants.close()
