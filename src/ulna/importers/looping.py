"""Loops whose shapes change from trip to trip, or depend on data. A trip of one is a stage that a run repeats.

The graph pauses at the loop's head, and hands on what the loop carries. The deciders are the condition, and the sizes
that change. So one more stage is imported for when the condition holds, with those sizes open, and another for what
follows the loop. A trip ends by giving the same names their next values, and the run goes back to the head.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import TensorInfo, frozen, require
from ulna.core.sizes import agree, is_compiling, simplified
from ulna.graph import Graph, Value
from ulna.graph.layer import stored_type
from ulna.graph.ports import handover_name
from ulna.importers.builder import elements
from ulna.importers.walk import Scope, TripEnded, Undecided
from ulna.layers import Cast, Reshape

Axes = Collection[tuple[int, int]]
"""Each is a position among the tensors that a loop carries, and an axis of that one."""

_unrolls: ContextVar[bool] = ContextVar("unrolls", default=False)


@contextmanager
def unrolling() -> Iterator[None]:
    """Within the block, a loop whose trips are known stays in one graph, however many they are."""
    token = _unrolls.set(True)
    try:
        yield
    finally:
        _unrolls.reset(token)


def may_repeat(scope: Scope, is_counted: bool) -> bool:
    """Whether a loop can have a head here. One that could be unrolled has it only for the sake of a run."""
    return scope.stage is not None and (not is_counted or (is_compiling() and not _unrolls.get()))


def changing_axes(before: Sequence[TensorInfo], after: Sequence[TensorInfo]) -> set[tuple[int, int]]:
    return {
        (position, axis)
        for position, (old, new) in enumerate(zip(before, after, strict=True))
        for axis, sizes in enumerate(zip(old.shape, new.shape, strict=False))
        if len(set(map(simplified, sizes))) > 1
    }


@frozen(eq=False)
class Head:
    graph: Graph
    """The one that ends here."""
    stage: int
    carried: Sequence[TensorInfo]
    axes: Sequence[tuple[int, int]]
    """Those that change."""
    counters: Sequence[int]
    """The positions of the carried integers that are sizes, so that shapes can follow them with no pause."""
    names: Sequence[str]
    """Of the condition, the sizes on the axes, the counters, and then the other carried tensors."""

    @classmethod
    def begin(
        cls, scope: Scope, going: Value, carried: Sequence[Value], axes: Axes, counters: Sequence[int] = ()
    ) -> tuple["Head", list[Value]]:
        """Also gives the deciders, for the next operator to `enter` with."""
        assert scope.stage is not None
        axes = sorted((position, axis) for position, axis in axes if axis < carried[position].rank)
        names = [handover_name(scope.stage, f"{at} of a loop") for at in range(1 + len(axes) + len(carried))]
        head = cls(scope.graph, scope.stage, [x.info for x in carried], axes, counters, names)
        return head, head._hand_on(scope.graph, going, carried)

    def _hand_on(self, graph: Graph, going: Value, carried: Sequence[Value]) -> list[Value]:
        require(
            going.dtype == np.bool_ and agree(going.info.size, 1),
            f"the condition is {going.info}, not one bool",
        )
        deciders = [
            graph.add(Reshape(()), going),
            *(graph.sizes([carried[position].shape[axis]], (), np.int64) for position, axis in self.axes),
            *(_as(graph, graph.add(Reshape(()), carried[at]), np.dtype(np.int64)) for at in self.counters),
        ]
        others = (
            _as(graph, x, _handed_as(x.info)) for at, x in enumerate(carried) if at not in self.counters
        )
        for name, x in zip(self.names, [*deciders, *others], strict=True):
            graph.output(x, name)
        return deciders

    def enter(self, scope: Scope, deciders: Sequence[Value]) -> tuple[bool, list[Value]]:
        """Whether there is another trip, and what is carried into it or else out of the loop."""
        if scope.stage == self.stage:
            raise Undecided(*deciders)
        graph, names = scope.graph, iter(self.names[len(deciders) :])
        going, *numbers = (elements(x)[0] for x in deciders)
        sizes = dict(zip([*self.axes, *self.counters], numbers, strict=True))

        def taken(position: int, info: TensorInfo) -> Value:
            if position in self.counters:
                return graph.sizes([sizes[position]], info.shape, info.dtype)
            shape = [sizes.get((position, axis), size) for axis, size in enumerate(info.shape)]
            return _as(
                graph, graph.input(next(names), shape, _handed_as(info), info.quantization), info.dtype
            )

        return bool(going), [taken(position, info) for position, info in enumerate(self.carried)]

    def repeat(
        self, scope: Scope, going: Value, carried: Sequence[Value], most_trips: int | None = None
    ) -> Axes:
        """Ends the graph, unless the trip changed more than was foreseen. It then gives the axes for a new head."""
        infos = [x.info for x in carried]
        axes = changing_axes(self.carried, infos).union(self.axes)
        forms = ([(x.rank, stored_type(x)) for x in side] for side in (self.carried, infos))
        if len(axes) > len(self.axes) or next(forms) != next(forms):
            return axes
        assert scope.stage is not None and self.graph.remainder
        self._hand_on(scope.graph, going, carried)
        scope.graph.remainder = replace(
            self.graph.remainder, trip_stages=scope.stage - self.stage, most_trips=most_trips
        )
        raise TripEnded


def _handed_as(x: TensorInfo) -> np.dtype[Any]:
    """As at any pause, float16 is handed on as float32, since it may be a square or a sum."""
    return np.dtype(np.float32) if x.dtype == np.float16 else x.dtype


def _as(graph: Graph, x: Value, dtype: np.dtype[Any]) -> Value:
    return x if x.dtype == dtype else graph.add(Cast(dtype), x)
