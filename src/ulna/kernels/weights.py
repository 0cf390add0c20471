"""The constants of a `Convolve`, with the zero points folded in at load so that its kernel need not subtract them."""

import math

import numpy as np

from ulna.core import Array
from ulna.graph import Node
from ulna.primitives import Convolve


def is_hybrid(node: Node) -> bool:
    """Whether a `Convolve` multiplies floats by weights that are bytes."""
    return isinstance(node.layer, Convolve) and node.layer.scaled


def multiplied_bytes(node: Node) -> int:
    """The size of a `Convolve`'s weights, with hybrid ones widened."""
    x, weights = node.inputs[:2]
    return weights.info.size * (x if is_hybrid(node) else weights).dtype.itemsize


def centered_weights(node: Node) -> Array:
    """For floats, the weights as they are. For integers, as int16 less their zero points."""
    assert isinstance(node.layer, Convolve)
    weights = np.asarray(node.inputs[1].constant)
    if weights.dtype.kind == "f" or is_hybrid(node):
        return weights
    return weights - np.array(node.layer.weights_zero_points, np.int16).reshape(-1, *[1] * (weights.ndim - 1))


def corrected_bias(node: Node, zero_point: int) -> Array:
    """The bias for a kernel that multiplies x as it is, and reads padding as `zero_point`.

    The sum of (x - zero_point) * w is that of x * w, less zero_point times the sum of the centered weights w.
    """
    assert isinstance(node.layer, Convolve)
    weights, bias = (np.asarray(x.constant) for x in node.inputs[1:3])
    if not zero_point:
        return bias
    depth = math.prod(weights.shape[1:])
    totals = weights.reshape(len(weights), depth).sum(axis=1, dtype=np.int64)
    return bias - zero_point * (totals - depth * np.array(node.layer.weights_zero_points, np.int64))
