"""Products with compressed weights, for any number of rows."""

import numpy as np
import pytest

import ulna
from tests.layers.batch import difference, faults, largest_constant
from tests.layers.case import bias, cases, weights, x
from tests.layers.cases.compressed import KERNELS, READERS, coded, levels
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.isa import nvidia
from ulna.backends.opencl.target import Limits, Target
from ulna.layers import Convolution, Decompress, Determinant, FullyConnected, TransposeConvolution

BACKENDS = ["cpu", "opencl"]


def open_product(may_round):
    graph, rng = ulna.Graph(), np.random.default_rng(0)
    parts = rng.integers(0, 256, (37, 32), np.uint8), np.float32(rng.normal(0, 0.1, (37, 2)))
    matrix = graph.add(Decompress((64,), (32,), may_round=may_round), *parts)
    graph.output(graph.add(FullyConnected(), graph.input("x", (1, 64), open_axes=[0]), matrix))
    return graph


@pytest.mark.parametrize(("backend", "may_round"), [("cpu", False), ("cpu", True), ("opencl", True)])
def test_open_rows(backend, may_round):
    network, oracle = (
        ulna.load(open_product(may_round), backends=name, threads=2) for name in (backend, "reference")
    )
    for rows in 0, 1, 2, 3, 4, 5, 6, 7, 11, 31, 9000:
        feed = levels(rows, 64, seed=rows)
        assert not difference(network.run(feed)["output"], oracle.run(feed)["output"]), rows
    variants = network._main.variants.held()
    assert len(variants) <= 4 and not any(variant.fixed for variant in variants)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_rounding_hides_no_value_that_is_not_finite(bad):
    feed = levels(3, 64)
    feed[1, 40] = bad
    result = ulna.load(open_product(True), backends="cpu").run(feed)["output"]
    assert np.isfinite(result).sum(1).tolist() == [37, 0, 37]


def test_the_kernels_of_opencl():
    found = faults([case for case in KERNELS if not case.name.endswith("rounded")], "opencl")
    assert not any(found.values()), found


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("layer", "spatial"), [(FullyConnected, 0), (Convolution, 2)])
def test_large_hybrid_weights_stay_bytes(backend, layer, spatial):
    tensors = x(2, *[3] * spatial, 500), weights(70, *[1] * spatial, 500, axis=0), bias(70)
    [case] = cases("hybrid", layer(bounds=(0, 6)), *tensors, types=("hybrid",))
    assert not faults([case], backend)[case]
    case.add_to(graph := ulna.Graph())
    assert largest_constant(graph, backend) < 2 * 70 * 500


@pytest.mark.parametrize("backend", ["reference", *BACKENDS])
@pytest.mark.parametrize("case", READERS, ids=str)
def test_no_plan_holds_a_widened_constant(case, backend):
    case.add_to(graph := ulna.Graph())
    stored = (array.nbytes for own in case.tensors if own.source for _, array in own.source.inputs)
    assert largest_constant(graph, backend) < 1.5 * max(stored)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_convolution_of_open_images(backend):
    graph = ulna.Graph()
    y = graph.input("x", (1, 8, 8, 6), open_axes=[0, 1, 2])
    for layer, shape in [
        (Convolution(2, "same"), (8, 3, 3, 6)),
        (Convolution(1, "same", groups=2), (8, 3, 3, 4)),
        (Convolution(1, "same", groups=8), (8, 3, 3, 1)),
        (TransposeConvolution(2), (5, 2, 2, 8)),
    ]:
        y = graph.add(layer, y, coded(shape, (1, *shape[1:])).source.on_constants(graph))
    graph.output(y, "y")
    network, oracle = (ulna.load(graph, backends=[name]) for name in (backend, "reference"))
    for shape in (1, 9, 12, 6), (1, 21, 7, 6):
        assert not difference(network.run(levels(*shape))["y"], oracle.run(levels(*shape))["y"])
    assert not any(variant.fixed for variant in network._main.variants.held())


def test_weights_go_to_the_backend_of_their_reader():
    graph = ulna.Graph()
    matrix = coded((32, 32), (1, 32)).source.on_constants(graph)
    graph.output(graph.add(FullyConnected(), graph.input("x", (1, 32)), matrix))
    graph.output(graph.add(Determinant(), matrix), "rare")
    plan = ulna.optimize(graph, backends=["cpu", "reference"])
    assert [row.backend for row in plan.placement] == ["cpu", "cpu", "reference", "reference"]


@pytest.mark.parametrize(
    ("rows", "scale", "fast_math", "kind"),
    [
        (1, 0.01, True, "FewRows"),
        (9, 0.01, True, "HalfCodes"),
        (9, 0.01, False, "MultiplyCodes"),
        (9, 1e4, True, "MultiplyCodes"),
        (9, 1e-7, True, "MultiplyCodes"),
    ],
)
def test_float16_is_read_as_it_is_and_meets_rounded_weights_only_if_they_fit(
    monkeypatch, rows, scale, fast_math, kind
):
    target = Target(nvidia.AMPERE, Limits(256, 1 << 16, 1024, 1 << 30, 1 << 30), 2, True, True)
    monkeypatch.setattr(Device, "target", lambda *_: target)
    graph = ulna.Graph()
    parts = np.zeros((8, 32), np.uint8), np.full((8, 2), scale, np.float32)
    matrix = graph.add(Decompress((64,), (32,)), *parts)
    graph.output(graph.add(FullyConnected(), graph.input("x", (rows, 64), np.float16), matrix))
    (workload,) = ulna.optimize(graph, backends=["opencl"], fast_math=fast_math).parts[0].workloads
    assert workload.node.layer.kind == kind
