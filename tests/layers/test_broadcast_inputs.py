"""A broadcast is a view with a stride of 0, which a tuned kernel must not take for an axis of one element."""

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from ulna import Quantization
from ulna.layers import (
    Broadcast,
    Convolution,
    FullyConnected,
    MatrixProduct,
    Pool,
    Softmax,
    TransposeConvolution,
)

# The layer, and the shapes of its input and its weights.
READERS = {
    "colors": (Convolution(padding="same"), (2, 5, 6, 3), (17, 3, 3, 3)),
    "colors with a stride": (Convolution(stride=3), (2, 7, 3), (17, 1, 3)),
    "colors in groups": (Convolution(groups=2), (1, 5, 6, 4), (6, 2, 2, 2)),
    "convolution": (Convolution(), (1, 4, 5, 16), (8, 2, 2, 16)),
    "depthwise": (Convolution(groups=4), (1, 4, 5, 4), (4, 3, 3, 1)),
    "transposed": (TransposeConvolution(2), (1, 2, 3, 3), (4, 2, 2, 3)),
    "fully connected": (FullyConnected(), (5, 3), (9, 3)),
    "batched": (MatrixProduct(), (2, 5, 8), (2, 8, 4)),
    "pool": (Pool("max", 2), (1, 4, 5, 3)),
    "softmax": (Softmax(), (3, 9)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_layer_reads_a_broadcast_as_it_would_a_copy(backend, dtype):
    require_device(backend)
    graph, feed, noise = ulna.Graph(), {}, np.random.default_rng(0)
    steps = Quantization(1.0) if dtype == np.int8 else None
    for kind, (layer, shape, *constants) in READERS.items():
        weights = [graph.constant(noise.integers(-2, 3, x).astype(dtype), steps) for x in constants]
        for axis in (-1, -2):
            name, narrow = f"{kind} along {axis}", list(shape)
            narrow[axis] = 1
            feed[name] = noise.integers(-3, 4, narrow).astype(dtype)
            x = graph.add(Broadcast(shape), graph.input(name, narrow, dtype, steps))
            graph.output(graph.add(layer, x, *weights, quantization=steps), f"result of {name}")
    got, wanted = (ulna.load(graph, backends=[x]).run(feed) for x in (backend, "reference"))
    for name, result in wanted.items():
        np.testing.assert_allclose(got[name], result, atol=1e-5, err_msg=name)
