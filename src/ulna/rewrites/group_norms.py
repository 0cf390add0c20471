"""Recognizes a group normalization as PyTorch exports it: an instance normalization between two reshapes.

Those reshapes only suit channels that come first, so each would be a copy beside a convolution.
"""

from dataclasses import replace

import numpy as np

from ulna.core.sizes import is_open
from ulna.graph import Graph, Node, Value
from ulna.layers import ChannelsFirst, InstanceNormalization, Reshape
from ulna.layers.movement import inner_layer
from ulna.rewrites.rewriter import Rewriter, Rules


def recognize_group_norms(graph: Graph) -> Graph:
    if not any(isinstance(inner_layer(node.layer), InstanceNormalization) for node in graph.nodes):
        return graph
    return Rewriter(Rules({Reshape: _group_norm})).rewrite(graph)


def _group_norm(r: Rewriter, layer: Reshape, node: Node) -> Value | None:
    outer, norm = r.producer(node.inputs[0], ChannelsFirst) or (None, None)
    if not outer or not norm or not isinstance(inner := inner_layer(outer), InstanceNormalization):
        return None
    grouped, *affine = norm.inputs
    x = split[1].inputs[0] if (split := r.producer(grouped, Reshape)) else grouped
    if (
        inner.groups
        or not (x.shape == node.output.shape != grouped.shape and x.rank > 2)
        or x.info.is_empty
        or is_open(x.shape[1], grouped.shape[1])
        or x.shape[0] != grouped.shape[0]
        or x.shape[1] % grouped.shape[1]
        or any(own.info.quantization for own in (x, *norm.inputs, norm.output, node.output))
        or (x.dtype, node.output.dtype) != (grouped.dtype, norm.output.dtype)
        or any(own.constant is None for own in affine)
    ):
        return None
    groups = grouped.shape[1]
    repeated = (np.repeat(np.asarray(own.constant), x.shape[1] // groups) for own in affine)
    r.absorb(norm)
    return r.add(ChannelsFirst(replace(inner, groups=groups)), x, *repeated, like=node.output.info)
