"""Operators whose constants are computed at load, from files of a few hundred bytes."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ulna
from tests.core.test_limits import little_memory
from tests.importers.onnx.building import assert_agrees, fixed, node, real, weights, written
from tests.importers.tflite import subgraphs
from tests.importers.tflite.builder import fixed as fixed_tensor
from ulna import layers

MILLION = 10**6
F32 = np.float32


def huge(*shape, dtype=F32):
    """An input that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def file_of(case):
    return case.model.SerializeToString()


LONG_SHAPE = "g (float[1] x) => (y) { s = ConstantOfShape<value = int64[1] {1}>(n) y = Reshape(x, s) }"


def tflite_range(model):
    model.main.gives(model.main.add("RANGE", [fixed_tensor(0), fixed_tensor(2**28), fixed_tensor(1)]))


TABLES = {
    "range": file_of(node("Range", fixed(0, F32), fixed(2**28, F32), fixed(1, F32))),
    "tflite range": bytes(subgraphs.built(tflite_range)),
    "window": file_of(node("HannWindow", fixed(2**28))),
    "mirror": file_of(node("Pad", huge(4, dtype=np.uint8), fixed([0, 10**9]), mode="reflect")),
    "counts": file_of(node("AveragePool", huge(1, 1, 200 * MILLION), kernel_shape=[3], pads=[1, 1])),
    "indices": file_of(node("MaxPool", huge(1, 1, 100 * MILLION), outputs=2, kernel_shape=[2])),
    "taps": file_of(node("Resize", huge(100 * MILLION), None, None, fixed([9]), mode="linear", antialias=1)),
    "wide window": file_of(node("LRN", huge(1, 10_000, 2, 2), size=19_999)),
    "sizes": file_of(written(LONG_SHAPE, n=fixed([100 * MILLION]))),
    "slices": file_of(node("Unique", huge(2, 10_000), axis=0)),
    "determinant": file_of(node("Det", huge(11_000, 11_000))),
    "thin window": file_of(node("MaxPool", huge(1, 1, 600, 600), kernel_shape=[600, 600], pads=[299] * 4)),
    "integer product": file_of(node("MatMul", *[huge(5000, 5000, dtype=np.int64)] * 2)),
}


@pytest.mark.parametrize("name", TABLES)
def test_is_refused_before_the_memory_is_taken(name):
    with little_memory(), pytest.raises(ulna.ModelError, match="past the limit"):
        ulna.load(TABLES[name], backends=["cpu", "reference"])


def test_weights_that_repeat_one_value_count_in_full():
    graph = ulna.Graph()
    graph.output(graph.add(layers.FullyConnected(), graph.input("x", (1, 16_000)), huge(16_000, 16_000)))
    with pytest.raises(ulna.ModelError, match="tensor_bytes"):
        ulna.load(graph, backends=["cpu"])


def test_the_reference_is_charged_for_a_function_that_python_computes():
    text = "g (float[75000000] x) => (y) { a = Erf(x) b = Erf(a) c = Erf(b) y = Erf(c) }"
    with pytest.raises(ulna.ModelError, match=r"limits\.work"):
        ulna.load(file_of(written(text)), backends=["reference"])


def test_scales_are_held_to_the_limits():
    with pytest.raises(ulna.ModelError, match="tensor_bytes"):
        ulna.Quantization(huge(100 * MILLION), 0, 0)


def ranges():
    text = "g (int64[1] x) => (y) { a = Range(one, end, one) b = Range(one, end, one) y = Sum(x, a, b) }"
    return written(text, one=fixed(1), end=fixed(501)).model


def sparse():
    model = written("g (float[1] x) => (y) { y = Sum(x, a, b) }").model
    for name in "ab":
        parts = numpy_helper.from_array(real(1), name), numpy_helper.from_array(np.int64([0]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [1000]))
    return model


def reread():
    """Three constants are the same bytes of another file."""
    model = written("g (float[1] x) => (y) { y = Sum(x, a, b, c) }").model
    for name in "abc":
        tensor = model.graph.initializer.add(name=name, dims=[1000], data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    return model


@pytest.mark.parametrize("make", [ranges, sparse, reread])
def test_a_models_constants_are_counted_together(make, monkeypatch, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(4000))
    (tmp_path / "model.onnx").write_bytes(make().SerializeToString())
    monkeypatch.setattr(ulna.limits, "arena_bytes", 9000)
    assert ulna.read(tmp_path / "model.onnx").nodes
    monkeypatch.setattr(ulna.limits, "arena_bytes", 7000)
    with pytest.raises(ulna.ModelError, match="arena_bytes"):
        ulna.read(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "case",
    [
        node("AveragePool", huge(1, 1, 50 * MILLION), kernel_shape=[50 * MILLION]),
        node("AveragePool", huge(1, 1, 16_000, 16_000), kernel_shape=[2, 2]),
        node("MaxPool", huge(1, 1, 200 * MILLION), outputs=2, kernel_shape=[1], strides=[MILLION]),
        node("ScatterElements", huge(200 * MILLION), fixed([1]), real(1)),
        node("ConvTranspose", real(1, 2, 1, 1), weights(2, 2, 3, 3), strides=[2**31 - 1] * 2),
        node("Resize", huge(100_000), None, None, fixed([1]), mode="cubic", antialias=1),
    ],
    ids=str,
)
def test_a_large_window_or_stride_costs_little_to_load(case):
    with little_memory():
        assert ulna.optimize(file_of(case), backends=["cpu"]).parts


def test_an_axis_may_shrink_far_with_antialiasing():
    assert_agrees(
        node("Resize", real(1, 2, 3, 900), None, None, fixed([1, 2, 3, 4]), mode="cubic", antialias=1), "cpu"
    )


@pytest.mark.parametrize(
    "place", ["ulna.importers.read", "ulna.optimizer.make_plan", "ulna.layers.Unary.evaluate"]
)
def test_a_want_of_memory_is_one_of_ulnas_errors(place, monkeypatch):
    case = node("Neg", real(2))
    monkeypatch.setattr(place, lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(ulna.DeviceError, match="not enough memory"):
        ulna.load(file_of(case), backends=["reference"]).run(case.feed)
