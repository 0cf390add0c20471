"""`ulna quantize --weights`."""

import subprocess
import sys

import numpy as np
import pytest

import ulna
from tests import models
from tests.importers.tflite import builder
from ulna import layers
from ulna.tools.quantize import quantize_weights
from ulna.tools.quantize.blocks import rounded

TEXT = """(int64[N, T] ids, bool again) => (float[N, T, 300] logits, float[N, 40] pooled) {
    rows = Gather(table, ids)
    turned = Transpose<perm = [0, 2, 1]>(rows)
    filtered = Conv<pads = [1, 1]>(turned, filters)
    mean = Einsum<equation = "nct->nc">(filtered)
    pooled = Gemm<transB = 1, alpha = 0.5>(mean, dense, bias)
    tied = Transpose(table)
    logits = If(again) <
        then_branch = first () => (float[N, T, 300] a) { a = MatMul(rows, tied) },
        else_branch = second () => (float[N, T, 300] b) { c = Neg(rows)  b = MatMul(c, tied) }
    >
}"""


def normal(*shape):
    return np.float32(np.random.default_rng(shape).normal(0, 0.1, shape))


@pytest.fixture
def model(tmp_path):
    constants = {
        "table": normal(300, 72),
        "filters": normal(64, 72, 3),
        "dense": normal(40, 64),
        "bias": normal(40),
    }
    return models.write_onnx(tmp_path / "model.onnx", TEXT, constants)


def feed(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length), "again": np.array(length > 3)}


def test_rounding_by_hand():
    found = rounded(np.float32([[-4, 1, 3.9, 0.2], [2, -2, 0, 0], [0, 0, 0, 0]]), 4, 4)
    assert found.scales.ravel().tolist() == [0.5, -0.25, 0]
    assert found.codes.tolist() == [[0xA0, 0x8F], [0xF0, 0x88], [0x88, 0x88]]


@pytest.mark.parametrize(("weights", "most"), [("int4", 0.15), ("int8", 0.02)])
def test_an_onnx_model_keeps_its_open_axes(model, tmp_path, weights, most):
    report = quantize_weights(model, path := tmp_path / "small.ulna", weights, samples=feed(2, 5))
    assert len(report.layers) == 5 and 0 < report.error < most
    assert (
        report.compressed_bytes
        == path.stat().st_size
        < report.float_bytes / (3 if weights == "int4" else 2.4)
    )
    small, original = ulna.load(path), ulna.load(model)
    assert [x.open_axes for x in small.inputs] == [x.open_axes for x in original.inputs]
    for sizes in (1, 2), (2, 5):
        found, right = small.run(feed(*sizes)), original.run(feed(*sizes))
        errors = {name: np.linalg.norm(found[name] - y) / np.linalg.norm(y) for name, y in right.items()}
        assert 0 < max(errors.values()) < most
    assert report.outputs == pytest.approx(errors, 1e-3)


def test_a_graph_is_stored_with_the_new_layers(tmp_path):
    graph = ulna.Graph()
    rows = graph.add(layers.Gather(), normal(50, 40), graph.input("ids", (1,), np.int32, open_axes=[0]))
    hidden = graph.add(layers.FullyConnected(bounds=(0, 6)), rows, normal(32, 40), normal(32))
    graph.output(graph.add(layers.MatrixProduct(), hidden, normal(32, 20), name="last"))
    report = quantize_weights(graph, path := tmp_path / "small.ulna", "int8", block=16, keep_float=["last"])
    kinds = [node.layer.kind for node in ulna.read(path).nodes]
    assert {"Decompress", "FullyConnected", "MatrixProduct"} <= {*kinds} and report.kept_float == ["last"]
    found, right = (ulna.load(x).run(np.int32([3, 1, 49]))["output"] for x in (path, graph))
    np.testing.assert_allclose(found, right, atol=0.003)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"weights": "int3"}, "int4"), ({"block": 20}, "one of 16"), ({"keep_float": ["absent"]}, "'absent'")],
)
def test_bad_options_write_nothing(model, tmp_path, options, message):
    with pytest.raises(ulna.InputError, match=message):
        quantize_weights(model, tmp_path / "small.ulna", **options)
    assert not (tmp_path / "small.ulna").exists()


def test_compressed_weights_are_not_compressed_again(model, tmp_path):
    quantize_weights(model, tmp_path / "small.ulna")
    with pytest.raises(ulna.UnsupportedError, match="no float weights"):
        quantize_weights(tmp_path / "small.ulna", tmp_path / "smaller.ulna")


def test_the_command(model, tmp_path):
    command = [sys.executable, "-m", "ulna", "quantize", model, "--output", tmp_path / "small.ulna"]
    assert "the weights of 5 layers compressed" in subprocess.check_output(
        [*command, "--weights", "int4"], text=True
    )
    assert "give samples" in subprocess.run(command, capture_output=True, text=True).stderr


def tflite_sequences():
    """Its table is float16, and its rows of 75 fill neither their last block nor their last byte."""
    model = builder.Model()
    main, ids = (
        model.main,
        builder.Tensor((1, 1), "int32", quantization=(), stored={"shapeSignature": [-1, -1]}),
    )
    table = main.add("DEQUANTIZE", [builder.constant(300, 75, type="float16", low=-1, high=1)])
    rows = main.add("GATHER", [table, ids], None, "Gather")
    hidden = main.add("BATCH_MATMUL", [rows, builder.constant(75, 64, low=-1, high=1)], None, "BatchMatMul")
    image = main.add("EXPAND_DIMS", [hidden, builder.fixed(1)])
    filters = builder.constant(75, 1, 3, 64, low=-1, high=1), builder.constant(75)
    filtered = main.add("CONV_2D", [image, *filters], None, "Conv2D", strideW=1, strideH=1)
    main.gives(main.add("FULLY_CONNECTED", [filtered, table, None], None, "FullyConnected", keepNumDims=True))
    return bytes(model)


@pytest.mark.parametrize(("weights", "most"), [("int4", 0.2), ("int8", 0.02)])
def test_a_tflite_model_keeps_its_open_axes(tmp_path, weights, most):
    report = quantize_weights(data := tflite_sequences(), path := tmp_path / "small.ulna", weights)
    assert len(report.layers) == 4 and report.compressed_bytes < len(data) / 2
    ours, right = ulna.load(path, backends=["cpu"]), ulna.load(data, backends=["reference"])
    assert ours.inputs[0].open_axes == (0, 1)
    for shape in (1, 7), (3, 20):
        ids = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        (found,), (wanted,) = ours.run(ids).values(), right.run(ids).values()
        assert 0 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < most
    assert [row.kind for row in ours.placement].count("Decompress") == 3
