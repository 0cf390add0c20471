"""A bias near the limit of the sums' type must not carry them round to the other sign."""

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from tests.layers.batch import BACKENDS
from ulna import Quantization
from ulna.layers import Convolution, FullyConnected, MatrixProduct, TransposeConvolution

# The layer, and the shapes of its input and its weights.
PRODUCTS = {
    "convolution": (Convolution(), (1, 6, 6, 16), (4, 3, 3, 16)),
    "depthwise": (Convolution(groups=4), (1, 4, 4, 4), (4, 3, 3, 1)),
    "transposed": (TransposeConvolution(3), (1, 2, 2, 8), (4, 2, 2, 8)),
    "fully connected": (FullyConnected(), (2, 3000), (4, 3000)),
    "batched": (MatrixProduct(), (2, 2, 9), (2, 9, 4)),
}
# A bias of 2**31 is then 64 steps of the output. The last channel is an ordinary one.
X, WEIGHTS, Y = 0.5, np.array([2.0**-28] * 3 + [2.0**-16]), 2.0**-4
BIAS = np.array([2**31 - 1, -(2**31), 2**30 + 1, 4321])


def run(graph, backend, feed, **options):
    require_device(backend)
    with ulna.load(graph, backends=[backend], **options) as network:
        return network.run(feed)


def every_product(dtype, bias, varying):
    """A graph, its feed, and each output before it is rounded. The products have the sign of the bias."""
    graph, feed, wanted, noise = ulna.Graph(), {}, {}, np.random.default_rng(0)
    for name, (layer, shape, weights_shape) in PRODUCTS.items():
        axis = layer.channel_axis % len(weights_shape)
        scales = Quantization(WEIGHTS, 0, axis)
        signs = np.int8([1, -1, 1, 1]).reshape(scales.spread(len(weights_shape))[0].shape)
        weights = noise.integers(1, 128, weights_shape, np.int8) * signs
        feed[name] = noise.integers(1, 128, shape).astype(dtype)
        x = graph.input(name, shape, dtype, Quantization(X))
        added = graph.input(f"{name}'s bias", bias.shape, bias.dtype) if varying else graph.constant(bias)
        feed |= {f"{name}'s bias": bias} if varying else {}
        y = graph.add(
            layer, x, graph.constant(weights, scales), added, quantization=Quantization(Y), dtype=dtype
        )
        graph.output(y, f"{name}'s result")
        sums = layer.sums(feed[name].astype(float), weights.astype(float))
        real = sums * X * WEIGHTS + (bias if bias.dtype.kind == "f" else bias * X * WEIGHTS)
        wanted[f"{name}'s result"] = np.clip(real / Y, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return graph, feed, wanted


KINDS = {
    "int32": (np.int8, np.int32(BIAS), False, "float"),
    "at run time": (np.int8, np.int32(BIAS), True, "fixed_point"),
    "float": (np.int8, np.float32([7.9, -7.1, 1e30, 0.3]), False, "fixed_point"),
    "int64": (np.int16, np.int64([2**63 - 1, -(2**63), 2**31, 4321]), False, "float"),
}


@pytest.mark.parametrize(("kind", "backend"), [*((kind, "cpu") for kind in KINDS), ("int32", "opencl")])
def test_every_product_keeps_it_and_gives_the_references_bytes(kind, backend):
    dtype, bias, varying, rounding = KINDS[kind]
    graph, feed, wanted = every_product(dtype, bias, varying)
    got, defined = (run(graph, each, feed, rounding=rounding) for each in (backend, "reference"))
    for name, steps in wanted.items():
        assert np.abs(got[name] - steps).max() < 0.51, name
        np.testing.assert_array_equal(got[name], defined[name], name)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rounding", ["float", "fixed_point"])
def test_a_result_past_the_outputs_range_saturates(rounding, backend):
    """With scales of 1 the sums are kept, and with a multiplier above 1 fixed point shifts them left."""
    graph, unit = ulna.Graph(), Quantization(1)
    x, weights = graph.input("x", (1, 1), np.int8, unit), graph.constant(np.int8([[9], [-9], [9]]), unit)
    bias = np.int32([2**31 - 1, -(2**31), 2**29])
    for name, dtype, scale in (("kept", np.int32, 1), ("shifted", np.int8, 0.25)):
        y = graph.add(FullyConnected(), x, weights, bias, dtype=dtype, quantization=Quantization(scale))
        graph.output(y, name)
    outputs = run(graph, backend, np.int8([[5]]), rounding=rounding)
    assert outputs["kept"].tolist() == [[2**31 - 1, -(2**31), 2**29 + 45]]
    assert outputs["shifted"].tolist() == [[127, -128, 127]]
