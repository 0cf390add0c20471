"""Operators that call subgraphs. A subgraph takes the variables as operands, after its own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial

from ulna.core import UnsupportedError, frozen, limits, require
from ulna.graph import Graph, Value
from ulna.importers.builder import decided_in
from ulna.importers.looping import Axes, Head, changing_axes, may_repeat
from ulna.importers.tflite.model import Subgraph, Variable
from ulna.importers.tflite.operation import Operation, Steps, SubgraphInstance, Translator
from ulna.importers.tflite.translation import enter, operators
from ulna.importers.tflite.variables import variables_in
from ulna.importers.walk import Scope, Undecided, walk
from ulna.layers import If, While


def _inline(
    op: Operation,
    frame: SubgraphInstance,
    then: Callable[[Operation], Steps | None],
    reads: Sequence[Hashable] = (),
) -> Steps:
    """A subgraph's operators in the caller's own graph, and what follows them."""
    needed = [*frame.reads(frame.subgraph.outputs), *op.subgraph.model.variables, *reads]
    return Steps([*operators(frame), op.later(needed, then)])


def _call(op: Operation, index: int, operands: Sequence[Value]) -> Steps:
    frame = enter(op, index, op.scope, operands)
    return _inline(op, frame, lambda op: op.give(frame.results(op.scope)))


def _traced(
    op: Operation, index: int, operands: Sequence[Value], given: Sequence[int]
) -> tuple[Graph, list[Value], list[Value]]:
    """A subgraph as a graph of its own, with the operands as it sees them and its results.

    The variables follow both. Only the operands at the `given` positions are inputs; the rest are constants,
    or sizes.
    """
    graph, variables = Graph(), list(variables_in(op.scope))
    seen = [x if position in given else decided_in(graph, x) for position, x in enumerate(operands)]
    for position in given:
        info = operands[position].info
        seen[position] = graph.input(str(position), info.shape, info.dtype, info.quantization)
    first = len(seen) - len(variables)
    scope = Scope(graph, dict(zip(variables, seen[first:], strict=True)))
    within = replace(op.frame, outermost=op.frame.outermost or op.scope.graph)
    frame = enter(replace(op, frame=within), index, scope, seen[:first])
    walk(scope, operators(frame))
    return graph, seen, [*frame.results(scope), *(scope[variable] for variable in variables)]


def _is_computed(x: Value) -> bool:
    return not x.is_fixed and x.sizes is None


def _with_outputs(graph: Graph, results: Sequence[Value], positions: Sequence[int]) -> Graph:
    for position in positions:
        graph.output(results[position], str(position))
    return graph.derive(graph.nodes)


def _finish(op: Operation, results: Sequence[Value]) -> Sequence[Value]:
    """Takes the variables off the end of the results."""
    variables = variables_in(op.scope)
    first = len(results) - len(variables)
    op.scope.tensors.update(zip(variables, results[first:], strict=True))
    return results[:first]


def _holds(condition: Value) -> bool:
    if condition.constant is None:
        raise Undecided(condition)
    require(condition.info.size == 1, f"the condition is {condition.info}, not one bool")
    return bool(condition.constant.item())


def _if(op: Operation) -> Sequence[Value] | Steps:
    options, condition = op.options("If"), op[0]
    if condition.constant is not None:
        return _call(op, options.then if _holds(condition) else options.otherwise, op.inputs[1:])
    operands = [*op.inputs[1:], *variables_in(op.scope).values()]
    given = [position for position, x in enumerate(operands) if _is_computed(x)]
    try:
        then, _, first = _traced(op, options.then, operands, given)
        otherwise, _, second = _traced(op, options.otherwise, operands, given)
    except Undecided:
        raise Undecided(condition) from None
    if [x.info for x in first] != [x.info for x in second]:
        raise Undecided(condition)
    # A constant that both branches leave alone, such as a variable of weights, stays a constant.
    differing = [position for position, x in enumerate(first) if x is not second[position]]
    layer = If(_with_outputs(then, first, differing), _with_outputs(otherwise, second, differing))
    chosen = dict(zip(differing, op.add_many(layer, condition, *(operands[i] for i in given)), strict=True))
    return _finish(op, [chosen.get(position, x) for position, x in enumerate(first)])


def _case(op: Operation) -> Steps:
    """An index that is out of range chooses the last branch."""
    branches, index = op.options("StablehloCase").branches.tolist(), op.integer(0)
    require(branches, "it has no branches")
    return _call(op, branches[index if 0 <= index < len(branches) else -1], op.inputs[1:])


def _while(op: Operation) -> Sequence[Value] | Steps:
    try:
        outcome = _loop(op)
    except Undecided:
        return _Trips(op.inputs, counters=_counters(op)).test(op)
    return _Trips(op.inputs, outcome).test(op) if isinstance(outcome, set) else outcome


def _body(op: Operation) -> tuple[Subgraph, list[int]]:
    """With the positions of the operands that it does not just pass on."""
    body = op.subgraph.model.subgraph(op.options("While").body)
    require(
        len(body.inputs) == len(body.outputs) == len(op.table.inputs),
        "its body needs an input and an output for each operand",
    )
    return body, [position for position, index in enumerate(body.inputs) if body.outputs[position] != index]


def _counters(op: Operation) -> list[int]:
    """The positions of the integers that start as constants and are added to, since shapes may follow those."""
    (body, carried), operands = _body(op), op.inputs
    sums = {
        int(x.outputs[0]): x.inputs.tolist()
        for x in body.table.operators
        if op.subgraph.model.kind(x) == "ADD" and len(x.outputs)
    }
    return [
        at
        for at, x in ((at, operands[at]) for at in carried)
        if x.constant is not None and x.info.size == 1 and x.dtype.kind == "i" and not x.info.quantization
        if x.constant.item() >= 0 and body.inputs[at] in sums.get(body.outputs[at], ())
    ]


def _loop(op: Operation) -> Sequence[Value] | set[tuple[int, int]]:
    """Translates the loop as one `While` layer. If a trip changes any shapes, it gives those axes instead."""
    options, operands = op.options("While"), [*op.inputs, *variables_in(op.scope).values()]
    carried = _body(op)[1]
    while True:  # Which variables the body assigns to shows only once it is translated.
        given = carried + [i for i, x in enumerate(operands) if _is_computed(x) and i not in carried]
        body, seen, results = _traced(op, options.body, operands, given)
        if not (more := [i for i, x in enumerate(results) if x is not seen[i] and i not in carried]):
            break
        carried += more
    if any(results[position].info != operands[position].info for position in carried):
        return changing_axes(*([x.info for x in side] for side in (operands, results)))
    condition, seen, flags = _traced(op, options.condition, operands, given)
    variables = len(operands) - len(op.inputs)
    require(len(flags) == variables + 1, "its condition needs exactly one output")
    if flags[1:] != seen[len(op.inputs) :]:
        raise UnsupportedError("its condition assigns to a variable; only its body may")
    layer = While(_with_outputs(condition, flags, [0]), _with_outputs(body, results, carried))
    last = dict(zip(carried, op.add_many(layer, *(operands[i] for i in given)), strict=True))
    return _finish(op, [last.get(position, x) for position, x in enumerate(operands)])


@frozen
class _Trips:
    """A loop whose shapes change from trip to trip, or depend on data, as those within a TensorList's do.

    It is unrolled while its condition is a constant, unless its body is known to need no pause. Otherwise a trip is
    a stage that the run repeats: see `importers.looping`. Positions count the operands, and then the variables.
    """

    operands: Sequence[Value]
    axes: Axes | None = None
    """Those that change, if a trial of the body has shown them."""
    counters: Sequence[int] = ()
    unrolled: int = 0
    head: Head | None = None
    carried: Sequence[int] = ()
    """The positions of what the head carries."""
    variables: Mapping[Variable, Value] = field(default_factory=dict)
    """As they were at the head."""

    def test(self, op: Operation) -> Steps:
        """Evaluates the condition on the operands, and goes on from there."""
        limits.check("unrolling", self.unrolled, "the number of trips of a loop whose shapes change")
        options = op.options("While")
        condition, body = (
            enter(op, index, op.scope, self.operands) for index in (options.condition, options.body)
        )
        require(len(condition.subgraph.outputs) == 1, "its condition needs exactly one output")
        return _inline(
            op, condition, partial(self._choose, condition, body), body.reads(body.subgraph.inputs)
        )

    def _choose(self, condition: SubgraphInstance, body: SubgraphInstance, op: Operation) -> Steps | None:
        (going,), operands = (
            condition.results(op.scope),
            [body.value(op.scope, x) for x in body.subgraph.inputs],
        )
        is_counted = going.constant is not None
        unrolls = is_counted and (self.axes is None or not _holds(going))
        if self.head or (may_repeat(op.scope, is_counted) and not unrolls):
            return replace(self, operands=operands)._at_head(going, body, op)
        if not _holds(going):
            op.give(operands)
            return None
        return _inline(op, body, partial(replace(self, unrolled=self.unrolled + 1)._again, body))

    def _again(self, body: SubgraphInstance, op: Operation) -> Steps:
        return replace(self, operands=body.results(op.scope)).test(op)

    def _at_head(self, going: Value, body: SubgraphInstance, op: Operation) -> Steps:
        """Ends a trip, or else starts the loop, perhaps anew since more has turned out to change."""
        variables = variables_in(op.scope)
        values, own = [*self.operands, *variables.values()], len(self.operands)
        changed = (
            at
            for at, (variable, x) in enumerate(variables.items(), own)
            if x.constant is None or (self.head and x is not self.variables.get(variable))
        )
        carried, axes = sorted({*_body(op)[1], *changed, *self.carried}), self.axes or ()
        if self.head and carried == self.carried and list(variables) == list(self.variables):
            wider = self.head.repeat(op.scope, going, [values[at] for at in carried])
            axes = {(carried[place], axis) for place, axis in wider}
        head, deciders = Head.begin(
            op.scope,
            going,
            [values[at] for at in carried],
            [(carried.index(at), axis) for at, axis in axes if at in carried],
            list(map(carried.index, self.counters)),
        )
        keys = [(head, number) for number in range(len(deciders))]
        op.scope.tensors.update(zip(keys, deciders, strict=True))
        trips = replace(self, operands=(), axes=axes, head=head, carried=carried, variables=variables)
        reads = [*keys, *body.reads(body.subgraph.inputs), *op.subgraph.model.variables]
        return Steps([op.later(reads, partial(trips._enter, keys, body))])

    def _enter(self, keys: Sequence[Hashable], before: SubgraphInstance, op: Operation) -> Steps | None:
        assert self.head
        going, taken = self.head.enter(op.scope, [op.scope[key] for key in keys])
        values = [
            *(before.value(op.scope, x) for x in before.subgraph.inputs),
            *variables_in(op.scope).values(),
        ]
        for at, x in zip(self.carried, taken, strict=True):
            values[at] = x
        operands = _finish(op, values)
        if not going:
            op.give(operands)
            return None
        body = enter(op, op.options("While").body, op.scope, operands)
        return _inline(op, body, partial(self._again, body))


OPERATORS: dict[str, Translator] = {
    "IF": _if,
    "STABLEHLO_CASE": _case,
    "STABLEHLO_COMPOSITE": lambda op: _call(op, op.options("Composite").decomposition, op.inputs),
    "WHILE": _while,
}
