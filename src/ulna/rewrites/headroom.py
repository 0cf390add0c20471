"""Stores as float32 the float16 tensors that are steps of a formula, and may be far larger than any activation.

Float16 ends at 65,504, so the square of 256 overflows. Exporters spell out norms and attention in many ways, so this
follows the values and looks for no pattern. Squares, exponentials, sums, reciprocals and a softmax's scores are
widened, and so is all that is computed from them, up to the next activation: a result of the model, the input of a
product, or the output of a layer that brings any value back into range. Weights stay as they are.

Values are followed into and out of If and While. Whatever an earlier stage hands on is taken to be such a step.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ulna import layers
from ulna.graph import Graph, Layer, Node, Value, every_node
from ulna.graph.ports import handed_on
from ulna.layers.elementwise import Elementwise, clamp_of
from ulna.layers.movement import inner_layer
from ulna.layers.normalization import Statistical
from ulna.layers.product import Product
from ulna.rewrites.boundaries import Crossing, Widening, flattened
from ulna.rewrites.idioms import leading_to_softmax, scaled_down
from ulna.rewrites.precision import LARGEST, is_moving, takes_either_width

_SUMS = {"sum", "mean"}
_GROWING = {*_SUMS, "product", "power", "cosh", "sinh", "reciprocal", "rsqrt"}
_BOUNDED = {"tanh", "sigmoid", "hard_sigmoid", "erf", "sin", "cos", "sign"}


def with_headroom(graph: Graph) -> Graph:
    """The same layers, with the same inputs and outputs."""
    if not any(x.dtype == np.float16 for node in every_node(graph) for x in node.outputs):
        return graph
    return Widening(_needing_headroom(flattened(graph)), _widened).rewrite(graph)


def _widened(layer: Layer) -> Layer:
    """The layer, for an output in float32."""
    if isinstance(layer, layers.Clip):  # ONNX's bound, where none is given, is the last value of the type.
        low, high = (x * np.inf if abs(x) == LARGEST else x for x in (layer.low, layer.high))
        return layers.Clip(low, high)
    return layers.Cast(np.float32) if isinstance(layer, layers.Cast) else layer


def _needing_headroom(graph: Graph) -> set[Value]:
    readers, large = graph.users(), handed_on(graph)
    sources = {x: node.name for node in graph.nodes for x in node.outputs}
    scores = leading_to_softmax(graph)
    scalings = [node for node in graph.nodes if _scales_for_scores(node, graph, readers, scores)]
    activations = _activations(graph, set(scalings))
    free = (node for node in graph.nodes if activations.isdisjoint(node.outputs))
    steps = [node for node in free if _can_widen(node, sources, large) and node.output.dtype.kind == "f"]
    for node in _until_settled(steps, large):
        is_score = node.output in scores and not is_moving(node.layer)
        follows = not large.isdisjoint(node.inputs) and not _bounds(node)
        if _grows(node) or is_score or follows or _accumulates(node, readers[node.output]):
            large.update(node.outputs)
    terms = {node.output for node in steps if _is_term(node, readers[node.output], large)}
    # The scale of a query or a key is part of the scores, wherever it is written. What it scales is an activation.
    for node in scalings:
        terms = terms - {*node.inputs} | {node.output}
    return {x for x in large | terms if x.dtype == np.float16}


def _scales_for_scores(
    node: Node, graph: Graph, readers: Mapping[Value, list[Node]], scores: Collection[Value]
) -> bool:
    return (
        scaled_down(node) is not None
        and node.output not in graph.outputs.values()
        and all(
            isinstance(own.layer, layers.MatrixProduct) and own.output in scores
            for own in readers[node.output]
        )
    )


def _until_settled(nodes: Sequence[Node], *found: Collection[Value]) -> Iterator[Node]:
    """Goes through the nodes, and again while that finds more, since a loop feeds its own start."""
    may_loop = any(isinstance(node.layer, Crossing) for node in nodes)
    while True:
        before = sum(map(len, found))
        yield from nodes
        if not may_loop or sum(map(len, found)) == before:
            return


def _activations(graph: Graph, scalings: Collection[Node]) -> set[Value]:
    """The tensors that keep their type.

    A product's inputs do, since it is fastest in float16. But it may be summing squares, as a local variance does, or
    multiplying totals, as linear attention does.
    """
    kept, squares, totals = set(graph.outputs.values()), set[Value](), set[Value]()
    for node in _until_settled(graph.nodes, squares, totals):
        varying, function = {x for x in node.inputs if not x.is_fixed}, _function(node)
        passes_on = is_moving(node.layer) or function in (*_SUMS, "add", "multiply")
        if _is_square(node) or (passes_on and varying <= squares):
            squares.update(node.outputs)
        if function in _SUMS or _multiplies_activations(node) or (passes_on and varying <= totals):
            totals.update(node.outputs)
    for node in reversed(graph.nodes):
        is_rigid = not _is_flexible(node.layer) and not isinstance(node.layer, layers.Cast)
        # A crossing converts for its reader alone, so one branch cannot take another's headroom.
        only_moves = is_moving(node.layer) and not isinstance(node.layer, Crossing)
        if is_rigid or (only_moves and not kept.isdisjoint(node.outputs)):
            kept.update(node.inputs)
        elif isinstance(inner_layer(node.layer), Product):
            others = {*node.inputs} - squares
            kept.update(others - totals if _multiplies_activations(node) else others)
        elif node in scalings:
            kept.update({*node.inputs} - squares - totals)
    return kept


def _is_flexible(layer: Layer) -> bool:
    others = layers.Cumulative | layers.TopK | layers.ScatterNd | layers.ScatterElements
    return takes_either_width(layer) or isinstance(layer, others)


def _can_widen(node: Node, sources: Mapping[Value, str], handed: Collection[Value]) -> bool:
    """A model's own cast to float16 is obeyed. One that an importer adds, after an operator or a stage, need not be."""
    if isinstance(node.layer, layers.Cast | layers.Convert) and node.output.dtype == np.float16:
        is_added = node.inputs[0] in handed or sources.get(node.inputs[0]) == node.name
        return isinstance(node.layer, layers.Cast) and is_added
    return _is_flexible(node.layer) or isinstance(node.layer, layers.Cast)


def _function(node: Node) -> str:
    named = layers.Unary | layers.Binary | layers.Reduce | layers.Cumulative
    return node.layer.function if isinstance(node.layer, named) else ""


def _is_square(node: Node) -> bool:
    """Or a higher power, or an exponential."""
    function, last = _function(node), node.inputs[-1:]
    if function == "power":
        return last[0].constant is None or bool((last[0].constant > 1).any())
    if function == "multiply":
        return node.inputs[:1] == last
    return function in ("square", "squared_difference", "exp")


def _multiplies_activations(node: Node) -> bool:
    is_product = isinstance(node.layer, layers.MatrixProduct | layers.FullyConnected)
    return is_product and not node.inputs[1].is_fixed


def _grows(node: Node) -> bool:
    is_unfolded = all(x.constant is not None for x in node.inputs)  # Its result did not fit.
    return is_unfolded or _is_square(node) or _multiplies_activations(node) or _function(node) in _GROWING


def _accumulates(node: Node, readers: list[Node]) -> bool:
    """Whether it is a loop's running sum."""
    following = (own.output for own in readers if isinstance(own.layer, Crossing))
    return _function(node) == "add" and any(x in node.inputs for x in following)


def _bounds(node: Node) -> bool:
    return _function(node) in _BOUNDED or isinstance(inner_layer(node.layer), Statistical | layers.Softmax)


def _is_term(node: Node, readers: list[Node], large: Collection[Value]) -> bool:
    """Whether its readers only go on with the same formula. They mostly fuse, so the width costs little."""
    if not isinstance(inner_layer(node.layer), Elementwise | Product | layers.BatchNormalization):
        return False
    if len(readers) != 1:  # A sum that a spelled-out norm alone reads is like that of a fused norm.
        return _function(node) == "add" and all(
            any(x in large for x in own.inputs + own.outputs) and _function(own) != "add" for own in readers
        )
    reader, layer = readers[0], inner_layer(readers[0].layer)
    if isinstance(layer, layers.Reduce | Statistical):
        return isinstance(node.layer, Elementwise)
    if clamp_of(layer):  # It gives the same before a rounding as after.
        return False
    scales = sum(x.constant is None for x in reader.inputs) == 1
    return isinstance(layer, Elementwise | layers.BatchNormalization) and (scales or reader.name == node.name)
