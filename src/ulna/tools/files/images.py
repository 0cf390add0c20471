"""Fits an image to a model's input."""

import math
import re
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageStat, UnidentifiedImageError

from ulna.core import Array, InputError, TensorInfo, is_float
from ulna.core.pixels import PixelScaling
from ulna.runtime.pixels import is_scaled
from ulna.tools.files.preprocessing import Preprocessing

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {5: ("NTHWC", "NCTHW"), 4: ("NHWC", "NCHW"), 3: ("NHW", "HWC", "CHW"), 2: ("NP", "HW"), 1: ("P",)}
"""By rank, in the order that they are tried. T is time, and P the pixels of a gray square in one row."""
_DARKEST = 1 / 16
"""A deep image with nothing brighter than this share of white may well hold 8, 10 or 12 bits, unscaled."""
_LIGHT_INK = 192


def read(
    stream: BinaryIO, name: str, info: TensorInfo, preprocessing: Preprocessing, multiple: int
) -> tuple[Array, str] | None:
    """The array, and what was done to make it. None if the file is not an image."""
    if (image := _open(stream, name)) is None:
        return None
    if info.any_rank:
        raise InputError(
            f"{name} is an image, but the model gives no shape for input {info.name!r}; "
            f"give one, as in --shape {info.name}=1,3,224,224"
        )
    if (layout := layout_of(info)) is None:
        raise InputError(
            f"{name} is an image, but input {info.name!r} is {info}, which has no room for a height, a width "
            "and 1, 3 or 4 channels; give it a .npy file"
        )
    scaling = preprocessing.scaling(info)
    sizes = dict(zip(layout, info.shape, strict=True))
    own = {"C": 3, "H": _round(image.height, multiple), "W": _round(image.width, multiple)}
    for axis in info.open_axes:
        if info.shape[axis] == 1:
            sizes[layout[axis]] = own.get(layout[axis], 1)
    side = math.isqrt(sizes.get("P", 0))
    height, width, channels = sizes.get("H", side), sizes.get("W", side), sizes.get("C", 1)
    colors = "gray" if channels == 1 else _MODES[channels]
    if channels < 4 and image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        image, background = _flattened(image)
        colors += f" on {background}"
    resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized).reshape(height, width, channels)
    if scaling.bgr and channels > 1:
        pixels, colors = pixels[..., [2, 1, 0, 3][:channels]], colors.replace("RGB", "BGR")
    values = _scaled(pixels, info, scaling)
    if layout.find("C") == layout.count("N") and "C" in layout:
        values = values.transpose(2, 0, 1)
    one = values.reshape([1 if axis in "NT" else sizes[axis] for axis in layout])
    array = np.broadcast_to(one, [sizes[axis] for axis in layout]).copy()
    return array, f"{width}x{height} {colors}, {scaling}" + ", quantized" * bool(info.quantization)


def _round(size: int, multiple: int) -> int:
    return max(1, round(size / multiple)) * multiple


def is_image(stream: BinaryIO) -> bool:
    """Whether the header is that of an image."""
    try:
        Image.open(stream)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def _open(stream: BinaryIO, name: str) -> Image.Image | None:
    """Upright, with 8 bits for each channel, and with any transparency in a channel of its own."""
    try:
        with Image.open(stream) as file:
            if file.format == "EPS":  # It is a program, which Pillow would give to Ghostscript to run.
                return None
            is_deep = _has_deep_colors(file)
            image = ImageOps.exif_transpose(file)
        assert image
        if image.mode[0] in "IF":
            return _eight_bits(image, name)
        if image.has_transparency_data:
            image = image.convert("RGBA")
        elif image.mode not in _MODES.values():
            image = image.convert("RGB")
        if is_deep:
            _refuse_dark(image, name)
        return image
    except UnidentifiedImageError:
        return None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {name}: {error}") from None


def _has_deep_colors(file: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high 8 bits of such a file, so only its decoder's arguments tell."""
    arguments = [x for *_, given in file.tile for x in (given if isinstance(given, tuple) else [given])]
    if file.format == "PPM":
        return 65535 in arguments
    return any(isinstance(x, str) and re.search(r";16[BLN]$", x) for x in arguments)


def _refuse_dark(image: Image.Image, name: str) -> None:
    """Refuses 16-bit colors that are all nearly black, unless the transparency holds the picture."""
    pixels = np.asarray(image.convert("RGBA"))
    if max(pixels[..., :3].max(), np.ptp(pixels[..., 3])) < 256 * _DARKEST:
        raise _unknown_white(name, f"16-bit colors that are all below {65536 * _DARKEST:g}")


def _eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips, where 16 bits and floats need to be scaled."""
    gray = np.asarray(image)
    white, low, high = 1 if gray.dtype.kind == "f" else 65535, gray.min(), gray.max()
    # Pure white beside nothing but dark shades is a stuck pixel, or a sensor's mark for no data.
    shades = gray[gray < white]
    if high == white and shades.size and np.ptp(shades):
        high = shades.max()
    if not 0 <= low <= high <= white or 0 < high < white * _DARKEST:
        raise _unknown_white(
            name, f"{gray.dtype} pixels from {low:g} to {high:g}, where 0 to {white} is usual"
        )
    result = Image.fromarray((np.rint(gray * 255) if white == 1 else gray >> 8).astype(np.uint8))
    if image.has_transparency_data:
        result = result.convert("RGBA")
        result.putalpha(Image.fromarray(gray != image.info["transparency"]))
    return result


def _unknown_white(name: str, found: str) -> InputError:
    return InputError(
        f"{name} has {found}, so white is unknown; save it with 8 bits, or scaled to fill 16, or as a .npy file"
    )


def _flattened(image: Image.Image) -> tuple[Image.Image, str]:
    """On white, as a viewer shows it, or on black if it is so light that white would hide it."""
    alpha = image.getchannel("A")
    ink = ImageStat.Stat(image.convert("L"), alpha)
    background = "black" if ink.sum[0] > _LIGHT_INK * ink.count[0] else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image), background


def layout_of(info: TensorInfo) -> str | None:
    """The order of the input's axes as an image, or None if it cannot take one."""

    def fits(letter: str, axis: int) -> bool:
        size, is_open = info.shape[axis], axis in info.open_axes
        if letter == "P":
            return size > 1 and math.isqrt(size) ** 2 == size
        if letter == "N" and info.rank < 4:
            return size == 1
        return size in _MODES if letter == "C" else size > 1 or is_open or (size == 1 and letter in "NT")

    layouts = [x for x in _LAYOUTS.get(info.rank, ()) if all(map(fits, x, range(info.rank)))]
    if not layouts or not (info.dtype.kind in "iu" or is_float(info.dtype)):
        return None
    # A fixed number of channels decides. Failing that, only ONNX's exporters leave it open, and they put it first.
    fixed = [x for x in layouts if x.find("C") not in info.open_axes]
    return fixed[0] if fixed else layouts[-1]


def _scaled(pixels: Array, info: TensorInfo, scaling: PixelScaling) -> Array:
    """By a table for each channel, since arithmetic on every pixel can take longer than a small model does."""
    for name, numbers in ("mean", scaling.mean), ("std", scaling.std):
        if len(numbers) not in (1, pixels.shape[-1]):
            raise InputError(
                f"{name} has {len(numbers)} numbers, but input {info.name!r} has {pixels.shape[-1]} channel(s); "
                "give one number, or one for each"
            )
    levels = np.broadcast_to(np.arange(256, dtype=np.float32)[:, None, None], (256, 1, pixels.shape[-1]))
    real = (levels - np.array(scaling.mean, np.float32)) / np.array(scaling.std, np.float32)
    if not is_scaled(info):
        real = np.rint(real).clip(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max)
    tables = info.quantize(real)[:, 0].T
    return np.stack([table.take(pixels[..., channel]) for channel, table in enumerate(tables)], -1)
