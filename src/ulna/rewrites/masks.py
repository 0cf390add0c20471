"""Reads less of the constants that exporters write out in full, such as attention's masks. No result changes."""

from dataclasses import replace
from functools import cache

import numpy as np

from ulna.core import Array, Shape
from ulna.graph import Graph, Node, Value
from ulna.primitives import Attention, Expression, Fusing, literal, load

_LEAST_ELEMENTS = 1024
"""A smaller constant stays in the nearest cache."""


def shrink_constants(graph: Graph) -> Graph:
    """Takes a fused graph. An axis along which a constant repeats is dropped, and a band of scores is computed."""
    without_repeats = cache(_without_repeats)

    def shrunk(node: Node) -> Node:
        if not isinstance(layer := node.layer, Fusing) or not any(
            map(_is_large, node.inputs[layer.operands :])
        ):
            return node

        def rule(part: Expression) -> Expression | None:
            # An index that is checked has to stay, for its error.
            if part.op == "load" and _is_large(part.data) and not part.find("checked"):
                x = without_repeats(part.data)
                at = [
                    index if size > 1 else 0 * index for index, size in zip(part.args, x.shape, strict=True)
                ]
                return _band(load(x, at)) if isinstance(layer, Attention) else load(x, at)
            # A softmax cannot tell the two zeros apart.
            adds_nothing = isinstance(layer, Attention) and part.op == "add" and part.args[1].known == 0
            return part.args[0] if adds_nothing else None

        primitive = replace(layer, expression=layer.expression.rewrite(rule))
        return primitive.node(node.inputs[: layer.operands], node.output, node.name, node.origins)

    return graph.derive(list(map(shrunk, graph.nodes)))


def _is_large(x: Value) -> bool:
    return x.constant is not None and x.info.size >= _LEAST_ELEMENTS


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _without_repeats(x: Value) -> Value:
    array = np.asarray(x.constant)
    for axis in range(x.rank):
        slices = np.moveaxis(_bits(array), axis, 0)
        if np.array_equal(slices[0], slices[-1]) and (slices == slices[0]).all():
            array = array.take([0], axis)
    return x if array.shape == x.shape else Graph().constant(array)


def _band(element: Expression) -> Expression:
    """As a comparison of its indices, if a matrix has one number on some neighboring diagonals and another elsewhere.

    Causal order and a sliding window are such masks.
    """
    shape: Shape = element.data.shape if element.op == "load" else ()
    if len(shape) < 2 or min(shape[-2:]) == 1 or max(shape[:-2], default=1) > 1:
        return element
    matrix = element.data.constant.reshape(shape[-2:])
    diagonals = np.arange(shape[-1], dtype=np.int32) - np.arange(shape[-2], dtype=np.int32)[:, None]
    alike = diagonals[_bits(matrix) == _bits(matrix)[0, 0]]
    lowest, highest = int(alike.min()), int(alike.max())
    others = matrix[(diagonals < lowest) | (diagonals > highest)]
    if alike.size + others.size < matrix.size or (_bits(others) != _bits(others)[:1]).any():
        return element
    row, column = element.args[-2:]
    inside, outside = (literal(x.item(), element.type) for x in (matrix[0, 0], others[0]))
    if highest < shape[-1] - 1:
        inside = (column <= row + highest).select(inside, outside)
    return (column >= row + lowest).select(inside, outside) if lowest > 1 - shape[-2] else inside
