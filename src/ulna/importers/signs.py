"""Which tensors can hold no negative number, as far as the layers that make them show."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from ulna import layers
from ulna.core.sizes import known
from ulna.graph import Graph, Node, Value
from ulna.graph.layer import Movement
from ulna.layers.inspection import Count

_DEPTH = 16
"""How many layers back it looks."""
_COUNTING = layers.NonZero, layers.NonMaxSuppression, layers.ArgMinMax, Count
_KEEPING_SIGNS = layers.Cast, layers.Reduce, layers.Cumulative, layers.Select
_POSITIVE = {"abs", "exp", "relu", "sigmoid", "sqrt", "square"}
_SIGNED_BY_OPERANDS = {"add", "multiply", "divide", "floor_divide", "minimum", "floor", "ceil", "round"}


def never_negative(graph: Graph, values: Iterable[Value]) -> list[Value]:
    """It overlooks integers that wrap round, so use it to choose what is worth compiling, and never for an answer."""
    producers = {x: node for node in graph.nodes for x in node.outputs}

    @cache
    def holds(x: Value, depth: int) -> bool:
        if x.sizes is not None:
            return all(known(0, size) for size in x.sizes.flat)
        if x.dtype.kind not in "if" or x.info.quantization:
            return x.dtype.kind == "b" or (x.dtype.kind == "u" and not x.info.quantization)
        if x.constant is not None:
            return bool(np.all(x.constant >= 0))
        return depth > 0 and x in producers and gives(producers[x], depth - 1)

    def gives(node: Node, depth: int) -> bool:
        layer, function = node.layer, getattr(node.layer, "function", None)
        if isinstance(layer, _COUNTING) or function in _POSITIVE:
            return True
        if isinstance(layer, layers.Clip):
            return layer.low >= 0 or (layer.high >= 0 and holds(node.inputs[0], depth))
        if isinstance(layer, layers.Binary) and layer.bounds[0] >= 0:
            return True
        if function == "maximum":
            return any(holds(x, depth) for x in node.inputs)
        if isinstance(layer, Movement):
            return all(holds(x, depth) for x in layer.moved(node.inputs))
        keeps_signs = isinstance(layer, _KEEPING_SIGNS) or function in _SIGNED_BY_OPERANDS
        return keeps_signs and all(holds(x, depth) for x in node.inputs)

    return [x for x in values if holds(x, _DEPTH)]
