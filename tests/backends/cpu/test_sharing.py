"""Layers that differ only in their numbers share a kernel, and each still gives its own answer."""

import numpy as np
import pytest

import ulna
from ulna import Quantization
from ulna.layers import Convolution

CHANNELS = 32


def alike_layers(size, groups):
    """Three, each with its own scales and zero points. The first two pad with the same one."""
    graph, noise, feed = ulna.Graph(), np.random.default_rng(0), {}
    for number, zero_point in enumerate((3, 3, 200)):
        feed[f"x{number}"] = noise.integers(0, 256, (1, 6, 6, CHANNELS), np.uint8)
        x = graph.input(f"x{number}", (1, 6, 6, CHANNELS), np.uint8, Quantization(0.1, zero_point))
        levels = noise.integers(60, 200, (CHANNELS, size, size, CHANNELS // groups), np.uint8)
        weights = graph.constant(levels, Quantization(0.01 + number / 300, 120 + 5 * number))
        layer = Convolution(padding="same", groups=groups)
        graph.output(graph.add(layer, x, weights, quantization=Quantization(2, 100 + number)), f"y{number}")
    return graph, feed


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, CHANNELS)])
def test_zero_points_do_not_part_kernels_that_they_leave_alone(size, groups):
    graph, feed = alike_layers(size, groups)
    network = ulna.load(graph, backends=["cpu"], threads=1)
    np.testing.assert_equal(network.run(feed), ulna.load(graph, backends=["reference"]).run(feed))
    (variant,) = network._main.variants.held()
    assert len(variant.executable.program.calls.kernels) <= 2
