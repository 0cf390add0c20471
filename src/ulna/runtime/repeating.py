"""Takes the trips of a loop that a run repeats as a stage. See `importers.looping`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ulna.core import Array
from ulna.core.trips import Trips
from ulna.native.memory import address, aligned
from ulna.runtime.arrays import on_host
from ulna.runtime.binding import Binding, Visit, present_state
from ulna.runtime.entropy import Entropy
from ulna.runtime.routes import Routes, TensorKey

if TYPE_CHECKING:
    from ulna.graph import Graph

_LEAST_ROOM = 1 << 14
_NO_BLOCK = np.empty(0, np.uint8)


def with_rows_apart(graph: "Graph") -> "Graph":
    """Where a trip adds rows to a tensor, it gives just those, so that the others need not be copied."""
    from ulna.layers import Concat

    if not (graph.remainder and graph.remainder.trip_stages):
        return graph
    joins = {
        node.output: node
        for node in graph.nodes
        if isinstance(node.layer, Concat)
        and node.layer == Concat(0)
        and len(node.inputs) == 2
        and node.layer.only_copies(node.types())
    }
    rows = {
        name: node.inputs[1]
        for name, x in graph.outputs.items()
        if (node := joins.get(x)) and node.inputs[0] is graph.inputs.get(name)
        if x.dtype.kind in "biuf"
    }
    graph = graph.derive(graph.nodes, graph.outputs | rows)
    graph.remainder = graph.remainder and replace(graph.remainder, appended=tuple(rows))
    return graph


class Loops:
    """Takes the stages of one run from the end of its first trip on. Its loops count against the limits together."""

    def __init__(
        self, routes: Routes, tensors: dict[str, Array], state: dict[str, Array], entropy: Entropy
    ) -> None:
        self.routes = routes
        self._tensors, self._state, self._entropy, self._trips = tensors, state, entropy, Trips()
        self._blocks: dict[TensorKey, list[Array]] = {}
        """Memory with room to grow: the block that a tensor may lie in, and one for its next value."""

    def take(self, binding: Binding, path: list[Visit]) -> tuple[list[Visit], Sequence[Visit]]:
        """Takes the last stage of the path, and then as many as the routes lead to.

        It gives the path to the last that it took, and those that it took in native code.
        """
        variant = binding.variant
        if self.routes.lead_on_from(variant) and (went := self._take_natively(binding)):
            return went
        results = binding.run(self._tensors, self._state, self._entropy)
        for name in variant.trip.appended if variant.trip else ():
            old, rows = self._tensors[name], results[name]
            block = self._holding(TensorKey(name), old, old.nbytes + rows.nbytes)
            results[name] = np.ndarray((len(old) + len(rows), *rows.shape[1:]), rows.dtype, block)
            results[name][len(old) :] = rows
        self._tensors.update(results)
        self._trips.take(variant.work(binding.sizes)[0], bool(variant.trip))
        return path, ()

    def _block(self, port: TensorKey, which: int, nbytes: int) -> Array:
        blocks = self._blocks.setdefault(port, [_NO_BLOCK] * 2)
        if blocks[which].size < max(nbytes, 1):
            blocks[which] = aligned(max(nbytes + nbytes // 2, _LEAST_ROOM))
        return blocks[which]

    def _holding(self, port: TensorKey, x: Array, nbytes: int) -> Array:
        """A block of at least that many bytes, which starts with the array's."""
        if address(block := self._block(port, 0, nbytes)) != address(x):
            np.ndarray(x.shape, x.dtype, block)[...] = x
        return block

    def _take_natively(self, binding: Binding) -> tuple[list[Visit], Sequence[Visit]] | None:
        variant, routes = binding.variant, self.routes
        arrays = {port: self._present(port) for port in routes.slots}
        needs = {TensorKey(x.name): x.nbytes for x in binding.outputs}
        needs |= {TensorKey(name, True): x.nbytes for name, x in routes.states.items()}
        for port in map(TensorKey, variant.trip.appended if variant.trip else ()):
            x = self._tensors[port.name]
            block = self._holding(port, x, x.nbytes + needs.pop(port))
            self._tensors[port.name] = arrays[port] = np.ndarray(x.shape, x.dtype, block)
        for port, slot in routes.slots.items():
            if slot.writers:
                self._block(port, 0, 0)
                self._block(port, 1, needs.get(port, 0))
            slot.hold(arrays[port], self._blocks.get(port, ()))
        went = routes.follow(binding, self._trips)
        for port, slot in routes.slots.items():
            if written := slot.written():
                place, shape, dtype = written
                if place != address((blocks := self._blocks[port])[0]):
                    blocks.reverse()
                (self._state if port.is_state else self._tensors)[port.name] = np.ndarray(
                    shape, dtype, blocks[0]
                )
        return went

    def _present(self, port: TensorKey) -> Array | None:
        """None for a tensor that no stage has written yet."""
        if port.is_state:
            return present_state(port.name, self.routes.states[port.name], self._state, self._entropy)
        x = self._tensors.get(port.name)
        return x if x is None else on_host(x)
