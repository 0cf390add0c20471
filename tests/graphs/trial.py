"""Runs sketches on a backend, and says where they part from the layers' definitions."""

import re
import traceback
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import ulna
from tests.graphs.runs import model_of
from tests.guards import guarded_array, guarded_backends

_CRASH = "it failed with open sizes"


@dataclass
class Findings:
    failures: dict = field(default_factory=dict)
    """What is wrong with each graph that fails, by its seed."""
    fixed: dict = field(default_factory=dict)
    """By seed, why a graph was compiled for the values of its open sizes."""
    counts: Counter = field(default_factory=Counter)

    def include(self, other):
        self.failures |= other.failures
        self.fixed |= other.fixed
        self.counts += other.counts


def tried(sketches, backend, together):
    """Up to `together` of them share one program."""
    findings = Findings()
    for kind in dict.fromkeys(map(_options, sketches)):
        alike = [sketch for sketch in sketches if _options(sketch) == kind]
        for first in range(0, len(alike), together):
            findings.include(_narrowed(alike[first : first + together], backend))
    return findings


def _options(sketch):
    """Reordering may spread NaN and infinity further than the definitions do, so it is off where they occur."""
    finite = all(np.isfinite(x).all() for known in sketch.known.values() for x in known.values.values())
    return ("rounding", sketch.rounding), ("fast_math", finite)


def _narrowed(sketches, backend):
    """A program that raises is halved, to find the graph at fault."""
    try:
        return _run(sketches, backend)
    except Exception:
        if len(sketches) == 1:
            return Findings({sketches[0].seed: f"{sketches[0]}\n{traceback.format_exc(-3)}"})
    findings = _narrowed(sketches[::2], backend)
    findings.include(_narrowed(sketches[1::2], backend))
    return findings


def _run(sketches, backend):
    seed, findings = sketches[0].seed, Findings()
    at_end, options = seed % 4 > 0, dict(_options(sketches[0]), threads=1 + seed % 3, cache=False)
    graph = model_of(sketches, named=seed % 5 > 1)
    with guarded_backends(at_end), ulna.load(graph, backends=[backend], **options) as network:
        # The order varies, so that sizes both grow and shrink, and the hint is not always the first.
        for run in np.roll(range(len(sketches[0].sizes)), seed // 4).tolist():
            if len(sketches) == 1 and run in sketches[0].refused:
                _require_refusal(network, _feed(sketches[0], run, at_end))
                findings.counts["refusals"] += 1
            if any(run in sketch.runs for sketch in sketches):
                _compare(network, {x: run if run in x.runs else 0 for x in sketches}, at_end, findings)
        variants = network._main.variants.held()
    findings.counts["variants"] += len(variants) * len(sketches)
    owners = [x.seed for x in sketches for y in x.graph.inputs for _ in graph.inputs[y].info.open_axes]
    for number, reason in (item for variant in variants for item in variant.fixed.items()):
        assert not reason.startswith(_CRASH), reason
        findings.fixed.setdefault(owners[number], re.sub(r"layer '.*?' ", "", reason))
    return findings


def _feed(sketch, run, at_end):
    values = {name: sketch.known[x].values[run] for name, x in sketch.graph.inputs.items()}
    return {name: guarded_array(x.shape, x.dtype, at_end, x) for name, x in values.items()}


def _require_refusal(network, feed):
    try:
        network.run(feed)
    except ulna.InputError:
        return
    raise AssertionError(f"it took the shapes {[x.shape for x in feed.values()]}, which a layer refuses")


def _compare(network, runs, at_end, findings):
    """`runs` has the number of the run that each sketch takes part with."""
    feed, out = {}, {}
    for sketch, run in runs.items():
        feed |= _feed(sketch, run, at_end)
        for name, y in sketch.graph.outputs.items():
            out[name] = guarded_array(sketch.known[y].values[run].shape, y.dtype, at_end)
    outputs = network.run(feed, out)
    findings.counts["runs"] += len(runs)
    for sketch, run in runs.items():
        wanted = _wanted(sketch, run)
        differences = (
            _difference(name, outputs[name], wanted[name], sketch.known[y].slack)
            for name, y in sketch.graph.outputs.items()
        )
        if text := "\n".join(filter(None, differences)):
            findings.failures.setdefault(sketch.seed, f"{sketch}\nin run {run}, {text}")


def _wanted(sketch, run):
    """Every backend keeps some float16 tensors in float32, so for those the definitions alone are not the answer."""
    if all(y.dtype != "float16" for node in sketch.graph.nodes[:-1] for y in node.outputs):
        return {name: sketch.known[y].values[run] for name, y in sketch.graph.outputs.items()}
    feed = _feed(sketch, run, False)
    options = dict(
        _options(sketch), backends=["reference"], shapes={name: x.shape for name, x in feed.items()}
    )
    with ulna.load(model_of([sketch], False), **options) as oracle:
        return oracle.run(feed)


def _difference(name, found, wanted, slack):
    with np.errstate(all="ignore"):
        if wanted.dtype.kind == "f":
            wrong = ~np.isclose(found.astype(np.float64), wanted.astype(np.float64), 0, slack, equal_nan=True)
        else:
            wrong = found.view(np.uint8) != wanted if wanted.dtype == bool else found != wanted
    if not wrong.any():
        return ""
    return (
        f"{name}: {wrong.sum()} of {wrong.size} differ by more than {slack:.2g}, "
        f"first at {np.argwhere(wrong)[0].tolist()}: {found[wrong][:4]} are not {wanted[wrong][:4]}"
    )
