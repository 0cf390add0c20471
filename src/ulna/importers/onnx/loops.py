"""The three forms that a Loop or a Scan takes.

A short one is unrolled, so that its shape arithmetic folds. One whose shapes stay the same is a While layer. In any
other, a trip is a stage that the run repeats: see `importers.looping`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ulna import layers
from ulna.core import frozen, limits
from ulna.core.sizes import maximum
from ulna.graph import Graph
from ulna.importers.looping import Axes, Head, changing_axes, may_repeat
from ulna.importers.onnx.call import Call, Continue, Item, Result
from ulna.importers.onnx.model import Body
from ulna.importers.onnx.subgraphs import NOT_STATIC, finished, stand_ins, tensors_of
from ulna.importers.onnx.tensor import Tensor, concat, decide, integer, size_of, stack

_SHORT = 2_000
"""A loop of up to this many nodes in all is unrolled even though it need not be, until two such have been."""
_FEW_TRIPS = 4
"""Where the shapes change, each trip that is unrolled has kernels of its own, so a short loop has only this many."""
_COUNTS = 2
"""A repeated trip carries its index, and the number of trips that are left, ahead of the file's own values."""


class Join(NamedTuple):
    """How ConcatFromSequence makes one tensor of several."""

    axis: int
    is_new_axis: bool

    def of(self, parts: Sequence[Tensor]) -> Tensor:
        return (stack if self.is_new_axis else concat)(parts, self.axis)

    def extended(self, joined: Tensor, parts: Sequence[Tensor]) -> Tensor:
        return concat([joined, self.of(parts)], self.axis)


_ROWS = Join(0, True)


@frozen
class _State:
    """Of a loop, before some trip."""

    index: Tensor
    trips: Tensor
    going: Tensor
    carried: Sequence[Item]
    sources: Sequence[Tensor]
    rows: Sequence[list[Tensor]]
    """For each stacked output, those so far."""

    @property
    def items(self) -> list[Item]:
        return [self.trips, self.going, *self.carried, *self.sources, *self.rows]

    @property
    def is_counted(self) -> bool:
        return self.trips.is_constant and self.going.is_constant


class _Trial(NamedTuple):
    """One trip in a graph of its own."""

    following: list[Tensor]
    """The next index, condition and carried values."""
    rows: list[Tensor]
    may_stop: bool
    """Whether it can make the condition false."""


def _holds_a_loop(body: Body) -> bool:
    return any(step.kind in ("Loop", "Scan") or any(map(_holds_a_loop, step.bodies)) for step in body.steps)


def _zeros(call: Call, count: int, row: Tensor) -> Tensor:
    return call.constant(0, row.dtype).broadcast(count, *row.shape)


@frozen
class Loop:
    """A Loop, or a Scan if it has `sources`, which are the tensors whose rows the trips read in turn."""

    body: Body
    joins: tuple[Join | None, ...]
    """For each carried value that is a sequence, how it can be carried as one tensor, if it can."""
    sources: int = 0
    layouts: tuple[tuple[int, int], ...] = ()
    """For each output that has a row from every trip, the axis of the rows and whether they are reversed."""
    may_roll: bool = True
    """Whether a While layer is still worth a try."""
    grows: bool = False
    """Whether an unrolled trip has changed the shape of what it carries."""
    most_trips: int | None = None
    """Of those that are repeated, if that is known."""

    @property
    def carried(self) -> int:
        return len(self.joins)

    def _state(self, trip: int, call: Call, trips: Tensor, going: Tensor, *items: Item) -> _State:
        carried, sources = items[: self.carried], tensors_of(items[self.carried :][: self.sources])
        rows = [x for x in items[self.carried + self.sources :] if isinstance(x, list)]
        return _State(call.constant(trip, np.int64), trips, going, carried, sources, rows)

    def _feed(
        self, index: Tensor, going: Tensor, carried: Sequence[Item], sources: Sequence[Tensor]
    ) -> list[Item]:
        if not self.sources:
            # Converters from TensorFlow declare the first two as vectors, and ONNX Runtime gives them so.
            pairs = zip((index, going), self.body.ranks, strict=False)
            return [*(x.reshape(1) if rank else x for x, rank in pairs), *carried]
        return [*carried, *(x[integer(index)] if index.is_constant else x.gather(index) for x in sources)]

    def _parts(self, going: Tensor, outputs: Sequence[Item]) -> tuple[Tensor, Sequence[Item], list[Tensor]]:
        if not self.sources:
            going, outputs = tensors_of(outputs[:1])[0].reshape(), outputs[1:]
        return going, outputs[: self.carried], tensors_of(outputs[self.carried :])

    def _results(self, carried: Sequence[Item], stacked: Sequence[Tensor]) -> Result:
        laid_out = zip(stacked, self.layouts, strict=True)
        return *carried, *((x[::-1] if reverse else x).move_axis(0, axis) for x, (axis, reverse) in laid_out)

    def step(self, trip: int, call: Call, trips: Tensor, going: Tensor, *items: Item) -> Result:
        """`items` has the carried values, the sources, and a sequence of rows for each stacked output."""
        state = self._state(trip, call, trips, going, *items)
        if (trips.is_constant and integer(trips) <= trip) or (going.is_constant and not integer(going)):
            return self._ended(trip, call, state)
        if not self._is_short(trip, call, state) and (self.may_roll or self._may_repeat(call, state)):
            return Continue(kept=state.items, then=partial(self._as_a_whole, trip), is_pure=False)
        return self._unrolled(trip, call, trips, going, *items)

    def _is_short(self, trip: int, call: Call, state: _State) -> bool:
        """A loop within it could become a While, which would be compiled again for each trip."""
        if not state.is_counted or _holds_a_loop(self.body):
            return False
        trips = integer(state.trips)
        is_small = trips * max(len(self.body.steps), 1) <= _SHORT and call.unrolled <= 2 * _SHORT
        return is_small and not (self.grows and trips > _FEW_TRIPS)

    def _may_repeat(self, call: Call, state: _State) -> bool:
        """Sequences exist only while the model is imported, so unrolling suits them better, where it can be done."""
        if any(isinstance(x, list) and not join for x, join in zip(state.carried, self.joins, strict=True)):
            return False
        reads_sequences = any(isinstance(x, list) for x in call.captured())
        return may_repeat(call.scope, state.is_counted) and not (state.is_counted and reads_sequences)

    def _ended(self, trip: int, call: Call, state: _State) -> Result:
        if trip:
            return self._results(state.carried, list(map(stack, state.rows)))
        trial = self._trial(call, replace(state, sources=[x.full((1, *x.shape[1:])) for x in state.sources]))
        rows = trial.rows if trial else [self._declared_row(call, at) for at in range(-len(self.layouts), 0)]
        return self._results(state.carried, [_zeros(call, 0, row) for row in rows])

    def _declared_row(self, call: Call, position: int) -> Tensor:
        """Where only a trip could show its shape. As in ONNX Runtime, a size that the file leaves open is 0."""
        row = self.body.declared_output(position)
        sizes = (0 if axis in row.open_axes else size for axis, size in enumerate(row.shape))
        return call.constant(0, row.dtype).broadcast(*sizes)

    def _unrolled(self, trip: int, call: Call, trips: Tensor, going: Tensor, *items: Item) -> Result:
        decide(trips, going)
        state = self._state(trip, call, trips, going, *items)
        if size_of(trips) <= trip or not integer(going):
            return self._ended(trip, call, state)
        inputs = self._feed(state.index, going, state.carried, state.sources)
        shapes = [isinstance(x, Tensor) and x.shape for x in state.carried]
        kept: list[Item] = [trips, going, *state.sources, *state.rows]
        return Continue(self.body, inputs, partial(self._next, trip, shapes), kept, trip)

    def _next(self, trip: int, shapes: Sequence[object], call: Call, *items: Item) -> Result:
        outputs, kept = items[: len(self.body.outputs)], items[len(self.body.outputs) :]
        trips, going, *sources = tensors_of(kept[: 2 + self.sources])
        going, carried, new = self._parts(going, outputs)
        earlier = (x for x in kept[2 + self.sources :] if isinstance(x, list))
        rows = [[*old, row] for old, row in zip(earlier, new, strict=True)]
        loop = replace(self, grows=[isinstance(x, Tensor) and x.shape for x in carried] != shapes)
        return Continue(kept=(trips, going, *carried, *sources, *rows), then=partial(loop.step, trip + 1))

    def _as_a_whole(self, trip: int, call: Call, trips: Tensor, going: Tensor, *items: Item) -> Result:
        """The trips that are left as a While layer or a repeated stage, or else just the next one."""
        state = self._state(trip, call, trips, going, *items)
        trial = self._trial(call, state)
        with suppress(*NOT_STATIC):
            if trial and (rolled := self._rolled(trip, call, state, trial)):
                return rolled
        # What is to be joined needs a first part, to have a shape.
        lists = [*(x for x in state.carried if isinstance(x, list)), *(() if trial else state.rows)]
        if self._may_repeat(call, state) and all(lists):
            return self._repeated(trip, call, state, trial)
        return Continue(kept=state.items, then=partial(replace(self, may_roll=False)._unrolled, trip))

    def _trial(self, call: Call, state: _State) -> _Trial | None:
        with suppress(*NOT_STATIC):
            graph = Graph()
            index, going, *carried = stand_ins(graph, tensors_of([state.index, state.going, *state.carried]))
            fixed = stand_ins(graph, [*state.sources, *tensors_of(call.captured())])
            inputs = tensors_of(self._feed(index, going, carried, fixed[: self.sources]))
            outputs = call.subgraph(graph, self.body, inputs, fixed[self.sources :], index)
            again, following, rows = self._parts(going, outputs)
            goes_on = again.value is going.value or (again.is_constant and integer(again))
            return _Trial([index + 1, again, *tensors_of(following)], rows, not goes_on)
        return None

    def _rolled(self, trip: int, call: Call, state: _State, trial: _Trial) -> Result | None:
        """It fills a buffer for each stacked output, with a row for each trip that there can be."""
        may_stop = trial.may_stop or not state.going.is_constant
        if state.rows and (not state.trips.is_decided or (may_stop and may_repeat(call.scope, True))):
            return None
        graph, buffers, filled = trial.following[0].graph, [], []
        inputs, changing = list(graph.inputs.items()), len(trial.following)
        index = Tensor(graph, inputs[0][1])
        for earlier, row in zip(state.rows, trial.rows, strict=True):
            limits.check("loop_trips", size_of(state.trips), "the number of a loop's trips")
            rest = _zeros(call, maximum(size_of(state.trips) - trip, 0), row)
            buffers.append(concat([*(x.unsqueeze(0) for x in earlier), rest], 0))
            filled.append(stand_ins(graph, buffers[-1:])[0].apply(layers.ScatterNd(), index.reshape(1), row))
        stand_ins(graph, [state.trips])
        # While takes the operands that change first.
        added = list(graph.inputs.items())[len(inputs) :]
        graph.inputs = dict(inputs[:changing] + added + inputs[changing:])
        operands = tensors_of(
            [
                state.index,
                state.going,
                *state.carried,
                *buffers,
                state.trips,
                *state.sources,
                *call.captured(),
            ]
        )
        seen = stand_ins(test := Graph(), operands)
        condition = finished(test, [seen[1] & (seen[0] < seen[changing + len(buffers)])])
        layer = layers.While(condition, finished(graph, trial.following + filled))
        done, _, *results = operands[0].apply_many(layer, *operands[1:])
        if may_stop:
            return Continue(kept=(done, *results), then=self._trimmed)
        return self._results(results[: self.carried], results[self.carried :])

    def _trimmed(self, call: Call, done: Tensor, *results: Tensor) -> Result:
        return self._results(results[: self.carried], [x[: size_of(done)] for x in results[self.carried :]])

    def _repeated(self, trip: int, call: Call, state: _State, trial: _Trial | None) -> Continue:
        """Without a trial, the shapes within a trip may follow its index, so that is a size."""
        stacked = (
            [_zeros(call, 0, x) for x in trial.rows] if trial and not trip else map(_ROWS.of, state.rows)
        )
        own = [
            join.of(x) if join and isinstance(x, list) else x
            for x, join in zip(state.carried, self.joins, strict=True)
        ]
        carried = tensors_of([state.index, state.trips - trip, *own, *stacked])
        joins = enumerate([*self.joins, *[_ROWS] * len(state.rows)], _COUNTS)
        axes = {(at, carried[at].axis(join.axis)) for at, join in joins if join}
        if trial:  # Its index and its condition stand where the two counts do.
            before, after = ([x.value.info for x in side] for side in (carried, trial.following))
            axes |= changing_axes(before[: len(after)], after)
        loop = replace(self, most_trips=size_of(state.trips) - trip if state.trips.is_decided else None)
        return loop._head(call, state.going, carried, state.sources, axes, () if trial else (0,))

    def _head(
        self,
        call: Call,
        going: Tensor,
        carried: Sequence[Tensor],
        sources: Sequence[Tensor],
        axes: Axes,
        counters: Sequence[int],
    ) -> Continue:
        going = going & (carried[1] > 0)
        head, deciders = Head.begin(call.scope, going.value, [x.value for x in carried], axes, counters)
        kept = [*sources, *(Tensor(call.graph, x) for x in deciders)]
        return Continue(kept=kept, then=partial(self._begin_trip, head), is_pure=False)

    def _begin_trip(self, head: Head, call: Call, *kept: Tensor) -> Result:
        going, values = head.enter(call.scope, [x.value for x in kept[self.sources :]])
        carried, sources = [Tensor(call.graph, x) for x in values], kept[: self.sources]
        own, stacked = carried[_COUNTS:][: self.carried], carried[_COUNTS + self.carried :]
        if not going:
            return self._results(own, stacked)
        given: list[Item] = [[] if join else x for x, join in zip(own, self.joins, strict=True)]
        inputs = self._feed(carried[0], call.constant(True), given, sources)
        return Continue(self.body, inputs, partial(self._end_trip, head), [*sources, *carried], is_pure=False)

    def _end_trip(self, head: Head, call: Call, *items: Item) -> Result:
        outputs, kept = items[: len(self.body.outputs)], tensors_of(items[len(self.body.outputs) :])
        sources, (index, left, *before) = kept[: self.sources], kept[self.sources :]
        going, own, rows = self._parts(call.constant(True), outputs)
        results = zip(before, [*own, *([x] for x in rows)], [*self.joins, *[_ROWS] * len(rows)], strict=True)
        after = (join.extended(old, x) if join and isinstance(x, list) else x for old, x, join in results)
        carried = tensors_of([index + 1, left - 1, *after])
        axes = head.repeat(
            call.scope, (going & (carried[1] > 0)).value, [x.value for x in carried], self.most_trips
        )
        return self._head(call, going, carried, sources, axes, head.counters)
