"""Normalizations. Stored statistics become a multiply and an add, and a layer's own are traced."""

import math

import numpy as np

from ulna.core import TensorInfo, arithmetic_type
from ulna.core.coarse import is_coarse
from ulna.graph import Node, Value
from ulna.layers import BatchNormalization, Binary, Convert, InstanceNormalization, LayerNormalization, Unary
from ulna.layers.normalization import Statistical, scaled_and_shifted
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.lowering.tracing import Tracer
from ulna.rewrites.rewriter import Rewriter


@expansions.on(BatchNormalization)
def _affine(r: Rewriter, layer: BatchNormalization, node: Node) -> Value:
    """`fold_affine` then takes both steps into a convolution that comes before."""
    x, wide = node.inputs[0], arithmetic_type(*(own.dtype for own in node.inputs))
    scale, bias, mean, variance = (r.add(Convert(wide), own) for own in node.inputs[1:])
    spread = r.add(Binary("add"), variance, wide.type(layer.epsilon))
    deviation = r.add(Unary("sqrt"), spread)
    is_quantized, between = x.info.quantization or node.output.info.quantization, TensorInfo((), wide)
    x = r.add(Convert(wide), x) if wide == np.float64 else x
    if not is_quantized and (_may_be_exact(mean, spread) or not _is_finite(scale, deviation)):
        x = r.add(Binary("divide"), r.add(Binary("subtract"), x, mean, like=between), deviation)
    else:
        scale = r.add(Binary("divide"), scale, deviation)
        bias = r.add(Binary("subtract"), bias, r.add(Binary("multiply"), mean, scale))
    scaled = r.add(Binary("multiply"), x, scale, like=between)
    return r.add(Binary("add"), scaled, bias, like=node.output.info)


def _is_finite(scale: Value, deviation: Value) -> bool:
    """Whether their ratio is known to be. If not, joining it with the mean could take infinity from infinity."""
    if scale.constant is None or deviation.constant is None:
        return False
    return bool(np.isfinite(scale.constant / deviation.constant).all())


def _may_be_exact(*statistics: Value) -> bool:
    """Unless they were learned. Then no result is exact, and the division can join the scale."""
    return all(x.constant is None or is_coarse(x.constant).all() for x in statistics)


@expansions.on(InstanceNormalization)
def _by_groups(r: Rewriter, layer: InstanceNormalization, node: Node) -> Value | None:
    x, *affine = node.inputs
    if x.info.is_empty:
        return None
    groups = layer.groups or x.shape[-1]
    channels = groups, x.shape[-1] // groups
    grouped = r.reshape(x, x.shape[0], math.prod(x.shape[1:-1]), *channels)
    affine = [
        r.reshape(r.add(Convert(arithmetic_type(operand.dtype)), operand), *channels) for operand in affine
    ]
    y = r.add(LayerNormalization((1, 3), layer.epsilon), grouped, *affine, like=node.output.info)
    return r.reshape(y, *x.shape)


@lowerings.on(Statistical)
def _statistical(r: Rewriter, layer: Statistical, node: Node) -> Value:
    tracer, (x, *affine) = Tracer(r), node.inputs
    if quantization := x.info.quantization:
        values, step = quantization.center(tracer.stored(x)).astype(np.int64), quantization.scale
    else:
        values, step = tracer.real(x), None
    return tracer.store(layer.evaluate(values, *map(tracer.real, affine), step=step), node.output.info)


@lowerings.on(LayerNormalization)
def _layer_normalization(r: Rewriter, layer: LayerNormalization, node: Node) -> Value:
    """Floats divide by way of each row's reciprocal. Quantized results need the definition's very operations."""
    tracer, (x, *affine) = Tracer(r), node.inputs
    if x.info.quantization or node.output.info.quantization:
        return _statistical(r, layer, node)
    centered, deviation = map(tracer.array, layer.fraction(tracer.real(x)))
    y = scaled_and_shifted(centered.divided_by(deviation), *map(tracer.real, affine))
    return tracer.store(y, node.output.info)
