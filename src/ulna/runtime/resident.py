"""Runs a network on `pyopencl` arrays, which stay on the device."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulna.core import Array, InputError, TensorInfo
from ulna.runtime.arrays import empty, is_resident, members, queue_of
from ulna.runtime.carry.holding import CarriedTensors, Carrier
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import checked_buffers, checked_inputs
from ulna.runtime.variants import Variants


class DeviceRun:
    """A run's arguments, checked. If an input is on the device, so are the outputs that `out` does not place."""

    def __init__(
        self, variants: Variants, feed: Any, out: Any, carrier: Carrier, held: CarriedTensors
    ) -> None:
        self.queue, inputs = queue_of(variants.fallback.working), carrier.given
        tensors = checked_inputs(_stand_ins(feed), inputs)
        self._carrier, self._carried = carrier, carrier.inputs(tensors, held)
        self.binding = variants.bind(tensors | self._carried)
        self._outputs = self.binding.outputs
        outputs = [x for x in self._outputs if x.name not in carrier.kept]
        if self.binding.variant.deciders or not self.binding.variant.executable.takes_device_arrays:
            raise InputError(
                "arrays can stay on the device only if opencl runs the whole model, and it has no shapes"
                " that depend on data; give NumPy arrays instead"
            )
        places = checked_buffers(_stand_ins(out), outputs)
        read, written = self._resident(feed, inputs, "input"), self._resident(out, outputs, "output")
        buffers = [x.base_data for x in (*read.values(), *written.values()) if x.size]
        if any(buffers.count(x.base_data) > 1 for x in written.values() if x.size):
            raise InputError(
                "an output on the device shares its buffer with another array; each needs its own"
            )
        arrays = tensors | read | self._carried
        self._inputs = [self._here(arrays[name]) for name in self.binding.variant.inputs]
        self._places = {**places, **written}
        self._stays, self._resident_arrays = bool(read), [*read.values(), *written.values()]
        # A NumPy array may have been converted, so only arrays on the device are known by their identity.
        self._given = (
            members(feed) + members(out) if len(read) == len(tensors) and len(written) == len(places) else []
        )

    def _resident(self, given: Any, infos: Sequence[TensorInfo], role: str) -> dict[str, Any]:
        named = given if isinstance(given, Mapping) else {info.name: given for info in infos[:1]}
        found = {name: x for name, x in named.items() if is_resident(x)}
        for name, x in found.items():
            if x.context != self.queue.context:
                raise InputError(f"{role} {name!r} is in another OpenCL context; make it with network.queue")
            if x.offset or not x.flags.c_contiguous or not x.dtype.isnative:
                raise InputError(
                    f"{role} {name!r} is a view; on the device it needs to be a whole, dense array"
                )
        return found

    def _here(self, x: Any) -> Any:
        """An array may have another queue, or none, and the steps of a plan use that of their arrays."""
        return x if isinstance(x, np.ndarray) or x.queue is self.queue else x.with_queue(self.queue)

    def repeats(self, feed: Any, out: Any) -> bool:
        given = members(feed) + members(out)
        return (
            not self._carried
            and len(given) == len(self._given)
            and all(map(operator.is_, given, self._given))
        )

    def run(self, state: dict[str, Array], entropy: Entropy) -> dict[str, Any]:
        """It puts the next values in `state`, on the device if an input is there."""
        for x in self._resident_arrays:
            if x.queue is not None and x.queue is not self.queue:
                x.queue.finish()
        results = {info.name: self._output(info) for info in self._outputs}
        present, following = self.binding.state_arrays(state, entropy)
        if self._stays:
            following = {name: empty(self.queue, x.shape, x.dtype) for name, x in following.items()}
        self.binding.variant.executable.run(
            *self._inputs, *present, *map(self._here, results.values()), *following.values()
        )
        state.update(following)
        for name, place in self._places.items():
            if results[name] is not place:
                place[...], results[name] = results[name], place
        return results

    def _output(self, info: TensorInfo) -> Any:
        if info.name in self._carrier.kept:
            variant = self.binding.variant
            return self._carrier.memory(self._carried, self.queue, variant, info.name, info.shape, info.dtype)
        place = self._places.get(info.name)
        if place is None and self._stays:
            return empty(self.queue, info.shape, info.dtype)
        return np.empty(info.shape, info.dtype) if place is None or isinstance(place, np.ndarray) else place


def _stand_ins(given: Any) -> Any:
    """With an empty NumPy array for each on the device, so that both kinds are checked alike."""
    if isinstance(given, Mapping):
        return {name: _stand_ins(x) for name, x in given.items()}
    return np.empty(given.shape, given.dtype) if is_resident(given) else given
