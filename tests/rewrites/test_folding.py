import numpy as np
import pytest

import ulna
from ulna.layers import Binary, FullyConnected, Reduce


def test_a_division_of_exact_values_stays_exact():
    graph, whole = ulna.Graph(), np.arange(1000, dtype=np.float32)
    graph.output(graph.add(Binary("divide"), graph.input("x", whole.shape), np.float32(41)), "y")
    assert np.array_equal(ulna.load(graph, backends=["cpu"]).run(whole * 41)["y"], whole)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize(("function", "number"), [("divide", 41), ("multiply", 1 / 41), ("add", 0.1)])
def test_a_step_after_an_exact_sum_rounds_once(backend, function, number):
    graph, number = ulna.Graph(), np.float32(number)
    counts = graph.add(FullyConnected(), graph.input("x", (9, 41)), np.ones((4, 41), np.float32))
    graph.output(graph.add(Binary(function), counts, number), "y")
    x = np.arange(9, dtype=np.float32).repeat(41).reshape(9, 41)
    wanted = getattr(np, function)(x[:, :4] * 41, number)
    assert np.array_equal(ulna.load(graph, backends=[backend]).run(x)["y"], wanted)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize(("size", "factor"), [(1e-3, 6e4), (1e3, 1e-7), (1, 2)])
def test_a_factor_joins_float16_weights_only_if_they_still_fit(backend, size, factor):
    graph, x = ulna.Graph(), np.float16([[size, 2 * size]])
    weights = np.float16([[3.3, 1.7], [0.3, -4.1]])
    y = graph.add(FullyConnected(), graph.input("x", x.shape, x.dtype), weights)
    graph.output(graph.add(Binary("multiply"), y, np.float32(factor)), "y")
    wanted = np.float64(x) @ np.float64(weights).T * factor
    np.testing.assert_allclose(ulna.load(graph, backends=[backend]).run(x)["y"], wanted, 2e-3)


def test_what_becomes_constant_in_lowering_keeps_the_output_stage():
    graph, unit = ulna.Graph(), ulna.Quantization(1, -1)
    empty = graph.add(Binary("add"), *[graph.input("x", (0, 1), np.int8, unit)] * 2)
    zero = graph.add(Reduce("sum", (0,), True), empty)
    weights, bias = graph.constant(np.int8([[1]]), ulna.Quantization(1)), np.int32([1])
    graph.output(graph.add(FullyConnected(), zero, weights, bias, quantization=ulna.Quantization(2)), "y")
    for rounding, half in (("float", 0), ("fixed_point", 1)):
        network = ulna.load(graph, backends=["cpu"], rounding=rounding)
        assert network.run(np.zeros((0, 1), np.int8))["y"].item() == half
