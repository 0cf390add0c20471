"""Stores a model's float32 tensors as float16. Layers read and write either width, so none is added."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from ulna import layers
from ulna.core import Array
from ulna.graph import Graph, Layer, Movement, Node, Value
from ulna.layers.elementwise import Elementwise
from ulna.layers.movement import inner_layer
from ulna.layers.normalization import Statistical
from ulna.layers.product import Product

_MOVING = (Movement, layers.Pad, layers.SpaceToBatch)
_COMPUTING = (
    Elementwise,
    Product,
    Statistical,
    layers.ArgMinMax,
    layers.BatchNormalization,
    layers.LocalResponseNormalization,
    layers.Pool,
    layers.Reduce,
    layers.Resize,
    layers.Softmax,
)
LARGEST = float(np.finfo(np.float16).max)


def to_float16(graph: Graph, keep: Collection[str] = ()) -> Graph:
    """The graph's inputs and outputs stay as they are, as do the weights and outputs of layers named in `keep`.

    So does every tensor of a layer that counts, compares boxes or feeds back its own results.
    """
    keep = {*keep, *_angle_layers(graph)}
    wide = _needed_wide(graph, keep)
    new: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        layer = with_subgraphs(node.layer, lambda inner: to_float16(inner, keep))
        narrow = [x for x in node.outputs if x.dtype == np.float32 and x not in wide]
        if is_moving(layer):
            # Moving values is free only while their type stays the same.
            if any(x.constant is None and new.get(x, x).dtype == np.float32 for x in node.inputs):
                narrow = []
            weights: Sequence[Value] = node.inputs if narrow else ()
        else:
            weights = _weights(node) if takes_either_width(layer) and node.name not in keep else ()
        inputs = tuple(_narrowed(x, new) if x.constant is None or x in weights else x for x in node.inputs)
        new.update((x, Value(x.info.with_type(np.float16))) for x in narrow)
        if narrow and isinstance(layer, layers.Convert):
            layer = replace(layer, dtype=np.float16)
        outputs = tuple(new.get(x, x) for x in node.outputs)
        nodes.append(replace(node, layer=layer, inputs=inputs, outputs=outputs))
    return graph.derive(nodes)


def _angle_layers(graph: Graph) -> set[str]:
    """The layers that turn positions into the angles of a sine or cosine. Float16 would be off by whole radians."""
    positions, steps = set[Value](), list[Node]()
    for node in graph.nodes:
        counts = isinstance(node.layer, layers.Cast) and node.inputs[0].dtype in (np.int32, np.int64)
        follows = takes_either_width(node.layer) or isinstance(node.layer, layers.Cast)
        if counts or (follows and all(x in positions or x.constant is not None for x in node.inputs)):
            positions.update(node.outputs)
            steps.append(node)
    angles, names = set[Value](), set[str]()
    for node in reversed(steps):
        if not angles.isdisjoint(node.outputs):
            names.add(node.name)
        if node.name in names or node.layer in (layers.Unary("sin"), layers.Unary("cos")):
            angles.update(node.inputs)
    return names


def _needed_wide(graph: Graph, keep: Collection[str]) -> set[Value]:
    wide = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        constants = (x.constant for x in node.inputs if x.constant is not None and x.dtype == np.float32)
        if node.name in keep or not takes_either_width(node.layer) or not all(map(_fits, constants)):
            wide.update(node.outputs)
        if not takes_either_width(node.layer) or (
            is_moving(node.layer) and not wide.isdisjoint(node.outputs)
        ):
            wide.update(node.inputs)
    return wide


def _weights(node: Node) -> Sequence[Value]:
    """Scalars and vectors, such as a bias or an epsilon, would save nothing."""
    if isinstance(inner_layer(node.layer), Product):
        return node.inputs[:2]
    return [
        x
        for x in node.inputs
        if x.constant is not None and x.constant.size > max(x.constant.shape, default=1)
    ]


def _narrowed(x: Value, new: dict[Value, Value]) -> Value:
    if x not in new and x.constant is not None and x.dtype == np.float32 and _survives(x.constant):
        new[x] = Value(x.info.with_type(np.float16), x.constant.astype(np.float16))
    return new.get(x, x)


def _fits(constant: Array) -> bool:
    return not (np.isfinite(constant) & (np.abs(constant) > LARGEST)).any()


def _survives(constant: Array) -> bool:
    """Whether it fits, and is not so small throughout that float16 would lose its digits."""
    largest = max(constant.max(initial=0), -constant.min(initial=0))
    return _fits(constant) and not 0 < largest < np.finfo(np.float16).smallest_normal


def is_moving(layer: Layer) -> bool:
    return isinstance(inner_layer(layer), _MOVING)


def takes_either_width(layer: Layer) -> bool:
    return isinstance(inner_layer(layer), _MOVING + _COMPUTING) and not isinstance(layer, layers.Cast)


def with_subgraphs(layer: Layer, rewrite: Callable[[Graph], Graph]) -> Layer:
    if not isinstance(layer, layers.If | layers.While):
        return layer
    return type(layer)(*map(rewrite, layer.subgraphs))
