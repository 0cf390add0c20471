"""Fits a WAV file to a model's input. Python's `wave` module reads neither floats nor extensible headers."""

import struct
from typing import BinaryIO

import numpy as np

from ulna.core import Array, InputError, TensorInfo, is_float, limits

_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE


def read(stream: BinaryIO, name: str, info: TensorInfo, rate: int) -> tuple[Array, str]:
    """The array, and what was done to make it."""
    long_axes = [axis for axis, size in enumerate(info.shape) if size != 1] or list(info.open_axes[-1:])
    if len(long_axes) != 1 or not (is_float(info.dtype) or info.quantization or info.dtype == np.int16):
        raise InputError(
            f"{name} is sound, but input {info.name!r} is {info}, not one row of samples; "
            "if the model takes features such as a spectrogram, give them as a .npy file"
        )
    (axis,), (samples, own_rate) = long_axes, _decode(stream.read(), name)
    steps = [f"{rate} Hz mono"]
    if own_rate != rate:
        samples = _resampled(samples, max(1, round(len(samples) * rate / own_rate)))
        steps.append(f"resampled from {own_rate} Hz")
    length = len(samples) if axis in info.open_axes else info.shape[axis]
    if length != len(samples):
        steps.append(f"{'cut' if length < len(samples) else 'padded'} from {len(samples)} samples")
        samples = np.pad(samples[:length], (0, max(0, length - len(samples))))
    if info.quantization or is_float(info.dtype):
        steps.append("in the range -1 to 1")
    else:
        samples = np.rint(samples * 32768).clip(-32768, 32767)
    shape = [length if at == axis else 1 for at in range(info.rank)]
    return info.quantize(samples.reshape(shape)), ", ".join(steps)


def _decode(contents: bytes, name: str) -> tuple[Array, int]:
    """The mean of the channels, from -1 to 1, and its rate."""
    chunks = _chunks(memoryview(contents))
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    if len(header) < 16:
        raise InputError(f"{name} is cut short or damaged: it does not say how its sound is stored")
    encoding, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", header)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(header[24:26], "little")
    if bits not in {_INTEGERS: (8, 16, 24, 32), _FLOATS: (32, 64)}.get(encoding, ()):
        raise InputError(f"{name} has encoding {encoding} in {bits} bits; it needs to be plain PCM or float")
    width = bits // 8
    if channels and frame_bytes > width * channels:  # Writers differ on where in the space a sample lies.
        raise InputError(f"{name} pads its samples of {bits} bits; it needs to be plain PCM or float")
    frames = len(data) // (width * channels) if channels and rate else 0
    if not frames:
        raise InputError(f"{name} holds no sound")
    raw = np.frombuffer(data, np.uint8, frames * channels * width).reshape(-1, width)
    if encoding == _FLOATS:
        samples = raw.view(f"<f{width}")
    else:  # Each sample becomes the top of an int32. Only those of one byte are unsigned.
        samples = np.pad(raw ^ 128 if width == 1 else raw, ((0, 0), (4 - width, 0))).view("<i4") / 2**31
    return samples.reshape(frames, channels).mean(axis=1).astype(np.float32), rate


def _chunks(file: memoryview) -> dict[bytes, memoryview]:
    """A recorder that streams leaves the data's size too large, so a chunk may end with the file."""
    chunks: dict[bytes, memoryview] = {}
    at = 12
    while at + 8 <= len(file):
        tag, size = struct.unpack_from("<4sI", file, at)
        chunks.setdefault(tag, file[at + 8 : at + 8 + size])
        at += 8 + size + size % 2
    return chunks


def _resampled(samples: Array, length: int) -> Array:
    limits.check("tensor_bytes", 4 * length, "the resampled sound's size in bytes")
    return np.fft.irfft(np.fft.rfft(samples, norm="forward"), length, norm="forward")
