"""A transposed convolution as ordinary ones, which give the output pixels within a stride as channels.

Each place within a stride, or phase, is reached by its own few taps. Phases whose taps read the same pixels share
a convolution. None is filled out with zero weights, which would cost time and turn infinity into NaN.
"""

import itertools
import math

import numpy as np

from ulna.core import Array, Quantization, frozen
from ulna.core.sizes import equal, maximum, minimum
from ulna.graph import Node, Value
from ulna.layers import Broadcast, Concat, Convolution, Slice, Transpose, TransposeConvolution
from ulna.rewrites.lowering.tables import expansions
from ulna.rewrites.rewriter import Rewriter

# Past these, laying out and compiling the phases would take longer than one kernel that follows the definition.
_MOST_PHASES, _MOST_CONVOLUTIONS = 1 << 16, 128


@frozen
class _Phases:
    """Neighboring phases of one axis that read the pixels `lags` before their own, in order."""

    first: int
    lags: tuple[int, ...]
    taps: Array
    """The tap of each phase for each lag."""


@frozen
class _Strides:
    """The strides of one axis that are computed, counted in input pixels. They cover all that any tap reaches."""

    first: int
    count: int


def _phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    taps: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(size)):
        taps[tap * dilation % stride].append(tap)
    runs = itertools.groupby(
        range(stride), lambda phase: tuple(tap * dilation // stride for tap in taps[phase])
    )
    return [
        _Phases(phases[0], lags, np.array([taps[phase] for phase in phases], np.intp))
        for lags, run in runs
        for phases in [list(run)]
    ]


@expansions.on(TransposeConvolution)
def _by_phases(r: Rewriter, layer: TransposeConvolution, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    if weights.constant is None or any(b.constant is None for b in bias) or x.info.is_empty:
        return None
    if any(equal(size, 0) for size in x.shape[1:-1]):
        return None
    window, quantization = layer.window(weights.info), weights.info.quantization
    if x.rank > 5 or (quantization and quantization.axis not in (None, 0)):
        return None
    if max(*window.size, *window.stride) > _MOST_PHASES or math.prod(window.stride) > _MOST_PHASES:
        return None
    spans, crops = list[_Strides](), [0]
    for reach, step, (before, _), old, new in zip(
        window.reach, window.stride, window.padding, x.shape[1:-1], node.output.shape[1:-1], strict=True
    ):
        first = minimum(before // step, 0)
        last = maximum((before + new - 1) // step, old - 1 + (reach - 1) // step)
        spans.append(_Strides(first, last + 1 - first))
        crops.append(before - first * step)
    choices = list(itertools.product(*map(_phases, window.size, window.stride, window.dilation)))
    if len(choices) > _MOST_CONVOLUTIONS:
        return None
    y, *others = (_convolved(r, layer, node, choice, spans) for choice in choices)
    if others:
        origins = tuple((0, *(at for own in choice for at in (0, own.first)), 0, 0) for choice in choices)
        y = r.add(Concat(origins=origins), y, *others)
    extents = (span.count * step for span, step in zip(spans, window.stride, strict=True))
    y = r.reshape(y, x.shape[0], *extents, weights.shape[0])
    # A slice would keep the pixels from being written straight into a Concat.
    if y.shape == node.output.shape:
        return y
    return r.add(Slice((*crops, 0), node.output.shape), y)


def _convolved(
    r: Rewriter, layer: TransposeConvolution, node: Node, choice: tuple[_Phases, ...], spans: list[_Strides]
) -> Value:
    """Convolves those phases of each stride in `spans`, to [batch, (stride, phase)..., group, the group's outputs]."""
    x, weights, *bias = node.inputs
    rank, groups, counts = len(choice), layer.groups, [len(own.taps) for own in choice]
    shape = (x.shape[0], *(span.count for span in spans), groups, *counts, weights.shape[0] // groups)
    channel_of = np.tile(
        np.arange(weights.shape[0]).reshape(groups, 1, -1), (1, math.prod(counts), 1)
    ).ravel()

    def for_each_phase(old: Value, array: Array) -> Value:
        own = old.info.quantization
        if own and own.axis is not None:
            own = Quantization(np.take(own.scales, channel_of), np.take(own.zero_points, channel_of), 0)
        return r.constant(array, own)

    filters = np.asarray(weights.constant)
    offsets = [for_each_phase(b, np.asarray(b.constant)[channel_of]) for b in bias]
    if all(own.lags for own in choice):
        for axis, own in enumerate(choice):
            filters = filters.take(own.taps, 1 + 2 * axis)
        # [group, output, (phase, tap)..., input] becomes [group, phase..., output, tap..., input].
        filters = filters.reshape(groups, -1, *filters.shape[1:])
        filters = filters.transpose(0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 2 + 2 * rank, 2), -1)
        filters, lags = filters.reshape(-1, *filters.shape[-1 - rank :]), [own.lags for own in choice]
        padding = tuple(
            (own[0] - span.first, span.first + span.count - own[-1] - old)
            for own, span, old in zip(lags, spans, x.shape[1:], strict=False)
        )
        dilation = tuple(own[0] - own[1] if len(own) > 1 else 1 for own in lags)
    else:
        # No tap reaches these pixels. They get the bias alone, as one pixel does from weights that are zero.
        filters = weights.info.quantize(np.zeros_like(filters, np.float32))[:, *[slice(1)] * rank][channel_of]
        x = r.add(Slice((0,) * x.rank, (x.shape[0], *[1] * rank, -1)), x)
        padding = ((0, 0),) * rank
        dilation = (1,) * rank
        x = x if x.info.quantization else r.constant(np.zeros((1, *x.shape[1:]), x.dtype))
    convolution = Convolution(1, padding, dilation, groups, bounds=layer.bounds)
    y = r.add(convolution, x, for_each_phase(weights, filters), *offsets, like=node.output.info)
    y = r.reshape(y, *y.shape[:-1], *shape[1 + rank :])
    y = y if y.shape == shape else r.add(Broadcast(shape), y)
    pairs = (axis for spatial in range(1, rank + 1) for axis in (spatial, spatial + rank + 1))
    return r.add(Transpose((0, *pairs, rank + 1, y.rank - 1)), y)
