"""Copies a convolution's input once into the form that its product reads fastest, where many blocks would gather it."""

import math
from dataclasses import replace

import numpy as np

from ulna.graph import Graph, Node, Value
from ulna.layers import Reshape
from ulna.layers.window import Window
from ulna.loops import Type
from ulna.primitives import Compute, Convolve, ConvolveColors, axes_of, load

_LEAST_COLUMNS = 256


def staged(node: Node, rounds_inputs: bool) -> list[Node]:
    """With `rounds_inputs`, a float32 input of a float16 layer is narrowed on the way."""
    layer = node.layer
    if type(layer) is not Convolve or layer.groups > 1 or node.output.shape[-1] < _LEAST_COLUMNS:
        return [node]
    x, weights = node.inputs[:2]
    narrows = rounds_inputs and x.dtype == np.float32 and weights.dtype == node.output.dtype == np.float16
    info = x.info.with_type(np.float16) if narrows else x.info
    if _takes_patches(layer.window, x):
        return _by_patches(node, layer, Value(info))
    if not narrows:
        return [node]
    copy = Compute(load(x, axes_of(x.shape)).cast(Type.of(info.dtype))).node(
        [], Value(info), node.name, node.origins
    )
    return [copy, replace(node, inputs=(copy.output, *node.inputs[1:]))]


def _takes_patches(window: Window, x: Value) -> bool:
    """Whether it cuts a picture into squares, as a vision transformer's first layer does."""
    is_picture = window.rank == 2 and x.rank == 4 and x.shape[-1] <= ConvolveColors.most_channels
    return (
        is_picture
        and window.stride == window.size == window.reach
        and not window.pads
        and min(window.size) > 1
    )


def _by_patches(node: Node, layer: Convolve, like: Value) -> list[Node]:
    """Each patch becomes a row, with its colors apart, as they are in most pictures that are given to a model."""
    (x, weights, *rest), (height, width), places = node.inputs, layer.window.size, node.output.shape[:-1]
    patches = Value(like.info.with_shape(*places, x.shape[-1], height, width))
    image, line, pixel, color, down, across = axes_of(patches.shape)
    picked = load(x, [image, line * height + down, pixel * width + across, color]).cast(Type.of(like.dtype))
    rows = Value(like.info.with_shape(*places, math.prod(patches.shape[3:])))
    filters = Graph().constant(np.moveaxis(np.asarray(weights.constant), 3, 1).reshape(weights.shape[0], -1))
    return [
        Compute(picked).node([], patches, node.name, node.origins),
        Node(Reshape(rows.shape), (patches,), (rows,), node.name, node.origins),
        replace(node, layer=replace(layer, window=Window()), inputs=(rows, filters, *rest)),
    ]
