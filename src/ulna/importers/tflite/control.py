"""Operators that call subgraphs. A subgraph takes the variables as operands, after its own."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ulna.core import UnsupportedError, limits, require
from ulna.graph import Graph, Value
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

    The variables follow both. Only the operands at the `given` positions are inputs; the rest are constants.
    """
    graph, seen, variables = Graph(), list(operands), list(variables_in(op.scope))
    for position in given:
        info = operands[position].info
        seen[position] = graph.input(str(position), info.shape, info.dtype, info.quantization)
    first = len(seen) - len(variables)
    scope = Scope(graph, dict(zip(variables, seen[first:], strict=True)))
    within = replace(op.frame, outermost=op.frame.outermost or op.scope.graph)
    frame = enter(replace(op, frame=within), index, scope, seen[:first])
    walk(scope, operators(frame))
    return graph, seen, [*frame.results(scope), *(scope[variable] for variable in variables)]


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
    given = [position for position, x in enumerate(operands) if x.constant is None]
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
        results = _loop(op)
    except Undecided:
        results = None
    return _trip(op, op.inputs, 0) if results is None else results


def _loop(op: Operation) -> Sequence[Value] | None:
    """Translates the loop as one `While` layer, or gives None if an operand changes its shape."""
    options, operands = op.options("While"), [*op.inputs, *variables_in(op.scope).values()]
    source = op.subgraph.model.subgraph(options.body)
    require(len(source.inputs) == len(source.outputs), "its body needs an output for each input")
    carried = [position for position, index in enumerate(source.inputs) if source.outputs[position] != index]
    while True:  # Which variables the body assigns to shows only once it is translated.
        given = carried + [i for i, x in enumerate(operands) if x.constant is None and i not in carried]
        body, seen, results = _traced(op, options.body, operands, given)
        if not (more := [i for i, x in enumerate(results) if x is not seen[i] and i not in carried]):
            break
        carried += more
    if any(results[position].info != operands[position].info for position in carried):
        return None
    condition, seen, flags = _traced(op, options.condition, operands, given)
    variables = len(operands) - len(op.inputs)
    require(len(flags) == variables + 1, "its condition needs exactly one output")
    if flags[1:] != seen[len(op.inputs) :]:
        raise UnsupportedError("its condition assigns to a variable; only its body may")
    layer = While(_with_outputs(condition, flags, [0]), _with_outputs(body, results, carried))
    last = dict(zip(carried, op.add_many(layer, *(operands[i] for i in given)), strict=True))
    return _finish(op, [last.get(position, x) for position, x in enumerate(operands)])


def _trip(op: Operation, operands: Sequence[Value], trips: int) -> Steps:
    """Unrolls a loop whose shapes change from trip to trip, as those within a TensorList's do."""
    limits.check("unrolling", trips, "the number of trips of a loop whose shapes change")
    options = op.options("While")
    condition, body = (enter(op, index, op.scope, operands) for index in (options.condition, options.body))
    require(len(condition.subgraph.outputs) == 1, "its condition needs exactly one output")

    def decide(op: Operation) -> Steps | None:
        if _holds(*condition.results(op.scope)):
            return _inline(op, body, lambda op: _trip(op, body.results(op.scope), trips + 1))
        op.give([body.value(op.scope, index) for index in body.subgraph.inputs])
        return None

    return _inline(op, condition, decide, body.reads(body.subgraph.inputs))


OPERATORS: dict[str, Translator] = {
    "IF": _if,
    "STABLEHLO_CASE": _case,
    "STABLEHLO_COMPOSITE": lambda op: _call(op, op.options("Composite").decomposition, op.inputs),
    "WHILE": _while,
}
