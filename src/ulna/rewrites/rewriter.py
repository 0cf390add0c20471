"""The mechanism of a rewrite: rules, keyed by the layer that they start from, build a new graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ulna.core import Quantization, Rounding, TensorInfo
from ulna.core.sizes import is_open, working_on
from ulna.graph import Graph, Layer, Node, Value
from ulna.graph.layer import as_tuple
from ulna.layers import Reshape
from ulna.primitives import Compute, Expression, Fusing, Primitive, axes_of

Rule = Callable[["Rewriter", Any, Node], Value | Sequence[Value] | None]
"""Takes the layer and its node, and gives what replaces the node's outputs, or None to keep it."""
R = TypeVar("R", bound=Rule)
L = TypeVar("L", bound=Layer)


class Rules(dict[type[Layer], Rule]):
    """A table that is filled by decorating: `@rules.on(Pool)`. A rule also serves its layer's subclasses."""

    def on(self, *layers: type[Layer]) -> Callable[[R], R]:
        def register(rule: R) -> R:
            self.update(dict.fromkeys(layers, rule))
            return rule

        return register

    def find(self, layer: Layer) -> Rule | None:
        return next((self[base] for base in type(layer).__mro__ if base in self), None)


class Rewriter:
    """What rules build with. If `recursive`, the layers that they add meet the rules in turn."""

    def __init__(self, rules: Rules, recursive: bool = False, rounding: Rounding = "float") -> None:
        self.rounding = rounding
        self._rules, self._recursive = rules, recursive
        self._graph = Graph()
        self._producers: dict[Value, Node] = {}
        self._uses: Counter[Value] = Counter()
        self._name, self._origins = "", tuple[Node, ...]()

    def rewrite(self, graph: Graph) -> Graph:
        uses = Counter([*(x for node in graph.nodes for x in node.inputs), *graph.outputs.values()])
        new: dict[Value, Value] = {}
        for node in graph.nodes:
            self._name, self._origins = node.name, node.origins or (node,)
            working_on(self._origins[0])
            results = self._apply(replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)))
            for old, result in zip(node.outputs, results, strict=True):
                assert old.info == result.info, f"{node} gave {result} for {old}"
                new[old] = result
                self._uses[result] += uses[old]
        return graph.derive(self._graph.nodes, {name: new.get(x, x) for name, x in graph.outputs.items()})

    def _apply(self, node: Node) -> tuple[Value, ...]:
        rule = self._rules.find(node.layer)
        results = None if rule is None or node.folds else rule(self, node.layer, node)
        return self._keep(node) if results is None else as_tuple(results)

    def _keep(self, node: Node) -> tuple[Value, ...]:
        node = replace(node, name=self._name, origins=self._origins)
        self._producers.update(dict.fromkeys(node.outputs, node))
        return self._graph.append(node, self.rounding)

    def producer(self, value: Value, layer: type[L], sole: bool = False) -> tuple[L, Node] | None:
        """The layer of that type that gives the value. If `sole`, nothing else may read the value."""
        node = self._producers.get(value)
        if node is None or not isinstance(node.layer, layer) or (sole and self._uses[value] != 1):
            return None
        return node.layer, node

    def absorb(self, node: Node) -> None:
        """Records that what is added next also does the work of that node."""
        self._name, self._origins = node.name, tuple(dict.fromkeys((*node.origins, *self._origins)))

    def constant(self, array: ArrayLike, quantization: Quantization | None = None) -> Value:
        return self._graph.constant(array, quantization)

    def add(self, layer: Layer, *inputs: Value | ArrayLike, like: TensorInfo | None = None) -> Value:
        """Adds a layer, whose output is stored with the type and quantization of `like` if that is given."""
        return self.add_many(layer, *inputs, like=[like] if like else ())[0]

    def add_many(
        self, layer: Layer, *inputs: Value | ArrayLike, like: Sequence[TensorInfo] = (), final: bool = False
    ) -> tuple[Value, ...]:
        """A `final` layer does not meet the rules again."""
        values = tuple(x if isinstance(x, Value) else self.constant(x) for x in inputs)
        infos = list(as_tuple(layer.infer(*(x.info for x in values))))
        for position, stored in enumerate(like):
            infos[position] = infos[position].with_type(stored.dtype, stored.quantization)
        node = Node(layer, values, tuple(map(Value, infos)), self._name)
        return self._apply(node) if self._recursive and not final else self._keep(node)

    def reshape(self, x: Value, *shape: int) -> Value:
        return x if x.shape == shape else self.add(Reshape(shape), x)

    def relabel(self, x: Value, info: TensorInfo) -> Value:
        """The same bytes under another shape or quantization."""
        if info.is_empty:
            return self.empty(info)
        constant = None if x.constant is None else x.constant.reshape(info.shape)
        if constant is not None or x.info == info:
            return x if x.info == info else Value(info, constant)
        return self._keep(Node(Reshape(info.shape), (x,), (Value(info),), self._name))[0]

    def empty(self, info: TensorInfo) -> Value:
        """A tensor with no elements. Its other axes may be open, and nothing looks at the array's."""
        return Value(info, np.empty([0 if is_open(size) else size for size in info.shape], info.dtype))

    def compute(self, info: TensorInfo, element: Callable[..., Expression]) -> Value:
        """A tensor whose element at `*indices` is `element(*indices)`."""
        if info.is_empty:
            return self.empty(info)
        return self.fusing(Compute(element(*axes_of(info.shape))), [], info)

    def fusing(self, primitive: Fusing, operands: Sequence[Value], info: TensorInfo) -> Value:
        type = primitive.expression.type
        assert type.dtype == info.dtype or not primitive.has_epilogue, f"{type} is no {info}"
        return self._keep(primitive.node(operands, Value(info), self._name, self._origins))[0]

    def primitive(
        self, primitive: Primitive, inputs: Sequence[Value], *outputs: TensorInfo
    ) -> tuple[Value, ...]:
        return self._keep(Node(primitive, tuple(inputs), tuple(map(Value, outputs)), self._name))
