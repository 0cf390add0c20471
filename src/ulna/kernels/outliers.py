"""What keeps each output of a float Winograd convolution to its own window.

Winograd mixes all the pixels of a tile, and those outside an output's window cancel only to within their rounding.
So a NaN, an infinity or a huge value would spoil its neighbors, and a window of zeros would not give zero. Kernels
therefore take each pixel's magnitude, and compute directly any tile that holds an outlier.

A magnitude is the bits of a float without its sign, as an int32. These sort as the floats do, with NaN above infinity.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ulna.core import Array
from ulna.core.coarse import is_coarse
from ulna.graph import Node
from ulna.kernels.evaluator import fold
from ulna.kernels.transforms import Transform
from ulna.loops import F32, I32, U32, Pointer, Register, Variable, join
from ulna.primitives import Convolve

PADDING = -1
"""The magnitude of a pixel outside the image. It is the least as an int32, and the greatest as a uint32."""

# An output may lose five more bits to its neighbors. In ResNet-50, photographs give ratios of up to 12.
_MOST_RATIO = 32
# Within these three, no transform and no sum can overflow.
_MOST_MAGNITUDE, _MOST_WEIGHT, _LEAST_GAIN = 2.0**60, 2.0**36, 2.0**-24
_SAMPLED_WEIGHTS = 16


def suits_winograd(node: Node) -> bool:
    """Whether a float `Convolve` can be transformed, with only its outliers left to look for as it runs."""
    primitive, weights = node.layer, np.asarray(node.inputs[1].constant)
    assert isinstance(primitive, Convolve)
    window = primitive.window
    sees_only_padding = any(
        max(own) >= reach for own, reach in zip(window.padding, window.reach, strict=True)
    )
    return (
        weights.dtype.itemsize <= F32.bytes
        and not sees_only_padding
        and all(abs(float(end)) < _MOST_WEIGHT for end in (weights.min(), weights.max()))
        and (primitive.scaled or not _has_coarse_filter(weights))
    )


def _has_coarse_filter(weights: Array) -> bool:
    """Its sums of whole numbers are exact unless it is transformed. A few weights rule out nearly any other."""

    def coarse(filters: Array) -> Array:
        return np.all(is_coarse(filters), axis=tuple(range(1, filters.ndim)))

    return bool((likely := weights[coarse(weights[..., :_SAMPLED_WEIGHTS])])[coarse(likely)].any())


def channel_gains(weights: Array) -> Array:
    """Each input channel's largest weight, as a part of the largest of all. Channels may have units of their own."""
    # The filters go first, since NumPy is slow to reduce along a short axis such as a window's.
    ends = np.array([weights.min(axis=0), weights.max(axis=0)], np.float32)
    largest = np.abs(ends).reshape(-1, weights.shape[-1]).max(axis=0)
    return np.maximum(largest / (largest.max() or 1), _LEAST_GAIN, dtype=np.float32)


def magnitudes(pixels: Sequence[Pointer], gains: Pointer, channels: int, lanes: int) -> Register:
    """A lane for each pixel: the largest of its channels, each times its gain. `lanes` is a power of two."""
    k = gains.kernel
    largest = [Variable(k.literal(0, I32, lanes)) for _ in pixels]
    with k.loop(channels, step=lanes) as channel:
        channel = channel.minimum(channels - lanes) if channels % lanes else channel
        gain = gains.load(channel, lanes)
        for pixel, own in zip(pixels, largest, strict=True):
            weighed = pixel.load(channel, lanes).cast(F32) * gain
            own.value = own.value.maximum(abs(weighed).reinterpret(I32))
    count = 1 << (len(pixels) - 1).bit_length()
    x = join([largest[number % len(pixels)].value for number in range(count)])
    while x.lanes > count:
        x = x.shuffle(range(0, x.lanes, 2)).maximum(x.shuffle(range(1, x.lanes, 2)))
    return x.part(0, len(pixels))


def has_outlier(lines: Sequence[Register], down: Transform, across: Transform) -> Register:
    """Whether a tile is far quieter in some patch than at its peak, given the magnitudes along each of its lines.

    Every window holds a patch, and no pixel is in all the patches. Those that are only padding do not count.
    """
    height, width = (max(1, min(own.taps, own.span // 2)) for own in (down, across))
    patches = []
    for first in range(down.span - height + 1):
        columns = reduce(Register.maximum, lines[first : first + height])
        patches.append(
            reduce(Register.maximum, (columns.part(at, across.span - width + 1) for at in range(width)))
        )
    peak = fold("max", reduce(Register.maximum, patches)).reinterpret(F32)
    quietest = fold("min", reduce(Register.minimum, (x.reinterpret(U32) for x in patches))).reinterpret(F32)
    return ~((peak <= quietest * _MOST_RATIO) & (peak < _MOST_MAGNITUDE))


def direct_sums(
    biases: Sequence[Register],
    taps: int,
    channels: int,
    pixels: Callable[[Register], Sequence[Pointer]],
    weights: Callable[[Register], Register],
) -> list[Register]:
    """The sums of some output pixels, by direct convolution.

    `pixels(tap)` is what each sees, and `weights` loads by tap and channel as one index.
    """
    k, sums = biases[0].kernel, list(map(Variable, biases))
    with k.loop(taps) as tap:
        seen = pixels(tap)
        with k.loop(channels) as channel:
            factors = weights(tap * channels + channel)
            for total, pixel in zip(sums, seen, strict=True):
                total.value = pixel.load(channel).cast(F32).multiply_add(factors, total.value)
    return [total.value for total in sums]
