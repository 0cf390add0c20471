"""Fourier transforms, complex numbers and audio features."""

from dataclasses import replace

import numpy as np

from ulna.core import Array, require, reserve_table
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.framing import frames
from ulna.importers.tflite.operation import Operation, Translator
from ulna.layers import Clip, Fourier, FullyConnected, Transpose, Unary


def parts(op: Operation, position: int) -> tuple[Value, Value]:
    """The real and imaginary parts of a complex input."""
    require(op.is_complex(position), f"input {position} is {op[position].info}; it needs complex numbers")
    return replace(op, imaginary=False)[position], replace(op, imaginary=True)[position]


def _power(op: Operation, real: Value, imaginary: Value) -> Value:
    return op.binary("add", op.add(Unary("square"), real), op.add(Unary("square"), imaginary))


def _real_transform(op: Operation) -> Value:
    """The imaginary part is the real part's neighbor in one transform, which is added only once."""
    x, (rows, columns), key = op[0], op.integers(1, 2), ("spectrum", op.table)
    require(x.rank >= 2, f"the input is {x.info}; it needs two axes to transform")
    if not op.imaginary:
        spectrum = op.add(Fourier(columns, onesided=True), op.reshape(x, *x.shape, 1))
        op.scope.tensors[key] = spectrum if rows == x.shape[-2] == 1 else op.add(Fourier(rows, -3), spectrum)
    return op.index(op.scope[key], (..., int(op.imaginary)))


def _spectrogram(op: Operation) -> Value:
    """[samples, channels] to [channels, frames, bins], under a periodic Hann window."""
    options = op.custom_options(window_size=0, stride=0, magnitude_squared=False)
    x, size, stride = op[0], options["window_size"], options["stride"]
    require_rank(x, 2)
    require(2 <= size <= x.shape[0] and stride > 0, f"windows of {size}, {stride} apart, do not fit {x.info}")
    reserve_table(size)
    samples = frames(op.scope.graph, op.add(Transpose((1, 0)), x), 1, size, stride)
    windowed = op.binary("multiply", samples, np.hanning(size + 1)[:-1])
    transform = Fourier(1 << (size - 1).bit_length(), onesided=True)
    spectrum = op.add(transform, op.reshape(windowed, *windowed.shape, 1))
    power = _power(op, op.index(spectrum, (..., 0)), op.index(spectrum, (..., 1)))
    return power if options["magnitude_squared"] else op.add(Unary("sqrt"), power)


def _mel_filters(bins: int, rate: int, channels: int, low: int, high: int) -> Array:
    """[channels, bins] of triangles that are evenly spaced in mels."""
    step = rate / 2 / (bins - 1)
    edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), channels + 2)
    heights = 1 - np.abs(np.log1p(np.arange(bins) * step / 700) - edges[1:-1, None]) / (edges[1] - edges[0])
    inside = (np.arange(bins) >= int(1.5 + low / step)) & (np.arange(bins) <= int(high / step))
    return (np.maximum(heights, 0) * inside).astype(np.float32)


def _cepstrum(op: Operation) -> Value:
    options = op.custom_options(
        filterbank_channel_count=0, dct_coefficient_count=0, lower_frequency_limit=0, upper_frequency_limit=0
    )
    (channels, count, low, high), x, rate = options.values(), op[0], op.integer(1)
    require_rank(x, 3)
    require(
        0 < count <= channels and 0 <= low < high <= rate / 2 and x.shape[2] > 1,
        f"the options {options} at {rate} Hz do not fit {x.info}",
    )
    reserve_table(channels, max(count, x.shape[2]))
    filters = _mel_filters(x.shape[2], rate, channels, low, high)
    energies = op.add(FullyConnected(), op.add(Unary("sqrt"), x), filters)
    cosines = np.cos(np.outer(np.arange(count), np.arange(channels) + 0.5) * np.pi / channels)
    logarithms = op.add(Unary("log"), op.add(Clip(1e-12), energies))
    return op.add(FullyConnected(), logarithms, (cosines * np.sqrt(2 / channels)).astype(np.float32))


OPERATORS: dict[str, Translator] = {
    "AudioSpectrogram": _spectrogram,
    "COMPLEX_ABS": lambda op: op.add(Unary("sqrt"), _power(op, *parts(op, 0))),
    "IMAG": lambda op: parts(op, 0)[1],
    "Mfcc": _cepstrum,
    "REAL": lambda op: parts(op, 0)[0],
    "RFFT2D": _real_transform,
}
