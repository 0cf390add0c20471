"""Takes the trips of a loop that a run repeats as a stage. See `importers.looping`."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain, islice
from weakref import WeakKeyDictionary

import numpy as np

from ulna.backends.cpu.repeater import CarriedArray, Repeater
from ulna.backends.cpu.runner import Runner
from ulna.core import Array, TensorInfo
from ulna.core.sizes import LARGEST
from ulna.core.trips import Trips
from ulna.graph import Graph
from ulna.native.memory import address, aligned
from ulna.runtime.arrays import on_host
from ulna.runtime.binding import Binding
from ulna.runtime.entropy import Entropy
from ulna.runtime.variant import Variant

_LEAST_ROOM = 1 << 14


def with_rows_apart(graph: Graph) -> Graph:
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
    """Those of one run. They count against the limits together."""

    def __init__(self, tensors: dict[str, Array], state: dict[str, Array], entropy: Entropy) -> None:
        self._tensors, self._state, self._entropy, self._trips = tensors, state, entropy, Trips()
        self._blocks: dict[Hashable, Array] = {}
        """Memory with room to grow, for each carried tensor and for its next value."""

    def take_trips(self, binding: Binding) -> None:
        """At least one, and on `cpu` all that the variant serves."""
        variant, runner = binding.variant, binding.variant.executable
        assert variant.trip
        if isinstance(runner, Runner) and runner.program.repeats and self._binds_all(variant):
            self._repeat_natively(binding, _repeater(variant, runner))
        else:
            results = binding.run(self._tensors, self._state, self._entropy)
            for name in variant.trip.appended:
                old, rows = self._tensors[name], results[name]
                block = self._holding(name, old, old.nbytes + rows.nbytes)
                results[name] = np.ndarray((len(old) + len(rows), *rows.shape[1:]), rows.dtype, block)
                results[name][len(old) :] = rows
            self._tensors.update(results)
            self._trips.take(variant.trip.work(binding.sizes)[0])

    def _binds_all(self, variant: Variant) -> bool:
        """Whether each number that the trip was decided by is a symbol. One that is no size is built into the code."""
        return all(0 <= on_host(self._tensors[name]).item() <= LARGEST for name in variant.deciders)

    def _block(self, key: Hashable, nbytes: int) -> Array:
        if key not in self._blocks or self._blocks[key].size < nbytes:
            self._blocks[key] = aligned(max(nbytes + nbytes // 2, _LEAST_ROOM))
        return self._blocks[key]

    def _holding(self, name: str, x: Array, nbytes: int) -> Array:
        """A block of at least that many bytes, which starts with the array's."""
        if address(block := self._block(name, max(nbytes, x.nbytes))) != address(x):
            np.ndarray(x.shape, x.dtype, block)[...] = x
        return block

    def _repeat_natively(self, binding: Binding, repeater: Repeater) -> None:
        variant = binding.variant
        assert variant.trip
        present, spare = binding.state_arrays(self._state, self._entropy)
        given = {name: on_host(self._tensors[name]) for name in variant.inputs} | dict(
            zip(spare, present, strict=True)
        )
        outputs = [*binding.outputs, *_states(variant)]
        reads, writes, rooms = {name: address(x) for name, x in given.items()}, [], []
        for x in outputs:
            old = given.get(x.name)
            if old is not None and x.name in variant.trip.appended:
                block = self._holding(x.name, old, old.nbytes + x.nbytes)
                writes.append(address(block) + old.nbytes)
                room = block.size - old.nbytes
            else:
                writes.append(address(following := self._block((x.name, "next"), x.nbytes)))
                if old is None:
                    continue
                block = self._holding(x.name, old, x.nbytes)
                room = min(block.size, following.size)
            reads[x.name] = address(block)
            rooms.append(room)
        sizes, places, gains = repeater.run(
            [*reads.values(), *writes], binding.sizes, rooms, variant.demands.ceilings(), self._trips
        )
        reads = dict(zip(given, places, strict=False))
        gained = dict(zip((x.name for x in outputs if x.name in given), gains, strict=True))
        extents = chain(variant.shapes(sizes), *(x.shape for x in spare.values()))
        for x in outputs:
            name, shape = x.name, tuple(islice(extents, x.rank))
            if name in variant.trip.appended:
                shape = (len(given[name]) + gained[name], *shape[1:])
            elif name not in given or reads[name] != address(self._blocks[name]):
                self._trade(name)
            (self._state if name in spare else self._tensors)[name] = np.ndarray(
                shape, x.dtype, self._blocks[name]
            )

    def _trade(self, name: str) -> None:
        """The block for a tensor's next value has its present one."""
        old = self._block(name, 0)
        self._blocks[name], self._blocks[name, "next"] = self._blocks[name, "next"], old


_repeaters: WeakKeyDictionary[Variant, Repeater] = WeakKeyDictionary()


def _states(variant: Variant) -> list[TensorInfo]:
    return [TensorInfo(x.shape, x.dtype, name=name) for name, x in variant.states.items()]


def _repeater(variant: Variant, runner: Runner) -> Repeater:
    assert variant.trip
    if variant not in _repeaters:
        inputs, outputs = [*variant.inputs, *variant.states], [*variant.outputs, *_states(variant)]
        places = {x.name: at for at, x in enumerate(outputs, len(inputs))}
        carried = [
            CarriedArray(inputs.index(name), at, name in variant.trip.appended)
            for name, at in places.items()
            if name in inputs
        ]
        deciders = [places[name] for name in variant.deciders]
        conditions = variant.guards.formulas, variant.demands.formulas, variant.trip.work
        _repeaters[variant] = Repeater(runner, outputs, variant.shapes, carried, deciders, *conditions)
    return _repeaters[variant]
