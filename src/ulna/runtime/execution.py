"""Runs the steps of a plan that no one backend runs whole.

The tensors between them are in the host's memory, or on the caller's device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.backends.parts import Part
from ulna.core import Array, Shape
from ulna.core.sizes import value_of
from ulna.core.trips import counted_trips
from ulna.graph import Node
from ulna.graph.ports import Ports, ports_of
from ulna.layers import Debug, If
from ulna.optimizer import Plan, Step
from ulna.optimizer.footprint import work
from ulna.runtime.arrays import copy, empty, on_host, queue_among


def prepare(plan: Plan, prepare_part: Callable[[Part], Executable]) -> Executable:
    """An executable over the plan's inputs and outputs."""
    if step := plan.joined or plan.only_step:
        return _prepare_step(step, prepare_part)
    steps = [(ports_of(step.graph), _prepare_step(step, prepare_part)) for step in plan.steps]
    return _Sequence(ports_of(plan.graph), steps)


def _prepare_step(step: Step, prepare_part: Callable[[Part], Executable]) -> Executable:
    if isinstance(step, Part):
        return prepare_part(step)
    node = step.graph.nodes[0]
    if isinstance(node.layer, Debug):
        return _Display(node)
    first, second = (prepare(plan, prepare_part) for plan in step.plans)
    if isinstance(node.layer, If):
        return _Branch(first, second)
    (flag,) = step.plans[0].graph.outputs.values()
    return _Loop(first, second, len(node.inputs), flag.shape, sum(map(work, step.plans)))


class _Sequence(Executable):
    """Each tensor has a slot in a list that starts with the caller's arrays. A small model's run is mostly this."""

    def __init__(self, ports: Ports, steps: list[tuple[Ports, Executable]]) -> None:
        self._ports, self._steps = ports, steps
        self.takes_device_arrays = all(executable.takes_device_arrays for _, executable in steps)
        (inputs, outputs), given = ports, len(ports[0]) + len(ports[1])
        written = {x for (_, writes), _ in steps for x in writes}
        slots = {x: at for at, x in enumerate(inputs + outputs) if at < len(inputs) or x in written}
        last_use = {x: at for at, ((reads, writes), _) in enumerate(steps) for x in reads + writes}
        others = [x for x in dict.fromkeys([*last_use, *outputs]) if x not in slots]
        slots |= {x: at for at, x in enumerate(others, given)}
        self._others: list[Any] = [
            None if x.constant is None else np.asarray(x.constant, order="C") for x in others
        ]
        self._copies = [(at, slots[x]) for at, x in enumerate(outputs, len(inputs)) if slots[x] != at]
        self._calls = [
            (
                [(slots[x], x.dtype) for x in writes if slots[x] >= given],
                executable.run,
                [slots[x] for x in reads + writes],
                [slots[x] for x in reads + writes if last_use[x] == at and x not in outputs],
            )
            for at, ((reads, writes), executable) in enumerate(steps)
        ]

        self._declared = {slots[x]: x.shape for x in written}
        self._shapes = self._declared

    def resize(self, sizes: Sequence[int]) -> None:
        self._shapes = {
            slot: tuple(value_of(x, sizes) for x in shape) for slot, shape in self._declared.items()
        }
        for _, executable in self._steps:
            executable.resize(sizes)

    def run(self, *arrays: Array) -> None:
        held = [*arrays, *self._others]
        queue = queue_among(arrays) if self.takes_device_arrays else None
        for new, run, operands, dead in self._calls:
            for slot, dtype in new:
                held[slot] = empty(queue, self._shapes[slot], dtype)
            run(*map(held.__getitem__, operands))
            for slot in dead:
                held[slot] = None
        for target, source in self._copies:
            copy(held[target], held[source])

    def clone(self, backends: Sequence[Backend]) -> Executable:
        return _Sequence(
            self._ports, [(ports, executable.clone(backends)) for ports, executable in self._steps]
        )

    def close(self) -> None:
        for _, executable in self._steps:
            executable.close()


@dataclass(eq=False)
class _Display(Executable):
    node: Node

    def run(self, *arrays: Array) -> None:
        np.copyto(arrays[1], self.node.evaluate(arrays[:1])[0])


@dataclass(eq=False)
class _Pair(Executable):
    first: Executable
    second: Executable

    def __post_init__(self) -> None:
        self.takes_device_arrays = self.first.takes_device_arrays and self.second.takes_device_arrays

    def resize(self, sizes: Sequence[int]) -> None:
        self.first.resize(sizes)
        self.second.resize(sizes)

    def clone(self, backends: Sequence[Backend]) -> Executable:
        return replace(self, first=self.first.clone(backends), second=self.second.clone(backends))

    def close(self) -> None:
        self.first.close()
        self.second.close()


class _Branch(_Pair):
    def run(self, *arrays: Array) -> None:
        (self.first if on_host(arrays[0]).item() else self.second).run(*arrays[1:])


@dataclass(eq=False)
class _Loop(_Pair):
    operands: int
    flag_shape: Shape
    trip_work: int
    sizes: Sequence[int] = ()

    def resize(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        super().resize(sizes)

    def run(self, *arrays: Array) -> None:
        operands, outputs = list(arrays[: self.operands]), arrays[self.operands :]
        queue = queue_among(arrays)
        buffers = [list(outputs), [empty(queue, x.shape, x.dtype) for x in outputs]]
        again, each = np.empty(self.flag_shape, np.bool_), value_of(self.trip_work, self.sizes)
        with counted_trips() as trips:
            for trip in count():
                self.first.run(*operands, again)
                if not again.item():
                    break
                trips.take(each)
                self.second.run(*operands, *buffers[trip % 2])
                operands[: len(outputs)] = buffers[trip % 2]
        for output, result in zip(outputs, operands, strict=False):
            if output is not result:
                copy(output, result)
