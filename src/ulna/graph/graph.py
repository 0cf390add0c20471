"""A model as layers in the order they run, with a shape for every tensor."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna.core import (
    Array,
    Error,
    InputError,
    ModelError,
    Quantization,
    Rounding,
    Shape,
    Shapes,
    TensorInfo,
    frozen,
    is_float,
    limits,
    require,
)
from ulna.core.budget import current_budget
from ulna.core.sizes import as_size, is_open, simplified
from ulna.graph.layer import Layer, Movement, as_tuple
from ulna.graph.sizes import Sizes, size_array, size_list
from ulna.graph.values import Deferred, Node, Value
from ulna.graph.work import work_of


@frozen
class Remainder:
    """The rest of a model, whose shapes depend on values that are known only once it runs.

    `resume` takes the values of the `deciders`, and gives the next graph. A decider may come as an array of sizes,
    and that graph then serves all their values. Deciders, and the inputs of that graph, are found by name among the
    inputs and outputs of the graphs before it.
    """

    deciders: tuple[str, ...]
    resume: Callable[[Mapping[str, Array]], "Graph"]
    outputs: tuple[TensorInfo, ...]
    """The model's outputs, as far as the file declares them."""
    counts: frozenset[str] = frozenset()
    """The deciders that are seen never to be negative."""
    trip_stages: int = 0
    """If the graph ends a loop's trip, how many graphs back the loop's head is. It goes on just as that one does."""
    most_trips: int | None = None
    """Of that loop, if the model bounds them."""
    appended: tuple[str, ...] = ()
    """The outputs that have only the rows to add to the input of the same name."""


class Graph:
    """Built in running order with `input`, `constant`, `add` and `output`. Each step is validated."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.nodes: list[Node] = []
        self.states: dict[str, Array] = {}
        """Initial values. A state is an input that takes the output of the same name from the run before."""
        self.open_output_axes: dict[str, dict[int, str | None]] = {}
        """For each output, its open axes with their names."""
        self.names: dict[str, Value] = {}
        """The file's names for its tensors, by which other outputs can be chosen."""
        self.remainder: Remainder | None = None
        self.source: Callable[[Shapes], Graph] | None = None
        """Imports the model again for other input shapes."""
        self._budget = current_budget()

    @property
    def awaits_shapes(self) -> bool:
        """Whether it has no layers yet, since they cannot take the sizes that stand in for its open axes."""
        return self.remainder is not None and not self.remainder.deciders

    @property
    def ends_trip(self) -> bool:
        """Whether it leads back to a loop's head."""
        return self.remainder is not None and self.remainder.trip_stages > 0

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
        open_axes: Sequence[int] = (),
        axis_names: Sequence[str | None] = (),
        any_rank: bool = False,
    ) -> Value:
        require(name not in self.inputs, f"there are two inputs named {name!r}")
        try:
            info = TensorInfo(map(as_size, shape), dtype, quantization, name, open_axes, axis_names, any_rank)
        except (TypeError, AttributeError) as error:
            raise ModelError(
                f"input {name!r} is not understood ({error}); it takes a shape of whole numbers, and open_axes "
                "for those that may change, a NumPy type, and a ulna.Quantization or None"
            ) from None
        require(
            {*open_axes} <= {*range(info.rank)}, f"the open axes {list(open_axes)} are not all axes of {info}"
        )
        require(len(info.axis_names) == len(open_axes), f"input {name!r} needs a name for each open axis")
        self.inputs[name] = Value(info)
        return self.inputs[name]

    def constant(self, array: ArrayLike, quantization: Quantization | None = None) -> Value:
        """Python's own floats become float32. An array is not copied, so it must not change afterwards."""
        typed, array = isinstance(array, np.ndarray | np.generic), np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 and not typed else array
        return Value(TensorInfo(array.shape, array.dtype, quantization), array)

    def sizes(self, values: Iterable[int], shape: Shape, dtype: DTypeLike) -> Value:
        """A tensor of integers, of which some may be open sizes. If none is, it is a constant."""
        layer = Sizes(tuple(map(simplified, values)), shape, np.dtype(dtype))
        if not is_open(*layer.values):
            return self.constant(np.array(layer.values, object).reshape(shape).astype(dtype))
        output = Value(layer.infer(), sizes=size_array(layer.values, shape))
        self.nodes.append(Node(layer, (), (output,), f"Sizes_{len(self.nodes)}"))
        return output

    def state(self, name: str, initial: Array, quantization: Quantization | None = None) -> Value:
        """A tensor that carries over between runs. `output(value, name)` sets what the next run sees."""
        value = self.input(name, initial.shape, initial.dtype, quantization)
        self.states[name] = initial
        self.outputs[name] = value
        return value

    def output(
        self,
        value: Value,
        name: str = "output",
        open_axes: Sequence[int] = (),
        axis_names: Sequence[str | None] = (),
    ) -> None:
        require(isinstance(value, Value), f"output takes a value and then its name, not {value!r}")
        self.source = None  # The file no longer describes the graph.
        if name in self.states:
            held = self.inputs[name].info
            require(value.info == held, f"the state {name!r} is {held}, so it cannot become {value.info}")
        else:
            require(name not in self.outputs, f"there are two outputs named {name!r}")
        self.outputs[name] = self._at_hand(value, name)
        self.open_output_axes[name] = dict(zip_longest(open_axes, axis_names))

    def add(
        self,
        layer: Layer,
        *inputs: Value | ArrayLike,
        name: str = "",
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
    ) -> Value:
        """Adds a layer with one output. `dtype` and `quantization` say how a real result is stored."""
        stored = None if dtype is None and quantization is None else (dtype, quantization)
        outputs = self.add_many(layer, *inputs, name=name, stored=[stored])
        require(len(outputs) == 1, f"{layer.kind} has {len(outputs)} outputs; add it with add_many")
        return outputs[0]

    def add_many(
        self,
        layer: Layer,
        *inputs: Value | ArrayLike,
        name: str = "",
        stored: Sequence[tuple[DTypeLike | None, Quantization | None] | None] = (),
    ) -> tuple[Value, ...]:
        """Adds a layer with any number of outputs. On constants, it gives constants and adds no node."""
        if not isinstance(layer, Layer):
            raise ModelError(f"{layer!r} is not a layer; ulna.layers has them")
        name = name or f"{layer.kind}_{len(self.nodes)}"
        values = tuple(x if isinstance(x, Value) else self.constant(x) for x in inputs)
        try:
            limits.check("layers", len(self.nodes) + 1, "the number of layers")
            infos = list(_infer(layer, [x.info for x in values]))
            for position, (info, choice) in enumerate(zip(infos, stored, strict=False)):
                infos[position] = _stored_as(layer, info, *choice) if choice else info
        except Error as error:
            raise error.in_layer(f"layer {name!r} ({layer.kind})") from None
        node = Node(layer, values, tuple(map(Value, infos)), name)
        source = values[0].deferred if values else None
        if source and (result := source.layer.joined(self, node)):
            return (result,)
        node = replace(node, inputs=tuple(self._at_hand(x, name) for x in values))
        results = self.append(node)
        if _has_left_range(node, results):
            self.nodes.append(node)  # Once the whole graph is known, its result can be given more room.
            return node.outputs
        return results

    def _at_hand(self, x: Value, name: str) -> Value:
        """A deferred value is computed again just before each reader, so that it takes memory only for that one."""
        if not x.deferred or (self.nodes and x in self.nodes[-1].outputs):
            return x
        return self.append(Node(*x.deferred, (x,), name))[0]

    def append(self, node: Node, rounding: Rounding = "float") -> tuple[Value, ...]:
        """Adds a node that is already validated, or folds it."""
        if node.folds:
            constants = [np.asarray(x.constant) for x in node.inputs]
            return tuple(map(Value, (x.info for x in node.outputs), self._fold(node, constants, rounding)))
        if node.is_fixed:
            node = replace(
                node, outputs=(Value(node.output.info, deferred=Deferred(node.layer, node.inputs)),)
            )
        elif (results := node.evaluate_sizes()) is not None:
            pairs = zip(results, node.outputs, strict=True)
            return tuple(self.sizes(size_list(x), y.shape, y.dtype) for x, y in pairs)
        self.nodes.append(node)
        return node.outputs

    def _fold(self, node: Node, constants: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        work, size = work_of(node.layer, node.types()), sum(x.info.nbytes for x in node.outputs)
        self._budget.spend(size, work.temporary_bytes, work.by_definition)
        results = node.evaluate(constants, rounding)
        if all(np.may_share_memory(x, constants[0]) for x in results if constants):
            self._budget.nbytes -= size  # They are only views.
        return results

    def resized(self, shapes: Shapes) -> "Graph":
        """The same model for other input shapes, where its layers allow them."""
        for name in shapes:
            if name not in self.inputs:
                raise InputError(
                    f"a shape is given for {name!r}, but the model's inputs are {list(self.inputs)}"
                )
        if all(
            self.inputs[name].shape == shape and not self.inputs[name].info.open_axes
            for name, shape in shapes.items()
        ):
            return self
        if self.source:
            fixed = {
                name: x.shape
                for name, x in self.inputs.items()
                if not x.info.open_axes and name not in self.states
            }
            return self.source({**fixed, **shapes})
        return self._rebuilt(shapes)

    def _rebuilt(self, shapes: Shapes) -> "Graph":
        """With each layer added again, as it is."""
        graph, new = Graph(), {}
        for name, x in self.inputs.items():
            axes = () if name in shapes else (x.info.open_axes, x.info.axis_names, x.info.any_rank)
            new[x] = graph.input(name, shapes.get(name, x.shape), x.dtype, x.info.quantization, *axes)
        for node in self.nodes:
            inputs = (new.get(x, x) for x in node.inputs)
            stored = [(x.dtype, x.info.quantization) for x in node.outputs]
            outputs = graph.add_many(node.layer, *inputs, name=node.name, stored=stored)
            new.update(zip(node.outputs, outputs, strict=True))
        graph.states = dict(self.states)
        for name, x in self.outputs.items():
            named = self.open_output_axes.get(name, {})
            graph.output(new.get(x, x), name, list(named), list(named.values()))
        return graph

    def require_self_contained(self) -> None:
        own = {*self.inputs.values(), *(x for node in self.nodes for x in node.outputs)}
        reads = [(str(node), node.inputs) for node in self.nodes]
        for reader, values in [*reads, ("an output", tuple(self.outputs.values()))]:
            if stray := [x for x in values if x.constant is None and x not in own]:
                raise ModelError(f"{reader} reads {stray[0].info} from another graph; make that an input")

    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once for each time that they do."""
        users: dict[Value, list[Node]] = {x: [] for node in self.nodes for x in node.outputs}
        for node in self.nodes:
            for x in node.inputs:
                users.setdefault(x, []).append(node)
        return users

    def derive(self, nodes: Sequence[Node], outputs: Mapping[str, Value] | None = None) -> "Graph":
        """A graph with the same inputs, and those of `nodes` that its outputs need."""
        graph = Graph()
        vars(graph).update(vars(self), nodes=[], inputs=dict(self.inputs))
        graph.outputs = dict(self.outputs if outputs is None else outputs)
        needed = set(graph.outputs.values())
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                graph.nodes.append(node)
        graph.nodes.reverse()
        return graph


def _has_left_range(node: Node, results: Sequence[Value]) -> bool:
    """Whether arithmetic on float16 constants overflowed or underflowed, where float32 would not have."""
    halves = {
        at: x.constant for at, x in enumerate(results) if x.constant is not None and x.dtype == np.float16
    }
    computes = node.layer.converts and not isinstance(node.layer, Movement)
    if not halves or not computes or all(x.dtype != np.float16 for x in node.inputs):
        return False
    half = np.finfo(np.float16)
    if not any(np.isinf(x).any() or (np.abs(x) < half.smallest_normal).any() for x in halves.values()):
        return False
    outputs = (Value(x.info.with_type(np.float32)) if at in halves else x for at, x in enumerate(results))
    wide = replace(node, outputs=tuple(outputs)).evaluate([np.asarray(x.constant) for x in node.inputs])
    return not all(np.allclose(x, wide[at], float(half.eps), 0, equal_nan=True) for at, x in halves.items())


@cache
def _check_count(infer: Callable[..., object], count: int) -> None:
    signature = inspect.signature(infer)
    try:
        signature.bind("self", *range(count))
    except TypeError:
        names = ", ".join(list(signature.parameters)[1:])
        raise ModelError(f"it takes the inputs ({names}), but was given {count}") from None


def _infer(layer: Layer, inputs: list[TensorInfo]) -> tuple[TensorInfo, ...]:
    _check_count(type(layer).infer, len(inputs))
    return as_tuple(layer.infer(*inputs))


def _stored_as(
    layer: Layer, info: TensorInfo, dtype: DTypeLike | None, quantization: Quantization | None
) -> TensorInfo:
    stored = info.with_type(info.dtype if dtype is None else dtype, quantization)
    keeps_type = stored.dtype == info.dtype and (quantization or not info.quantization)
    both_real = all(x.quantization or is_float(x.dtype) for x in (info, stored))
    if not (keeps_type or (both_real and layer.converts)):
        raise ModelError(f"its result is {info}, which cannot be stored as {stored}")
    return stored
