"""Stores as float32 the float16 tensors that are steps of a formula, and may be far larger than any activation.

Float16 ends at 65,504, so the square of 256 overflows. Exporters spell out norms and attention in many ways, so this
follows the values and looks for no pattern. Squares, exponentials, sums, reciprocals and attention's scores are
widened, and so is all that is computed from them, up to the next activation: a result of the model, the input of a
product, or the output of a layer that brings any value back into range. Weights stay as they are.
"""

from dataclasses import replace

import numpy as np

from ulna import layers
from ulna.graph import Graph, Layer, Node, Value, every_node
from ulna.layers.elementwise import Elementwise, clamp_of
from ulna.layers.movement import inner_layer
from ulna.layers.normalization import Statistical
from ulna.layers.product import Product
from ulna.rewrites.precision import is_moving, takes_either_width, with_subgraphs

_GROWING = {"square", "squared_difference", "power", "exp", "cosh", "sinh", "reciprocal", "rsqrt"}
_SHRINKING = {"sqrt", "rsqrt", "log", "log1p", "power"}
_BOUNDED = {"tanh", "sigmoid", "hard_sigmoid", "erf", "sin", "cos", "sign"}


def with_headroom(graph: Graph) -> Graph:
    """The same layers, with the same inputs and outputs."""
    if not any(x.dtype == np.float16 for node in every_node(graph) for x in node.outputs):
        return graph
    new = {x: Value(x.info.with_type(np.float32)) for x in _needing_headroom(graph)}

    def rebuilt(node: Node) -> Node:
        inputs, outputs = (tuple(new.get(x, x) for x in side) for side in (node.inputs, node.outputs))
        return replace(node, layer=with_subgraphs(node.layer, with_headroom), inputs=inputs, outputs=outputs)

    return graph.derive(list(map(rebuilt, graph.nodes)))


def _needing_headroom(graph: Graph) -> set[Value]:
    readers, activations = graph.users(), _activations(graph)
    large, passing = set[Value](), set[Value]()
    for node in graph.nodes:
        if not _is_flexible(node.layer) or isinstance(node.layer, layers.Convert):
            continue
        outputs = [x for x in node.outputs if x.dtype == np.float16 and x not in activations]
        sums_terms = isinstance(node.layer, layers.Reduce) and node.inputs[0] in passing
        if _grows(node) or sums_terms or (not large.isdisjoint(node.inputs) and not _bounds(node)):
            large.update(outputs)
        elif isinstance(inner_layer(node.layer), Elementwise | Product | layers.BatchNormalization):
            passing.update(x for x in outputs if _is_finished_by(node, readers[x]))
    return large | passing


def _activations(graph: Graph) -> set[Value]:
    """The tensors that keep their type. A product's input is one, unless it is a statistic that the product sums."""
    kept, statistics = set(graph.outputs.values()), set[Value]()
    for node in reversed(graph.nodes):
        layer, is_statistic = inner_layer(node.layer), not statistics.isdisjoint(node.outputs)
        is_rigid = not _is_flexible(layer) and not isinstance(layer, layers.Cast)
        if is_rigid or (is_moving(layer) and not kept.isdisjoint(node.outputs)):
            kept.update(node.inputs)
        elif isinstance(layer, Product):
            kept.update(node.inputs[is_statistic:])
        elif _function(node) in _SHRINKING and not _grows_by_power(node):
            statistics.add(node.inputs[0])
        elif is_statistic and not _grows(node) and not _bounds(node):
            statistics.update(node.inputs)
    return kept


def _is_flexible(layer: Layer) -> bool:
    return takes_either_width(layer) or isinstance(layer, layers.Cumulative)


def _function(node: Node) -> str:
    named = layers.Unary | layers.Binary | layers.Reduce | layers.Cumulative
    return node.layer.function if isinstance(node.layer, named) else ""


def _grows_by_power(node: Node) -> bool:
    exponent = node.inputs[-1].constant
    return _function(node) == "power" and (exponent is None or bool((exponent > 1).any()))


def _grows(node: Node) -> bool:
    function, layer = _function(node), inner_layer(node.layer)
    if all(x.constant is not None for x in node.inputs):  # It was not folded, since its result did not fit.
        return True
    if isinstance(layer, layers.MatrixProduct):
        return node.inputs[1].constant is None
    if function == "multiply":
        return node.inputs[0] is node.inputs[1]
    return function in _GROWING or function in ("sum", "product")


def _bounds(node: Node) -> bool:
    return _function(node) in _BOUNDED or isinstance(inner_layer(node.layer), Statistical | layers.Softmax)


def _is_finished_by(node: Node, readers: list[Node]) -> bool:
    """Whether its one reader only goes on with the same formula. They fuse, so the width costs nothing."""
    if len(readers) != 1:
        return False
    reader, layer = readers[0], inner_layer(readers[0].layer)
    if isinstance(layer, layers.Reduce | Statistical):
        return isinstance(node.layer, Elementwise)
    if clamp_of(layer):  # It gives the same before a rounding as after.
        return False
    scales = sum(x.constant is None for x in reader.inputs) == 1
    return isinstance(layer, Elementwise | layers.BatchNormalization) and (scales or reader.name == node.name)
