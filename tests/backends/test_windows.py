"""A convolution's output depends on its own window alone, whichever kernel computes it."""

import numpy as np
import pytest

import ulna
from tests.importers.onnx.building import node
from ulna import layers
from ulna.kernels import outliers
from ulna.layers import Convolution

BACKENDS = ["cpu", "opencl"]
SAME = Convolution(1, "same")
OUTLIERS = [np.nan, np.inf, -np.inf, -9999, 1e20, 3e38]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def graph_of(layer, shape, weights):
    graph = ulna.Graph()
    bias = normal(len(weights), dtype=weights.dtype)
    graph.output(graph.add(layer, graph.input("x", shape, weights.dtype), weights, bias), "y")
    return graph, bias


def takes_winograd(graph, backend):
    workloads = ulna.optimize(graph, backends=[backend]).parts[0].workloads
    return any(workload.recipe.kernel.startswith("winograd") for workload in workloads)


def run(graph, backend, x, **options):
    with ulna.load(graph, backends=[backend], **options) as network, np.errstate(all="ignore"):
        return network.run(x)["y"]


def with_outliers(x):
    """Each kind, in a whole pixel and in one channel, at places that differ within a tile. No window holds two."""
    pixels = x.reshape(-1, *x.shape[-3:]) if x.ndim > 3 else x[:, None]
    places = [
        (image, line, pixel)
        for image in range(len(pixels))
        for line in range(0, pixels.shape[1], 11)
        for pixel in range(0, pixels.shape[2], 11)
    ]
    assert len(places) >= 2 * len(OUTLIERS)
    for number, place in enumerate(places):
        channels = slice(None) if number // len(OUTLIERS) % 2 else -1 - number % 2
        with np.errstate(over="ignore"):
            pixels[(*place, channels)] = OUTLIERS[number % len(OUTLIERS)]
    return x


def assert_close(found, wanted, tolerance):
    """To within the size of each pixel's own outputs."""
    sizes = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max(axis=-1, keepdims=True).clip(1)
    np.testing.assert_allclose(found / sizes, wanted / sizes, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("backend", "layer", "shape", "size", "dtype"),
    [
        ("cpu", SAME, (1, 34, 37, 35), (3, 3), np.float32),
        ("cpu", SAME, (2, 23, 14, 32), (3, 3), np.float16),
        ("cpu", Convolution(1, "same", (2, 3)), (2, 23, 22, 32), (3, 3), np.float32),
        ("cpu", Convolution(), (2, 23, 24, 48), (5, 5), np.float32),
        ("cpu", SAME, (3, 45, 96), (3,), np.float32),
        ("opencl", SAME, (2, 34, 23, 35), (3, 3), np.float32),
    ],
)
def test_winograd_keeps_outliers_and_zeros_to_their_windows(backend, layer, shape, size, dtype):
    weights = normal(shape[-1] + 3, *size, shape[-1], dtype=dtype) / 512
    graph, bias = graph_of(layer, shape, weights)
    assert takes_winograd(graph, backend)
    x = with_outliers(normal(*shape, dtype=dtype) * 32)
    x[x == -9999] *= 6
    assert_close(run(graph, backend, x), run(graph, "reference", x), 1e-5 if dtype == np.float32 else 1e-3)

    x = normal(*shape, dtype=dtype) * (normal(*shape[:-1], 1) > 1.6)
    wanted = run(graph, "reference", x)
    blank = (wanted == bias).all(axis=-1)
    assert 0.1 < blank.mean() < 0.9
    np.testing.assert_array_equal(run(graph, backend, x)[blank], wanted[blank])


@pytest.mark.parametrize("backend", BACKENDS)
def test_hybrid_weights_keep_outliers_to_their_windows(backend):
    graph, shape = ulna.Graph(), (2, 34, 23, 35)
    levels = np.random.default_rng(0).integers(-128, 128, (38, 3, 3, 35), np.int8) | 1
    levels[0, 0, 0] = -128
    weights = graph.constant(levels, ulna.Quantization(2**-15, 0))
    graph.output(graph.add(SAME, graph.input("x", shape), weights), "y")
    assert takes_winograd(graph, backend)
    x = with_outliers(normal(*shape) * 32)
    x[np.isfinite(x) & (abs(x) > 1e30)] = 1e30  # The levels' sums are scaled afterwards.
    assert_close(run(graph, backend, x), run(graph, "reference", x), 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_outlier_is_found_beside_a_channel_in_larger_units(backend):
    shape, units = (1, 40, 40, 32), np.float32([1e6, *[1] * 31])
    graph, _ = graph_of(SAME, shape, normal(32, 3, 3, 32) / 16 / units)
    x = normal(*shape) * units
    x[0, 21, 21, 5] = -9999
    assert takes_winograd(graph, backend)
    assert_close(run(graph, backend, x), run(graph, "reference", x), 1e-5)


def test_sparse_activations_and_padding_take_no_direct_tile(monkeypatch):
    shape = 1, 39, 41, 32
    graph, x = graph_of(SAME, shape, normal(32, 3, 3, 32))[0], np.maximum(normal(*shape) - 0.8, 0)
    found = run(graph, "cpu", x, cache=False)
    monkeypatch.setattr(outliers, "has_outlier", lambda lines, *_: lines[0].part(0) < outliers.PADDING)
    assert found.tobytes() == run(graph, "cpu", x, cache=False).tobytes()


@pytest.mark.parametrize("backend", BACKENDS)
def test_whole_filters_give_exact_sums(backend):
    shape, weights = (1, 40, 40, 32), normal(32, 3, 3, 32)
    weights[7] = np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16
    graph = ulna.Graph()
    graph.output(graph.add(SAME, graph.input("x", shape, np.float32), weights), "y")
    mask = (normal(*shape) > 0).astype(np.float32)
    np.testing.assert_array_equal(run(graph, backend, mask)[..., 7], run(graph, "reference", mask)[..., 7])


@pytest.mark.parametrize("backend", BACKENDS)
def test_learned_weights_keep_winograd_though_pruned_or_rounded(backend):
    shape, weights = (1, 40, 40, 32), (normal(32, 3, 3, 32, dtype=np.float16) / 16).astype(np.float32)
    weights[3], weights[..., :16] = 0, 0
    assert takes_winograd(graph_of(SAME, shape, weights)[0], backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_infinite_weight_gives_infinities_of_the_right_sign(backend):
    shape, weights = (1, 42, 42, 32), normal(32, 3, 3, 32) / 16
    weights[3, 1, 2, 4] = np.inf
    graph, x = graph_of(Convolution(), shape, weights)[0], normal(*shape)
    assert_close(run(graph, backend, x), run(graph, "reference", x), 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_window_in_the_padding_gives_the_bias(backend):
    shape = 1, 40, 40, 32
    graph, bias = graph_of(Convolution(1, ((3, 0), (1, 1))), shape, normal(32, 3, 3, 32))
    assert (run(graph, backend, normal(*shape))[0, 0] == bias).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_other_kernels_keep_outliers_to_their_windows_and_groups(backend):
    graph = ulna.Graph()
    inputs = {name: with_outliers(normal(1, 23, 35, channels)) for name, channels in (("x", 12), ("rgb", 3))}
    x, rgb = (graph.input(name, own.shape, np.float32) for name, own in inputs.items())
    for layer, *operands in [
        (Convolution(2, "same"), rgb, normal(5, 3, 3, 3) / 8),
        (Convolution(1, "same", groups=4), x, normal(8, 2, 3, 3) / 8),
        (Convolution(1, "same", (2, 1), groups=12), x, normal(24, 5, 3, 1) / 8),
        (layers.TransposeConvolution(2), rgb, normal(4, 3, 3, 3) / 8),
    ]:
        graph.output(graph.add(layer, *operands), f"y{len(graph.outputs)}")
    with np.errstate(all="ignore"):
        found, wanted = (ulna.load(graph, backends=[name]).run(inputs) for name in (backend, "reference"))
    for name in wanted:
        assert_close(found[name], wanted[name], 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_sample_outside_the_image_does_not_read_its_edge(backend):
    image = np.float32([[[[np.nan, 1], [np.inf, 3]]]])
    case = node("GridSample", image, np.float32([[[[-4, -1], [-4, 1], [1, 0]]]]), align_corners=1)
    with np.errstate(all="ignore"):
        (found,) = ulna.load(case.model.SerializeToString(), backends=[backend]).run(case.feed).values()
    assert found.ravel().tolist() == [0, 0, 2]
