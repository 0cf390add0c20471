"""Quantized blocks that are alike but for their scales and zero points."""

import numpy as np
import pytest

import ulna
from ulna.backends.cpu import isa
from ulna.backends.cpu.compiler import Assembly
from ulna.layers import Binary, Convolution


def blocks(dtype):
    graph, rng, middle = ulna.Graph(), np.random.default_rng(0), 128 * (dtype == "uint8")
    x = graph.input("x", (1, 5, 7, 24), dtype, ulna.Quantization(0.03, middle + 3))
    for number, zero_point in enumerate([5, -7, 11]):
        scale = ulna.Quantization(0.01 + 0.002 * number, middle)
        weights = graph.constant(scale.quantize(rng.uniform(-1, 1, (24, 1, 1, 24)), np.dtype(dtype)), scale)
        y = graph.add(
            Convolution(), x, weights, quantization=ulna.Quantization(0.1 + number / 50, middle + zero_point)
        )
        skipped = graph.input(
            f"skipped{number}", x.shape, dtype, ulna.Quantization(0.05, middle + 1 + number)
        )
        total = graph.add(Binary("add"), y, skipped, quantization=ulna.Quantization(0.2, middle - zero_point))
        graph.output(total, f"y{number}")
    limits = np.iinfo(dtype)
    return graph, {name: rng.integers(limits.min, limits.max, x.shape, dtype, True) for name in graph.inputs}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_they_share_a_kernel_and_keep_their_own_numbers(dtype):
    graph, feed = blocks(dtype)
    (part,) = ulna.optimize(graph, backends=["cpu"], threads=1).parts
    assert len(part.workloads) == 3
    assert len(Assembly(part, isa.host(), 1).functions) == 1
    found, wanted = (ulna.load(graph, backends=[name]).run(feed) for name in ("cpu", "reference"))
    for name in wanted:
        np.testing.assert_array_equal(found[name], wanted[name])
