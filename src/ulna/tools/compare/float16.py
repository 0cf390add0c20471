"""Safe float16: the fewest layers to keep in float32, as far as samples can tell."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import InputError, frozen
from ulna.graph import Movement, Node, every_node, excerpt
from ulna.graph.ports import inputs_of
from ulna.runtime.entropy import no_entropy
from ulna.runtime.feed import Feed, checked_inputs
from ulna.runtime.network import Network
from ulna.runtime.planning import at_precision
from ulna.runtime.source import Model, opened_for_study
from ulna.tools.compare.configurations import check_tolerance
from ulna.tools.compare.difference import FLOAT16, Difference
from ulna.tools.compare.layers import Pair, Side
from ulna.tools.layerwise import listed, settled
from ulna.tools.progress import Progress, unwatched

_LARGEST = float(np.finfo(np.float16).max)


@frozen
class SafeFloat16:
    """The errors are those of the worst output on the worst sample, against float32."""

    keep_float32: list[str]
    """For `ulna.load`, with `precision="float16"`."""
    overflowing: list[str]
    error: float
    error_with_none_kept: float


def safe_float16(
    model: Model,
    samples: Iterable[Feed] | Feed,
    *,
    tolerance: float = FLOAT16,
    progress: Progress = unwatched,
    **options: Any,
) -> SafeFloat16:
    """Keeps the layers that overflow, and then those without which an output's error is past `tolerance`."""
    check_tolerance(tolerance)
    if not (feeds := listed(samples)):
        raise InputError("safe float16 needs samples, since only real inputs show which layers overflow")
    kept = set(opened_for_study(model, options | {"precision": "float16"})[1].keep_float32)
    wide = options | {"precision": "float32", "keep_float32": None}
    with _load(model, wide) as network:
        right = [network.run(feed) for feed in feeds]

    def error_keeping(names: Iterable[str]) -> float:
        worst = 0.0
        with _load(model, wide | {"precision": "float16", "keep_float32": {*kept, *names}}) as narrow:
            for feed, wanted in zip(feeds, right, strict=True):
                for info, found in zip(narrow.outputs, narrow.run(feed).values(), strict=True):
                    if found.shape != wanted[info.name].shape:
                        return np.inf
                    (difference := Difference()).add(found, info, wanted[info.name], info)
                    worst = max(worst, difference.error)
        return worst

    before = error_keeping(())
    overflowing, _ = _examine(model, feeds, wide, kept, progress)
    kept.update(overflowing)
    if (error := error_keeping(()) if overflowing else before) > tolerance:
        _, suspects = _examine(model, feeds, wide, kept, progress)
        kept.update(_fewest(suspects, lambda names: error_keeping(names) <= tolerance, progress))
        error = error_keeping(())
    return SafeFloat16(sorted(kept), overflowing, error, before)


def _load(model: Model, options: dict[str, Any]) -> Network:
    """Random operators draw the same at each precision."""
    return Network(*opened_for_study(model, options), no_entropy)


def _examine(
    model: Model, feeds: Sequence[Feed], wide: dict[str, Any], kept: set[str], progress: Progress
) -> tuple[list[str], list[str]]:
    """The layers whose values are too large for float16, and all layers with the most suspect first."""
    source, options = opened_for_study(model, wide)
    narrow = replace(options, precision="float16", keep_float32=tuple(kept))
    open_graph = source.graph(options.shapes)
    by_shape: dict[object, list[Feed]] = {}
    for feed in feeds:
        shapes = tuple(x.shape for x in checked_inputs(feed, inputs_of(open_graph)).values())
        by_shape.setdefault(shapes, []).append(feed)
    overflowing: dict[str, None] = {}
    suspicion: dict[str, float] = {}
    for group in by_shape.values():
        graph = settled(group[0], open_graph)
        pair = Pair(Side(at_precision(graph, narrow), narrow), Side(graph, options), group)
        writers = {x: node for node in graph.nodes for x in node.outputs}
        for (node, original), row in zip(
            pair.nodes.items(), pair.compare(np.inf, progress).layers, strict=True
        ):
            narrowed = any(x.dtype != y.dtype for x, y in zip(node.outputs, original.outputs, strict=True))
            if narrowed and row.largest_value > _LARGEST and not isinstance(node.layer, Movement):
                overflowing[node.name] = None
            # A layer that magnifies the rounding of its inputs is cured by keeping those that write them.
            for name in _names([original, *(writers[x] for x in original.inputs if x in writers)]):
                suspicion[name] = max(suspicion.get(name, 0), row.own_error)
    return list(overflowing), sorted(suspicion.keys() - kept, key=lambda name: (-suspicion[name], name))


def _names(nodes: Sequence[Node]) -> list[str]:
    return [node.name for node in every_node(excerpt(nodes, []))]


def _fewest(suspects: list[str], suffices: Callable[[Sequence[str]], bool], progress: Progress) -> list[str]:
    """Takes twice as many until they suffice, and then gives back each run of them that is not needed."""
    count = 1
    while count < len(suspects) and not suffices(suspects[:count]):
        count *= 2
    chosen = suspects[:count]
    total, runs = len(chosen), [chosen]
    while runs:
        progress(total - sum(map(len, runs)), total)
        run = runs.pop()
        rest = [name for name in chosen if name not in run]
        if rest and suffices(rest):
            chosen = rest
        elif len(run) > 1:
            runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return chosen
