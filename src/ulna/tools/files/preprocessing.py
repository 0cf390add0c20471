"""How images and sound become a model's inputs: what the user gives, and failing that what the model says."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ulna.core import InputError, TensorInfo, frozen
from ulna.core.pixels import USUAL_SCALINGS, PixelScaling
from ulna.options import Options
from ulna.runtime.network import Network, origin_of
from ulna.runtime.pixels import is_scaled, model_scalings, scaling_of_quantized
from ulna.runtime.source import Source

Scalings = Mapping[str, PixelScaling]
"""The scaling of each input, by its name."""

_read_already: WeakKeyDictionary[Source, Scalings] = WeakKeyDictionary()


class UnknownScalingError(InputError):
    """An image is for a float input, and neither the model nor the user says how to scale it."""


@frozen
class Preprocessing:
    """A model sees (pixel - mean) / std, for pixels of 0 to 255.

    `pixels` names the usual values of both: "-1..1", "0..1", "0..255" or "imagenet". With none of the three,
    pixels are scaled as the model says.
    """

    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None
    bgr: bool = False
    sample_rate: int = 16_000
    pixels: str | None = None
    stated: Callable[[], Scalings] | None = field(default=None, kw_only=True, repr=False, compare=False)
    """Gives what the model says. It is called only for an image, since it may have to import the model."""
    default: PixelScaling | None = field(default=None, kw_only=True, repr=False)
    """The scaling for a float input where neither the user nor the model gives one."""

    def __post_init__(self) -> None:
        if self.pixels not in (None, *USUAL_SCALINGS):
            raise InputError(f"pixels is {self.pixels!r}; it needs to be one of {', '.join(USUAL_SCALINGS)}")
        if self.pixels and not (self.mean is None and self.std is None):
            raise InputError("pixels stands for a mean and a std; give it or them, not both")
        self.given_scaling()
        if not 0 < self.sample_rate <= 1_000_000:
            raise InputError(f"the sample rate is {self.sample_rate}; it needs to be in hertz, such as 16000")

    def given_scaling(self) -> PixelScaling | None:
        if self.pixels:
            return USUAL_SCALINGS[self.pixels].blue_first() if self.bgr else USUAL_SCALINGS[self.pixels]
        if self.mean is None and self.std is None:
            return None
        return PixelScaling(
            0 if self.mean is None else self.mean, 1 if self.std is None else self.std, self.bgr
        )

    def for_network(self, network: Network) -> "Preprocessing":
        return self.for_model(*origin_of(network), network.inputs)

    def for_model(self, source: Source, options: Options, inputs: Sequence[TensorInfo]) -> "Preprocessing":
        return self if self.stated else replace(self, stated=partial(_stated, source, options, inputs))

    def for_timing(self) -> "Preprocessing":
        """For a command that only measures time, to which any scaling will do."""
        return replace(self, default=USUAL_SCALINGS["-1..1"])

    def scaling(self, info: TensorInfo) -> PixelScaling:
        """The scaling of an image that goes to this input."""
        if given := self.given_scaling():
            return given
        stated = self.stated().get(info.name) if self.stated else None
        if info.quantization:
            scaling = scaling_of_quantized(info, stated)
        elif not is_scaled(info):
            scaling = PixelScaling(128 if info.dtype == np.int8 else 0)
        elif known := stated or self.default:
            scaling = known
        else:
            raise UnknownScalingError(
                f"input {info.name!r} is {info}, and the model does not say how its pixels are scaled. "
                f"Give what it was trained on: --pixels and one of {', '.join(USUAL_SCALINGS)}, or --mean and --std. "
                "In Python, give preprocessing=Preprocessing(pixels=...)"
            )
        return replace(scaling, bgr=self.bgr or bool(stated and stated.bgr))

    def known_scalings(self, inputs: Sequence[TensorInfo]) -> Scalings:
        scalings = {}
        for info in inputs:
            with suppress(UnknownScalingError):
                scalings[info.name] = self.scaling(info)
        return scalings

    def overrides(self, inputs: Sequence[TensorInfo]) -> Scalings:
        """The scalings for a `.ulna` file to record, if the user gave a mean, a std or the order of the colors."""
        return self.known_scalings(inputs) if self.bgr or self.given_scaling() else {}


def _stated(source: Source, options: Options, inputs: Sequence[TensorInfo]) -> Scalings:
    if source not in _read_already:
        _read_already[source] = model_scalings(source, inputs, options)
    return _read_already[source]
