"""Turns the nodes of a body into the operators that `walk` takes, with functions and branches inlined."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeGuard
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna.core import ModelError, frozen, limits, require
from ulna.graph import Graph, Layer, Value
from ulna.importers.builder import decided_in
from ulna.importers.onnx import functions
from ulna.importers.onnx.call import Continue, Item, Result, Table, Translator, invoke, unknown_attributes
from ulna.importers.onnx.generator import Generator, may_draw
from ulna.importers.onnx.model import Body, FileNode, Model, Narrow
from ulna.importers.onnx.narrow import with_packed_weights
from ulna.importers.onnx.tensor import Tensor, constant
from ulna.importers.walk import Operator, Scope, walk

_COPIES_FOR_A_STEP = 64


@dataclass
class Unrolling:
    """The steps that functions and subgraphs have added, beyond one of each that the file holds."""

    steps: int

    def add(self, steps: int) -> None:
        self.steps += steps
        limits.check("unrolling", self.steps, "the number of layers that functions and loops add")


@dataclass
class Translation:
    """What all the frames of one model share."""

    model: Model
    table: Table
    shared: WeakSet[Value] = field(default_factory=WeakSet)
    """The values that more than one node reads."""
    absent: WeakSet[Hashable] = field(default_factory=WeakSet)
    """The optional inputs of functions that their callers leave out."""
    unrollings: WeakKeyDictionary[Graph, Unrolling] = field(default_factory=WeakKeyDictionary)
    """A subgraph shares its stage's, and each stage that a run resumes starts anew."""

    def unrolling(self, graph: Graph) -> Unrolling:
        return self.unrollings.setdefault(graph, Unrolling(-self.model.inner_steps))

    @cached_property
    def functions_may_draw(self) -> bool:
        return any(may_draw(function.node) for function in self.model.functions.values())

    def refusal(self, step: FileNode, opsets: Mapping[str, int]) -> str:
        """Why a node cannot be imported, as far as that is known without its shapes."""
        if (step.domain, step.operator, step.overload) in self.model.functions:
            return ""
        if reason := functions.version_refusal(step, opsets):
            return reason
        if step.kind not in self.table:
            return functions.refusal(step, opsets)
        if unknown := unknown_attributes(self.table[step.kind], step):
            return f"Ulna does not understand its attribute {', '.join(map(repr, unknown))}"
        inner = ((x, self.refusal(x, body.opsets)) for body in step.bodies for x in body.steps)
        return "; ".join(f"its layer {x.name!r} ({x.kind}): {reason}" for x, reason in inner if reason)


class BodyInstance:
    """One use of a body. Its tensors have keys of their own, so a body can be inlined many times."""

    def __init__(
        self, translation: Translation, body: Body, caller: "Use | None" = None, trip: int | None = None
    ) -> None:
        self.translation, self.body = translation, with_packed_weights(body)
        outer = caller.frame if caller else None
        self.prefix = f"{caller.name}/" if caller else ""
        self.depth: int = outer.depth + 1 if outer else 0
        limits.check("nesting", self.depth, "the depth of subgraphs and functions")
        self.callers: tuple[tuple[Body, FileNode], ...] = caller.path if caller else ()
        self.trips: tuple[int, ...] = (outer.trips if outer else ()) + (() if trip is None else (trip,))
        """Of the unrolled loops that it lies in."""
        self.keys: ChainMap[str, Hashable] = ChainMap({name: Key(name) for name in body.defined})
        self.keys.maps += outer.keys.maps if outer else []

    def key(self, name: str) -> Hashable:
        return self.keys.get(name, name)

    def reads(self, names: Sequence[str]) -> list[Hashable]:
        return [key for key in map(self.key, names) if key not in self.translation.absent]

    def load(self, scope: Scope, key: Hashable) -> Item:
        if key in scope.sequences:
            return [Tensor(scope.graph, x) for x in scope.sequences[key]]
        return Tensor(scope.graph, scope[key])

    def get(self, scope: Scope, name: str) -> Item | None:
        return (
            None
            if not name or self.key(name) in self.translation.absent
            else self.load(scope, self.key(name))
        )

    def put(self, scope: Scope, name: str, item: Item) -> None:
        _store(scope, self.key(name), item)
        if isinstance(item, Tensor) and self.body.readers[name] > 1:
            self.translation.shared.add(item.value)

    def enter(self, scope: Scope, inputs: Sequence[Item | None]) -> list[Operator]:
        """Sets the body's inputs and constants, and gives its operators."""
        body = self.body
        require(
            len(inputs) <= len(body.inputs), f"its body takes {len(body.inputs)} inputs, not {len(inputs)}"
        )
        if self.depth:
            self.translation.unrolling(scope.graph).add(max(len(body.steps), 1))
        for position, name in enumerate(body.inputs):
            if position < len(inputs) and (item := inputs[position]) is not None:
                self.put(scope, name, item)
            else:
                self.translation.absent.add(self.key(name))
        for name, array in body.constants.items():
            if not isinstance(array, Narrow):
                scope.tensors[self.key(name)] = scope.graph.constant(array)
            elif name in body.readers:
                scope.tensors[self.key(name)] = scope.graph.constant(array.array)
        return [self._operator(step) for step in body.steps]

    def _operator(self, step: FileNode) -> Operator:
        refusal = self.translation.refusal(step, self.body.opsets)
        translate = partial(_translate, self, step)
        return Operator(
            self.prefix + step.name, step.kind, self.reads(step.reads), translate, refusal, is_pure=True
        )

    def delivery(self, name: str) -> Operator:
        """Stores one of the model's outputs as the user gets it, with the operator itself as its key."""

        def deliver(scope: Scope) -> None:
            item = self.load(scope, self.key(name))
            if not isinstance(item, Tensor):
                raise ModelError("it is a sequence, but is declared as a tensor")
            scope.tensors[operator] = item.plain().value

        operator = Operator(name, "output", [self.key(name)], deliver, is_pure=True)
        return operator


class Key:
    """Equal to nothing but itself."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return repr(self.name)


_GENERATOR = Key("entropy"), Key("stream")
"""Where a subgraph's scope holds its `Generator`."""


@frozen
class Use:
    """The `Call` that an operator's function gets."""

    frame: BodyInstance
    step: FileNode
    scope: Scope

    @property
    def name(self) -> str:
        return self.frame.prefix + self.step.name

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    @property
    def opset(self) -> int:
        return self.frame.body.opsets[self.step.domain]

    @property
    def outputs(self) -> int:
        return len(self.step.outputs)

    @property
    def unrolled(self) -> int:
        return self.frame.translation.unrolling(self.graph).steps

    def require_all_used(self, condition: bool, message: str) -> None:
        require(condition or self.frame.translation.model.file.is_embedded, message)

    def wants(self, output: int) -> bool:
        return output < self.outputs and self.step.outputs[output] in self.frame.body.readers

    def output_name(self, output: int) -> str:
        return self.step.outputs[output] if output < self.outputs else ""

    def readers(self, output: int) -> list[FileNode] | None:
        body, name = self.frame.body, self.output_name(output)
        return None if name in body.outputs else [step for step in body.steps if name in step.reads]

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        return constant(self.graph, array, dtype)

    def once(self, layer: Layer, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(Tensor(self.graph, y) for y in self.scope.once(layer, x.plain().value))

    def is_shared(self, value: Value) -> bool:
        return value in self.frame.translation.shared

    @property
    def path(self) -> tuple[tuple[Body, FileNode], ...]:
        """The nodes that lead to this one, and itself, each with the body that holds it."""
        return *self.frame.callers, (self.frame.body, self.step)

    def random_words(self, shape: Sequence[int], seed: float | None) -> tuple[Tensor, ...]:
        # Names need not be unique, so a node is also counted among those of its name.
        place = [
            (step.name, [x for x in body.steps if x.name == step.name].index(step))
            for body, step in self.path
        ]
        return self._generator(seed is not None).words(shape, seed, place, self.frame.trips)

    def _generator(self, seeded: bool = False) -> Generator:
        if _GENERATOR[0] in self.scope:
            return Generator(*(Tensor(self.graph, self.scope[key]) for key in _GENERATOR))
        return Generator.of(self.graph, seeded)

    def _captured(self) -> dict[Hashable, Item]:
        items = {key: self.frame.load(self.scope, key) for key in self.frame.reads(self.step.captured)}
        inner = (node for proto in self.step.protos.values() for node in proto.g.node)
        if self.frame.translation.functions_may_draw or may_draw(inner):
            items.update(zip(_GENERATOR, self._generator(), strict=True))
        return items

    def captured(self) -> list[Item]:
        return [x for x in self._captured().values() if not _crosses_freely(x)]

    def subgraph(
        self,
        graph: Graph,
        body: Body,
        inputs: Sequence[Tensor],
        captured: Sequence[Tensor],
        trip: Tensor | None = None,
    ) -> list[Item]:
        self.frame.translation.unrollings[graph] = self.frame.translation.unrolling(self.graph)
        scope, stand_ins = Scope(graph, {}), iter(captured)
        for key, x in self._captured().items():
            scope.tensors[key] = decided_in(graph, x.value) if _crosses_freely(x) else next(stand_ins).value
        if trip is not None and _GENERATOR[0] in scope:
            _store(scope, _GENERATOR[1], replace(self, scope=scope)._generator().in_trip(trip).stream)
        frame = self._frame(body)
        walk(scope, frame.enter(scope, inputs))
        return [frame.load(scope, frame.key(name)) for name in body.outputs]

    def _frame(self, body: Body, trip: int | None = None) -> BodyInstance:
        return BodyInstance(self.frame.translation, body, self, trip)

    def conclude(self, produce: Callable[[], Result]) -> list[Operator]:
        """Stores the function's result, or gives the operators that go on from it."""
        try:
            with np.errstate(all="ignore"):
                result = produce()
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A function takes shapes apart as its operator defines them, and so fails on any others.
            shown = ", ".join(str(self.frame.get(self.scope, name)) for name in self.step.inputs)
            raise ModelError(f"its inputs ({shown}) do not fit it or its attributes: {error}") from error
        if isinstance(result, Continue):
            return self._continue(result)
        results = result if isinstance(result, tuple) else (result,)
        for position in filter(self.wants, range(self.outputs)):
            if position >= len(results) or (item := results[position]) is None:
                raise ModelError(f"it has no output {position} to give as {self.step.outputs[position]!r}")
            self.frame.put(self.scope, self.step.outputs[position], item)
        return []

    def _continue(self, rest: Continue) -> list[Operator]:
        operators: list[Operator] = []
        keys: list[Hashable] = []
        if rest.body:
            frame = self._frame(rest.body, rest.trip)
            operators = frame.enter(self.scope, rest.inputs)
            keys = [name and frame.key(name) for name in rest.body.outputs]
        for item in rest.kept:
            keys.append(Key(self.name))
            _store(self.scope, keys[-1], item)
            if isinstance(item, list):  # Each trip of a loop copies it, and it may grow with each.
                self.frame.translation.unrolling(self.graph).add(len(item) // _COPIES_FOR_A_STEP)
        reads = [*filter(None, keys), *self.frame.reads(self.step.reads)]
        resume = partial(_resume, self.frame, self.step, rest.then, keys)
        return [*operators, Operator(self.name, self.step.kind, reads, resume, is_pure=rest.is_pure)]


def _crosses_freely(x: Item) -> TypeGuard[Tensor]:
    """Whether a subgraph can read it with no input to bring it in."""
    return isinstance(x, Tensor) and (x.is_decided or x.value.is_fixed)


def _store(scope: Scope, key: Hashable, item: Item) -> None:
    if isinstance(item, Tensor):
        scope.tensors[key] = item.value
    else:
        scope.sequences[key] = tuple(x.value for x in item)


def _translate(frame: BodyInstance, step: FileNode, scope: Scope) -> list[Operator]:
    call, translation = Use(frame, step, scope), frame.translation
    inputs = [frame.get(scope, name) for name in step.inputs]
    local = translation.model.functions.get((step.domain, step.operator, step.overload))
    if not local and step.kind in translation.table:
        return call.conclude(partial(invoke, translation.table[step.kind], call, inputs, step.attributes))
    body = functions.expand(
        translation.model, step, frame.body.opsets, inputs, local, list(map(call.wants, range(call.outputs)))
    )
    return call.conclude(partial(Continue, body, inputs))


def _resume(
    frame: BodyInstance, step: FileNode, then: Translator, keys: Sequence[Hashable], scope: Scope
) -> list[Operator]:
    call = Use(frame, step, scope)
    return call.conclude(partial(then, call, *(frame.load(scope, key) if key else None for key in keys)))
