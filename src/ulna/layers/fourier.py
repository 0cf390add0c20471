"""The discrete Fourier transform. A complex number is a last axis of two: real, then imaginary."""

import numpy as np

from ulna.core import Array, TensorInfo, frozen, is_float, normalize_axis, require
from ulna.graph import Layer


@frozen
class Fourier(Layer):
    """Transforms `axis`, cut or padded with zeros to `length`. A last axis of 1 makes the input real.

    `onesided` keeps the `length // 2 + 1` bins that a real signal needs. With `inverse`, it takes those
    bins and gives the real signal.
    """

    length: int
    axis: int = -2
    inverse: bool = False
    onesided: bool = False

    @property
    def bins(self) -> int:
        return self.length // 2 + 1 if self.onesided else self.length

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(is_float(x.dtype), f"the input is {x}; it needs floats")
        axis = normalize_axis(self.axis, x.rank)
        require(
            axis < x.rank - 1 and int(x.shape[-1]) in (1, 2),
            f"the input is {x}; after axis {axis} it needs a last axis of 1 (real) or 2 (complex)",
        )
        require(self.length > 0, f"the length is {self.length}; it needs to be positive")
        size, parts = (self.length, 2 - self.onesided) if self.inverse else (self.bins, 2)
        return x.with_shape(*x.shape[:axis], size, *x.shape[axis + 1 : -1], parts)

    def evaluate(self, x: Array) -> Array:
        axis = self.axis % x.ndim
        signal = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
        if self.inverse and self.onesided:
            return np.fft.irfft(signal, self.length, axis)[..., None]
        transform = np.fft.ifft if self.inverse else np.fft.fft
        spectrum = transform(signal, self.length, axis).take(np.arange(self.bins), axis)
        return np.stack([spectrum.real, spectrum.imag], -1)
