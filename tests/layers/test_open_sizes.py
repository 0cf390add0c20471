"""A case of each kind of layer, with its axes left open, agrees with the definition at other sizes too."""

from contextlib import suppress

import numpy as np
import pytest

import ulna
from tests.layers.batch import difference
from tests.layers.cases import FAMILIES
from ulna.graph import Graph

FIXING = {"DetectionPostProcess", "Fourier", "GatherNd", "ScatterNd"}
"""Their last axis says what the others mean, so it is compiled for each size."""
CASES = {
    case.layer.kind: case
    for family in ("movement", "reduction", "normalization", "indexing", "recurrent", "detection")
    for case in reversed(FAMILIES[family])
    if case.type == "float32" and case.tensors and case.layer.kind != "Debug"
}


def opened(case):
    """Axes of one size share a name."""
    graph, values, feed = Graph(), [], {}
    for number, (tensor, (info, stored)) in enumerate(zip(case.tensors, case.inputs, strict=True)):
        if tensor.constant:
            values.append(graph.constant(stored, info.quantization))
            continue
        sizes = info.shape[: -1 if case.layer.kind in FIXING else None]
        names = {axis: f"size {size}" for axis, size in enumerate(sizes) if size > 1}
        values.append(
            graph.input(str(number), info.shape, info.dtype, None, list(names), list(names.values()))
        )
        feed[str(number)] = stored
    for number, y in enumerate(graph.add_many(case.layer, *values)):
        graph.output(y, f"y{number}")
    return graph, feed


def resized(x, old, new):
    for axis in np.flatnonzero(np.equal(x.shape, old)):
        x = x.take(np.arange(new) % old, axis)
    return x


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_open_axes(case):
    graph, feed = opened(case)
    sizes = sorted({size for x in feed.values() for size in x.shape if size > 1})
    feeds = [{name: resized(x, old, 4 * old + 1) for name, x in feed.items()} for old in sizes]
    with (
        ulna.load(graph, backends=["cpu"], threads=1) as network,
        ulna.load(graph, backends=["reference"]) as oracle,
    ):
        answers = [(feed, oracle.run(feed))]
        for other in feeds:
            with suppress(ulna.InputError):  # Weights and parameters allow some axes only one size.
                answers.append((other, oracle.run(other)))
        for given, wanted in answers:
            assert [x for name, y in network.run(given).items() if (x := difference(y, wanted[name]))] == []
        assert [variant.fixed for variant in network._main.variants.held() if variant.fixed] == []
