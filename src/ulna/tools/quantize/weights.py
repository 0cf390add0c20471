"""Compresses a model's weights alone, writes the file, and measures the error."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ulna import importers, layers
from ulna.core import Array, InputError, Quantization, UnsupportedError, frozen, is_float
from ulna.core.files import ModelFile
from ulna.graph import Graph, Node, Value
from ulna.graph.ports import inputs_of
from ulna.layers.movement import inner_layer
from ulna.options import Options
from ulna.rewrites.precision import with_subgraphs
from ulna.runtime.entropy import no_entropy
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network
from ulna.runtime.pixels import pixel_records
from ulna.runtime.saved.model import check_output, write
from ulna.runtime.source import Model, Source, files_read, opened_for_study
from ulna.store.files import FileName, replacing
from ulna.tools.compare.difference import Difference
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.layerwise import listed
from ulna.tools.quantize.batching import with_open_batch
from ulna.tools.quantize.blocks import Rounded, Rounder, WeightError

_BITS = {"int4": 4, "int8": 8}
_BLOCKS = (16, 32, 64, 128, 256)


@frozen
class CompressedWeights:
    layers: list[WeightError]
    error: float
    """Of all those weights together."""
    outputs: dict[str, float]
    """The error of each against the float model, if there were samples."""
    kept_float: list[str]
    float_bytes: int
    compressed_bytes: int


def quantize_weights(
    model: Model,
    output: FileName,
    weights: str = "int4",
    *,
    block: int = 32,
    samples: Iterable[Feed] | Feed = (),
    keep_float: Collection[str] = (),
    preprocessing: Preprocessing | None = None,
    **options: Any,
) -> CompressedWeights:
    """Writes a `.ulna` file with the float model's inputs, outputs and open axes. `options` are those of `ulna.load`.

    Products and tables get "int4" or "int8" weights, with a scale for each `block`. Convolutions get int8 either way.
    The layers named in `keep_float` stay as they are. `samples` serve only to measure the outputs' error.
    """
    if weights not in _BITS:
        raise InputError(f"weights is {weights!r}; it needs to be 'int4' or 'int8'")
    if block not in _BLOCKS:
        raise InputError(f"the block is {block!r}; it needs to be one of {', '.join(map(str, _BLOCKS))}")
    source, chosen = opened_for_study(model, options)
    declared, feeds = source.graph(chosen.shapes), listed(samples)
    check_output(output, files_read(source, chosen))
    inputs = inputs_of(declared)
    given = (preprocessing or Preprocessing()).for_model(source, chosen, inputs).overrides(inputs)
    rounder = Rounder(
        _BITS[weights], int(block), {keep_float} if isinstance(keep_float, str) else {*keep_float}
    )
    with replacing(output) as stream, tempfile.TemporaryDirectory() as folder:
        result = _compressed(declared, rounder, Path(folder, "model"))
        if unknown := {*rounder.kept} - rounder.offered:
            raise InputError(f"keep_float names {min(unknown)!r}, which is no layer with weights to compress")
        if not rounder.errors:
            raise UnsupportedError("the model has no float weights to compress, or only very small ones")
        pixels = pixel_records(source, inputs, given)
        size = write(stream, result, chosen, pixels=pixels, description=source.description)
        outputs = _output_errors(result, declared, feeds, chosen) if feeds else {}
    counts = [x.weights for x in rounder.errors]
    error = float(np.sqrt(np.average([x.error**2 for x in rounder.errors], weights=counts)))
    float_bytes = sum(path.stat().st_size for path in source.paths) or 4 * sum(counts)
    return CompressedWeights(rounder.errors, error, outputs, sorted(rounder.kept), float_bytes, size)


def _compressed(declared: Graph, rounder: Rounder, scratch: Path) -> Graph:
    """A graph has fixed sizes, so a model whose sizes can change is rewritten in its own format.

    Only a graph can let a TFLite model's products round their inputs, so it keeps an open batch there if it can.
    """
    original, inputs = declared.source, inputs_of(declared)
    changes = declared.remainder or any(info.open_axes for info in inputs)
    kind = importers.format_of(original.file) if isinstance(original, importers.Original) else None
    if not (changes and (original or declared.remainder)):
        return _with_compressed_layers(declared, rounder)
    if kind != "onnx" and not declared.remainder:
        graph = with_open_batch(declared.resized({info.name: info.shape for info in inputs}), declared)
        if [x.open_axes for x in inputs_of(graph)] == [x.open_axes for x in inputs]:
            return _with_compressed_layers(graph, rounder)
    if not isinstance(original, importers.Original) or kind not in ("onnx", "tflite"):
        raise UnsupportedError(
            "only an ONNX or TFLite model keeps open axes other than its batch, or shapes that depend on data; "
            "give the inputs' sizes with shapes= or --shape"
        )
    import_module(f"ulna.tools.quantize.{kind}_weights").write_compressed(original.file, rounder, scratch)
    fixed = {info.name: info.shape for info in inputs if not info.open_axes}
    return importers.read(ModelFile(scratch), fixed, original.selection)


def _with_compressed_layers(graph: Graph, rounder: Rounder) -> Graph:
    built, new = Graph(), dict[Value, Value]()
    for node in graph.nodes:
        layer = with_subgraphs(node.layer, lambda inner: _with_compressed_layers(inner, rounder))
        node, first = (
            replace(node, layer=layer, inputs=tuple(new.get(x, x) for x in node.inputs)),
            len(built.nodes),
        )
        if result := _replacement(built, node, rounder):
            new[node.output] = result
            built.nodes[first:] = [replace(own, name=node.name) for own in built.nodes[first:]]
        else:
            built.nodes.append(node)
    result_graph = graph.derive(built.nodes, {name: new.get(x, x) for name, x in graph.outputs.items()})
    result_graph.source = None
    return result_graph


def _replacement(graph: Graph, node: Node, rounder: Rounder) -> Value | None:
    def decompressed(found: Rounded, matrix: Array) -> Value:
        decompress = layers.Decompress(matrix.shape[1:], (rounder.block,), rounder.bits, may_round=True)
        return graph.add(decompress, found.codes, found.scales)

    layer = node.layer
    if len(node.inputs) < 2 or not is_float(node.output.dtype):
        return None
    if isinstance(layer, layers.Gather) and layer == layers.Gather():
        table = node.inputs[0].constant
        if table is None or not (found := rounder.matrix(node.name, table)):
            return None
        return graph.add(layer, decompressed(found, table), node.inputs[1])
    x, weights, *bias = node.inputs
    if weights.constant is None or x.dtype != node.output.dtype:
        return None
    if isinstance(inner_layer(layer), layers.Convolution):
        if not (filters := rounder.filters(node.name, weights.constant)):
            return None
        return graph.add(layer, x, graph.constant(filters[0], Quantization(filters[1], 0, 0)), *bias)
    if not isinstance(layer, layers.FullyConnected | layers.MatrixProduct):
        return None
    rows = weights.constant if isinstance(layer, layers.FullyConnected) else weights.constant.T
    if not (found := rounder.matrix(node.name, rows)):
        return None
    return graph.add(layers.FullyConnected(bounds=layer.bounds), x, decompressed(found, rows), *bias)


def _output_errors(graph: Graph, right: Graph, feeds: Sequence[Feed], options: Options) -> dict[str, float]:
    options = replace(options, shapes={}, signature=None, outputs=None)
    differences = defaultdict[str, Difference](Difference)
    with (
        Network(Source(graph, options), options, no_entropy) as ours,
        Network(Source(right, options), options, no_entropy) as theirs,
    ):
        for feed in feeds:
            found, wanted = ours.run(feed), theirs.run(feed)
            for info in theirs.outputs:
                if found[info.name].shape == wanted[info.name].shape:
                    differences[info.name].add(found[info.name], info, wanted[info.name], info)
                else:
                    differences[info.name].not_finite += 1
    return {name: difference.error for name, difference in differences.items()}
