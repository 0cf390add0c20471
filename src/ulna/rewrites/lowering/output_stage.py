"""From a product's sums to its stored output: the bias, the activation and requantization."""

import numpy as np

from ulna.core import UNBOUNDED, Array, Bounds, Rounding
from ulna.core.output_stage import OutputStage, largest_bias
from ulna.graph import Node
from ulna.layers.checks import is_real
from ulna.layers.product import Product
from ulna.loops import F32, I32, I64, Type
from ulna.primitives import Expression, axes_of, load
from ulna.rewrites.lowering.storage import bounded, look_up, real, stored


def constant_bias(layer: Product, node: Node) -> Array | None:
    """What is added to the sums, in their type. None if it is known only at run time."""
    types = node.types()
    stage = layer.output_stage(types)
    if len(node.inputs) < 3:
        return np.zeros(node.output.shape[-1], np.int32 if stage else np.float32)
    if (bias := node.inputs[2].constant) is None:
        return None
    return layer.integer_bias(types, stage, bias)[0] if stage else layer.real_bias(types, bias)


def with_bias(layer: Product, node: Node, total: Expression) -> Expression:
    if len(node.inputs) < 3:
        return total
    bias, channel = node.inputs[2], axes_of(node.output.shape)[-1]
    if (constant := constant_bias(layer, node)) is not None:
        return total + look_up(constant.astype(total.type.dtype), channel)
    if layer.output_stage(node.types()):
        steps, large = _varying_bias(node, channel, total.type)
        return total + large.select(0, steps).cast(total.type)
    if is_real(bias.info) or not total.type.is_float:
        return total + (real if total.type.is_float else load)(bias, [channel]).cast(total.type)
    return total + load(bias, [channel]).cast(F32) * _step(node, channel)


def finish(layer: Product, node: Node, total: Expression, rounding: Rounding) -> Expression:
    """A product's epilogue, from sums with their bias to the stored output."""
    info, at = node.output.info, axes_of(node.output.shape)
    if not (stage := layer.output_stage(node.types())):
        return stored(bounded(total, layer.bounds), info, at)
    excess = _excess(layer, node, stage, total.type)
    return _requantize(total, excess, at[-1], stage, Type.of(info.dtype), layer.bounds, rounding)


def _step(node: Node, channel: Expression) -> Expression:
    """The real value of one unit of the sums."""
    x, weights = (each.info.quantization for each in node.inputs[:2])
    assert x and weights
    return look_up(x.scale * np.array(weights.scales, np.float32), channel)


def _varying_bias(node: Node, channel: Expression, type: Type) -> tuple[Expression, Expression]:
    """A bias that is known only at run time in whole steps, and whether it is too large for sums of that type."""
    bias, most = load(node.inputs[2], [channel]), largest_bias(type.dtype)
    steps = (bias.cast(F32) / _step(node, channel)).round() if bias.type.is_float else bias.cast(I64)
    return steps, (steps > most) | (steps < -most)


def _excess(layer: Product, node: Node, stage: OutputStage, type: Type) -> Expression | None:
    """The second part of `OutputStage.split_bias`, unless every channel's is known to be 0."""
    if len(node.inputs) < 3:
        return None
    channel = axes_of(node.output.shape)[-1]
    if (bias := node.inputs[2].constant) is not None:
        excess = layer.integer_bias(node.types(), stage, bias)[1]
        return look_up(excess, channel) if excess.any() else None
    steps, large = _varying_bias(node, channel, type)
    most = largest_bias(np.int64)
    return large.select(steps.clamp(-most, most).cast(I64) if stage.keeps_sums else steps.cast(F32), 0)


def _requantize(
    total: Expression,
    excess: Expression | None,
    channel: Expression,
    stage: OutputStage,
    type: Type,
    bounds: Bounds,
    rounding: Rounding,
) -> Expression:
    """`OutputStage.apply`."""
    (low, high), zero_point = stage.output.stored_bounds(bounds, type.dtype), stage.output.zero_point

    def clamped(steps: Expression) -> Expression:
        return (steps + zero_point).clamp(low, high).cast(type)

    if stage.keeps_sums:
        if excess is not None:
            return clamped(total.cast(I64) + excess)
        whole = total.type == type and not zero_point and bounds == UNBOUNDED
        return total if whole else clamped(total.cast(I64))
    scales = stage.scales()
    steps = (total.cast(F32) if excess is None else total.cast(F32) + excess) * look_up(scales, channel)
    if type.bits > 16:
        in_float = clamped(steps.clamp(-(2.0**62), 2.0**62).round().cast(I64))
    else:
        tame = total.type == I32 and excess is None and bool(scales.max() < 1)
        in_float = steps.quantize(type, zero_point, low, high, tame=tame)
    if rounding == "float" or total.type != I32:
        return in_float
    in_fixed_point = clamped(_in_fixed_point(total, channel, stage))
    return in_fixed_point if excess is None else excess.equal(0).select(in_fixed_point, in_float)


def _in_fixed_point(total: Expression, channel: Expression, stage: OutputStage) -> Expression:
    tables = stage.fixed_point()
    left, multiplier, right = (look_up(numbers, channel).cast(I64) for numbers in tables)
    shifted = (total.cast(I64) << left).clamp(*I32.limits) if tables[0].any() else total.cast(I64)
    scaled = (shifted * multiplier + 2**30) >> 31
    size = abs(scaled) + (scaled.like(1) << right >> 1) >> right
    return (scaled < 0).select(-size, size)
