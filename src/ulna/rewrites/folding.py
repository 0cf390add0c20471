"""Folds a product's neighbors into its parameters, where they cost nothing."""

from dataclasses import replace

import numpy as np

from ulna.core import UNBOUNDED, Array
from ulna.core.coarse import is_coarse
from ulna.graph import Graph, Node, Value
from ulna.graph.layer import stored_type
from ulna.layers import Binary, Convolution, Pad
from ulna.layers.product import Product
from ulna.rewrites.rewriter import Rewriter, Rules

_SAMPLE = 256


def fold_padding(graph: Graph) -> Graph:
    """Zeros round an image become the padding of the convolution that reads it."""
    return Rewriter(Rules({Convolution: _fold_padding})).rewrite(graph)


def _fold_padding(r: Rewriter, layer: Convolution, node: Node) -> Value | None:
    x, *parameters = node.inputs
    if not (found := r.producer(x, Pad)):
        return None
    (pad, padding), window = found, layer.window(x.info, parameters[0].info)
    batch, *spatial, channels = pad.widths
    zeros = pad.mode == "constant" and pad.value == 0
    is_spatial = {*batch, *channels} == {0}
    if not (zeros and is_spatial) or stored_type(padding.inputs[0].info) != stored_type(x.info):
        return None
    r.absorb(replace(padding, name=node.name))
    widths = tuple((a + c, b + d) for (a, b), (c, d) in zip(spatial, window.padding, strict=True))
    return r.add(replace(layer, padding=widths), padding.inputs[0], *parameters, like=node.output.info)


def fold_affine(graph: Graph) -> Graph:
    """A constant factor or offset for each channel, as batch normalization leaves, joins the weights and bias."""
    return Rewriter(Rules({Binary: _fold_affine})).rewrite(graph)


def _fold_affine(r: Rewriter, layer: Binary, node: Node) -> Value | None:
    y, operand = sorted(node.inputs, key=lambda x: x.constant is not None)
    found = r.producer(y, Product, sole=True)
    if not found or operand.constant is None or layer.function not in ("add", "multiply"):
        return None
    product, earlier = found
    x, weights, *bias = earlier.inputs
    if (
        product.bounds != UNBOUNDED
        or product.channel_axis != 0
        or y.shape != node.output.shape
        or operand.info.size not in (1, *operand.shape[-1:])
        or any(value.dtype not in (np.float16, np.float32) for value in (*earlier.inputs, y, operand))
        or weights.constant is None
        or any(value.constant is None for value in bias)
        or not np.isfinite(operand.constant).all()
        or _may_sum_exactly(weights.constant)
    ):
        return None
    by_channel = np.broadcast_to(operand.constant.ravel(), y.shape[-1:]).astype(np.float32)
    offsets = np.asarray(bias[0].constant if bias else 0, np.float32)
    if layer.function == "multiply":
        factors = by_channel.reshape(-1, *[1] * (weights.rank - 1))
        if not _can_scale(weights.constant, by_channel):
            return None
        weights = r.constant((weights.constant * factors).astype(weights.dtype, copy=False))
    offsets = offsets * by_channel if layer.function == "multiply" else offsets + by_channel
    if not np.isfinite(offsets).all():
        return None
    r.absorb(earlier)
    return r.add(replace(product, bounds=layer.bounds), x, weights, offsets, like=node.output.info)


def _may_sum_exactly(weights: Array) -> bool:
    """Then a later step rounds once, where the same step in each weight or in the bias would round many times."""
    tries = weights.flat[:_SAMPLE], weights  # A few settle it for trained weights.
    return all(is_coarse(own).all() for own in tries)


def _can_scale(weights: Array, factors: Array) -> bool:
    """Whether each channel's weights would keep their digits, and neither overflow nor vanish in their type."""
    others, type = tuple(range(1, weights.ndim)), np.finfo(weights.dtype)
    largest = np.maximum(weights.max(others, initial=0), -weights.min(others, initial=0)) * np.abs(factors)
    return bool(((largest <= type.max) & ((largest >= type.smallest_normal) | (largest == 0))).all())
