"""Normalizations, with the fused forms that ONNX Runtime's optimizer writes for transformers."""

import operator
from functools import partial, reduce

import numpy as np

from ulna import layers
from ulna.importers.onnx.call import Call, Result, Table, choose, invoke
from ulna.importers.onnx.elements import element_type
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.quantization import dequantize
from ulna.importers.onnx.tensor import Tensor


def batch_normalization(
    call: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    running = []
    # Before opset 14, a node that has the further outputs is in training mode.
    if training_mode or (call.opset < 14 and call.outputs > 1):
        axes = (0, *range(2, x.rank))
        center = x.reduce("mean", *axes)
        seen = center.flatten(), (x - center).unary("square").reduce("mean", *axes, keep=False)
        running = [
            old * momentum + new.cast(old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), seen, strict=True)
        ]
        mean, variance = seen
    channels = x.unsqueeze(1) if x.rank == 1 else x if spatial else x.flatten(1)
    parameters = (p.flatten() for p in (scale, bias, mean, variance))
    y = channels.apply(layers.ChannelsFirst(layers.BatchNormalization(epsilon)), *parameters)
    return y.reshape(*x.shape), *running


def instance_normalization(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return x.apply(layers.ChannelsFirst(layers.InstanceNormalization(epsilon)), scale, bias)


def group_normalization(
    call: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    scale, bias = (p.unsqueeze(1).broadcast(p.size, x.shape[1] // p.size).flatten() for p in (scale, bias))
    image = x.unsqueeze(2) if x.rank == 2 else x
    y = image.apply(layers.ChannelsFirst(layers.InstanceNormalization(epsilon, num_groups)), scale, bias)
    return y.reshape(*x.shape)


def layer_normalization(
    rms: bool,
    call: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    """Statistics are kept in float32 at least, whatever `stash_type` would allow."""
    axes = tuple(range(x.axis(axis), x.rank))
    layer = layers.LayerNormalization(axes, epsilon, rms)
    y = x.cast(np.promote_types(x.dtype, scale.dtype)).apply(layer, scale, bias).cast(scale.dtype)
    if not (call.wants(1) or call.wants(2)):
        return (y,)
    mean, inverse = (own.cast(element_type(stash_type)) for own in _statistics(x, layer))
    return (y, inverse) if rms else (y, mean, inverse)


def _statistics(x: Tensor, layer: layers.LayerNormalization) -> tuple[Tensor, Tensor]:
    """The mean, and one over the deviation, in float32 at least."""
    x = widened(x)
    mean = x.reduce("mean", *layer.axes)
    variance = (x if layer.rms else x - mean).unary("square").reduce("mean", *layer.axes)
    return mean, (variance + layer.epsilon).unary("rsqrt")


def skip_layer_normalization(
    call: Call,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    return _normalized_sum(call, layers.LayerNormalization((-1,), epsilon), [x, bias, skip], scale, shift)


def skip_rms_normalization(
    call: Call, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    return _normalized_sum(call, layers.LayerNormalization((-1,), epsilon, True), [x, bias, skip], scale)


def _normalized_sum(
    call: Call, layer: layers.LayerNormalization, terms: list[Tensor | None], *affine: Tensor | None
) -> tuple[Tensor | None, ...]:
    """Gives the norm, its statistics and the sum. The norm sees the sum in float32 at least."""
    given = [x for x in terms if x is not None]
    total = reduce(operator.add, map(widened, given))
    y = total.apply(layer, *affine).cast(given[0].dtype)
    statistics = _statistics(total, layer) if call.wants(1) or call.wants(2) else (None, None)
    return y, *statistics, total.cast(given[0].dtype)


def embedding_normalization(
    call: Call,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    call.require_all_used(
        (segments is None) == (segment_ids is None), "it has segments or their table, but not both"
    )
    total = words.gather(ids) + positions.gather(
        ids.arange(ids.shape[1]) if position_ids is None else position_ids
    )
    if segments is not None and segment_ids is not None:
        total = total + segments.gather(segment_ids)
    counted = ids.full(ids.shape) if mask is None else mask
    lengths = counted.binary("equal", 1).cast(np.int32).reduce("sum", 1, keep=False)
    return total.apply(layers.LayerNormalization((-1,), epsilon), scale, shift), lengths, total


def quantized_embedding_normalization(call: Call, *inputs: Tensor | None, epsilon: float = 1e-12) -> Result:
    """After the mask come the scales, and then the zero points, of the five tables before it."""
    ids, segment_ids, *stored, mask = inputs[:8]
    words, positions, segments, scale, shift = (
        None if table is None or step is None else dequantize(call, table, step, zero)
        for table, step, zero in zip(stored, inputs[8:13], inputs[13:], strict=True)
    )
    given = ids, segment_ids, words, positions, segments, scale, shift, mask
    return invoke(embedding_normalization, call, given, {"epsilon": epsilon})


def mean_variance_normalization(
    call: Call,
    x: Tensor,
    *,
    axes: Ints = (0, 2, 3),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Tensor:
    """The last two attributes are those of its trial version."""
    axes = (0, 1, 2, 3) if across_channels else axes
    offsets = x - x.reduce("mean", *axes)
    deviation = offsets.unary("square").reduce("mean", *axes).unary("sqrt")
    return offsets / (deviation + epsilon) if normalize_variance else offsets


def lp_normalization(call: Call, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = widened(x)
    total = wide.unary(choose("p", p, {1: "abs", 2: "square"})).reduce("sum", axis)
    norm = total.unary("sqrt") if p == 2 else total
    return (wide / norm.where(norm.binary("not_equal", 0), 1)).cast(x.dtype)


def local_response_normalization(
    call: Call, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return x.apply(layers.ChannelsFirst(layers.LocalResponseNormalization(size, alpha / size, beta, bias)))


OPERATORS: Table = {
    "BatchNormalization": batch_normalization,
    "InstanceNormalization": instance_normalization,
    "GroupNormalization": group_normalization,
    "LayerNormalization": partial(layer_normalization, False),
    "RMSNormalization": partial(layer_normalization, True),
    "SimplifiedLayerNormalization": partial(layer_normalization, True),
    "LpNormalization": lp_normalization,
    "MeanVarianceNormalization": mean_variance_normalization,
    "LRN": local_response_normalization,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip_rms_normalization,
    "com.microsoft.EmbedLayerNormalization": embedding_normalization,
    "com.microsoft.QEmbedLayerNormalization": quantized_embedding_normalization,
}
