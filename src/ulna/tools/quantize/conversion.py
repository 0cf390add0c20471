"""From a float graph, and what was observed of its tensors, to one that stores them as int8."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ulna.core import Array, Quantization, TensorInfo, is_float
from ulna.graph import Graph, Movement, Node, Value
from ulna.layers import (
    BatchNormalization,
    Binary,
    Clip,
    Concat,
    Convert,
    Gather,
    MatrixProduct,
    Pad,
    Pool,
    Reduce,
    Resize,
    SpaceToBatch,
    Stack,
    Unary,
)
from ulna.layers.elementwise import Elementwise
from ulna.layers.movement import inner_layer
from ulna.layers.product import Product
from ulna.tools.merging import channel_axis, real_parameters
from ulna.tools.quantize.calibration import Observer

# Squares, roots, exponentials and quotients span too many magnitudes for 8 bits, so they are not here.
_TAME = {
    *("add", "subtract", "multiply", "maximum", "minimum", "abs", "negate", "linear"),
    *("relu", "leaky_relu", "prelu", "elu", "softplus", "gelu", "gelu_tanh"),
    *("sigmoid", "hard_sigmoid", "hard_swish", "tanh", "erf"),
}
# It leaves the other half of an int32 for the sum of products.
_LARGEST_BIAS = 2**30


def has_weights(node: Node) -> bool:
    """Whether it is a float product with constant weights, or a look-up in a table of embeddings."""
    layer, first = inner_layer(node.layer), node.inputs[0] if node.inputs else None
    if not first or not all(x.info.size for x in node.inputs + node.outputs):
        return False
    if isinstance(layer, Gather):
        table = first.constant
        return (
            table is not None and first.rank == 2 and is_float(first.dtype) and bool(np.isfinite(table).all())
        )
    if isinstance(layer, MatrixProduct) and node.inputs[1].rank > 2:
        return False
    parameters = real_parameters(node) if first.constant is None else None
    return parameters is not None and all(np.isfinite(x).all() for x in parameters)


def tensors_to_observe(graph: Graph) -> list[Value]:
    """The tensors that may become int8, whichever layers are kept in float."""
    weighted = set(filter(has_weights, graph.nodes))
    chosen = weighted | _between(graph, weighted, set(filter(_can_follow, graph.nodes)) - weighted)
    touched = (x for node in graph.nodes if node in chosen for x in (*_varying(node), *node.outputs))
    return [x for x in dict.fromkeys(touched) if is_float(x.dtype)]


def _varying(node: Node) -> list[Value]:
    return [x for x in node.inputs if x.constant is None]


def _can_follow(node: Node) -> bool:
    """Whether a layer without weights can work on 8-bit tensors, and lose no more than their rounding."""
    if not all(is_float(x.dtype) and x.info.size for x in (*_varying(node), *node.outputs)):
        return False
    match inner_layer(node.layer):
        case Binary("divide"):
            return node.inputs[1].constant is not None
        case Binary(function) | Unary(function):
            return function in _TAME
        case Reduce(function):
            return function in ("mean", "max", "min")
        case Pad(value=value):
            return value == 0
        case layer:
            return isinstance(layer, Movement | Clip | Pool | Resize | SpaceToBatch | BatchNormalization)


def _keeps_range(node: Node) -> bool:
    layer = inner_layer(node.layer)
    if isinstance(layer, Pool):
        return layer.function == "max"
    return isinstance(layer, Movement | Pad | Resize | SpaceToBatch) and not isinstance(layer, Concat | Stack)


def _between(graph: Graph, weighted: set[Node], candidates: set[Node]) -> set[Node]:
    """The candidates that lie on paths from one quantized product to another, with no float input."""
    while True:
        wanted = {node.inputs[0] for node in weighted}
        for node in reversed(graph.nodes):
            if node in candidates and not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
        quantized, chosen = {x for node in weighted for x in node.outputs}, set()
        for node in graph.nodes:
            if (
                node in candidates
                and not wanted.isdisjoint(node.outputs)
                and quantized >= set(_varying(node))
            ):
                quantized.update(node.outputs)
                chosen.add(node)
        if chosen == candidates:
            return chosen
        candidates = chosen


class Conversion:
    """Builds `result`. Its inputs, outputs and states keep their types, so it can stand in for the float model."""

    def __init__(self, graph: Graph, observers: Mapping[Value, Observer], in_float: Collection[str]) -> None:
        self._observers = observers
        self._users = graph.users()
        self._outputs = set(graph.outputs.values())
        self._names = {x: name for name, x in graph.inputs.items()}
        self._new = {x: x for x in graph.inputs.values()}
        self._converted: dict[tuple[Value, bool], Value] = {}
        self._weights: dict[tuple[Value, bytes], Value] = {}
        allowed = [node for node in graph.nodes if node.name not in in_float]
        weighted = set(filter(has_weights, allowed))
        self._followers = _between(graph, weighted, set(filter(_can_follow, allowed)) - weighted)
        self.result = graph.derive((), {})
        self.result.source = None
        for node in graph.nodes:
            self._names.update(dict.fromkeys(node.outputs, node.name))
            if node in weighted:
                outputs = self._weighted(node)
            elif node in self._followers:
                outputs = self._follower(node)
            else:
                outputs = self._float(node)
            self._new.update(zip(node.outputs, outputs, strict=True))
        self.result.outputs = {name: self._as_before(x) for name, x in graph.outputs.items()}

    def _add(self, node: Node, inputs: list[Value], quantization: Quantization | None) -> tuple[Value, ...]:
        stored = [(np.int8 if quantization else x.dtype, quantization) for x in node.outputs]
        return self.result.add_many(node.layer, *inputs, name=node.name, stored=stored)

    def _float(self, node: Node) -> tuple[Value, ...]:
        inputs, outputs = tuple(map(self._as_before, node.inputs)), tuple(Value(x.info) for x in node.outputs)
        return self.result.append(replace(node, inputs=inputs, outputs=outputs, origins=()))

    def _follower(self, node: Node) -> tuple[Value, ...]:
        inputs = [self._new.get(x, x) for x in node.inputs]
        if _keeps_range(node):
            return self._add(node, inputs, inputs[0].info.quantization)
        # A chain of elementwise layers becomes one kernel, so floats within it cost nothing.
        reader = self._sole_follower(node.output)
        chained = reader and all(
            isinstance(inner_layer(x.layer), Elementwise | BatchNormalization) for x in (node, reader)
        )
        return self._add(node, inputs, None if chained else self._quantization(node.output))

    def _weighted(self, node: Node) -> tuple[Value, ...]:
        layer, parameters = inner_layer(node.layer), real_parameters(node)
        if not isinstance(layer, Product) or not parameters:
            table = np.asarray(node.inputs[0].constant, np.float32)
            quantized = self._symmetric(node.inputs[0], table, None, np.zeros(1))
            return self._add(node, [quantized, self._as_before(node.inputs[1])], quantized.info.quantization)
        x, (real, bias) = self._as_int8(node.inputs[0]), parameters
        assert x.info.quantization
        step = x.info.quantization.scale
        weights = self._symmetric(
            node.inputs[1], real, layer.channel_axis % real.ndim, abs(bias) / step / _LARGEST_BIAS
        )
        assert weights.info.quantization and weights.constant is not None
        # Rounding the weights shifts each channel's mean, and the bias can take that back at no cost.
        mean = np.moveaxis(self._observers[node.inputs[0]].mean, channel_axis(node), -1)
        shift = layer.sums(mean, weights.info.dequantize(weights.constant) - real)
        bias = bias - shift.reshape(-1, len(bias)).mean(axis=0, dtype=np.float64)
        steps = np.rint(bias / step / weights.info.quantization.scales).clip(-_LARGEST_BIAS, _LARGEST_BIAS)
        return self._add(
            node, [x, weights, self.result.constant(steps.astype(np.int32))], self._quantization(node.output)
        )

    def _symmetric(self, old: Value, real: Array, axis: int | None, least: Array) -> Value:
        """Weights from -127 to 127, with scales of at least `least`. Layers that shared them still do."""
        largest = np.abs(real).max(tuple(other for other in range(real.ndim) if other != axis))
        scales = np.maximum(np.maximum(largest / 127, least), 1e-20)
        if (key := (old, scales.tobytes())) not in self._weights:
            info = TensorInfo(real.shape, np.int8, Quantization(scales, 0, axis))
            self._weights[key] = Value(info, np.ascontiguousarray(info.quantize(real)))
        return self._weights[key]

    def _sole_follower(self, x: Value) -> Node | None:
        readers = set(self._users[x])
        return (
            readers.pop()
            if len(readers) == 1 and readers <= self._followers and x not in self._outputs
            else None
        )

    def _quantization(self, x: Value) -> Quantization:
        """What goes only into a concatenation takes its scale, and so is rounded once and never copied."""
        reader = self._sole_follower(x)
        joined = reader and isinstance(reader.layer, Concat)
        return self._quantization(reader.output) if reader and joined else self._observers[x].quantization

    def _as_int8(self, x: Value) -> Value:
        if self._new[x].info.quantization:
            return self._new[x]
        return self._convert(x, Convert(np.int8, self._observers[x].quantization))

    def _as_before(self, x: Value) -> Value:
        new = self._new.get(x, x)
        return new if new.info == x.info else self._convert(x, Convert(x.dtype))

    def _convert(self, x: Value, layer: Convert) -> Value:
        if (key := (x, layer.quantization is None)) not in self._converted:
            name = f"{self._names[x]} as {np.dtype(layer.dtype)}"
            self._converted[key] = self.result.add(layer, self._new[x], name=name)
        return self._converted[key]
