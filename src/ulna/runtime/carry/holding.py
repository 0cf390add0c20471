"""Keeps the carried tensors from one run to the next. The arrays are in the order that they are stored in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo
from ulna.core.types import DTypeLike
from ulna.runtime.arrays import empty, grown
from ulna.runtime.binding import Shortcut
from ulna.runtime.carry.journal import JOURNAL, Journal
from ulna.runtime.carry.pairs import Carried, require_fit
from ulna.runtime.variant import Variant

CarriedTensors = dict[str, Any]
"""By the inputs' names. It is empty before the first run."""


class Carrier:
    """Adds the carried tensors to a run's inputs, finds memory for their next values, and takes those back."""

    def __init__(self, carried: Sequence[Carried], inputs: Sequence[TensorInfo]) -> None:
        self.by_output = {x.output: x for x in carried}
        self.kept = frozenset((*self.by_output, JOURNAL) if carried else ())
        """The outputs that the caller never sees."""
        self.journal = Journal()
        self._infos = {x.name: x for x in inputs}
        names = {x.input for x in carried}
        self.given = tuple(x for x in inputs if x.name not in names)
        """The inputs that are left to the caller."""
        # Tensors that start alike go on alike, so one of each kind is checked.
        self._followers = [
            (own, axis, extent)
            for own in {x.start: x for x in carried}.values()
            for axis, extent in enumerate(own.start)
            if not isinstance(extent, int)
        ]

    def shapes(self, given: Mapping[str, Shape], held: CarriedTensors) -> dict[str, Shape]:
        """Those of the carried inputs as the model takes them, in a run whose other inputs have those shapes."""
        return {
            x.input: x.declared(held[x.input].shape) if held else x.first_shape(given)
            for x in self.by_output.values()
        }

    def inputs(self, given: Mapping[str, Array], held: CarriedTensors) -> CarriedTensors:
        if not held:
            shapes = {name: x.shape for name, x in given.items()}
            return {
                x.input: self._zeros(x.input, x.stored(x.first_shape(shapes)))
                for x in self.by_output.values()
            }
        for own, axis, (name, other) in self._followers:
            if (size := own.declared(held[own.input].shape)[axis]) != given[name].shape[other]:
                raise InputError(
                    f"axis {other} of {name!r} is {given[name].shape[other]}, but {own.input!r} is carried from a "
                    f"run in which it was {size}; call reset() to start over"
                )
        return held

    def _zeros(self, name: str, shape: Shape) -> Array:
        """In a quantized tensor, the zero point stands for zero."""
        info = self._infos[name]
        per_tensor = info.quantization and info.quantization.axis is None
        return np.full(shape, info.quantize(0.0) if per_tensor else 0, info.dtype)

    def memory(
        self,
        inputs: Mapping[str, Any],
        queue: Any,
        variant: Variant,
        name: str,
        shape: Shape,
        dtype: DTypeLike,
    ) -> Any:
        """For an output that is `kept`. It is on the queue's device, or with no queue, in the host's memory."""
        if name == JOURNAL:
            pairs = (self.by_output.get(x.name) for x in variant.outputs)
            return self.journal.open(queue, shape, [own and inputs[own.input] for own in pairs])
        own = self.by_output[name]
        present, first = inputs[own.input], own.growing_axis is not None
        if shape[first:] != present.shape[first:]:
            info = self._infos[own.input]
            require_fit(info, info.with_shape(*own.declared(shape)).named(name))
        return grown(present, queue, shape) if name in variant.in_place else empty(queue, shape, dtype)

    def take(self, results: dict[str, Any], held: CarriedTensors) -> None:
        """Moves the carried outputs out of a run's results."""
        held.update({x.input: results.pop(name) for name, x in self.by_output.items()})
        if JOURNAL in self.kept and results.pop(JOURNAL, None) is not None:
            self.journal.close()

    def shortcut(self, inner: Shortcut, held: CarriedTensors) -> Shortcut:
        """For as long as no carried tensor changes its shape. `inner` takes and gives them like any others."""
        only_input = self.given[0].name if len(self.given) == 1 else None

        def shortcut(feed: Any) -> dict[str, Array] | None:
            feed = feed if type(feed) is dict else {only_input: feed}
            if not held.keys().isdisjoint(feed) or (results := inner(feed | held)) is None:
                return None
            self.take(results, held)
            return results

        return shortcut
