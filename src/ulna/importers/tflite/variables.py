"""Resource variables, which carry over between runs and which all of a model's signatures share.

A variable's present value is an entry of the scope. One that has a first value is a state of every signature's
graph, under the same name. One that has none gets its shape from whichever signature assigns it, so a second state
records that shape, and a graph that reads the variable waits for the record as for any value that decides shapes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ulna.core import ENTROPY, Array, TensorInfo, require
from ulna.graph import Graph, Value
from ulna.importers.builder import filled
from ulna.importers.tflite.model import Model, Subgraph, Variable
from ulna.importers.tflite.operation import Operation, Steps, SubgraphInstance, Translator
from ulna.importers.tflite.random import SYSTEM_KEY, needs_entropy
from ulna.importers.tflite.tensors import entry
from ulna.importers.tflite.translation import enter, operators
from ulna.importers.walk import Operator, Scope, Undecided, walk
from ulna.layers import Select

_STARTED = Variable(-1, "started")
_MOST_AXES = 64


def declare_variables(main: SubgraphInstance, scope: Scope) -> list[tuple[Variable, TensorInfo]]:
    """Gives each variable its first value. Those that can change become states, and are returned."""
    model, graph = main.subgraph.model, scope.graph
    for subgraph in model.subgraphs:
        for index, variable in subgraph.variables.items():
            info = subgraph.info(index)
            # LiteRT starts an int8 variable at its zero point, and any other with its bytes at 0.
            zeros = filled(info if info.dtype == np.int8 else info.with_type(info.dtype)).constant
            scope.tensors[variable] = Value(info, zeros)
        for generator in subgraph.generators.values():
            scope.tensors[generator] = graph.constant(np.int64(0))
    changing, states = set(variables_in(scope)), {}
    if needs_entropy(model):
        scope.tensors[SYSTEM_KEY] = states[SYSTEM_KEY] = graph.state(ENTROPY, np.zeros((), np.int64))
    changing |= _assigned(model, _initialize(main, scope))
    for variable, first in variables_in(scope).items():
        if variable in states or (variable not in changing and first.constant is not None):
            continue
        initial = filled(first.info).constant if first.constant is None else first.constant
        assert initial is not None
        value = states[variable] = graph.state(f"<state {len(states)}>", initial, first.info.quantization)
        if first.constant is None:  # It starts at random, so the first run draws it.
            if _STARTED not in states:
                states[_STARTED] = graph.state("<started>", np.zeros((), np.bool_))
                scope.tensors[_STARTED] = graph.constant(True)
            value = graph.add(Select(), states[_STARTED], value, first)
        scope.tensors[variable] = value
    return [(variable, state.info) for variable, state in states.items()]


def variables_in(scope: Scope) -> dict[Variable, Value]:
    return {key: value for key, value in scope.tensors.items() if isinstance(key, Variable)}


def _initialize(main: SubgraphInstance, scope: Scope) -> list[Subgraph]:
    """Translates the subgraphs that CALL_ONCE names, and gives them."""
    model, initializers = main.subgraph.model, []
    for subgraph, table in model.operators("CALL_ONCE"):
        op = Operation(scope, replace(main, subgraph=subgraph), table)
        if model.subgraph(index := op.options("CallOnce").subgraph) not in initializers:
            initializers.append(model.subgraph(index))
            walk(scope, operators(enter(op, index, scope, [])))
    return initializers


def _assigned(model: Model, initializers: Sequence[Subgraph]) -> set[Variable]:
    """The resources that a run may assign to. A handle that is passed in could be any of them."""
    assigned: set[Variable] = set()
    for subgraph, table in model.operators("ASSIGN_VARIABLE"):
        if subgraph not in initializers:
            handles = [subgraph.handles.get(index) for index in table.inputs[:1].tolist()]
            assigned.update(filter(None, handles) if all(handles) else model.variables)
    return assigned


def hand_over(model: Model, scope: Scope) -> list[Operator]:
    """The last steps of a signature: each keeps a variable that has no first value, for the runs to come."""
    unset = [variable for variable in model.variables if variable not in scope] if _is_shared(model) else []
    return [Operator(str(x.name), "variable", [x], partial(_keep, x)) for x in unset]


def _is_shared(model: Model) -> bool:
    """With one signature, a variable that has no first value must be assigned in each run before it is read."""
    return len(model.table.signatures) > 1


def _keep(variable: Variable, scope: Scope) -> None:
    if variable in scope:
        graph, value = scope.graph, scope[variable]
        record = np.zeros(1 + _MOST_AXES, np.int64)
        record[: 1 + value.rank] = value.rank, *value.shape
        graph.output(value, _contents(graph, variable, value.info).info.name)
        graph.output(graph.constant(record), _record(graph, variable, value.info).info.name)


def _record(graph: Graph, variable: Variable, like: TensorInfo) -> Value:
    """The variable's rank and then its sizes, or -1 until it has a value of that type."""
    return _state(graph, f"<shape of {variable} as {like.dtype}>", np.full(1 + _MOST_AXES, -1, np.int64))


def _contents(graph: Graph, variable: Variable, like: TensorInfo) -> Value:
    zeros = np.broadcast_to(np.zeros((), like.dtype), like.shape)
    return _state(graph, f"<{variable} as {like.dtype}>", zeros, like)


def _state(graph: Graph, name: str, initial: Array, like: TensorInfo | None = None) -> Value:
    return graph.inputs.get(name) or graph.state(name, initial, like.quantization if like else None)


def _handle(op: Operation) -> Value:
    op.declared()
    return op.constant(np.int32(op.subgraph.model.variables.index(op.subgraph.handles[op.table.outputs[0]])))


def _variable(op: Operation) -> Variable:
    variable = entry(op.subgraph.model.variables, op.integer(0), "variable")
    if variable not in op.scope and op.frame.outermost and _is_shared(op.subgraph.model):
        raise Undecided()  # Only the model's own graph can add a state, so the If or While is inlined.
    return variable


def _read(op: Operation) -> Value | Steps:
    variable = _variable(op)
    if variable in op.scope:
        return op.scope[variable]
    unset = f"it reads the variable {variable.name!r}, which has no value yet"
    require(_is_shared(op.subgraph.model), unset)
    key = variable, "record"
    op.scope.tensors[key] = _record(op.scope.graph, variable, op.declared())

    def recall(op: Operation) -> None:
        if (record := op.scope[key].constant) is None:
            raise Undecided(op.scope[key])
        rank, *sizes = record.tolist()
        require(rank >= 0, f"{unset}; first run a signature that assigns it")
        op.scope.tensors[variable] = _contents(
            op.scope.graph, variable, op.declared().with_shape(*sizes[:rank])
        )
        op.give([op.scope[variable]])

    return Steps([op.later([key], recall)])


def _assign(op: Operation) -> list[Value]:
    variable = _variable(op)
    before = op.scope.tensors.get(variable)
    op.scope.tensors[variable] = op.relabel(op[1], before.info) if before else op[1]
    return []


OPERATORS: dict[str, Translator] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": lambda op: [],  # `declare_variables` has run it.
    "READ_VARIABLE": _read,
    "VAR_HANDLE": _handle,
}
