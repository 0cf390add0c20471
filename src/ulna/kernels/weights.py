"""The constants of a `Convolve`, with the zero points folded in at load so that its kernel need not subtract them."""

import math

import numpy as np

from ulna.core import Array
from ulna.graph import Node
from ulna.primitives import Convolve


def centered_weights(node: Node) -> Array:
    """The weights, as floats or as int16 less their zero points."""
    assert isinstance(node.layer, Convolve)
    weights = np.asarray(node.inputs[1].constant)
    if weights.dtype.kind == "f":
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
