"""What the lowerings promise beside the right values."""

import numpy as np
import pytest

import ulna
from tests.layers.batch import BACKENDS, difference
from ulna import layers


def kernels(graph):
    plan = ulna.optimize(graph, backends=["cpu"])
    return [workload.node.layer.kind for part in plan.parts for workload in part.workloads]


def ones(*shape):
    return np.ones(shape, np.float32)


def gru(steps):
    graph, rng = ulna.Graph(), np.random.default_rng(0)
    parameters = (
        rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in ((1, 8), (24, 4), (24, 8), 24, 24)
    )
    graph.output(graph.add_many(layers.Gru(), graph.input("x", (steps, 1, 4)), *parameters)[0])
    return graph


def test_a_recurrence_has_as_many_kernels_for_any_length():
    assert kernels(gru(50_000)) == kernels(gru(3))
    assert kernels(gru(3)).count("Scan") == 1


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_long_recurrence_does_not_drift(backend):
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 1, 4)).astype(np.float32)
    found, wanted = (ulna.load(gru(2000), backends=[own]).run(x)["output"] for own in (backend, "reference"))
    assert not difference(found, wanted)


def test_batch_normalization_joins_the_convolution_before_it():
    graph = ulna.Graph()
    y = graph.add(layers.Convolution(), graph.input("x", (1, 5, 5, 3)), ones(8, 1, 1, 3) * 0.3)
    graph.output(graph.add(layers.BatchNormalization(), y, *[np.arange(1, 9, dtype=np.float32)] * 4))
    [part] = ulna.optimize(graph, backends=["cpu"]).parts
    [workload] = part.workloads
    assert len(workload.node.inputs) == 3


def test_a_transpose_that_meets_a_plain_tensor_of_its_size_comes_to_rest():
    graph, x, y = ulna.Graph(), np.arange(6, dtype=np.float32).reshape(2, 3), ones(3, 2)
    transposed = graph.add(layers.Transpose((1, 0)), graph.input("x", (2, 3)))
    graph.output(graph.add(layers.Binary("add"), graph.input("y", (3, 2)), transposed))
    np.testing.assert_array_equal(ulna.load(graph, backends=["cpu"]).run({"x": x, "y": y})["output"], x.T + 1)


def test_a_transpose_with_axes_of_one_element_comes_to_rest():
    graph, x = ulna.Graph(), np.arange(228, dtype=np.float32).reshape(2, 2, 1, 3, 19)
    transposed = graph.add(layers.Transpose((0, 4, 1, 2, 3)), graph.input("x", x.shape))
    graph.output(graph.add(layers.SpaceToBatch((2, 2), ((1, 0), (0, 0))), transposed))
    found, wanted = (ulna.load(graph, backends=[own]).run(x)["output"] for own in ("cpu", "reference"))
    assert not difference(found, wanted)


def test_a_fused_rounding_gives_no_negative_zero():
    graph, step = ulna.Graph(), ulna.Quantization(1)
    rounded = graph.add(layers.Convert(np.int8, step), graph.input("x", (2,)))
    graph.output(graph.add(layers.Binary("divide"), graph.constant(np.int8(1), step), rounded))
    assert ulna.load(graph, backends=["cpu"]).run([-0.3, 0.3])["output"].tolist() == [127, 127]


def test_a_transform_too_long_for_its_factors_is_refused(monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 30)
    graph = ulna.Graph()
    graph.output(graph.add(layers.Fourier(1 << 24, onesided=True), graph.input("x", (8, 1))))
    [verdict] = ulna.support(graph, "cpu")
    assert (verdict.supported, verdict.code) == (False, "limit")


def test_a_wide_window_of_channels_lowers():
    graph, x = ulna.Graph(), np.linspace(-1, 1, 700, dtype=np.float32)
    graph.output(graph.add(layers.LocalResponseNormalization(601, 0.01, 0.75), graph.input("x", (700,))))
    found, wanted = (ulna.load(graph, backends=[own]).run(x)["output"] for own in ("cpu", "reference"))
    assert not difference(found, wanted)


@pytest.mark.parametrize(
    "layer", [layers.MatrixProduct(), layers.Pool("max", 1, bounds=(0, 6))], ids=["product", "pool"]
)
def test_arithmetic_on_bools_is_refused(layer):
    graph = ulna.Graph()
    x = graph.input("x", (2, 2, 2), bool)
    with pytest.raises(ulna.ModelError, match="it needs numbers"):
        graph.add(layer, *[x] * (1 if isinstance(layer, layers.Pool) else 2))


@pytest.mark.parametrize("backend", BACKENDS)
def test_debug_shows_a_tensor_at_each_run(backend, capsys):
    graph = ulna.Graph()
    negated = graph.add(layers.Unary("negate"), graph.input("x", (2,)))
    graph.output(graph.add(layers.Unary("square"), graph.add(layers.Debug("between"), negated)))
    with ulna.load(graph, backends=[backend]) as network:
        assert network.run([1, 2])["output"].tolist() == [1, 4]
        network.run([3, 4])
        assert {row.backend for row in network.placement} == {backend}
    assert capsys.readouterr().err.splitlines() == [
        "between: float32 [2], from -2.0 to -1.0",
        "[-1. -2.]",
        "between: float32 [2], from -4.0 to -3.0",
        "[-3. -4.]",
    ]
