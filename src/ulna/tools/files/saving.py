"""Saves a model's outputs in the format that the file's name asks for."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ulna.core import Array, InputError, TensorInfo, frozen, is_float
from ulna.store.files import replacing
from ulna.tools.files.arrays import write_archive, write_array
from ulna.tools.files.inputs import Note
from ulna.tools.files.preprocessing import Preprocessing

_IMAGE_FORMATS = {
    ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF",
}  # fmt: skip
_SOUND_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF"}
_LEAST_SIDE = 8
"""With fewer rows or columns, a tensor is a list of boxes or points rather than a picture."""
_LEAST_SECONDS = 0.1
"""A shorter row is a list of scores rather than a sound."""
_SLACK = 0.15
"""The share of its width by which a network's pixels may overshoot their range."""


@frozen
class Results:
    """A model's outputs for one input. For a recording that ran in windows, each holds theirs, stacked."""

    infos: Sequence[TensorInfo]
    arrays: Mapping[str, Array]
    windows: int = 1
    filled: float = 1
    """The share of the windows that is not padding."""

    def real(self, info: TensorInfo) -> Array:
        stored = self.arrays[info.name]
        return np.stack(list(map(info.dequantize, stored))) if self.windows > 1 else info.dequantize(stored)


def check_format(path: Path) -> None:
    """Before any work is done. A name with no suffix, such as a pipe's, gets an archive."""
    if path.suffix.lower() not in (known := ("", ".npz", ".npy", *_IMAGE_FORMATS, *_SOUND_FORMATS)):
        raise InputError(f"cannot write {path}: Ulna writes outputs as {', '.join(known[1:])}")


def save(
    path: Path, results: Results, inputs: Sequence[TensorInfo], preprocessing: Preprocessing, note: Note
) -> None:
    """Arrays are saved as the model stores them. An image or a sound is the first output that can be one."""
    check_format(path)
    with replacing(path) as stream:
        if (suffix := path.suffix.lower()) in _IMAGE_FORMATS:
            note(f"{_write_image(stream, path, results, inputs, preprocessing)} -> {path}")
        elif suffix in _SOUND_FORMATS:
            note(f"{_write_sound(stream, path, results, preprocessing.sample_rate)} -> {path}")
        elif suffix != ".npy":
            write_archive(stream, results.arrays)
        elif len(results.arrays) == 1:
            write_array(stream, *results.arrays.values())
        else:
            raise _refusal(path, "a .npy file holds one array, and there are several outputs", results)


def _refusal(path: Path, reason: str, results: Results) -> InputError:
    found = ", ".join(f"{name!r} is {x.dtype} {list(x.shape)}" for name, x in results.arrays.items())
    return InputError(f"cannot write {path}: {reason} ({found}); save them as .npz")


def _write_image(
    stream: BinaryIO, path: Path, results: Results, inputs: Sequence[TensorInfo], preprocessing: Preprocessing
) -> str:
    from PIL import Image

    from ulna.tools.files.images import layout_of

    layouts = [x for x in map(layout_of, inputs) if x in ("NHWC", "NCHW")]
    for info in results.infos:
        if (planes := _as_picture(results.real(info), layouts[0] if layouts else None)) is not None:
            break
    else:
        raise _refusal(path, "no output is an image", results)
    pixels, how = _pixels(planes)
    if preprocessing.bgr and planes.shape[-1] in (3, 4):
        pixels = pixels[..., [2, 1, 0, 3][: planes.shape[-1]]]
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    try:
        image.save(stream, _IMAGE_FORMATS[path.suffix.lower()])
    except ValueError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    return f"{info.name}, {image.width}x{image.height}, {how}"


def _as_picture(real: Array, layout: str | None) -> Array | None:
    """As [height, width, channels]. If its own shape does not tell where the channels are, the input's does."""
    while real.ndim > 3 and len(real) == 1:
        real = real[0]
    if real.ndim not in (2, 3) or not (real.dtype.kind in "biu" or is_float(real.dtype)):
        return None
    planes = real if real.ndim == 3 else real[None]
    first, last = (size in (1, 3, 4) for size in (planes.shape[0], planes.shape[-1]))
    if first == last:
        first = layout == "NCHW" if layout else planes.shape[0] < planes.shape[-1]
    planes = np.moveaxis(planes, 0, -1) if first else planes
    return planes if min(planes.shape[:2]) >= _LEAST_SIDE and planes.size else None


def _pixels(planes: Array) -> tuple[Array, str]:
    """8 bits for each channel, and how they were made."""
    channels = planes.shape[-1]
    if channels not in (1, 3, 4):
        return _colors(planes.argmax(axis=-1)), f"a color for the best of {channels} classes"
    if channels == 1 and planes.dtype.kind in "iu" and planes.dtype.itemsize > 1:
        return _colors(planes[..., 0]), "a color for each class"
    real = planes.astype(np.float64)
    finite = real[np.isfinite(real)]
    black, white = (0, 255) if planes.dtype == np.uint8 and planes.max() > 1 else _range_of(finite)
    scaled = np.nan_to_num((real - black) / (white - black)).clip(0, 1)
    return np.rint(255 * scaled).astype(np.uint8), f"black at {black:.4g} and white at {white:.4g}"


def _range_of(values: Array) -> tuple[float, float]:
    """The usual range of pixels that the values lie in, or else their own."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    # Dark pixels of 0 to 255 cannot be told from scores.
    for black, white in (0, 1), (-1, 1), *[(0, 255)] * (high > 64):
        if black - _SLACK * (white - black) <= low and high <= white + _SLACK * (white - black):
            return black, white
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _colors(classes: Array) -> Array:
    """Class 0 is black. The steps have no factor in common with 256, so the first 256 classes all differ."""
    return (classes.astype(np.int64)[..., None] * [151, 83, 203] % 256).astype(np.uint8)


def _write_sound(stream: BinaryIO, path: Path, results: Results, rate: int) -> str:
    import soundfile

    from ulna.tools.files.sound import LOUDEST

    for info in results.infos:
        real = results.real(info)
        real = real / 32768 if real.dtype == np.int16 else real
        is_row = max(real.shape[results.windows > 1 :], default=0) * results.windows == real.size
        is_long = real.size >= _LEAST_SECONDS * rate
        if is_row and is_long and real.dtype.kind == "f" and np.abs(real).max() <= LOUDEST:
            break
    else:
        raise _refusal(path, "no output is a row of samples from -1 to 1", results)
    samples = real.ravel()[: round(real.size * results.filled)].clip(-1, 1)
    encoded = BytesIO()  # The encoder seeks, which a pipe cannot.
    try:
        soundfile.write(encoded, samples, rate, format=_SOUND_FORMATS[path.suffix.lower()])
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot write {path}: {error.error_string}") from None
    stream.write(encoded.getbuffer())
    return f"{info.name}, {len(samples) / rate:.2f} s at --sample-rate {rate}"
