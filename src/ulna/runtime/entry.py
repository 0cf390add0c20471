"""One way into a network: the model as it was loaded, or another selection of its inputs and outputs."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.backends.base import Backend
from ulna.core import Array, InputError, Shape, Shapes, TensorInfo
from ulna.core.forks import delaying_forks
from ulna.core.placement import Placement
from ulna.core.properties import cached_property
from ulna.core.selection import Selection
from ulna.runtime.arrays import is_resident, on_host, queue_for_arrays
from ulna.runtime.binding import Allocate, Binding, Shortcut, no_shortcut
from ulna.runtime.carry.holding import CarriedTensors, Carrier
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import Buffers, Feed, checked_inputs, checked_shapes
from ulna.runtime.recycling import Recycler
from ulna.runtime.variant import Variant
from ulna.runtime.variants import Variants

if TYPE_CHECKING:
    from ulna.runtime.resident import DeviceRun


class State:
    """What carries over between a network's runs, through whichever entry."""

    def __init__(self, entropy: Entropy, entries: Mapping[Selection | None, "Entry"] | None = None) -> None:
        self.entropy = entropy
        self.entries = dict(entries or {})
        """With None for the one that was loaded."""
        self.arrays: dict[str, Array] = {}
        """A state that is not here has its initial value. After a run on a device's arrays, they are there too."""
        self.carried: CarriedTensors = {}

    def commit(self, draft: dict[str, Array]) -> None:
        """Takes the copy of `arrays` that a run has changed. One that fails leaves the state as it was."""
        if any(
            (draft[name].shape, type(draft[name])) != (x.shape, type(x)) for name, x in self.arrays.items()
        ):
            self.drop_shortcuts()
        self.arrays.update(draft)

    def roll_back(self) -> None:
        """Restores the carried rows that a failed run wrote over. Whatever reads or cuts them calls this first.

        It is not left to the run itself, since a second Ctrl-C could cut that short.
        """
        for entry in self.entries.values():
            entry.carrier.journal.roll_back(self.carried.values())

    def on_host(self) -> dict[str, Array]:
        return {name: on_host(x) for name, x in self.arrays.items()}

    def copy_of_carried(self) -> CarriedTensors:
        """A copy, since a run may write into the room that they have to grow."""
        self.roll_back()
        return {name: on_host(x).copy() for name, x in self.carried.items()}

    def clear(self) -> None:
        self.drop_shortcuts()
        self.arrays, self.carried = {}, {}
        for entry in self.entries.values():
            entry.carrier.journal.close()

    def drop_shortcuts(self) -> None:
        """They take it on trust that their arrays are here, in the shapes that they had."""
        for entry in self.entries.values():
            entry.shortcut = no_shortcut


class Entry:
    """The variants of one selection, and the quick way to repeat its latest run."""

    def __init__(self, variants: Variants) -> None:
        self.variants, self.carrier = variants, Carrier(variants.carried, variants.outline.inputs)
        self.inputs = self.carrier.given
        self.outputs = tuple(x for x in variants.outline.outputs if x.name not in self.carrier.kept)
        self._recycler = Recycler()
        self.names = frozenset(info.name for info in self.inputs)
        self.shortcut: Shortcut = no_shortcut
        self._call: DeviceRun | None = None

    def run(self, feed: Feed, out: Buffers, state: State) -> tuple[dict[str, Array], tuple[Placement, ...]]:
        """The long way, for what `shortcut` does not take. It also says where the layers ran."""
        if self.variants.carried:
            state.roll_back()
            state.drop_shortcuts()  # That of another entry would not wait for this run to be rolled back.
        if not (self._call and self._call.repeats(feed, out)):
            self._forget()
            if is_resident(feed) or is_resident(out):
                with delaying_forks():
                    from ulna.runtime.resident import DeviceRun
                self._call = DeviceRun(self.variants, feed, out, self.carrier, state.carried)
        if call := self._call:
            results = call.run(draft := dict(state.arrays), state.entropy)
            state.commit(draft)
            self.carrier.take(results, state.carried)
            return results, call.binding.variant.placement
        tensors, draft = checked_inputs(feed, self.inputs), state.on_host()
        if self.variants.carried:
            tensors |= self.carrier.inputs(tensors, state.carried)
            out = self._named(out)
        results, last, met = self.variants.run(tensors, draft, state.entropy, out, self.allocator(tensors))
        state.commit(draft)
        self.carrier.take(results, state.carried)
        if len(met) > 1:
            return results, tuple(chain.from_iterable(x.variant.placement for x in met))
        if self._recycler.is_in_use:  # A shortcut would take new memory.
            return results, last.variant.placement
        if not self.variants.carried:
            self.shortcut = last.shortcut(tensors, state.arrays, state.entropy)
        elif not last.variant.in_place and all(
            x.shape == tensors[name].shape for name, x in state.carried.items()
        ):
            inner = last.shortcut(tensors, state.arrays, state.entropy)
            self.shortcut = self.carrier.shortcut(inner, state.carried)
        return results, last.variant.placement

    def _named(self, out: Buffers) -> Buffers:
        """The caller's buffers, which must be for the outputs that are not carried."""
        if out is not None and not isinstance(out, Mapping):
            return {self.outputs[0].name: out} if len(self.outputs) == 1 else out
        if carried := [name for name in out or () if name in self.carrier.kept]:
            raise InputError(
                f"the output {carried[0]!r} is carried, so it stays in the network and takes no buffer"
            )
        return out

    @cached_property
    def _queue(self) -> Any:
        return queue_for_arrays(self.variants.fallback.working)

    def allocator(self, tensors: Mapping[str, Array]) -> Allocate:
        """For the outputs of a run on those inputs."""
        carrier, recycler = self.carrier, self._recycler

        def allocate(variant: Variant, name: str, shape: Shape, dtype: np.dtype[Any]) -> Any:
            if name in carrier.kept:
                # An output on the host is not sent to a device, so its old rows would be lost there.
                queue = self._queue if variant.executable.takes_device_arrays else None
                return carrier.memory(tensors, queue, variant, name, shape, dtype)
            return recycler.empty(name, shape, dtype)

        return allocate

    def prepare(self, shapes: Shapes, carried: CarriedTensors | None = None) -> list[TensorInfo] | None:
        """Gives the outputs for inputs of those shapes, unless they depend on data."""
        self._forget()
        names = [x.name for x in self.inputs if x.open_axes]
        known = dict(zip(names, checked_shapes(shapes, self.inputs), strict=True))
        known |= self.carrier.shapes(known, carried or {})
        binding = Binding(*self.variants.prepare([known[x.name] for x in self.variants.resizable]))
        return None if binding.variant.deciders else binding.outputs

    def _forget(self) -> None:
        """Before anything is compiled or bound, since that may evict or resize the variant of the latest run."""
        self.shortcut, self._call = no_shortcut, None

    def clone(self, backends: Sequence[Backend]) -> "Entry":
        return Entry(self.variants.clone(backends))

    def close(self) -> None:
        self._forget()
        self._recycler = Recycler()
        self.variants.close()
