import json
import warnings

import numpy as np
import pytest
from PIL import Image

import ulna
from tests import models
from tests.models import ADD, MULTIPLY, uniform
from ulna import layers
from ulna.graph import interpret
from ulna.tools.compare import compare
from ulna.tools.merging import merged
from ulna.tools.quantize import CalibrationWarning, quantize
from ulna.tools.quantize.calibration import Observer

SAMPLES = [uniform(1, 8, 8, 8, seed=seed) for seed in range(20)]
CONVOLUTION, RELU = layers.Convolution(padding="same"), layers.Unary("relu")


@pytest.fixture
def quantized(tmp_path):
    def run(model, samples=SAMPLES, **options):
        report = quantize(model, samples, tmp_path / "q.ulna", **{"backends": "reference"} | options)
        return ulna.read(tmp_path / "q.ulna"), report

    return run


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr("ulna.tools.quantize.quantizer._TIMING_SECONDS", 0)


def types(graph):
    return {node.name: node.output.dtype.name for node in graph.nodes}


def branching():
    """A residual block, a gate, two branches that are joined, and a classifier."""
    graph = ulna.Graph()

    def convolve(x, name, size=3):
        return graph.add(
            CONVOLUTION, x, uniform(8, size, size, 8, seed=len(graph.nodes)) / 4, uniform(8), name=name
        )

    x = graph.add(RELU, convolve(graph.input("x", (1, 8, 8, 8)), "stem"))
    x = graph.add(RELU, graph.add(ADD, x, convolve(x, "block"), name="residual"))
    x = graph.add(
        MULTIPLY, x, graph.add(layers.Unary("sigmoid"), convolve(x, "gate", 1), name="sigmoid"), name="gated"
    )
    x = graph.add(layers.Concat(), convolve(x, "left"), convolve(x, "right", 1), name="join")
    x = graph.add(layers.Pool("max", 2, 2), x, name="pool")
    x = graph.add(layers.Reduce("mean", (1, 2)), x, name="mean")
    x = graph.add(layers.MatrixProduct(), x, uniform(16, 5) / 8, name="classes")
    graph.output(graph.add(layers.Softmax(), x, name="softmax"), "y")
    return graph


def test_layers_kept_out_of_float16_must_exist_and_may_be_merged(quantized, tmp_path):
    with pytest.raises(ulna.InputError, match="'trunk', which is no layer"):
        quantized(branching(), precision="float16", keep_float32=["trunk"])
    quantized(model := branching(), precision="float16", keep_float32=["softmax", model.nodes[1].name])
    assert ulna.load(tmp_path / "q.ulna", backends="reference").run(SAMPLES[0])["y"].shape == (1, 5)


def test_all_between_the_products_is_int8_and_the_ends_stay_float(quantized):
    graph, report = quantized(branching())
    floats = {name for name, type in types(graph).items() if type != "int8"}
    assert floats == {"sigmoid", "classes as float32", "softmax"}
    assert [node.layer.kind for node in graph.nodes].count("Quantize") == 1
    nodes = {node.name: node for node in graph.nodes}
    assert len({nodes[name].output.info.quantization for name in ("left", "right", "join", "pool")}) == 1
    assert [
        (nodes[name].inputs[1].dtype, nodes[name].inputs[1].info.quantization.axis)
        for name in ("stem", "classes")
    ] == [(np.int8, 0), (np.int8, 1)]
    assert [x.layer for x in report.layers] == ["stem", "block", "gate", "left", "right", "classes"]
    assert 0 < report.outputs[0].error < 0.02 and min(report.float_seconds, report.int8_seconds) > 0
    unseen = uniform(1, 8, 8, 8, seed=99)
    assert compare(graph, unseen, against=branching(), backends="cpu").first is None
    assert compare(graph, unseen, backends="cpu").first is None


def test_the_reported_error_is_that_of_the_file(quantized):
    original = models.convolutions(8, 8)
    with pytest.warns(CalibrationWarning):
        graph, report = quantized(original, SAMPLES[:3])
    found, right = (
        np.array([interpret(x, [sample])[0] for sample in SAMPLES[:3]]) for x in (graph, original)
    )
    assert report.outputs[0].error == pytest.approx(
        np.linalg.norm(found - right) / np.linalg.norm(right), 1e-4
    )


def test_a_normalization_written_out_stays_in_float(quantized):
    graph = ulna.Graph()
    table = graph.add(layers.Gather(), uniform(50, 8), graph.input("x", (1, 6), np.int64), name="table")
    x = graph.add(layers.FullyConnected(), table, uniform(8, 8), name="first")
    x = graph.add(layers.Binary("subtract"), x, graph.add(layers.Reduce("mean", (-1,), True), x))
    variance = graph.add(layers.Reduce("mean", (-1,), True), graph.add(layers.Unary("square"), x))
    x = graph.add(MULTIPLY, x, graph.add(layers.Unary("rsqrt"), variance), name="normal")
    graph.output(graph.add(layers.FullyConnected(), x, uniform(8, 8), name="second"))
    result, report = quantized(graph, [np.arange(6)[None] + at for at in range(40)])
    assert {name for name, type in types(result).items() if type == "int8"} == {
        "table",
        "first",
        "normal as int8",
        "second",
    }
    assert report.outputs[0].error < 0.03


@pytest.mark.parametrize("first", [False, True], ids=["nhwc", "nchw"])
def test_merging_keeps_the_answer(first):
    graph, wrap = ulna.Graph(), layers.ChannelsFirst if first else lambda layer: layer
    by_channel, by_row = ((8, 1, 1), (8, 1)) if first else ((8,), (8, 1, 1))
    x = graph.add(wrap(CONVOLUTION), graph.input("x", (1, 8, 8, 8)), uniform(8, 3, 3, 8), name="merges")
    x = graph.add(wrap(layers.BatchNormalization()), x, *(uniform(8, seed=at) + 1.5 for at in range(4)))
    x = graph.add(layers.Binary("divide"), graph.add(MULTIPLY, uniform(*by_channel), x), 0.5)
    x = graph.add(
        layers.Clip(-2, 3), graph.add(RELU, graph.add(layers.Binary("subtract"), x, uniform(*by_channel)))
    )
    x = graph.add(ADD, x, 1.0, name="after a clamp")
    for name, layer, operands in (
        ("by row", ADD, lambda x: (x, uniform(*by_row))),
        ("reversed", layers.Binary("subtract"), lambda x: (1.0, x)),
        ("of an output", RELU, lambda x: (graph.output(x, "seen") or x,)),
    ):
        x = graph.add(
            layer, *operands(graph.add(wrap(CONVOLUTION), x, uniform(8, 1, 1, 8), name="apart")), name=name
        )
    graph.output(x)
    names = [node.name for node in merged(graph).nodes if node.name != "apart"]
    assert names == ["merges", "after a clamp", "by row", "reversed", "of an output"]
    for found, right in zip(*(interpret(x, SAMPLES[:1]) for x in (merged(graph), graph)), strict=True):
        np.testing.assert_allclose(found, right, 1e-4, 1e-4)


@pytest.mark.parametrize("percentile", [None, 99.9, 90])
def test_a_range_is_the_exact_percentile_of_all_the_samples(percentile):
    values = np.random.default_rng(0).standard_t(3, (7, 1001)).astype(np.float32)
    observer = Observer.of(values.size, percentile, averages=False)
    for row in values:
        observer.see(row)
    share = percentile or 100
    assert observer.range == (
        np.percentile(values, 100 - share, method="lower"),
        np.percentile(values, share, method="higher"),
    )


@pytest.mark.parametrize(
    ("values", "wanted"),
    [([2, 3], (0, 3)), ([-np.inf, -1, np.nan, 4], (-1, 4)), ([0] * 999 + [5], (0, 5)), ([0], (0, 0))],
    ids=["holds zero", "not finite", "sparse", "dead"],
)
def test_odd_ranges(values, wanted):
    (observer := Observer.of(len(values), 99, averages=False)).see(np.float32(values))
    assert observer.range == wanted and -128 <= observer.quantization.zero_point <= 127


def test_a_percentile_ignores_an_outlier(quantized):
    samples = [x.copy() for x in SAMPLES]
    samples[1].flat[0] = 500
    wide, narrow = (quantized(models.convolutions(8, 8, 1), samples, percentile=p)[1] for p in (None, 99))
    assert narrow.outputs[0].error < 0.1 < 0.3 < wide.outputs[0].error


def test_a_dead_channel_keeps_its_bias_and_rounding_does_not_shift_the_mean(quantized):
    weights = np.float32([[1e-12] * 64, [127] + [0.4] * 63]) / 127
    graph = ulna.Graph()
    graph.output(graph.add(layers.FullyConnected(), graph.input("x", (64,)), weights, np.float32([0.7, 0])))
    samples = [uniform(64, seed=seed) / 10 + 1 for seed in range(20)]
    found, right = (interpret(x, samples[:1])[0] for x in (quantized(graph, samples)[0], graph))
    np.testing.assert_allclose(found, right, atol=0.01)


def test_the_layer_that_suffers_most_can_stay_in_float(quantized):
    graph, spread = ulna.Graph(), np.float32([1000] + [1] * 7)
    x = graph.input("x", (1, 8, 8, 8))
    x = graph.add(CONVOLUTION, x, uniform(8, 1, 1, 8), name="plain")
    x = graph.add(MULTIPLY, graph.add(layers.Unary("sin"), x), spread)
    x = graph.add(CONVOLUTION, x, uniform(8, 1, 1, 8) / spread, name="suffers")
    graph.output(graph.add(RELU, x, name="activation"))
    assert quantized(graph)[1].outputs[0].error > 0.3
    for choice in ({"keep_worst": 1}, {"keep_float": ["activation"]}):
        result, report = quantized(graph, **choice)
        assert report.kept_float == ["suffers"] and report.outputs[0].error < 0.03
        assert (types(result)["plain"], types(result)["suffers"]) == ("int8", "float32")


def test_an_open_batch_stays_open(quantized, tmp_path):
    text = """(float[N, 2, 4] x) => (float[N, 3] y) { flat = Flatten(x)  y = Gemm<transB=1>(flat, w) }"""
    model = models.write_onnx(tmp_path / "m.onnx", text, {"w": uniform(3, 8)})
    graph, _ = quantized(model, list(uniform(40, 1, 2, 4)))
    with ulna.load(graph, backends="reference") as network:
        assert network.inputs[0].open_axes == network.outputs[0].open_axes == (0,)
        np.testing.assert_allclose(
            network.run(x := uniform(5, 2, 4))["y"], x.reshape(5, 8) @ uniform(3, 8).T, atol=0.05
        )


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (SAMPLES[:2], r"too few calibration samples \(2\).*clipped"),
        (SAMPLES[:1] * 30, r"30 calibration samples differ \(1\).*clipped"),
        (
            [np.full_like(SAMPLES[0], value) for value in range(30)],
            "30 of 30 calibration samples are constant.*clipped",
        ),
    ],
)
def test_poor_samples_get_a_warning(quantized, samples, message):
    with pytest.warns(CalibrationWarning, match=message):
        quantized(models.convolutions(8, 8, 1), samples)


def test_good_samples_get_none(quantized):
    with warnings.catch_warnings(action="error"):
        assert quantized(models.convolutions(8, 8, 1))[1].samples == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": []}, "no samples"),
        ({"samples": [*SAMPLES, SAMPLES[0] * np.nan]}, "sample 21 has NaN"),
        ({"samples": [*SAMPLES, SAMPLES[0][0, 0]]}, "sample 21: input 'x'"),
        ({"percentile": 0.99}, "such as 99.99"),
        ({"keep_float": ["nothing"]}, "no layer"),
        ({"keep_worst": 1}, "all would be kept"),
        ({"model": models.doubling(1, 8, 8, 8)}, "no float convolution"),
    ],
)
def test_a_refusal_leaves_no_file(quantized, tmp_path, arguments, message):
    with pytest.raises(ulna.Error, match=message):
        quantized(**{"model": models.convolutions(8, 8, 1)} | arguments)
    assert not list(tmp_path.iterdir())


def test_the_command_takes_folders_and_stacks(tmp_path, command):
    (folder := tmp_path / "samples").mkdir()
    Image.open(models.SEVEN).save(folder / "seven.png")
    (folder / "labels.txt").write_text("seven")
    np.save(
        folder / "stack.npy", uniform(4, *ulna.load(models.DIGITS, backends="reference").inputs[0].shape[1:])
    )
    output = tmp_path / "digits.ulna"
    printed = command("quantize", models.DIGITS, folder, "--output", output, "--json")
    report = json.loads(printed.out)
    assert report["samples"] == 5 and "too few" in printed.err
    assert (report["float_bytes"], report["int8_bytes"]) == (
        models.DIGITS.stat().st_size,
        output.stat().st_size,
    )
    assert (
        json.loads(command("run", output, models.SEVEN, "--labels", models.DIGIT_LABELS, "--json").out)[
            "classes"
        ][0]["index"]
        == 7
    )
    assert (
        "quantized already" in command("quantize", output, folder, "--output", tmp_path / "x", status=1).err
    )
    assert (
        "also an input"
        in command("quantize", models.DIGITS, folder, "--output", folder / "stack.npy", status=1).err
    )


def test_mobilenet_keeps_each_photographs_best_class(shared, tmp_path, command):
    model, output = shared / "models/mobilenet_v1_025_224_f32.tflite", tmp_path / "q.ulna"
    photographs = [shared / "inputs" / name for name in ("grace_hopper.jpg", "cat.png", "coffee.png")]
    pixels = "--pixels", "-1..1"
    assert "size" in command("quantize", model, *photographs, *pixels, "--output", output).out
    assert output.stat().st_size < model.stat().st_size / 3.5
    for photograph in photographs:
        right, found = (
            [
                x["index"]
                for x in json.loads(
                    command(
                        "run", *x, photograph, "--labels", shared / "inputs/imagenet_labels.txt", "--json"
                    ).out
                )["classes"]
            ]
            for x in ([model, *pixels], [output])
        )
        assert right[0] in found
