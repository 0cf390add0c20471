"""Draws graphs, runs them on a backend, and says where they part from the layers' definitions."""

import traceback

import hypothesis
import numpy as np

import ulna
from tests.graphs import formulas  # noqa: F401  It adds its moves.
from tests.graphs.moves import sketches
from tests.guards import guarded_array, guarded_backends
from ulna.graph import Graph

HAND = 8
"""The graphs of one seed. Further on, Hypothesis would mostly give slight variations of the same graphs."""


def drawn(seed):
    found = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=1 + HAND,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(sketches())
    def collect(sketch):
        hypothesis.assume(sketch.graph.nodes)
        found.append(sketch)

    with np.errstate(all="ignore"):
        collect()
    return found[1:]  # The first is always the simplest graph that there is.


def mismatches(sketches, backend, seed, together):
    """What is wrong with each graph that fails. Up to `together` of them share one program."""
    for kind in dict.fromkeys(map(_options, sketches)):
        alike = [sketch for sketch in sketches if _options(sketch) == kind]
        for first in range(0, len(alike), together):
            yield from _mismatches(alike[first : first + together], backend, seed)


def _options(sketch):
    """Reordering may spread NaN and infinity further than the definitions do, so it is off where they occur."""
    finite = all(np.isfinite(known.values).all() for known in sketch.known.values())
    return ("rounding", sketch.rounding), ("fast_math", finite)


def _mismatches(sketches, backend, seed):
    try:
        outputs = _run(sketches, backend, seed)
    except Exception:
        if len(sketches) == 1:
            yield sketches[0], traceback.format_exc(-2)
        for half in (sketches[::2], sketches[1::2]) if len(sketches) > 1 else ():
            yield from _mismatches(half, backend, seed)
        return
    for number, sketch in enumerate(sketches):
        differences = (
            _difference(name, outputs[f"{number}:{name}"], sketch.known[y])
            for name, y in sketch.graph.outputs.items()
        )
        if text := "\n".join(filter(None, differences)):
            yield sketch, text


def _run(sketches, backend, seed):
    graph, feed, at_end = Graph(), {}, seed % 4 > 0
    for number, sketch in enumerate(sketches):
        graph.nodes += sketch.graph.nodes
        graph.outputs |= {f"{number}:{name}": y for name, y in sketch.graph.outputs.items()}
        for name, x in sketch.graph.inputs.items():
            graph.inputs[f"{number}:{name}"] = x
            feed[f"{number}:{name}"] = guarded_array(x.shape, x.dtype, at_end, sketch.known[x].values)
    out = {name: guarded_array(y.shape, y.dtype, at_end) for name, y in graph.outputs.items()}
    options = dict(_options(sketches[0]), backends=[backend], threads=1 + seed % 3, cache=False)
    with guarded_backends(at_end), ulna.load(graph, **options) as network:
        return network.run(feed, out)


def _difference(name, found, known):
    with np.errstate(all="ignore"):
        wanted = known.values
        if wanted.dtype.kind == "f":
            wrong = ~np.isclose(
                found.astype(np.float64), wanted.astype(np.float64), 0, known.slack, equal_nan=True
            )
        else:
            wrong = found.view(np.uint8) != wanted if wanted.dtype == bool else found != wanted
    if not wrong.any():
        return ""
    return (
        f"{name}: {wrong.sum()} of {wrong.size} differ by more than {known.slack:.2g}, "
        f"first at {np.argwhere(wrong)[0].tolist()}: {found[wrong][:4]} are not {wanted[wrong][:4]}"
    )
