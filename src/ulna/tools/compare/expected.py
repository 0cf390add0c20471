"""Checks a model against tensors that were saved from another engine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulna import importers
from ulna.core import Array, InputError, TensorInfo, frozen, is_float
from ulna.graph import Graph, every_node
from ulna.options import Options
from ulna.runtime.entropy import no_entropy
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network
from ulna.runtime.source import Model, Source, opened_for_study
from ulna.store.files import FileName
from ulna.tools.compare.configurations import check_tolerance
from ulna.tools.compare.difference import FLOAT16, FLOAT32, QUANTIZED, Difference
from ulna.tools.files.arrays import read_archive
from ulna.tools.layerwise import settled


@frozen
class TensorError:
    """An error is the norm of the difference over that of the expected values. If the shapes differ it is infinite."""

    name: str
    shape: tuple[int, ...]
    expected_shape: tuple[int, ...]
    error: float
    tolerance: float
    largest_difference: float
    not_finite: int


@frozen
class Check:
    tensors: list[TensorError]
    """In running order. The model's outputs are from a run of the whole, with its layers fused as they are in use."""
    first: TensorError | None
    """The first that is past its tolerance."""
    unmatched: list[str]
    """The expected arrays that name no input, and nothing that the model computes."""


def check(
    model: Model,
    expected: FileName | Mapping[str, Array],
    feed: Feed | None = None,
    *,
    tolerance: float | None = None,
    **options: Any,
) -> Check:
    """`expected` has tensors by their names in the model's file. Without `feed`, it has the inputs too."""
    check_tolerance(tolerance)
    name = "expected" if isinstance(expected, Mapping) else os.fspath(expected)
    arrays = expected if isinstance(expected, Mapping) else read_archive(name)
    source, chosen = opened_for_study(model, options)
    inputs = [info.name for info in source.inputs(chosen.shapes)]
    if feed is None:
        if missing := [own for own in inputs if own not in arrays]:
            raise InputError(
                f"{name} has no array for input {missing[0]!r}; add it, or give the inputs that the other engine had"
            )
        feed = {own: arrays[own] for own in inputs}
    found = _run(source, chosen, feed)
    outputs, shown = list(found), tuple(own for own in _computed(source, chosen) if own in arrays)
    if set(shown) - set(outputs):
        selection = source.selection._replace(outputs=shown)
        found = _run(source.selecting(selection), replace(chosen, outputs=shown), feed) | found
    if not found.keys() & arrays.keys():
        raise InputError(
            f"no array in {name} is named for a tensor that the model computes: "
            f"it has {list(arrays)[:8]}, and the model's outputs are {outputs}"
        )
    allowed = (
        _tolerance(settled(feed, source.graph(chosen.shapes)), chosen) if tolerance is None else tolerance
    )
    rows = []
    for own, (info, array) in found.items():
        if own in arrays:
            # Indices and flags are right or wrong, unless rounding coarser than float32's can tip them.
            is_exact = tolerance is None and allowed == FLOAT32 and not is_float(array.dtype)
            rows.append(_compared(info, array, arrays[own], 0 if is_exact else allowed))
    first = next((row for row in rows if row.error > row.tolerance), None)
    return Check(rows, first, [own for own in arrays if own not in found and own not in inputs])


def _computed(source: Source, options: Options) -> Sequence[str]:
    """The names of the tensors that the model computes, in running order."""
    if file := source.saved.original if source.saved else source.file:
        return importers.computed_tensors(file, source.selection)
    graph = source.graph(options.shapes)
    names = {x: name for name, x in graph.names.items()}
    return [names[x] for node in graph.nodes for x in node.outputs if x in names]


def _run(source: Source, options: Options, feed: Feed) -> dict[str, tuple[TensorInfo, Array]]:
    with Network(source, options, no_entropy) as network:
        results = network.run(feed)
        return {info.name: (info, results[info.name]) for info in network.outputs}


def _tolerance(graph: Graph, options: Options) -> float:
    """Engines round differently, and errors carry forward, so the model's coarsest type decides for every tensor."""
    infos = [x.info for node in every_node(graph) for x in node.inputs + node.outputs]
    if any(info.quantization for info in infos):
        return QUANTIZED
    is_narrow = any(is_float(info.dtype) and info.dtype.itemsize < 4 for info in infos)
    return FLOAT16 if is_narrow or options.precision == "float16" else FLOAT32


def _compared(info: TensorInfo, array: Array, expected: Array, tolerance: float) -> TensorError:
    """A quantized tensor may be expected as it is stored, or as real values."""
    shapes = array.shape, expected.shape
    if array.shape != expected.shape or (array.dtype.kind in "OUS") != (expected.dtype.kind in "OUS"):
        return TensorError(info.name, *shapes, np.inf, tolerance, np.inf, 0)
    difference = Difference()
    difference.add(array, info, expected, info if expected.dtype.kind in "iu" else TensorInfo(()))
    return TensorError(
        info.name, *shapes, difference.error, tolerance, difference.largest, difference.not_finite
    )
