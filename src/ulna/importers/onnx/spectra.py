"""Fourier transforms and filter banks."""

import math

import numpy as np

from ulna import layers
from ulna.importers.onnx.call import Call, Table
from ulna.importers.onnx.elements import element_type
from ulna.importers.onnx.tensor import Tensor, decide, integer, stack


def fourier(
    call: Call,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    def along(axis: int) -> Tensor:
        natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
        size = natural if length is None else integer(length)
        return x.apply(layers.Fourier(size, axis, bool(inverse), bool(onesided)))

    if isinstance(axis, Tensor) and not axis.is_constant and length is None and not onesided:
        # The axis decides no shape here, so it chooses among the results for all.
        choice = (axis + 1).where(axis < -1, (axis + x.rank).where(axis < 0, axis))
        return stack(list(map(along, range(x.rank - 1)))).gather(choice.reshape())
    decide(length, axis)
    return along(x.axis((-2 if call.opset >= 20 else 1) if axis is None else integer(axis)))


def short_time_fourier(
    call: Call,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    decide(step, length)
    x = x.unsqueeze(2) if x.rank == 2 else x
    size = integer(length) if length is not None else x.shape[1] if window is None else window.size
    frames = x.frames(1, size, integer(step))
    frames = frames if window is None else frames * window.unsqueeze(1)
    return frames.apply(layers.Fourier(size, 2, onesided=bool(onesided)))


def mel_weights(
    call: Call,
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles that are evenly spaced in mel, with their corners on whole bins."""
    decide(bands, length)
    count = integer(bands) + 2
    low, high = ((edge.cast(np.float32) / 700 + 1).unary("log") for edge in (low, high))
    hertz = ((low.arange(count, np.float32) * ((high - low) / count) + low).unary("exp") - 1) * 700
    corners = (hertz * (integer(length) + 1) / rate.cast(np.float32)).unary("floor")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = low.arange(integer(length) // 2 + 1, np.float32).unsqueeze(1)
    slopes = ((bins - left) / (peak - left)).where(bins < peak, (right - bins) / (right - peak))
    return (
        slopes.clip(0, math.inf).where(bins.binary("not_equal", peak), 1).cast(element_type(output_datatype))
    )


OPERATORS: Table = {"DFT": fourier, "STFT": short_time_fourier, "MelWeightMatrix": mel_weights}
