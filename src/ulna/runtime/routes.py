"""The ways from stage to stage that a model's loops have taken, as a `cpu` circuit that takes them again.

Python chooses the next variant the first time that the deciders lead to it, and the circuit does from then on. So a
loop runs in native code however many stages a trip has, and whatever loops and branches lie within it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ulna.backends.cpu.abi import LARGEST_COUNT
from ulna.backends.cpu.circuit import Circuit, Conditions, Output, Stop, TensorSlot, Test
from ulna.backends.cpu.runner import Runner
from ulna.core import Array, TensorInfo
from ulna.core.trips import Trips
from ulna.runtime.arrays import on_host
from ulna.runtime.binding import Binding, Visit
from ulna.runtime.keys import alike, are_sizes
from ulna.runtime.variant import Idle, Variant

_LEAST_ARENA = 1 << 16


class TensorKey(NamedTuple):
    """A tensor that stages read or write."""

    name: str
    is_state: bool = False


class Routes:
    def __init__(self) -> None:
        self._circuit: Circuit | None = None
        self.forget()

    def forget(self) -> None:
        """Lets go of every variant."""
        self._stops: dict[Variant, Stop] = {}
        circuit, self._circuit = self._circuit, None
        self.slots: dict[TensorKey, TensorSlot] = defaultdict(TensorSlot)
        self.states: dict[str, Array] = {}
        """Their initial values."""
        self._paths: dict[Stop, list[Visit]] = {}
        """A variant has the same ones before it in every run, and only their sizes differ."""
        self._learned: set[Hashable] = set()
        if circuit:
            circuit.close()

    def learn(self, before: list[Visit], after: list[Visit], tensors: Mapping[str, Array]) -> None:
        """That the deciders among the `tensors` have led from the end of one path to the end of another."""
        source, target = before[-1].variant, after[-1].variant
        if not self._circuit:
            if not (isinstance(runner := source.executable, Runner) and runner.program.advances):
                return
            self._circuit = Circuit(runner)
        deciders = {name: on_host(tensors[name]) for name in source.deciders}
        way = source, target, *(x.shape for x in deciders.values())
        if way in self._learned or any(x.dtype.hasobject for x in deciders.values()):
            return
        if (first := self._stop(before)) and (second := self._stop(after)):
            tests = [test for name, x in deciders.items() for test in _tests(self.slots[TensorKey(name)], x)]
            first.link(second, len(after[-2].sizes), tests)
            self._learned.add(way)

    def _stop(self, path: list[Visit]) -> Stop | None:
        """None for a stage that Python has to run. So it does the last, whose outputs are the caller's."""
        _, variant, sizes = path[-1]
        if variant in self._stops:
            return self._stops[variant]
        executable, states = variant.executable, variant.states
        if not variant.deciders or not isinstance(executable, Runner | Idle):
            return None
        if any(self.states.setdefault(name, x).shape != x.shape for name, x in states.items()):
            return None
        inputs = [*map(TensorKey, variant.inputs), *(TensorKey(name, True) for name in states)]
        infos = {TensorKey(x.name): x for x in variant.outputs}
        infos |= {TensorKey(name, True): TensorInfo(x.shape, x.dtype) for name, x in states.items()}
        appended = set(map(TensorKey, variant.trip.appended if variant.trip else ()))
        stop = Stop(
            executable if isinstance(executable, Runner) else None,
            [self.slots[port] for port in inputs] if isinstance(executable, Runner) else [],
            [Output(self.slots[port], info, port in appended) for port, info in infos.items()],
            variant.shapes,
            Conditions(variant.guards.formulas, variant.demands.formulas, variant.work, bool(variant.trip)),
        )
        assert self._circuit
        self._circuit.add(stop, len(sizes))
        self._paths[stop] = path
        self._stops[variant] = stop
        return stop

    def lead_on_from(self, variant: Variant) -> bool:
        return variant in self._stops and self._stops[variant].has_links

    def follow(self, binding: Binding, trips: Trips) -> tuple[list[Visit], Sequence[Visit]] | None:
        """Once the slots hold their tensors. Gives the path to the last stage that it took, and all that it took."""
        for variant, stop in self._stops.items():
            stop.ceilings[:] = [min(most, LARGEST_COUNT) for most in variant.demands.ceilings()]
        runner = binding.variant.executable
        nbytes = max(runner.nbytes if isinstance(runner, Runner) else 0, _LEAST_ARENA)
        assert self._circuit
        stops, symbols = self._circuit.run(self._stops[binding.variant], binding.sizes, nbytes, trips)
        if not stops:
            return None
        path = [x._replace(sizes=tuple(symbols[: len(x.sizes)])) for x in self._paths[stops[-1]]]
        return path, [self._paths[stop][-1] for stop in stops]


def _tests(slot: TensorSlot, decider: Array) -> Iterator[Test]:
    """They pass for the values that lead to the same stage as this one's do."""
    for axis, size in enumerate(decider.shape):
        yield Test(slot, True, axis, 8, range(size, size + 1))
    if are_sizes(decider):
        for at, value in enumerate(decider.ravel().tolist()):
            yield Test(slot, False, at, decider.itemsize, alike(value))
    else:
        for at, value in enumerate(np.ravel(decider).view(np.uint8).tolist()):
            yield Test(slot, False, at, 1, range(value, value + 1))
