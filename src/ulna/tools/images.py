"""Fits an image to a model's input."""

import math
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ulna.core import Array, InputError, TensorInfo, is_float

Numbers = Sequence[float] | float | None
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {5: ("NTHWC", "NCTHW"), 4: ("NHWC", "NCHW"), 3: ("NHW", "HWC", "CHW"), 2: ("NP", "HW"), 1: ("P",)}
"""By rank, in the order that they are tried. T is time, and P the pixels of a gray square in one row."""


def read(
    stream: BinaryIO, name: str, info: TensorInfo, mean: Numbers, std: Numbers, bgr: bool, multiple: int
) -> tuple[Array, str]:
    """The array, and what was done to make it."""
    image, layout = _open(stream, name), _layout(info, name)
    sizes = dict(zip(layout, info.shape, strict=True))
    own = {"C": 3, "H": _round(image.height, multiple), "W": _round(image.width, multiple)}
    for axis in info.open_axes:
        if info.shape[axis] == 1:
            sizes[layout[axis]] = own.get(layout[axis], 1)
    side = math.isqrt(sizes.get("P", 0))
    height, width, channels = sizes.get("H", side), sizes.get("W", side), sizes.get("C", 1)
    resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized).reshape(height, width, channels)
    colors = "gray" if channels == 1 else _MODES[channels]
    if bgr and channels > 1:
        pixels, colors = pixels[..., [2, 1, 0, 3][:channels]], colors.replace("RGB", "BGR")
    if channels < 4 and image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        colors += " without its transparency"
    values, scaling = _scaled(pixels, info, mean, std)
    if layout.find("C") == layout.count("N") and "C" in layout:
        values = values.transpose(2, 0, 1)
    one = values.reshape([1 if axis in "NT" else sizes[axis] for axis in layout])
    array = np.broadcast_to(one, [sizes[axis] for axis in layout]).copy()
    return array, f"{width}x{height} {colors}, {scaling}"


def _round(size: int, multiple: int) -> int:
    return max(1, round(size / multiple)) * multiple


def _open(stream: BinaryIO, name: str) -> Image.Image:
    """Upright, and with 8 bits for each channel."""
    try:
        with Image.open(stream) as file:
            if file.format == "EPS":  # It is a program, which Pillow would give to Ghostscript to run.
                raise UnidentifiedImageError
            image = ImageOps.exif_transpose(file)
        assert image
        if image.mode[0] in "IF":
            return _eight_bits(np.asarray(image), name)
        return (
            image
            if image.mode in _MODES.values()
            else image.convert("RGB" if image.mode == "LAB" else "RGBA")
        )
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is not an image, a WAV file, or NumPy's .npy or .npz; "
            "convert other formats, such as HEIC, SVG, MP3 or CSV, to one of those"
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {name}: {error}") from None


def _eight_bits(gray: Array, name: str) -> Image.Image:
    """Pillow's own conversion clips, where 16 bits and floats need to be scaled."""
    white = 1 if gray.dtype.kind == "f" else 65535
    if not 0 <= gray.min() <= gray.max() <= white:
        raise InputError(
            f"{name} has {gray.dtype} pixels from {gray.min():g} to {gray.max():g}, not within 0 to {white}, so "
            "white is unknown; save it with 8 or 16 bits, or as a .npy file"
        )
    return Image.fromarray((np.rint(gray * 255) if white == 1 else gray >> 8).astype(np.uint8))


def _layout(info: TensorInfo, name: str) -> str:
    def fits(letter: str, axis: int) -> bool:
        size, is_open = info.shape[axis], axis in info.open_axes
        if letter == "P":
            return size > 1 and math.isqrt(size) ** 2 == size
        if letter == "N" and info.rank < 4:
            return size == 1
        return size in _MODES if letter == "C" else size > 1 or is_open or (size == 1 and letter in "NT")

    layouts = [x for x in _LAYOUTS.get(info.rank, ()) if all(map(fits, x, range(info.rank)))]
    if not layouts or not (info.dtype.kind in "iu" or is_float(info.dtype)):
        raise InputError(
            f"{name} is an image, but input {info.name!r} is {info}, which has no room for a height, a width "
            "and 1, 3 or 4 channels; give it a .npy file"
        )
    # A fixed number of channels decides. Failing that, only ONNX's exporters leave it open, and they put it first.
    fixed = [x for x in layouts if x.find("C") not in info.open_axes]
    return fixed[0] if fixed else layouts[-1]


def _scaled(pixels: Array, info: TensorInfo, mean: Numbers, std: Numbers) -> tuple[Array, str]:
    if mean is None and std is None:
        if info.dtype == np.int8:
            return (pixels ^ 128).view(np.int8), "pixels less 128"
        if info.dtype == np.uint8 or not (info.quantization or is_float(info.dtype)):
            return pixels.astype(info.dtype), "pixels as they are, 0 to 255"
        return info.quantize(pixels / np.float32(127.5) - 1), "pixels scaled to the range -1 to 1"
    numbers = {"mean": np.ravel(0 if mean is None else mean), "std": np.ravel(1 if std is None else std)}
    for name, given in numbers.items():
        if given.size not in (1, pixels.shape[-1]):
            raise InputError(
                f"{name} has {given.size} numbers, but input {info.name!r} has {pixels.shape[-1]} channel(s); "
                "give one number, or one for each"
            )
    real = (pixels - numbers["mean"].astype(np.float32)) / numbers["std"].astype(np.float32)
    if not (info.quantization or is_float(info.dtype)):
        real = np.rint(real).clip(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max)
    how = "(pixel - {}) / {}".format(*(",".join(f"{x:g}" for x in given) for given in numbers.values()))
    return info.quantize(real), f"{how}, quantized" if info.quantization else how
