"""What a model says of how its pixels are scaled.

For each input the first of these decides: the record in a `.ulna` file, the model's metadata, a
`preprocessor_config.json` beside it, and the range of a quantizer on the input.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ulna.core import Array, InputError, ModelError, TensorInfo, is_float
from ulna.core.pixels import USUAL_SCALINGS, PixelScaling
from ulna.graph import Graph
from ulna.importers.pixels import scalings_in_metadata
from ulna.importers.preprocessor import scaling_in_config
from ulna.options import Options
from ulna.runtime.saved.model import SavedModel
from ulna.runtime.source import Source
from ulna.store import cache

_SLACK = 0.02
"""The share of its width by which a calibrated range may miss either end of a usual one."""


def is_scaled(info: TensorInfo) -> bool:
    """Whether an input holds real values. Plain integers take the pixels themselves."""
    return bool(info.quantization) or is_float(info.dtype)


def model_scalings(source: Source, inputs: Sequence[TensorInfo], options: Options) -> dict[str, PixelScaling]:
    """The scaling of each input for which the model states one, other than by the input's own quantization."""
    written = _written_scalings(source, inputs)
    if any(is_float(info.dtype) and info.name not in written for info in inputs):
        return _cached_quantizers_scalings(source, options) | written
    return written


def _cached_quantizers_scalings(source: Source, options: Options) -> dict[str, PixelScaling]:
    """They are cached because finding them imports the whole model, which a warm start otherwise avoids."""
    if not (source.file and options.cache):
        return _quantizers_scalings(source, options)
    key = cache.key("pixels", source.digest, source.selection, sorted(options.shapes.items()))
    if entry := cache.load(key):
        return {name: PixelScaling(**record) for name, record in json.loads(bytes(entry)).items()}
    scalings = _quantizers_scalings(source, options)
    cache.save(key, [json.dumps(scalings, default=asdict).encode()])
    return scalings


def _quantizers_scalings(source: Source, options: Options) -> dict[str, PixelScaling]:
    """The scaling of each float input whose quantizers all imply the same one."""
    try:
        graph = source.typical_graph(options)
    except InputError:  # It has no layers until its open sizes are known.
        return {}
    finally:
        source.release()
    scalings = {}
    for name in graph.inputs:
        found = {_scaling_of_range(x) for x in _quantizers_on(graph, name) if not _is_ambiguous(x)}
        if len(found) == 1 and is_float(graph.inputs[name].dtype):
            scalings[name] = found.pop()
    return scalings


def scaling_of_quantized(info: TensorInfo, stated: PixelScaling | None) -> PixelScaling:
    """For a quantized input. A scaling within one step of its whole range gives way to that range itself, so that
    the 8 bits hold each pixel exactly.
    """
    scaling, whole = stated or _scaling_of_range(info), PixelScaling.onto(*_range(info))
    low, high = whole.extent
    is_whole = len(scaling.mean) == len(scaling.std) == 1 and np.allclose(
        scaling.extent, (low, high), rtol=0, atol=1.01 * (high - low) / 255
    )
    return whole if is_whole and info.dtype.itemsize == 1 and scaling.std[0] > 0 else scaling


def pixel_records(
    source: Source, inputs: Sequence[TensorInfo], given: Mapping[str, PixelScaling] | None = None
) -> dict[str, Any]:
    """What a `.ulna` file records: the given scalings, or else those of the model's metadata or config."""
    given = given or {}
    try:
        written = _written_scalings(source, [info for info in inputs if info.name not in given])
    except ModelError as error:  # It is no obstacle to running the model on arrays.
        warnings.warn(f"the file will not say how its pixels are scaled, since {error}", stacklevel=3)
        written = {}
    return {name: asdict(scaling) for name, scaling in {**written, **given}.items()}


def _written_scalings(source: Source, inputs: Sequence[TensorInfo]) -> dict[str, PixelScaling]:
    names, file = [info.name for info in inputs], source.original
    if file is None or not names:
        return {}
    scalings = _recorded_in(file) if isinstance(file, SavedModel) else scalings_in_metadata(file, names)
    if not scalings and (configured := scaling_in_config(file)):
        return dict.fromkeys(names, configured)
    return scalings


def _recorded_in(file: SavedModel) -> dict[str, PixelScaling]:
    with file.parsing():
        try:
            return {name: PixelScaling(**record) for name, record in file.header.get("pixels", {}).items()}
        except InputError as error:
            raise ValueError(error) from None


def _quantizers_on(graph: Graph, name: str) -> list[TensorInfo]:
    """The quantized forms of a float input, past any layers that only rearrange it or change its width."""
    from ulna.layers import Cast, Convert, Reshape, Transpose

    same, quantized = {graph.inputs[name]}, []
    for node in graph.nodes:
        if isinstance(node.layer, Cast | Convert | Reshape | Transpose) and node.inputs[0] in same:
            if is_float(node.output.dtype):
                same.add(node.output)
            elif isinstance(node.layer, Convert):
                quantized.append(node.output.info)
    return quantized


def _is_ambiguous(info: TensorInfo) -> bool:
    """Whether it is the symmetric quantizer that calibration gives to both 0..1 and -1..1."""
    return _is_symmetric(info) and np.allclose(_range(info)[1], 1, rtol=1e-4)


def _is_symmetric(info: TensorInfo) -> bool:
    """Whether its range is centered on zero. Only its upper end then tells what the values were."""
    assert info.quantization
    return info.dtype.kind == "i" and not any(info.quantization.zero_points)


def _range(info: TensorInfo) -> tuple[Array, Array]:
    """The lowest and the highest real value, for each scale."""
    assert info.quantization
    stored = np.iinfo(info.dtype)
    scales, zeros = np.array(info.quantization.scales), np.array(info.quantization.zero_points)
    return scales * (stored.min - zeros), scales * (stored.max - zeros)


def _scaling_of_range(info: TensorInfo) -> PixelScaling:
    """The usual scaling that has a quantizer's range, or else the one that takes black and white to its ends."""
    lows, highs = _range(info)
    for scaling in USUAL_SCALINGS.values():
        low, high = scaling.extent
        ends = (-high, high) if _is_symmetric(info) else (low, high)
        matches = np.allclose((lows.min(), highs.max()), ends, rtol=0, atol=_SLACK * (high - low))
        if matches and len(scaling.mean) in (1, *info.shape):
            return scaling
    return PixelScaling.onto(lows, highs)
