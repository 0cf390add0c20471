"""Calibrates, converts, writes the file, and measures what was gained and lost."""

import statistics
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ulna.core import Array, InputError, UnsupportedError, ceil_divide, frozen
from ulna.graph import Graph, Node, Value, every_node
from ulna.graph.ports import inputs_of
from ulna.options import Options
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network
from ulna.runtime.pixels import pixel_records
from ulna.runtime.planning import at_precision
from ulna.runtime.saved.model import check_output, write
from ulna.runtime.source import Model, files_read, opened_for_study
from ulna.store.files import FileName, replacing
from ulna.tools.compare import LayerError, OutputError
from ulna.tools.compare.layers import Pair, Side
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.layerwise import Probe, checked_sample, listed, network_of, sized_for
from ulna.tools.merging import merged
from ulna.tools.progress import Progress, unwatched
from ulna.tools.quantize.batching import with_open_batch
from ulna.tools.quantize.calibration import Observer, SampleCheck
from ulna.tools.quantize.conversion import Conversion, has_weights, tensors_to_observe

_MOST_COMPARED = 8
_TIMING_SECONDS = 0.5


@frozen
class Quantized:
    """Errors are against the float model, on `samples_compared` of the samples."""

    outputs: list[OutputError]
    layers: list[LayerError]
    """Those whose weights were quantized."""
    kept_float: list[str]
    samples: int
    samples_compared: int
    float_bytes: int
    int8_bytes: int
    float_seconds: float
    int8_seconds: float


def quantize(
    model: Model,
    samples: Iterable[Feed] | Feed,
    output: FileName,
    *,
    percentile: float | None = None,
    keep_float: Collection[str] = (),
    keep_worst: int = 0,
    preprocessing: Preprocessing | None = None,
    progress: Progress = unwatched,
    **options: Any,
) -> Quantized:
    """Writes a `.ulna` file with the float model's inputs and outputs. `options` are those of `ulna.load`.

    A tensor's range is all that the samples reach, or with `percentile` that share of its values at each end.
    The layers named in `keep_float` stay in float, as do the `keep_worst` others that suffer most.
    `preprocessing` is how the samples were made from images. The file records it, or else what the model says.
    """
    feeds = listed(samples)
    _check(feeds, percentile, keep_worst)
    source, chosen = opened_for_study(model, options)
    declared = source.graph(chosen.shapes)
    check_output(output, files_read(source, chosen))
    inputs = inputs_of(declared)
    given = (preprocessing or Preprocessing()).for_model(source, chosen, inputs).overrides(inputs)
    pixels = pixel_records(source, inputs, given)
    original = _quantizable(declared, feeds[0])
    chosen.require_kept_layers(node.name for node in every_node(original))
    graph = merged(original)
    kept = _names_once_merged(graph, [keep_float] if isinstance(keep_float, str) else keep_float)
    weighted = {node.name for node in graph.nodes if has_weights(node)}
    if keep_worst >= len(weighted - kept):
        raise InputError(f"the model has {len(weighted)} layer(s) with float weights, and all would be kept")
    compared = [feeds[at] for at in range(0, len(feeds), ceil_divide(len(feeds), _MOST_COMPARED))]
    total = len(feeds) + len(compared) * (2 if keep_worst else 1)

    with replacing(output) as stream:  # Opened first, so that a path that cannot be written wastes no work.
        observers = _calibrate(graph, feeds, percentile, chosen, lambda done, _: progress(done, total))

        def convert(done_before: int) -> tuple[Graph, list[LayerError], list[OutputError]]:
            result = Conversion(graph, observers, kept).result
            pair = Pair(Side(at_precision(result, chosen), chosen), Side(original, chosen), compared)
            comparison = pair.compare(float("inf"), lambda done, _: progress(done_before + done, total))
            rows = zip(pair.nodes, comparison.layers, strict=True)
            return result, [row for node, row in rows if _has_int8_weights(node)], comparison.outputs

        result, layers, outputs = convert(len(feeds))
        if keep_worst:
            worst = dict.fromkeys(row.layer for row in sorted(layers, key=lambda row: -row.own_error))
            kept.update(list(worst)[:keep_worst])
            result, layers, outputs = convert(len(feeds) + len(compared))
        seconds = _time([original, at_precision(result, chosen)], checked_sample(feeds, 0, graph), chosen)
        # A layer that was merged into another is gone, and a file that named it would not load.
        left = sorted({node.name for node in every_node(result)}.intersection(chosen.keep_float32))
        int8_bytes = write(
            stream,
            result,
            replace(chosen, keep_float32=left, outputs=None),
            pixels=pixels,
            description=source.description,
        )
    return Quantized(
        outputs,
        layers,
        sorted(kept),
        len(feeds),
        len(compared),
        _size(source.paths, original),
        int8_bytes,
        *seconds,
    )


def _check(feeds: Sequence[Feed], percentile: float | None, keep_worst: int) -> None:
    if not feeds:
        raise InputError("there are no samples; quantizing needs real inputs, to find each tensor's range")
    if percentile is not None and not (isinstance(percentile, Real) and 50 < percentile <= 100):
        raise InputError(
            f"the percentile is {percentile!r}; it needs to be over 50 and at most 100, such as 99.99"
        )
    if not isinstance(keep_worst, Integral) or keep_worst < 0:
        raise InputError(f"keep_worst is {keep_worst!r}; it needs to be a number of layers")


def _quantizable(declared: Graph, feed: Feed) -> Graph:
    graph = sized_for(feed, declared)
    if graph.remainder:
        if not graph.remainder.deciders:
            graph.remainder.resume({})  # It raises what is wrong with these shapes.
        raise UnsupportedError(
            "the model's shapes depend on its data, and a quantized model has fixed ones; "
            "export it without that part (such as non-maximum suppression), or use precision='float16'"
        )
    if not any(map(has_weights, graph.nodes)):
        raise UnsupportedError(
            "the model has no float convolution, fully connected layer or table to quantize"
            + ("; it is quantized already" if any(x.output.info.quantization for x in graph.nodes) else "")
        )
    graph = (
        with_open_batch(graph.derive(graph.nodes), declared) if declared.source else graph.derive(graph.nodes)
    )
    graph.source = None
    return graph


def _names_once_merged(graph: Graph, names: Iterable[str]) -> set[str]:
    homes = {origin.name: node.name for node in graph.nodes for origin in node.origins}
    if unknown := set(names) - homes.keys():
        raise InputError(
            f"keep_float names {min(unknown)!r}, which is no layer; `ulna explain --all` lists them"
        )
    return {homes[name] for name in names}


def _calibrate(
    graph: Graph, feeds: Sequence[Feed], percentile: float | None, options: Options, progress: Progress
) -> dict[Value, Observer]:
    multiplied = {node.inputs[0] for node in graph.nodes if has_weights(node)}
    observers = {
        x: Observer.of(x.info.size * len(feeds), percentile, averages=x in multiplied)
        for x in tensors_to_observe(graph)
    }
    check = SampleCheck()
    with Probe(graph, observers, options) as probe:
        for number in range(len(feeds)):
            progress(number, len(feeds))
            check.see(feed := checked_sample(feeds, number, graph))
            for x, array in probe(feed).items():
                observers[x].see(array)
    check.warn()
    return observers


def _has_int8_weights(node: Node) -> bool:
    return any(x.constant is not None and x.info.quantization for x in node.inputs) and bool(
        node.output.info.quantization
    )


def _time(graphs: Sequence[Graph], feed: Mapping[str, Array], options: Options) -> list[float]:
    """Each graph's median run time. Their runs alternate, so that other work on the machine slows them alike."""
    with ExitStack() as stack:
        times: dict[Network, list[float]] = {stack.enter_context(network_of(x, options)): [] for x in graphs}
        end, rounds = time.perf_counter() + _TIMING_SECONDS, 0
        while (rounds := rounds + 1) <= 3 or (time.perf_counter() < end and rounds <= 50):
            for network, own in times.items():
                network.run(feed)  # The other has just filled the caches.
                start = time.perf_counter()
                network.run(feed)
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times.values()]


def _size(paths: Sequence[Path], graph: Graph) -> int:
    """The bytes in the model's files, or else in its weights."""
    constants = {x for node in graph.nodes for x in node.inputs if x.constant is not None}
    return sum(path.stat().st_size for path in paths) or sum(x.info.nbytes for x in constants)
