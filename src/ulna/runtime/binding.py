"""A variant at the sizes of one run, and the ways to run it on arrays."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ulna.core import ENTROPY, Array, InputError, Shape, TensorInfo
from ulna.runtime.arrays import on_host
from ulna.runtime.carry.journal import JOURNAL
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import Buffers, checked_buffers
from ulna.runtime.variant import Variant

Shortcut = Callable[[Any], dict[str, Array] | None]
"""Takes a feed and gives the results, or None if the feed has to go the long way."""


Allocate = Callable[[Variant, str, Shape, np.dtype[Any]], Any]
"""Gives memory for the output of that name."""


def fresh(variant: Variant, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.empty(shape, dtype)


def no_shortcut(feed: Any) -> None:
    return None


def present_state(name: str, initial: Array, state: Mapping[str, Array], entropy: Entropy) -> Array:
    """One whose shape has changed starts over."""
    value = entropy() if name == ENTROPY else state.get(name, initial)
    return value if value.shape == initial.shape else initial


def _overlap(buffer: Array, x: Any) -> bool:
    return isinstance(x, np.ndarray) and np.may_share_memory(buffer, x)


class Visit(NamedTuple):
    """A stage that a run has come to."""

    key: Hashable
    variant: Variant
    sizes: Sequence[int]


class Binding:
    """Making one checks the limits and gives the executable its sizes, so it lasts until the variant's next."""

    def __init__(self, variant: Variant, sizes: Sequence[int]) -> None:
        self.variant, self.sizes = variant, sizes
        variant.demands.check(sizes)
        extents = variant.shapes(sizes)
        self._outputs = [(name, extents[span], dtype) for name, span, dtype in variant.output_spans]
        try:
            variant.executable.resize(sizes)
        except OverflowError:
            raise InputError(
                f"the model's arithmetic on sizes overflows 64 bits at {variant.demands.spelled(sizes)}"
            ) from None

    @property
    def outputs(self) -> list[TensorInfo]:
        pairs = zip(self.variant.outputs, self._outputs, strict=True)
        return [info.with_shape(*shape).named(name) for info, (name, shape, _) in pairs]

    def state_arrays(
        self, state: Mapping[str, Array], entropy: Entropy
    ) -> tuple[list[Array], dict[str, Array]]:
        """The states' present values, and room for their next."""
        states = self.variant.states.items()
        present = [present_state(name, initial, state, entropy) for name, initial in states]
        return present, {name: np.empty_like(initial) for name, initial in states}

    def run(
        self,
        tensors: Mapping[str, Array],
        state: dict[str, Array],
        entropy: Entropy,
        out: Buffers = None,
        allocate: Allocate = fresh,
    ) -> dict[str, Array]:
        """Gives the outputs, and puts the next values in `state`."""
        buffers = {} if out is None else checked_buffers(out, [x for x in self.outputs if x.name != JOURNAL])
        present, following = self.state_arrays(state, entropy)
        given = [*map(tensors.__getitem__, self.variant.inputs), *present]
        if "pyopencl.array" in sys.modules and not self.variant.executable.takes_device_arrays:
            given = list(map(on_host, given))
        # Kernels write densely, and may do so before they have read all their inputs.
        direct = {
            name: buffer
            for name, buffer in buffers.items()
            if buffer.flags.c_contiguous and not any(_overlap(buffer, x) for x in given)
        }
        results: dict[str, Array] = {}
        for name, shape, dtype in self._outputs:
            if name in direct and not any(_overlap(direct[name], x) for x in results.values()):
                results[name] = direct[name]
            else:
                results[name] = allocate(self.variant, name, shape, dtype)
        self.variant.executable.run(*given, *results.values(), *following.values())
        state.update(following)
        for name, buffer in buffers.items():
            if results[name] is not buffer:
                buffer[...], results[name] = results[name], buffer
        return results

    def shortcut(self, tensors: Mapping[str, Array], state: dict[str, Array], entropy: Entropy) -> Shortcut:
        """Does what `run` would in about a microsecond of Python, on arrays that are just like these."""
        inputs = [(name, tensors[name].shape, tensors[name].dtype) for name in self.variant.inputs]
        outputs = self._outputs
        spare = {name: np.empty_like(initial) for name, initial in self.variant.states.items()}
        run, empty, ndarray, count = self.variant.executable.run, np.empty, np.ndarray, len(inputs)
        draws = ENTROPY in spare

        def shortcut(feed: Any) -> dict[str, Array] | None:
            if type(feed) is not dict:
                feed = {inputs[0][0]: feed} if inputs else feed
            if type(feed) is not dict or len(feed) != count:
                return None
            arrays = []
            for name, shape, dtype in inputs:
                x = feed.get(name)
                if type(x) is not ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
                    return None
                arrays.append(x)
            results = {}
            for name, shape, dtype in outputs:
                results[name] = empty(shape, dtype)
            if not spare:
                run(*arrays, *results.values())
                return results
            if draws:
                state[ENTROPY] = entropy()
            run(*arrays, *map(state.__getitem__, spare), *results.values(), *spare.values())
            for name in spare:
                state[name], spare[name] = spare[name], state[name]
            return results

        if spare or not count == len(outputs) == 1:
            return shortcut
        ((name, shape, dtype),), ((result_name, result_shape, result_dtype),) = inputs, outputs

        def one_to_one(feed: Any) -> dict[str, Array] | None:
            """The same with no loops, which take half of its time."""
            x = feed.get(name) if type(feed) is dict and len(feed) == 1 else feed
            if type(x) is not ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
                return None
            run(x, result := empty(result_shape, result_dtype))
            return {result_name: result}

        return one_to_one
