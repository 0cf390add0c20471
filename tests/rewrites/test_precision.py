from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.layers.batch import Batch, difference
from tests.layers.cases import CASES
from tests.models import ADD, DIGITS, MULTIPLY, accumulator, convolutions, uniform
from ulna import layers
from ulna.graph import interpret
from ulna.rewrites.headroom import with_headroom
from ulna.rewrites.precision import to_float16


def stored(graph):
    """The type of each layer's output."""
    return {node.name: node.output.dtype.name for node in graph.nodes}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_interface_and_the_layers_stay_as_they_were(backend):
    full, half = (ulna.load(DIGITS, backends=[backend], precision=x) for x in ("float32", "float16"))
    assert (full.inputs, full.outputs, full.placement) == (half.inputs, half.outputs, half.placement)
    wanted, found = (network.run(uniform(1, 1, 28, 28))["probabilities"] for network in (full, half))
    assert 0 < np.abs(found - wanted).max() < 2e-3


def test_the_arena_halves():
    plans = (ulna.optimize(convolutions(), backends=["cpu"], precision=x) for x in ("float32", "float16"))
    full, half = (plan.parts[0].arena_bytes for plan in plans)
    assert half == full // 2


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_sums_stay_float32_and_a_kept_layer_does_not_overflow(backend):
    graph = ulna.Graph()
    sixes = graph.add(MULTIPLY, graph.input("x", (1, 112, 112, 2)), 6.0)
    graph.output(graph.add(layers.Reduce("mean", (1, 2)), sixes), "mean")
    large = graph.add(MULTIPLY, sixes, 20_000.0, name="large")
    graph.output(graph.add(MULTIPLY, large, graph.input("factor", (1,))), "half")
    for kept, wanted in ([], np.inf), (["large"], 60_000):
        network = ulna.load(graph, backends=[backend], precision="float16", keep_float32=kept)
        results = network.run({"x": np.ones((1, 112, 112, 2), np.float32), "factor": np.float32([0.5])})
        np.testing.assert_allclose(results["mean"], 6, 1e-6)
        assert (results["half"] == wanted).all()


def test_what_float16_would_spoil_stays_wide():
    graph = ulna.Graph()
    counted = graph.add(layers.Cast(np.float32), graph.input("n", (2, 2), np.int32), name="counted")
    mask = graph.add(MULTIPLY, counted, -3e38, name="mask")
    plain = graph.add(layers.Softmax(), mask, name="plain")
    last = graph.add(ADD, plain, 1e-9, name="last")
    graph.output(graph.add(layers.Reshape((4,)), last, name="view"))
    narrowed = to_float16(graph)
    assert [name for name, dtype in stored(narrowed).items() if dtype == "float16"] == ["plain"]
    assert narrowed.nodes[3].inputs[1].dtype == np.float32
    assert stored(to_float16(accumulator())) == {"sum": "float32"}


def one_of_each_kind(cases):
    return {type(getattr(case.layer, "layer", case.layer)): case for case in reversed(cases)}.values()


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_every_layer_works_between_the_two_widths(side):
    """At a model's ends and round a kept layer, one side is float32 and the other float16."""
    batch = Batch.of(one_of_each_kind([x for x in CASES if x.type == "float32" and x.layer.kind != "Debug"]))
    graph, negated = batch.graph, layers.Unary("negate")
    if side == "outputs":
        graph.outputs = {
            name: graph.add(negated, y) if y.dtype == np.float32 else y for name, y in graph.outputs.items()
        }
    else:
        nodes, graph.nodes = graph.nodes, []
        inner = {x: graph.add(layers.Clip(), x) for x in graph.inputs.values() if x.dtype == np.float32}
        graph.nodes += [replace(node, inputs=tuple(inner.get(x, x) for x in node.inputs)) for node in nodes]
    results = ulna.load(graph, backends=["cpu", "reference"], precision="float16").run(batch.feed)
    wanted = interpret(with_headroom(to_float16(graph)), [batch.feed[name] for name in graph.inputs])
    with np.errstate(over="ignore"):
        halves = [
            [x.astype(np.float16) if x.dtype.kind == "f" else x for x in xs]
            for xs in (results.values(), wanted)
        ]
    assert not {
        name: fault for name, *pair in zip(results, *halves, strict=True) if (fault := difference(*pair))
    }


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_angles_of_positions_stay_float32(backend):
    graph, positions, rates = (
        ulna.Graph(),
        np.arange(70_000, 70_008)[:, None],
        np.float32([[1], [0.37], [0.011]]),
    )
    counts = graph.add(layers.Cast(np.float32), graph.input("x", positions.shape, np.int64))
    angles = graph.add(layers.FullyConnected(), counts, rates)
    graph.output(graph.add(layers.Unary("cos"), graph.add(layers.Concat(1), angles, angles)))
    found = ulna.load(graph, backends=[backend], precision="float16").run(positions)["output"]
    np.testing.assert_allclose(found, np.tile(np.cos(np.float32(positions) * rates.T), 2), atol=1e-5)
