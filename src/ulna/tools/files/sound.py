"""Fits a recording to a model's input."""

import math
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import soundfile

from ulna.core import Array, InputError, TensorInfo, ceil_divide, frozen, is_float, limits

_UNRECOGNIZED_FORMAT = 1
"""libsndfile's SF_ERR_UNRECOGNISED_FORMAT."""
_UNKNOWN_LENGTH = 2**63 - 1
LOUDEST = 10
"""Mixing and lossy codecs can pass full scale, which is 1, but not by 20 dB."""


@frozen
class Windows:
    """A recording in consecutive pieces of one length. The last is padded with silence."""

    arrays: Array
    """An input for each piece, stacked."""
    samples: int
    """Before the padding."""

    @property
    def length(self) -> int:
        return self.arrays[0].size


def read(stream: BinaryIO, name: str, info: TensorInfo, rate: int) -> tuple[Array, str] | None:
    """The array, and what was done to make it. None if the file is not sound."""
    if not (decoded := _decoded(stream, name, info, rate, whole=False)):
        return None
    samples, total, steps = decoded
    length = math.prod(shape := _shape(info, name, samples))
    if length != len(samples):
        steps.append(
            f"cut from {total} samples" if length < len(samples) else f"padded from {len(samples)} samples"
        )
    return _stored(samples, length, info, steps).reshape(shape), ", ".join(steps)


def read_windows(stream: BinaryIO, name: str, info: TensorInfo, rate: int) -> tuple[Windows, str] | None:
    """As `read`, with nothing cut. An input of open length takes it all as one window."""
    if not (decoded := _decoded(stream, name, info, rate, whole=True)):
        return None
    samples, _, steps = decoded
    length = math.prod(shape := _shape(info, name, samples))
    if (count := max(1, ceil_divide(len(samples), max(length, 1)))) > 1:
        steps.append(f"{len(samples)} samples in {count} windows")
    elif len(samples) < length:
        steps.append(f"padded from {len(samples)} samples")
    arrays = _stored(samples, count * length, info, steps).reshape(count, *shape)
    return Windows(arrays, len(samples)), ", ".join(steps)


def _shape(info: TensorInfo, name: str, samples: Array) -> list[int]:
    axis = _time_axis(info, name)
    length = max(1, len(samples)) if axis in info.open_axes else info.shape[axis]
    return [length if at == axis else 1 for at in range(info.rank)]


def _decoded(
    stream: BinaryIO, name: str, info: TensorInfo, rate: int, whole: bool
) -> tuple[Array, int, list[str]] | None:
    """The samples at that rate, how many the whole file has, and what was done to them."""
    # Given a name that ends in .raw, soundfile would take the format from that, and not from the contents.
    nameless = SimpleNamespace(read=stream.read, seek=stream.seek, tell=stream.tell)
    try:
        with soundfile.SoundFile(nameless) as file:
            axis = _time_axis(info, name)
            # The second after the cut keeps the resampler's edge out of the result.
            seconds = None if whole or axis in info.open_axes else info.shape[axis] / rate + 1
            samples = _mono(file, name, seconds)
            own_rate, total = file.samplerate, round(file.frames * rate / file.samplerate)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNIZED_FORMAT:
            return None
        raise InputError(f"cannot read the sound in {name}: {error.error_string}") from None
    steps = [f"{rate} Hz mono"]
    if own_rate != rate:
        samples = _resampled(samples, own_rate, rate)
        steps.append(f"resampled from {own_rate} Hz")
    return samples, total, steps


def _stored(samples: Array, length: int, info: TensorInfo, steps: list[str]) -> Array:
    """Cut or padded to that length, in the input's type. It adds to `steps`."""
    samples = np.pad(samples[:length], (0, max(0, length - len(samples))))
    if info.quantization or is_float(info.dtype):
        steps.append("in the range -1 to 1")
    else:
        samples = np.rint(samples * 32768).clip(-32768, 32767)
    return info.quantize(samples)


def _time_axis(info: TensorInfo, name: str) -> int:
    long_axes = [axis for axis, size in enumerate(info.shape) if size != 1] or list(info.open_axes[-1:])
    if len(long_axes) != 1 or not (is_float(info.dtype) or info.quantization or info.dtype == np.int16):
        raise InputError(
            f"{name} is sound, but input {info.name!r} is {info}, not one row of samples; "
            "if the model takes features such as a spectrogram, give them as a .npy file"
        )
    return long_axes[0]


def _mono(file: soundfile.SoundFile, name: str, seconds: float | None) -> Array:
    """The mean of the channels, from -1 to 1, for at most that long."""
    if file.frames == _UNKNOWN_LENGTH:  # soundfile fails at the end of such a file.
        raise InputError(
            f"{name} does not give its length, as when it is encoded into a pipe; encode it into a file"
        )
    frames = file.frames if seconds is None else min(file.frames, math.ceil(seconds * file.samplerate))
    limits.check("tensor_bytes", 4 * frames * file.channels, f"the size in bytes of the sound in {name}")
    samples = file.read(frames, "float32", always_2d=True)
    if not samples.size:
        if "data : 0" in file.extra_info.splitlines():  # libsndfile's log of the header's chunks.
            raise InputError(
                f"{name} holds no sound: its header gives a length of 0, as when a recorder is stopped before "
                "it closes the file; record it again, or repair the header with a sound editor"
            )
        raise InputError(f"{name} holds no sound; it is empty or cut short")
    if not (peak := np.abs(samples).max()) <= LOUDEST:
        raise InputError(
            f"{name} has float samples that reach {peak:g}, where full scale is 1; "
            "scale them from -1 to 1, or save them as integers"
        )
    return samples.mean(axis=1)


def _resampled(samples: Array, own_rate: int, rate: int) -> Array:
    import soxr

    limits.check("tensor_bytes", 4 * len(samples) * rate // own_rate, "the resampled sound's size in bytes")
    return soxr.resample(samples, own_rate, rate)
