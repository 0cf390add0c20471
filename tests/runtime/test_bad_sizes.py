"""Sizes reach kernels from callers and from data, so those that cannot be right are refused before any runs."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import ulna
from tests.models import ADD, uniform, write_onnx
from ulna import layers
from ulna.runtime.binding import Binding

COMPILED = ["cpu", "opencl"]
OUTER = """(float[rows] a, float[columns] b) => (float y) {
    c = Unsqueeze(a, one) p = Mul(c, b) s = Softmax(p) y = ReduceSum<keepdims=0>(s) }"""
FILLED = "(int64[3] shape) => (float[a, b, c] y) { y = ConstantOfShape(shape) }"


def pair_sums():
    """Gives the sum of all the a + b so far."""
    graph = ulna.Graph()
    a, b = (graph.input(name, (1, 3), open_axes=[0], axis_names=["rows"]) for name in "ab")
    rows = graph.add(layers.Concat(1), a, b)
    total = graph.add(
        ADD, graph.add(layers.Reduce("sum", (0, 1)), rows), graph.state("total", np.zeros((), np.float32))
    )
    graph.output(total, "y")
    graph.output(total, "total")
    return graph


def ones(a, b):
    return {"a": np.ones(a, np.float32), "b": np.ones(b, np.float32)}


@contextmanager
def refused(reason):
    with (
        mock.patch.object(Binding, "run", side_effect=AssertionError("kernels ran")),
        pytest.raises(ulna.InputError, match=reason),
    ):
        yield


@pytest.mark.parametrize("backend", [*COMPILED, "reference"])
def test_sizes_that_disagree_leave_the_network_and_its_state_as_they_were(backend, monkeypatch):
    network = ulna.load(pair_sums(), backends=backend)
    assert network.run(ones((2, 3), (2, 3)))["y"] == 12
    for feed, reason in [
        (ones((5, 3), (4, 3)), "'rows' is 5 on axis 0 of 'a' but 4 on axis 0 of 'b'"),
        (ones((0, 3), (2, 3)), "'rows' is 0 on axis 0 of 'a' but 2 on axis 0 of 'b'"),
        (ones((2, 3), (2, 4)), r"'b' is float32 \[2, 4\]; the model takes float32 \[rows, 3\]"),
        (ones((2, 3), (2, 3, 1)), r"the model takes float32 \[rows, 3\]"),
    ]:
        with refused(reason):
            network.run(feed)
    with monkeypatch.context() as patch, refused("past the limit of 1,000"):
        patch.setattr(ulna.limits, "tensor_bytes", 1000)
        network.run(ones((100, 3), (100, 3)))
    assert [network.run(ones((n, 3), (n, 3)))["y"] for n in (2, 100)] == [24, 624]


@pytest.mark.parametrize("backend", COMPILED)
def test_sizes_past_the_limits_are_refused_by_name(backend, tmp_path):
    network = ulna.load(write_onnx(tmp_path / "model.onnx", OUTER, {"one": np.int64([1])}), backends=backend)
    assert network.run(ones(3, 5))["y"] == pytest.approx(3)
    with refused(r"(rows = 2,097,152, columns = 2,097,152|'a': \(2097152,\)).*past the limit"):
        network.run(ones(2**21, 2**21))
    for size in 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**64:  # Their squares wrap round in 64 bits.
        with refused("past the limit"):
            network.prepare(shapes={"a": [size], "b": [size]})
    assert network.run(ones(7, 2))["y"] == pytest.approx(7)


@pytest.mark.parametrize("backend", COMPILED)
def test_sizes_from_data_are_held_to_the_same_limits(backend, tmp_path):
    network = ulna.load(write_onnx(tmp_path / "model.onnx", FILLED), backends=backend)
    assert network.run(np.int64([2, 3, 4]))["y"].shape == (2, 3, 4)
    for shape in (
        [2**22, 2**21, 2**21],
        [2**31 - 1] * 3,
        [2**32, 2**32, 1],
        [0, 2**31 - 1, 2**31 - 1],
        [2, -3, -4],
    ):
        with pytest.raises(ulna.InputError, match=r"past the limit|negative size"):
            network.run(np.int64(shape))
    assert network.run(np.int64([5, 0, 1]))["y"].shape == (5, 0, 1)


@pytest.mark.parametrize("backend", COMPILED)
def test_sizes_that_a_layer_cannot_take_are_refused_after_ones_that_it_can(backend, tmp_path):
    text = "(float[1, 1, n] x) => (float[m, 4] y) { c = Conv(x, w) y = Reshape(c, shape) }"
    constants = {"w": np.ones((1, 1, 5), np.float32), "shape": np.int64([-1, 4])}
    network = ulna.load(write_onnx(tmp_path / "model.onnx", text, constants), backends=backend)
    wanted = network.run(x := uniform(1, 1, 12))["y"]
    for size, reason in (4, "does not fit"), (0, "does not fit"), (13, "cannot take the shape"):
        with refused(rf"\(1, 1, {size}\).*{reason}"):
            network.run(uniform(1, 1, size))
    np.testing.assert_array_equal(network.run(x)["y"], wanted)


def test_a_buffer_of_another_run_s_size_is_refused(tmp_path):
    network = ulna.load(write_onnx(tmp_path / "model.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }"))
    network.run(uniform(4), out := {"y": np.zeros(4, np.float32)})
    with pytest.raises(ulna.InputError, match="'y'"):
        network.run(uniform(400), out)
    np.testing.assert_array_equal(out["y"], -uniform(4))


def test_arithmetic_on_sizes_that_overflows_is_refused(tmp_path):
    text = "(float[n] x) => (int64[1] y) { s = Shape(x) y = Mul(s, large) }"
    constants = {"large": np.int64([2**61])}
    network = ulna.load(write_onnx(tmp_path / "model.onnx", text, constants), backends="cpu")
    with refused("overflows 64 bits at n = 9"):
        network.run(uniform(9))
    assert network.run(uniform(3))["y"].tolist() == [3 * 2**61]
