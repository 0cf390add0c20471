"""From two sets of `load`'s options to the two graphs that they run."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from ulna.core import InputError, Shape
from ulna.graph import Graph, every_node
from ulna.options import Options
from ulna.runtime.feed import Feed
from ulna.runtime.planning import at_precision
from ulna.runtime.source import Model, Source, opened_for_study
from ulna.tools.compare.layers import Comparison, Pair, Side, restored
from ulna.tools.compare.matching import matching_ports
from ulna.tools.files.inputs import made_up_for
from ulna.tools.layerwise import checked_sample, listed, settled
from ulna.tools.progress import Progress, unwatched
from ulna.tools.shapes import with_suitable_shapes


def compare(
    model: Model,
    samples: Iterable[Feed] | Feed = (),
    *,
    against: Model | None = None,
    against_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    progress: Progress = unwatched,
    **options: Any,
) -> Comparison:
    """Compares `model`, loaded with `options`, with a baseline: the same model on `reference` unless told otherwise.

    The samples are for `model`, and have one shape. With none, one is made up. Without `tolerance`, each
    layer has that of its types.
    """
    check_tolerance(tolerance)
    source, chosen = opened_for_study(model, options)
    graph = source.graph(chosen.shapes)
    feeds = listed(samples) or [_made_up(source, chosen)]
    graph = baseline = settled(feeds[0], graph)
    alike = "threads", "cache", "device", "outputs", *["signature"] * (against is None)
    shared = {name: value for name, value in options.items() if name in alike}
    given = {name: value for name, value in (against_options or {}).items() if value is not None}
    other, other_options = opened_for_study(
        model if against is None else against, {"backends": ["reference"], **shared, **given}
    )
    if against is not None:
        baseline = other.graph(other_options.shapes)
        feed, names = checked_sample(feeds, 0, graph), matching_ports(graph, baseline, "inputs")
        baseline = baseline.resized({names[name]: shape for name, shape in chosen.shapes.items()})
        feed = {
            theirs: restored(feed[name], graph.inputs[name].info, baseline.inputs[theirs].info)
            for name, theirs in names.items()
        }
        baseline = settled(feed, baseline)
    return Pair(_side(graph, chosen), _side(baseline, other_options), feeds).compare(tolerance, progress)


def _made_up(source: Source, options: Options) -> Feed:
    inputs = source.inputs(options.shapes)

    def attempt(shapes: Mapping[str, Shape]) -> Feed:
        if shapes:
            source.graph({**options.shapes, **shapes})
        return made_up_for(inputs, shapes)

    return with_suitable_shapes(attempt, source, options.shapes, inputs)


def _side(graph: Graph, options: Options) -> Side:
    options.require_kept_layers(node.name for node in every_node(graph))
    return Side(at_precision(graph, options), options)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise InputError(f"the tolerance is {tolerance!r}; it needs to be a relative error, such as 0.01")
