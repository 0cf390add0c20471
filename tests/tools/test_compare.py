import json

import numpy as np
import pytest

import ulna
from tests import models
from ulna import backends, layers
from ulna.tools.compare import compare, safe_float16

X = models.uniform(1, 8, 8, 8)


@pytest.fixture(autouse=True)
def _spoiling_backends(monkeypatch):
    monkeypatch.setitem(backends._BUILT_IN, "spoiling", ("tests.tools.spoiling", "Spoiling"))
    monkeypatch.setitem(backends._BUILT_IN, "fusing", ("tests.tools.spoiling", "SpoilingWhenFused"))


def chain(*steps, size=16):
    """Each step is a name, a layer, and its other inputs."""
    graph = ulna.Graph()
    x = graph.input("x", (size,))
    for name, layer, *others in steps:
        x = graph.add(layer, x, *others, name=name)
    graph.output(x, "y")
    return graph


def stored(*steps):
    """With a copy after each step, which makes its result an activation and no longer part of a formula."""
    return chain(*(own for step in steps for own in (step, (step[0], layers.Slice((0,), (-1,))))))


def overflowing():
    return stored(
        ("shift", models.ADD, 2.0), ("grow", models.MULTIPLY, 6e4), ("shrink", models.MULTIPLY, 5e-5)
    )


def test_cpu_agrees_with_reference():
    result = compare(models.convolutions(8, 8), X, backends="cpu")
    assert result.first is result.cause is None
    assert [(x.layer, x.backend) for x in result.layers[:2]] == [("convolution0", "cpu"), ("relu0", "cpu")]
    assert 0 < max(x.error for x in result.layers + result.outputs) < 1e-5


def test_the_spoiled_layer_is_named_and_only_its_own_error_is_large():
    result = compare(models.convolutions(8, 8), X, backends="spoiling")
    assert (result.first.layer, result.cause) == ("relu1", "own")
    assert [x.own_error > 0 for x in result.layers] == [False, False, False, True, False, False]
    assert [x.error > 1e-4 for x in result.layers] == [False, False, False, True, True, True]
    assert compare(models.convolutions(8, 8), X, backends="spoiling", tolerance=0.1).first is None


def test_a_fault_that_only_fusion_shows_is_found():
    result = compare(models.convolutions(8, 8), X, backends="fusing")
    assert (result.first.layer, result.cause) == ("relu1", "fused")
    assert not any(x.error or x.own_error for x in result.layers)


def doubling_the_error(number):
    return (f"double{number}", models.MULTIPLY, 2.0), (f"back{number}", models.ADD, -1.0)


def test_small_errors_that_add_up_are_told_from_a_wrong_layer():
    graph = stored(("shift", models.ADD, 1.0), *(own for n in range(6) for own in doubling_the_error(n)))
    result = compare(graph, 0.001 * models.uniform(16), backends="reference", precision="float16")
    assert result.cause == "accumulated" and result.first.error > 0.01 > result.first.own_error


def test_errors_are_what_they_are_said_to_be():
    ours, theirs = (
        chain(("scale", models.MULTIPLY, factor), ("shift", models.ADD, 1.0), size=2) for factor in (3.0, 2.0)
    )
    scale, shift = compare(ours, np.float32([1, 2]), against=theirs, backends="reference").layers
    assert (scale.error, scale.own_error, scale.largest_difference, scale.largest_value) == (0.5, 0.5, 2, 4)
    assert (shift.error, shift.own_error) == (pytest.approx((5 / 34) ** 0.5), 0)


def test_the_two_roundings_part_by_one_step():
    graph, half = ulna.Graph(), ulna.Quantization(2)
    x = graph.input("x", (4, 1), np.int8, ulna.Quantization(1))
    weights = graph.constant(np.int8([[1]]), ulna.Quantization(1))
    graph.output(
        graph.add(layers.FullyConnected(), x, weights, name="halve", dtype=np.int8, quantization=half)
    )
    feed, fixed = np.int8([[1], [2], [3], [5]]), {"rounding": "fixed_point"}
    first = compare(graph, feed, **fixed).first
    assert (first.layer, first.tolerance, first.largest_difference) == ("halve", 0, 2)
    assert compare(graph, feed, against_options=fixed, **fixed).first is None


def test_layers_are_matched_across_names_merging_and_input_types():
    weights, bias = np.int8(100 * models.uniform(8, 1, 1, 8)), models.uniform(8)
    original, copy = ulna.Graph(), ulna.Graph()
    x = original.add(layers.Convolution(), original.input("x", X.shape), weights / np.float32(100), name="a")
    x = original.add(layers.Unary("relu"), original.add(models.ADD, x, bias, name="b"), name="c")
    original.output(original.add(layers.Pool("max", 2), x, name="d"))
    step = {"dtype": np.int8, "quantization": ulna.Quantization(0.04)}
    x = copy.input("pixels", X.shape, np.int8, ulna.Quantization(1 / 128))
    x = copy.add(
        layers.Convolution(), x, copy.constant(weights, ulna.Quantization(0.01)), bias, name="1", **step
    )
    copy.output(copy.add(layers.Pool("max", 2), copy.add(layers.Unary("relu"), x, name="2"), name="3"))
    for result in (
        compare(copy, against=original, backends="reference"),
        compare(original, X, against=copy, backends="reference"),
    ):
        assert [x.kind for x in result.layers][-1] == "MaxPool" and len(result.layers) == 2
        assert result.first is None and 0 < result.layers[0].own_error < 0.02


def test_states_and_shapes_that_depend_on_data(tmp_path):
    assert compare(models.accumulator(), [models.uniform(3)] * 2).layers[0].largest_value > 1
    text = "(float[N] x) => (float[1, M] y) { r = Relu(x)  at = NonZero(r)  f = Cast<to=1>(at)  y = Sqrt(f) }"
    result = compare(models.write_onnx(tmp_path / "m.onnx", text), models.uniform(9))
    assert result.first is None and [result.layers[at].kind for at in (0, -1)] == ["Relu", "Sqrt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"against": models.doubling(4)}, "input 'x'"),
        ({"against": chain(("sum", layers.Reduce("sum", (0,))))}, "cannot be compared"),
        ({"samples": [models.uniform(16), models.uniform(3)]}, "sample 2"),
        ({"samples": "photo.jpg"}, "list of"),
        ({"tolerance": -1}, "relative error"),
        ({"precision": "float16", "keep_float32": ["nothing"]}, "no layer"),
    ],
)
def test_what_cannot_be_compared(arguments, message):
    with pytest.raises(ulna.InputError, match=message):
        compare(models.doubling(16), backends="reference", **arguments)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_safe_float16_repairs_an_overflow(backend):
    graph, x = overflowing(), models.uniform(16)
    assert compare(graph, x, backends=backend, precision="float16").first.layer == "grow"
    result = safe_float16(graph, [x], backends=backend)
    assert (result.keep_float32, result.overflowing, result.error_with_none_kept) == (
        ["grow"],
        ["grow"],
        np.inf,
    )
    with ulna.load(graph, backends=backend, precision="float16", keep_float32=result.keep_float32) as network:
        np.testing.assert_allclose(network.run(x)["y"].ravel(), 3 * (x + 2), 2e-3)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([("up", models.ADD, 1000.0), ("down", models.ADD, -1000.0)], ["up"]),
        (
            [("tiny", models.MULTIPLY, 1e-8), ("back", models.MULTIPLY, 1e4), ("on", models.MULTIPLY, 1e4)],
            ["tiny"],
        ),
        ([], []),
    ],
    ids=["cancellation", "underflow", "sound"],
)
def test_safe_float16_keeps_just_what_loses_too_much(steps, kept):
    graph = stored(("first", layers.Unary("tanh")), *steps, ("last", layers.Unary("tanh")))
    result = safe_float16(graph, [models.uniform(16, seed=seed) for seed in range(2)], backends="reference")
    assert result.keep_float32 == kept and not result.overflowing and 0 < result.error < 0.01


def test_safe_float16_sees_every_sample_whatever_its_shape():
    graph = models.doubling(1, open_axes=(0,))
    graph.output(graph.add(layers.Unary("relu"), graph.outputs.pop("y")))
    assert safe_float16(
        graph, [np.float32([1]), np.float32([1, 4e4])], backends="reference"
    ).keep_float32 == ["double"]


def test_the_commands(tmp_path, command):
    model, safe, x = tmp_path / "m.ulna", tmp_path / "safe.ulna", tmp_path / "x.npy"
    np.save(x, models.uniform(16))
    with ulna.load(overflowing(), backends="reference") as network:
        network.save(model)
    assert (
        "They part at layer 'grow' (Multiply)" in command("compare", model, x, "--precision", "float16").out
    )
    assert "'grow' overflows" in command("compile", model, x, "--safe-float16", "--output", safe).out
    result = json.loads(command("compare", safe, x, "--against", model, "--json").out)
    assert result["first"] is None and 0 < result["outputs"][0]["error"] < 1e-3
    assert "agree at all 6 layers" in command("compare", model).out
    assert "needs samples" in command("compile", model, "--safe-float16", "--output", safe, status=1).err
    assert "also an input" in command("compile", model, x, "--safe-float16", "--output", x, status=1).err
