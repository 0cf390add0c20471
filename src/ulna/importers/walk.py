"""The walk over a file's operators that all importers share."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ulna.core import (
    Array,
    Error,
    InputError,
    ModelError,
    Shapes,
    TensorInfo,
    UnsupportedError,
    frozen,
    require,
)
from ulna.core.budget import one_budget
from ulna.core.errors import WeightsError
from ulna.core.sizes import working_on
from ulna.graph import Graph, Layer, Remainder, Value
from ulna.graph.ports import handover_name
from ulna.importers.signs import never_negative
from ulna.layers import Cast


class Undecided(Exception):
    """An operator needs these values, which depend on the inputs, to know its shapes."""

    def __init__(self, *values: Value) -> None:
        self.values = values


class TripEnded(Exception):
    """The graph has its outputs and its remainder, which leads back to a loop's head. See `looping`."""


@dataclass
class Scope:
    """A graph under construction, and the value of each of the file's tensors so far."""

    graph: Graph
    tensors: dict[Hashable, Value]
    sequences: dict[Hashable, tuple[Value, ...]] = field(default_factory=dict)
    """Lists of tensors, which exist only while the model is imported."""
    results: dict[tuple[Layer, tuple[Value, ...]], tuple[Value, ...]] = field(default_factory=dict)
    """The outputs of the layers that `once` added. They outlast a pause, as long as their inputs do."""
    stage: int | None = None
    """How many graphs come before this one, unless it is a subgraph, which cannot pause."""

    def once(self, layer: Layer, *inputs: Value) -> tuple[Value, ...]:
        """Adds a layer unless it has been applied to these inputs, so that no count is waited for twice."""
        if (layer, inputs) not in self.results:
            self.results[layer, inputs] = self.graph.add_many(layer, *inputs)
        return self.results[layer, inputs]

    def __contains__(self, key: Hashable) -> bool:
        return key in self.tensors or key in self.sequences

    def __getitem__(self, key: Hashable) -> Value:
        if key not in self.tensors:
            raise ModelError(f"the tensor {key!r} is read, but nothing has written it")
        return self.tensors[key]


@frozen(eq=False)
class Operator:
    """One of the file's operators. `translate` adds its layers and sets its outputs in the scope.

    It may instead give operators to take its place, such as a branch's. The graph can pause among them.
    """

    name: str
    kind: str
    reads: Sequence[Hashable]
    """Every tensor that it reads, from within its subgraphs too."""
    translate: Callable[[Scope], "Sequence[Operator] | None"]
    refusal: str = ""
    """Why it cannot be imported, if that is known without its shapes."""
    is_pure: bool = False
    """Whether it only sets tensors of its own, so that it may trade places with another such operator."""

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.kind})"


def declare_inputs(graph: Graph, declared: Sequence[TensorInfo], shapes: Shapes) -> list[Value]:
    """Adds a file's inputs to the graph, with the shapes that the user gave in place of its own."""
    names = [info.name for info in declared]
    for name in shapes:
        if name not in names:
            raise InputError(f"a shape is given for {name!r}, but the model's inputs are {names}")
    return [
        graph.input(x.name, shapes[x.name], x.dtype, x.quantization)
        if x.name in shapes
        else graph.input(x.name, x.shape, x.dtype, x.quantization, x.open_axes, x.axis_names, x.any_rank)
        for x in declared
    ]


def walk(scope: Scope, operators: Sequence[Operator]) -> None:
    """Translates a subgraph. `Undecided` passes to the caller, since a subgraph cannot pause."""
    _refuse(_refusals(operators))
    pending = deque(operators)
    while pending:
        following = _translate(scope, pending.popleft())
        _refuse(_refusals(following))
        pending.extendleft(reversed(following))


def walk_model(
    scope: Scope,
    operators: Sequence[Operator],
    outputs: Sequence[tuple[Hashable, TensorInfo]],
    stage: int = 0,
) -> Graph:
    """Translates a model, given each output's tensor and what the file declares of it.

    An operator whose shapes depend on data is put off, with all that need it. The graph ends once nothing else can
    go ahead, so one pause serves many operators, and its `remainder` goes on from there.
    """
    graph, refusals, pending = scope.graph, _refusals(operators), deque(operators)
    put_off, deciders, scope.stage = list[Operator](), dict[Value, None](), stage
    while pending and (not put_off or (put_off[0].is_pure and pending[0].is_pure)):
        operator = pending.popleft()
        is_waiting = (refusals or put_off) and not all(key in scope for key in operator.reads)
        if operator.refusal or is_waiting:
            put_off += [operator] * bool(put_off)
            continue
        try:
            following = _translate(scope, operator)
            refusals += _refusals(following)
            pending.extendleft(reversed(following))
        except UnsupportedError as error:
            refusals.append(str(error))
        except TripEnded:
            _refuse(refusals)
            return graph.derive(graph.nodes)
        except Undecided as undecided:
            _refuse(refusals)
            put_off.append(operator)
            deciders |= dict.fromkeys(undecided.values)
        except (ModelError, InputError) as error:
            _refuse(refusals)
            if isinstance(error, WeightsError) or not any(x.info.open_axes for x in graph.inputs.values()):
                raise
            return _await_shapes(graph, _declared(graph, outputs), error)
    _refuse(refusals)
    if put_off:
        return _pause(scope, list(deciders), [*put_off, *pending], outputs, stage)
    for key, info in outputs:
        graph.output(scope[key], info.name, info.open_axes, info.axis_names)
    return graph.derive(graph.nodes)


def _translate(scope: Scope, operator: Operator) -> Sequence[Operator]:
    """The layers that the operator adds take its name, unless they redo the work of an earlier one."""
    nodes, first = scope.graph.nodes, len(scope.graph.nodes)
    working_on(operator)
    try:
        return operator.translate(scope) or ()
    except Error as error:
        raise error.in_layer(operator) from None  # In place of a layer's name, which Ulna made up.
    finally:
        nodes[first:] = [
            replace(node, name=node.origins[0].name if node.origins else operator.name, origins=())
            for node in nodes[first:]
        ]


def _refusals(operators: Iterable[Operator]) -> list[str]:
    return [f"{operator}: {operator.refusal}" for operator in operators if operator.refusal]


def _refuse(refusals: Iterable[str]) -> None:
    if refusals := list(refusals):
        raise UnsupportedError.listing(refusals, "Ulna's support matrix lists the operators that it takes.")


def _pause(
    scope: Scope,
    deciders: Sequence[Value],
    rest: Sequence[Operator],
    outputs: Sequence[tuple[Hashable, TensorInfo]],
    stage: int,
) -> Graph:
    """Ends the graph with every tensor that the rest of the model reads as an output."""
    graph = scope.graph
    read = {key for operator in rest for key in operator.reads} | {key for key, _ in outputs}
    live = {key: value for key, value in scope.tensors.items() if key in read}
    sequences = {key: values for key, values in scope.sequences.items() if key in read}
    needed = dict.fromkeys([*live.values(), *(value for values in sequences.values() for value in values)])
    results = {key: values for key, values in scope.results.items() if all(x in needed for x in key[1])}
    needed |= dict.fromkeys(value for values in results.values() for value in values)
    require(set(deciders) <= set(needed), f"{rest[0]}: its shapes depend on values that it computes")
    names = {value: name for name, value in graph.inputs.items() if name not in graph.states}
    # A loop's head has named its own deciders, since each trip gives them again.
    names |= {x: name for name, x in graph.outputs.items() if x in deciders and name not in graph.states}
    for value in needed:
        is_computed = value.sizes is None and not value.deferred
        if value.constant is None and value not in names and (is_computed or value in deciders):
            names[value] = name = handover_name(stage, len(names))
            # It may be a square or a sum, which float16 cannot hold.
            widens = value.dtype == np.float16 and value not in deciders
            graph.output(graph.add(Cast(np.float32), value, name=name) if widens else value, name)

    @one_budget()
    def resume(known: Mapping[str, Array]) -> Graph:
        following = Graph()
        for name, initial in graph.states.items():  # The last graph gives them their next values.
            following.state(name, initial, graph.inputs[name].info.quantization)

        def taken(value: Value, name: str) -> Value:
            dtype = graph.outputs.get(name, value).dtype
            x = following.input(name, value.shape, dtype, value.info.quantization)
            return x if dtype == value.dtype else following.add(Cast(value.dtype), x, name=name)

        def decided(value: Value, array: Array) -> Value:
            if array.dtype.hasobject and value.dtype.kind in "iub":
                return following.sizes(array.flat, array.shape, value.dtype)
            return following.constant(array.copy(), value.info.quantization)

        carried = {x: decided(x, x.sizes) for x in needed if x.sizes is not None} | {
            value: decided(value, known[name]) if value in deciders else taken(value, name)
            for value, name in names.items()
            if value in needed
        }
        tensors = {key: carried.get(value, value) for key, value in live.items()}
        lists = {key: tuple(carried.get(x, x) for x in values) for key, values in sequences.items()}
        done = {
            (layer, tuple(carried.get(x, x) for x in inputs)): tuple(carried.get(x, x) for x in values)
            for (layer, inputs), values in results.items()
        }
        try:
            return walk_model(Scope(following, tensors, lists, done), rest, outputs, stage + 1)
        except ModelError as error:
            raise InputError(f"the shapes that follow from these inputs do not fit {error}") from None

    counts = frozenset(names[x] for x in never_negative(graph, deciders))
    graph.remainder = Remainder(tuple(names[x] for x in deciders), resume, _declared(graph, outputs), counts)
    return graph.derive(graph.nodes)


def _declared(graph: Graph, outputs: Sequence[tuple[Hashable, TensorInfo]]) -> tuple[TensorInfo, ...]:
    return tuple(info for _, info in outputs if info.name not in graph.states)


def _await_shapes(graph: Graph, outputs: tuple[TensorInfo, ...], error: Error) -> Graph:
    """The sizes that stand in for open axes need not suit the model, so their fault waits for real ones."""

    def resume(known: Mapping[str, Array]) -> Graph:
        raise error

    graph.remainder = Remainder((), resume, outputs)
    return graph.derive((), {name: graph.inputs[name] for name in graph.states})
