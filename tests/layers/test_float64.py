"""What the layer cases cannot show of float64: its last bits, its range, and definitions that lose them too."""

from functools import cache

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from tests.layers.batch import BACKENDS
from tests.tools.export import native
from ulna import layers
from ulna.tools.export import export

STEP = 2.0**-45
NEAR_ONE = 1 + STEP * np.array([3.0, -5, 8, 0, 7, -2])
"""All are 1 in float32."""
IMAGE, LINE = NEAR_ONE.reshape(1, 1, 6, 1), np.arange(4.0) + STEP
TIES = np.array(
    [1 + 2**-11 + STEP, 1 + 2**-11, 1 + 3 * 2**-11 - STEP, 65520 - 2**-30, 1e300, 2**-25 + 2**-70]
)
"""Rounding these to float32 first would change their float16."""
ORDERED = np.array([np.nan, np.inf, 1e300, 1 + STEP, 1, 1e-300, 0, -1, -1 - STEP, -1e300])
NEIGHBORS = (NEAR_ONE[:-2] + NEAR_ONE[1:-1] + NEAR_ONE[2:]).reshape(1, 1, 4, 1)
THIRD = np.float64([1 / 3])

EXACT = {
    "from int64": (layers.Cast(np.float64), [np.int64([2**53 - 1, -(2**63)])], [2**53 - 1, -(2.0**63)]),
    "from uint64": (layers.Cast(np.float64), [np.uint64([2**64 - 2**11, 2**63 + 1025])], [2**64 - 2**11, 2**63 + 2048]),
    "to int32": (layers.Cast(np.int32), [np.array([2**31 - 1.5, 2**31, np.nan])], [2**31 - 2, 2**31 - 1, 0]),
    "to int64": (layers.Cast(np.int64), [np.array([2.0**53 - 1, 2.0**63, -1e300])], [2**53 - 1, 2**63 - 1, -(2**63)]),
    "to uint64": (layers.Cast(np.uint64), [np.array([2.0**64 - 2**11, 2.0**64, -1])], [2**64 - 2**11, 2**64 - 1, 0]),
    "to bool": (layers.Cast(np.bool_), [np.array([1e-300, 0])], [True, False]),
    "to float16": (layers.Cast(np.float16), [TIES], [1 + 2**-10, 1, 1 + 2**-10, 65504, np.inf, 2**-24]),
    "from float16": (layers.Cast(np.float64), [np.float16([2**-24, -65504])], [2**-24, -65504]),
    "bits": (layers.Reinterpret(np.int64), [np.array([1 + 2.0**-52])], [0x3FF0000000000001]),
    "top": (layers.TopK(10), [ORDERED[[4, 8, 0, 6, 2, 9, 3, 7, 5, 1]]], ORDERED),
    "largest": (layers.ArgMinMax("max", 0), [NEAR_ONE], 2),
    "sum": (layers.Reduce("sum", (0,)), [NEAR_ONE], 6 + 11 * STEP),
    "running sum": (layers.Cumulative("sum", 0), [NEAR_ONE], np.cumsum(NEAR_ONE)),
    "convolution": (layers.Convolution(), [IMAGE, np.ones((1, 1, 3, 1))], NEIGHBORS),
    "narrow weights": (layers.Convolution(), [IMAGE, np.ones((1, 1, 3, 1), np.float32)], NEIGHBORS),
    "narrow input": (layers.MatrixProduct(), [np.float32([[1, -1]]), NEAR_ONE[:2, None]], [[8 * STEP]]),
    "average": (layers.Pool("average", (1, 3)), [IMAGE], NEIGHBORS / 3),
}  # fmt: skip
CLOSE = {
    "resize": (
        layers.Resize((10,), coordinates="align_corners", axes=(0,)),
        [LINE],
        np.arange(10) / 3 + STEP,
    ),
    "stated scale": (
        layers.Resize((12,), coordinates="asymmetric", axes=(0,), scales=(3.0,)),
        [LINE],
        np.minimum(np.arange(12) / 3, 3) + STEP,
    ),
    "softmax": (layers.Softmax(), [np.array([0, -700.0])], [1, np.exp(-700.0)]),
    "batch": (
        layers.BatchNormalization(0.1),
        [LINE[:, None], *[THIRD] * 4],
        (LINE[:, None] - 1 / 3) / 3 / np.sqrt(1 / 3 + 0.1) + 1 / 3,
    ),
    "layer": (layers.LayerNormalization(epsilon=0), [np.array([1e100, 3e100])], [-1, 1]),
}


def graph_and_feed():
    """A layer's first input comes at run time, and the others are constants."""
    graph, feed = ulna.Graph(), {}
    for name, (layer, (x, *constants), _) in (EXACT | CLOSE).items():
        feed[f"{name}:x"] = x
        graph.output(graph.add_many(layer, graph.input(f"{name}:x", x.shape, x.dtype), *constants)[0], name)
    return graph, feed


@cache
def results(backend):
    require_device(backend)
    graph, feed = graph_and_feed()
    return ulna.load(graph, backends=[backend]).run(feed)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_bit_counts(backend, name):
    found = results(backend)[name]
    np.testing.assert_array_equal(found, np.array(EXACT[name][2], found.dtype), strict=True)


@pytest.mark.parametrize("name", CLOSE)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_layers_own_constants_are_float64(backend, name):
    np.testing.assert_allclose(results(backend)[name], CLOSE[name][2], 2e-15)


@pytest.mark.parametrize("cpu", ["x86-64", "cortex-a53"])
def test_exported_code_gives_the_same_without_the_compilers_library(cpu, tmp_path):
    graph, feed = graph_and_feed()
    [(status, found)] = native.run(export(graph, tmp_path, cpu=cpu), [feed], native.CORES.get(cpu))
    assert status == 0
    for name, (*_, wanted) in EXACT.items():
        np.testing.assert_array_equal(found[name], np.array(wanted, found[name].dtype), name)
    for name, (*_, wanted) in CLOSE.items():
        np.testing.assert_allclose(found[name], wanted, 2e-15, err_msg=name)


@pytest.mark.parametrize("fast_math", [True, False])
def test_a_factor_after_a_product_is_not_narrowed(fast_math):
    graph = ulna.Graph()
    y = graph.add(layers.FullyConnected(), graph.input("x", (1, 6), np.float64), np.eye(6))
    graph.output(graph.add(layers.Binary("multiply"), y, NEAR_ONE))
    found = ulna.load(graph, backends=["cpu"], fast_math=fast_math).run(NEAR_ONE[None])["output"]
    np.testing.assert_array_equal(found[0], NEAR_ONE * NEAR_ONE)


def test_a_device_without_float64_leaves_it_to_the_next_backend(monkeypatch):
    require_device("opencl")
    from ulna.backends.opencl.device import choose

    monkeypatch.setattr(choose(None), "has_float64", False)
    graph = ulna.Graph()
    offsets = graph.add(layers.Binary("subtract"), graph.input("x", (6,), np.float64), np.float64(1))
    graph.output(graph.add(layers.Unary("negate"), graph.add(layers.Cast(np.float32), offsets)))
    with ulna.load(graph, backends=["opencl", "cpu"]) as network:
        assert [row.backend for row in network.placement] == ["cpu", "cpu", "opencl"]
        np.testing.assert_array_equal(network.run(NEAR_ONE)["output"], 1 - NEAR_ONE)
    assert "cl_khr_fp64" in next(iter(ulna.support(graph, "opencl"))).reason
