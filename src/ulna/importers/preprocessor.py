"""The pixel scaling in the `preprocessor_config.json` that Hugging Face's exporters put beside a model."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ulna.core import InputError, ModelError
from ulna.core.files import ModelFile
from ulna.core.pixels import PixelScaling

_IMAGE_KEYS = {"image_mean", "do_rescale", "rescale_factor", "do_resize", "image_processor_type"}
"""A file with none of these is for another kind of input, such as sound."""


def scaling_in_config(file: ModelFile) -> PixelScaling | None:
    if not (config := file.config()):
        return None
    try:
        return _scaling({**json.loads(config.contents)})
    except (ArithmeticError, InputError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"cannot read {config.path} as an image processor's JSON: {error}") from None


def _scaling(config: Mapping[str, Any]) -> PixelScaling | None:
    """An image processor rescales, normalizes, and last flips the channels. Old files leave out the rescaling."""
    config = {key: value for key, value in config.items() if value is not None}
    if _IMAGE_KEYS.isdisjoint(config):
        return None
    factor = float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1
    mean, std = np.zeros(1), np.ones(1)
    is_bgr = config.get("do_flip_channel_order", config.get("do_flip_channels"))
    if config.get("do_normalize", "image_mean" in config):
        if not {"image_mean", "image_std"} <= config.keys():
            return None  # They are the defaults of a class that is not here.
        mean, std = np.array(config["image_mean"], np.float64), np.array(config["image_std"], np.float64)
    elif not (is_bgr or {"do_normalize", "do_rescale", "rescale_factor"} & config.keys()):
        return None
    # EfficientNet and ViViT subtract 1 on rescaling.
    if config.get("rescale_offset") or config.get("offset"):
        mean = mean + 1
    if config.get("include_top"):  # EfficientNet divides by the deviation once more.
        std = std * config.get("image_std", 1)
    scaling = PixelScaling(mean * (1 / factor), std * (1 / factor))
    return scaling.blue_first() if is_bgr else scaling
