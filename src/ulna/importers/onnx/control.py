"""If, Loop and Scan. Each is inlined where it can be, so that its shape arithmetic folds with the rest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ulna import layers
from ulna.core import InputError, ModelError, limits, require
from ulna.graph import Graph
from ulna.importers.onnx.call import Call, Continue, Item, Result, Table, support
from ulna.importers.onnx.model import Body, Ints
from ulna.importers.onnx.tensor import Tensor, concat, decide, integer, stack
from ulna.importers.walk import Undecided

_NOT_STATIC = (Undecided, ModelError, InputError)
"""What stops a body from being one graph of fixed shapes. A real fault shows again once it is inlined."""
_SHORT = 2_000
"""A loop of up to this many nodes in all is unrolled even though it need not be, until two such have been."""


def _tensors(items: Sequence[Item]) -> list[Tensor]:
    tensors = [x.plain() for x in items if isinstance(x, Tensor)]
    require(len(tensors) == len(items), "a sequence stands where a tensor is needed")
    return tensors


def _stand_ins(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(graph, graph.input(str(len(graph.inputs)), x.shape, x.dtype)) for x in tensors]


def _finished(graph: Graph, outputs: Sequence[Item]) -> Graph:
    for position, x in enumerate(_tensors(outputs)):
        graph.output(x.value, f"output {position}")
    return graph.derive(graph.nodes)


def _holds_a_loop(body: Body) -> bool:
    return any(step.kind in ("Loop", "Scan") or any(map(_holds_a_loop, step.bodies)) for step in body.steps)


def branch(call: Call, condition: Tensor, *, then_branch: Body, else_branch: Body) -> Result:
    if not condition.is_constant:
        with suppress(*_NOT_STATIC):
            captured, graphs = _tensors(call.captured()), []
            for body in (then_branch, else_branch):
                graph = Graph()
                graphs.append(_finished(graph, call.subgraph(graph, body, (), _stand_ins(graph, captured))))
            return condition.apply_many(layers.If(*graphs), *captured)
    return Continue(then_branch if integer(condition) else else_branch)


@dataclass(frozen=True)
class Loop:
    """A Loop, or a Scan if it has `sources`, which are the tensors whose rows the trips read in turn."""

    body: Body
    carried: int
    sources: int = 0
    layouts: tuple[tuple[int, int], ...] = ()
    """For each output that has a row from every trip, the axis of the rows and whether they are reversed."""
    may_roll: bool = True
    """Whether a While layer is still worth a try."""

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
            going, outputs = _tensors(outputs[:1])[0].reshape(), outputs[1:]
        return going, outputs[: self.carried], _tensors(outputs[self.carried :])

    def _results(self, carried: Sequence[Item], stacked: Sequence[Tensor]) -> Result:
        laid_out = zip(stacked, self.layouts, strict=True)
        return *carried, *((x[::-1] if reverse else x).move_axis(0, axis) for x, (axis, reverse) in laid_out)

    def step(self, trip: int, call: Call, trips: Tensor, going: Tensor, *state: Item) -> Result:
        """`state` has the carried values, the sources, and a sequence of rows for each stacked output."""
        carried, sources = state[: self.carried], _tensors(state[self.carried : self.carried + self.sources])
        rows = [x for x in state[self.carried + self.sources :] if isinstance(x, list)]
        index = call.constant(trip, np.int64)
        if (trips.is_constant and integer(trips) <= trip) or (going.is_constant and not integer(going)):
            stacked = map(stack, rows) if trip else self._no_rows(call, [index, going, *carried], sources)
            return self._results(carried, list(stacked))
        if self.may_roll and not self._is_short(call, trips, going):
            with suppress(*_NOT_STATIC):
                return self._rolled(call, trips, _tensors([index, going, *carried]), sources, rows)
            return Continue(
                kept=(trips, going, *state), then=partial(replace(self, may_roll=False).step, trip)
            )
        decide(trips, going)
        kept: list[Item] = [trips, going, *sources, *rows]
        inputs = self._feed(index, going, carried, sources)
        return Continue(self.body, inputs, partial(self._next, trip), kept, trip)

    def _is_short(self, call: Call, trips: Tensor, going: Tensor) -> bool:
        """A loop within it could become a While, which would be compiled again for each trip."""
        if not (trips.is_constant and going.is_constant) or _holds_a_loop(self.body):
            return False
        return integer(trips) * max(len(self.body.steps), 1) <= _SHORT and call.unrolled <= 2 * _SHORT

    def _next(self, trip: int, call: Call, *items: Item) -> Result:
        outputs, kept = items[: len(self.body.outputs)], items[len(self.body.outputs) :]
        trips, going, *sources = _tensors(kept[: 2 + self.sources])
        going, carried, new = self._parts(going, outputs)
        earlier = (x for x in kept[2 + self.sources :] if isinstance(x, list))
        rows = [[*old, row] for old, row in zip(earlier, new, strict=True)]
        return Continue(kept=(trips, going, *carried, *sources, *rows), then=partial(self.step, trip + 1))

    def _trial(
        self, call: Call, state: Sequence[Tensor], fixed: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """One trip in a graph of its own: the next index, condition and carried values, and the new rows."""
        graph = Graph()
        (index, going, *carried), others = _stand_ins(graph, state), _stand_ins(graph, fixed)
        inputs = _tensors(self._feed(index, going, carried, others[: self.sources]))
        going, following, rows = self._parts(
            going, call.subgraph(graph, self.body, inputs, others[self.sources :], index)
        )
        return [index + 1, going, *_tensors(following)], rows

    def _no_rows(self, call: Call, state: Sequence[Item], sources: Sequence[Tensor]) -> list[Tensor]:
        with suppress(*_NOT_STATIC):
            sources = [x.full((1, *x.shape[1:])) for x in sources]
            _, rows = self._trial(call, _tensors(state), [*sources, *_tensors(call.captured())])
            return [call.constant(np.empty((0, *row.shape), row.dtype)) for row in rows]
        return [call.constant((), np.float32) for _ in self.layouts]

    def _rolled(
        self,
        call: Call,
        trips: Tensor,
        state: Sequence[Tensor],
        sources: Sequence[Tensor],
        rows: Sequence[list[Tensor]],
    ) -> Continue:
        """The trips that are left as a While layer, which fills a buffer for each stacked output."""
        fixed = [*sources, *_tensors(call.captured())]
        following, new = self._trial(call, state, fixed)
        graph, buffers, filled = following[0].graph, [], []
        inputs = list(graph.inputs.items())
        index = Tensor(graph, inputs[0][1])
        for earlier, row in zip(rows, new, strict=True):
            limits.check("loop_trips", integer(trips), "the number of a loop's trips")
            empty = call.constant(0, row.dtype).broadcast(integer(trips) - len(earlier), *row.shape)
            buffers.append(concat([*(x.unsqueeze(0) for x in earlier), empty], 0))
            filled.append(_stand_ins(graph, buffers[-1:])[0].apply(layers.ScatterNd(), index.reshape(1), row))
        _stand_ins(graph, [trips])
        # While takes the operands that change first.
        added = list(graph.inputs.items())[len(inputs) :]
        graph.inputs = dict(inputs[: len(state)] + added + inputs[len(state) :])
        operands, test = [*state, *buffers, trips, *fixed], Graph()
        seen = _stand_ins(test, operands)
        condition = _finished(test, [seen[1] & (seen[0] < seen[len(state) + len(buffers)])])
        done, _, *results = operands[0].apply_many(
            layers.While(condition, _finished(graph, following + filled)), *operands[1:]
        )
        return Continue(kept=(trips if self.sources else done, *results), then=self._trimmed)

    def _trimmed(self, call: Call, done: Tensor, *results: Tensor) -> Result:
        return self._results(results[: self.carried], [x[: integer(done)] for x in results[self.carried :]])


def loop(
    call: Call, trips: Tensor | None = None, going: Tensor | None = None, *carried: Item, body: Body
) -> Result:
    require(len(body.inputs) == 2 + len(carried) <= len(body.outputs) + 1, "its body does not fit its inputs")
    layouts = ((0, 0),) * (len(body.outputs) - 1 - len(carried))
    trips = call.constant(2**63 - 1) if trips is None else trips.reshape()
    going = call.constant(True) if going is None else going.reshape()
    state = (trips, going, *carried, *([] for _ in layouts))
    return Continue(kept=state, then=partial(Loop(body, len(carried), 0, layouts).step, 0))


def scan(
    call: Call,
    *inputs: Tensor | None,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Result:
    support(call.opset >= 9, "it has the batch axis of opset 8; convert the model to a later opset")
    given = [x for x in inputs if x is not None]
    require(0 < num_scan_inputs <= len(given) == len(body.inputs), "its body does not fit its inputs")
    carried, plain = given[:-num_scan_inputs], (0,) * num_scan_inputs
    rows = zip(
        given[-num_scan_inputs:], scan_input_axes or plain, scan_input_directions or plain, strict=True
    )
    sources = [x.move_axis(axis, 0)[:: -1 if reverse else 1] for x, axis, reverse in rows]
    require(len({x.shape[0] for x in sources}) == 1, "the inputs that it scans differ in length")
    plain = (0,) * (len(body.outputs) - len(carried))
    layouts = tuple(zip(scan_output_axes or plain, scan_output_directions or plain, strict=True))
    state: list[Item] = [call.constant(sources[0].shape[0]), call.constant(True), *carried, *sources]
    state += [[] for _ in layouts]
    return Continue(kept=state, then=partial(Loop(body, len(carried), len(sources), layouts).step, 0))


OPERATORS: Table = {"If": branch, "Loop": loop, "Scan": scan}
