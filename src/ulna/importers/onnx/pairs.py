"""Collapses dequantize, a float layer and quantize into the 8-bit layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import UNBOUNDED, Bounds, Quantization, TensorInfo, frozen
from ulna.graph import Graph, Layer, Node, Value
from ulna.graph.nodes import producer
from ulna.importers.onnx.tensor import selects
from ulna.layers.elementwise import clamp_of
from ulna.layers.movement import inner_layer
from ulna.layers.product import Product

_BOUNDED = (Product, layers.Binary, layers.Pool)
_EIGHT_BIT = (
    *_BOUNDED,
    layers.Unary,
    layers.Clip,
    layers.Reduce,
    layers.Softmax,
    layers.Concat,
    layers.Resize,
)


def labeled(graph: Graph, value: Value, quantization: Quantization | None) -> Value:
    """The same integers, as steps of this quantization or as plain numbers."""
    node = producer(graph, value)
    if node and isinstance(node.layer, layers.Cast) and node.inputs[0].dtype == value.dtype:
        value = node.inputs[0]
    if value.constant is not None:
        return graph.constant(value.constant, quantization)
    return (
        value
        if value.info.quantization == quantization
        else graph.add(layers.Cast(value.dtype, quantization), value)
    )


@frozen
class Quantizer:
    """Stores real values as `dtype`. The float layers that this replaces are left for the graph to drop."""

    graph: Graph
    dtype: np.dtype[Any]
    quantization: Quantization
    is_shared: Callable[[Value], bool]

    def quantize(self, value: Value) -> Value:
        if (value.dtype, value.info.quantization) == (self.dtype, self.quantization):
            return value
        eight_bit = self.dtype.itemsize == 1 and self.quantization.axis is None
        redone = self._redo(value, UNBOUNDED) if eight_bit else None
        return redone or self.graph.add(layers.Convert(self.dtype, self.quantization, divides=True), value)

    def _redo(self, value: Value, bounds: Bounds) -> Value | None:
        """The 8-bit form of the layer that gave the value, clamped to the bounds, if it has one."""
        node = producer(self.graph, value)
        if not node or len(node.outputs) > 1 or self.is_shared(value) or value.dtype != np.float32:
            return None
        layer = inner_layer(node.layer)
        if (
            bounds == UNBOUNDED
            and (clamp := clamp_of(layer))
            and (redone := self._redo(node.inputs[0], clamp))
        ):
            return redone
        if selects(layer) and len(node.inputs) == 1 and not isinstance(layer, layers.Pad):
            redone = self._redo(node.inputs[0], bounds)
            return redone and self._add(node, node.layer, [redone])
        if not isinstance(layer, _EIGHT_BIT if bounds == UNBOUNDED else _BOUNDED):
            return None
        inputs = [self._source(x) for x in node.inputs]
        if not all(x.constant is not None or _is_eight_bit(x) for x in inputs):
            return None
        if isinstance(layer, Product):
            x, weights = inputs[:2]
            if not (_is_eight_bit(x) and _is_eight_bit(weights, layer.channel_axis % weights.rank)):
                return None
            inputs[2:] = [self._bias(x, weights, bias) for bias in inputs[2:]]
        if isinstance(layer, _BOUNDED):
            layer = replace(layer, bounds=bounds)
        layer = layers.ChannelsFirst(layer) if isinstance(node.layer, layers.ChannelsFirst) else layer
        return self._add(node, layer, inputs)

    def _add(self, original: Node, layer: Layer, inputs: list[Value]) -> Value:
        output = Value(TensorInfo(original.output.shape, self.dtype, self.quantization))
        return self.graph.append(Node(layer, tuple(inputs), (output,), original.name, (original,)))[0]

    def _source(self, value: Value) -> Value:
        node = producer(self.graph, value)
        return node.inputs[0] if node and isinstance(node.layer, layers.Convert) else value

    def _bias(self, x: Value, weights: Value, bias: Value) -> Value:
        """An integer bias has to be in units of the two scales' product, so any other becomes a float."""
        own, of_x, of_weights = (value.info.quantization for value in (bias, x, weights))
        assert of_x and of_weights
        unit = of_x.scale * np.array(of_weights.scales)
        if not own or (
            bias.dtype == np.int32 and not any(own.zero_points) and np.allclose(own.scales, unit, 1e-6, 0)
        ):
            return bias
        return self.graph.add(layers.Convert(), bias)


def _is_eight_bit(value: Value, channel_axis: int | None = None) -> bool:
    quantization = value.info.quantization
    return bool(quantization and value.dtype.itemsize == 1 and quantization.axis in (None, channel_axis))
