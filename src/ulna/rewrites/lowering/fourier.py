"""The fast Fourier transform, as passes of `Butterflies` in Stockham's order, which needs no final shuffle.

Signals are held as [samples, parts, signals], so that vectors run across them. The passes keep twice the bits of
float32, and only the result is rounded. Rounding on the way would add noise in proportion to the loudest bin, and
models of sound take logarithms or roots of the quietest.
"""

import math

import numpy as np

from ulna.core import Array, Refusal, TensorInfo, arithmetic_type, limits
from ulna.core.sizes import maximum
from ulna.graph import Node, Value
from ulna.layers import Binary, Convert, Fourier, Pad, Slice, Transpose
from ulna.layers.movement import inverse
from ulna.primitives import Butterflies
from ulna.primitives.butterflies import WIDE
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

# A pass for a prime has its square in instructions, so beyond these a longer transform of small factors is cheaper.
_RADICES = 13, 11, 7, 5, 3, 8, 4, 2
_BYTES_FOR_A_SAMPLE = 128
"""While the twiddle factors are made."""


@lowerings.on(Fourier)
def _fourier(r: Rewriter, layer: Fourier, node: Node) -> Value:
    x, length = r.add(Convert(arithmetic_type(node.inputs[0].dtype)), node.inputs[0]), int(layer.length)
    axis, to_real = layer.axis % x.rank, layer.inverse and layer.onesided
    order = (axis, x.rank - 1, *(own for own in range(x.rank - 1) if own != axis))
    x = r.add(Transpose(order), _resized(r, x, layer.bins if to_real else length, axis))
    others = x.shape[2:]
    x = r.reshape(x, *x.shape[:2], math.prod(others))
    if to_real:
        # Each bin stands for its mirror image too, whose part in the real result is the same.
        copies = np.where(2 * np.arange(layer.bins) % length, 2, 1).astype(x.dtype)
        x = _resized(r, r.add(Binary("multiply"), x, copies.reshape(-1, 1, 1)), length)
    if _radices(length):
        mirrored = layer.onesided and not layer.inverse and x.shape[1] == 1
        y = _transform(r, x, layer.inverse, x.dtype, mirrored)
    else:
        y = _by_chirps(r, x, layer.inverse)
    bins, parts = node.output.shape[axis], node.output.shape[-1]
    y = r.reshape(_resized(r, _resized(r, y, bins), parts, 1), bins, parts, *others)
    return converted(r, r.add(Transpose(inverse(order)), y), node.output)


def _resized(r: Rewriter, x: Value, length: int, axis: int = 0) -> Value:
    """Cut, or padded with zeros."""
    if (missing := maximum(length - x.shape[axis], 0)) != 0:
        x = r.add(Pad(tuple((0, missing * (own == axis)) for own in range(x.rank))), x)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return x if x.shape == shape else r.add(Slice((0,) * x.rank, shape), x)


def _radices(length: int) -> list[int] | None:
    """The length as a product of `_RADICES`, or None if it has a larger prime factor."""
    radices = []
    for radix in _RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices or [1] if length == 1 else None


def _require_room(length: int) -> None:
    if length * _BYTES_FOR_A_SAMPLE > limits.tensor_bytes:
        raise Refusal(
            "limit", f"the factors of a transform of {length:,} values would pass ulna.limits.tensor_bytes"
        )


def _wide(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    return dtype if dtype == np.float64 else WIDE


def _transform(
    r: Rewriter, x: Value, is_inverse: bool, dtype: np.dtype[np.generic], mirrored: bool = False
) -> Value:
    """After each pass, there is a transform of `done` samples for each sample that they may start at."""
    (length, parts, count), done = x.shape, 1
    _require_room(length)
    x = r.reshape(r.add(Transpose((1, 0, 2)), x), 1, parts, length * count)
    for radix in _radices(length) or ():
        turns = np.outer(np.arange(x.shape[0]), np.arange(radix)) / (done * radix)
        twiddles = np.exp((2j if is_inverse else -2j) * np.pi * turns)
        twiddles /= length if is_inverse and done == 1 else 1
        primitive, done = Butterflies(twiddles.tobytes(), done, is_inverse, mirrored), done * radix
        shape = done // 2 + 1 if mirrored else done, 2, length // done * count
        x = r.reshape(x, *x.shape[:2], radix, shape[-1])
        (x,) = r.primitive(primitive, [x], TensorInfo(shape, dtype if done == length else _wide(dtype)))
    return x


def _times(r: Rewriter, x: Value, factors: Array, dtype: np.dtype[np.generic]) -> Value:
    """Each sample times its own complex factor, which is a pass of radix 1."""
    length, parts, count = x.shape
    x = r.reshape(x, length, parts, 1, count)
    return r.primitive(Butterflies(factors.tobytes(), length), [x], TensorInfo((length, 2, count), dtype))[0]


def _by_chirps(r: Rewriter, x: Value, is_inverse: bool) -> Value:
    """Bluestein's algorithm: the transform is a circular convolution, which may have any greater length."""
    length, wide = x.shape[0], _wide(x.dtype)
    _require_room(longer := 1 << (2 * length - 2).bit_length())
    samples = np.arange(length)
    chirp = np.exp((1j if is_inverse else -1j) * np.pi * (samples * samples % (2 * length)) / length)
    kernel = np.zeros(longer, complex)
    kernel[samples] = kernel[-samples] = chirp.conj()
    spectrum = _transform(r, _resized(r, _times(r, x, chirp, wide), longer), False, wide)
    y = _transform(r, _times(r, spectrum, np.fft.fft(kernel), wide), True, wide)
    return _times(r, _resized(r, y, length), chirp / (length if is_inverse else 1), x.dtype)
