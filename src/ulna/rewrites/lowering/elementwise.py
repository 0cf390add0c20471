"""Elementwise layers, each as one `Compute`."""

from dataclasses import replace

import numpy as np

from ulna.core import Array, Quantization
from ulna.graph import Layer, Node, Value
from ulna.graph.layer import stored_type
from ulna.layers import Binary, Cast, Clip, Convert, FakeQuantization, Reinterpret, Select, Unary
from ulna.layers.functions import PORTABLE
from ulna.loops import BOOL, F32, Type
from ulna.primitives import Expression, Fusing, element
from ulna.rewrites.lowering import functions
from ulna.rewrites.lowering.storage import bounded, look_up, real, stored, tabulate
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.lowering.tracing import traced
from ulna.rewrites.rewriter import Rewriter


def _has_few_values(x: Value) -> bool:
    quantization = x.info.quantization
    return quantization is not None and quantization.axis is None and x.dtype.itemsize <= 2


def _on_every_value(node: Node, values: Array) -> Array:
    """The definition of a layer with one input, applied to a vector."""
    x, y = (Value(value.info.with_shape(values.size)) for value in (node.inputs[0], node.output))
    return replace(node, inputs=(x,), outputs=(y,)).evaluate([values])[0]


@lowerings.on(Unary)
def _unary(r: Rewriter, layer: Unary, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    if _has_few_values(x) and layer.function not in functions.EXACT:
        return r.compute(
            info, lambda *at: tabulate(element(x, at), lambda every: _on_every_value(node, every))
        )
    function = functions.UNARY[layer.function]
    return r.compute(info, lambda *at: stored(function(real(x, at), layer.alpha, layer.beta), info, at))


@lowerings.on(Clip)
def _clip(r: Rewriter, layer: Clip, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    return r.compute(info, lambda *at: stored(bounded(real(x, at), (layer.low, layer.high)), info, at))


@lowerings.on(Binary)
def _binary(r: Rewriter, layer: Binary, node: Node) -> Value:
    (x, y), info = node.inputs, node.output.info

    def result(*at: Expression) -> Expression:
        if layer.function in PORTABLE and info.quantization:
            return traced(PORTABLE[layer.function], real(x, at), real(y, at))
        return functions.BINARY[layer.function](real(x, at), real(y, at))

    return r.compute(info, lambda *at: stored(bounded(result(*at), layer.bounds), info, at))


@lowerings.on(Select)
def _select(r: Rewriter, layer: Select, node: Node) -> Value:
    (condition, x, y), info = node.inputs, node.output.info
    return r.compute(
        info, lambda *at: stored(element(condition, at).select(real(x, at), real(y, at)), info, at)
    )


@lowerings.on(Convert)
def _convert(r: Rewriter, layer: Convert, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    if (x.dtype, x.info.quantization) == (info.dtype, info.quantization):
        return x
    if _has_few_values(x) and _has_few_values(node.output) and x.dtype.itemsize == info.dtype.itemsize == 1:
        every = np.arange(256).astype(x.dtype)
        if (_on_every_value(node, every) == (every.view(np.uint8) ^ 128).view(info.dtype)).all():
            return r.compute(info, lambda *at: element(x, at).cast(Type.of(info.dtype)) ^ 128)
    if layer.divides and (own := info.quantization):
        scales = np.array(own.scales, np.float32)
        steps = info.with_type(info.dtype, Quantization(np.ones_like(scales), own.zero_points, own.axis))

        def divided(*at: Expression) -> Expression:
            scale = look_up(scales) if own.axis is None else look_up(scales, at[own.axis])
            return stored(real(x, at).cast(F32) / scale, steps, at)

        return r.compute(info, divided)
    return r.compute(info, lambda *at: stored(real(x, at), info, at))


@lowerings.on(Cast)
def _cast(r: Rewriter, layer: Cast, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    # A view would keep what follows from joining the kernel before it.
    if x.dtype == info.dtype and not r.producer(x, Fusing, sole=True):
        return r.relabel(x, info)
    return r.compute(info, lambda *at: functions.cast(element(x, at), Type.of(info.dtype)))


@lowerings.on(Reinterpret)
def _reinterpret(r: Rewriter, layer: Reinterpret, node: Node) -> Value:
    x, type = node.inputs[0], Type.of(node.output.dtype)
    if BOOL in (type, Type.of(x.dtype)):
        return r.compute(node.output.info, lambda *at: element(x, at).cast(type))
    return r.compute(node.output.info, lambda *at: element(x, at).reinterpret(type))


@lowerings.on(FakeQuantization)
def _by_definition(r: Rewriter, layer: Layer, node: Node) -> Value:
    x, info = node.inputs[0], node.output.info
    return r.compute(info, lambda *at: stored(traced(layer.evaluate, real(x, at)), info, at))


def converted(r: Rewriter, x: Value, like: Value) -> Value:
    """`x`, stored as `like` is."""
    if stored_type(x.info) == stored_type(like.info):
        return x
    return r.add(Convert(like.dtype, like.info.quantization), x)
