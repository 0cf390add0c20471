"""`ulna run` with several files, literal values, long recordings, detectors, and images and sound as outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import ulna
from tests.models import DIGITS, SEVEN, write_identity, write_onnx
from ulna.tools.files.arguments import states_of


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **status: command("run", *arguments, "--backends", "reference", **status)


def test_several_files_run_one_by_one(run):
    model = write_onnx("m.onnx", "(float[1] x, float gain) => (float[1] y) { y = Mul(x, gain) }")
    np.save("a.npy", np.float32([2]))
    np.savez("b.npz", x=np.float32([5]))
    printed = run(model, "a.npy", "b.npz", "gain=3", "--output", "{}_out.npy")
    assert printed.out == "a.npy:\ny: float32 [1]\n  6\nb.npz:\ny: float32 [1]\n  15\n"
    assert [np.load(f"{name}_out.npy").tolist() for name in "ab"] == [[6], [15]]
    reports = json.loads(run(model, "a.npy", "b.npz", "gain=3", "--json").out)
    assert [(x["file"], x["outputs"][0]["values"]) for x in reports] == [("a.npy", [6]), ("b.npz", [15])]
    assert (
        "would all go to out.npz"
        in run(model, "a.npy", "b.npz", "gain=3", "--output", "out.npz", status=1).err
    )
    assert (
        "a.npy is also an input" in run(model, "a.npy", "b.npz", "gain=3", "--output", "{}.npy", status=1).err
    )


@pytest.mark.parametrize(
    ("type", "text", "wanted"),
    [
        ("int64", "16000", 16000),
        ("int64[1]", "9007199254740993", [9007199254740993]),
        ("bool[1]", "True", [True]),
        ("float[3]", ".5,1,-2e1", [0.5, 1, -20]),
        ("float[2, 2]", "0", [[0, 0], [0, 0]]),
        ("float[2, 2]", "1,2,3,4", [[1, 2], [3, 4]]),
        ("int32[batch, length]", "7,8,9", [[7, 8, 9]]),
        ("int32[batch, length]", "[[7], [8]]", [[7], [8]]),
    ],
)
def test_a_literal_value(run, type, text, wanted):
    run(write_identity("m.onnx", type), f"x={text}", "--output", "y.npy")
    assert np.load("y.npy").tolist() == wanted


@pytest.mark.parametrize(
    ("type", "text", "message"),
    [
        ("int64", "x=1.5", "cannot hold 1.5"),
        ("uint8[1]", "x=256", "cannot hold 256"),
        ("float[3]", "x=1,2", "2 values are given"),
        ("float[3]", "z=1", "no input 'z'"),
        ("float[3]", "x=one", "cannot read one"),
    ],
)
def test_a_literal_that_does_not_fit(run, type, text, message):
    assert message in run(write_identity("m.onnx", type), text, status=1).err


def test_one_value_fills_an_input_to_the_sizes_of_the_others(run):
    model = write_onnx(
        "m.onnx", "(int64[b, n] ids, int64[b, n] mask) => (int64[b, m] y) { y = Concat<axis = 1>(ids, mask) }"
    )
    assert run(model, "ids=4,5,6", "mask=1").out.endswith("4 5 6 1 1 1\n")


@pytest.mark.parametrize(
    ("before", "after", "is_state"),
    [
        ("state", "stateN", True),
        ("h0", "hn", True),
        ("cache_in", "new_cache", True),
        ("past_key_values.1.key", "present.1.key", True),
        ("past_key_values.1.key", "present.11.key", False),
        ("input", "output", False),
        ("input_1", "output_1", False),
        ("bias", "sum", False),
    ],
)
def test_a_state_is_known_by_its_name_and_type(before, after, is_state):
    given = [ulna.TensorInfo((2,), name=before)]
    assert states_of(given, [ulna.TensorInfo((2,), name=after)]) == ({before: after} if is_state else {})
    assert not states_of(given, [ulna.TensorInfo((3,), name=after)])


def test_a_recording_runs_whole_and_its_state_carries_over(run):
    text = """(float[1, 1000] audio_in, float[1] state_in, float step)
        => (float[1, 1000] audio_out, float[1] state_out) {
        audio_out = Add(audio_in, state_in) state_out = Add(state_in, step) }"""
    samples = np.linspace(-0.25, 0.25, 2500, dtype=np.float32)
    soundfile.write("in.wav", samples, 16_000, "FLOAT")
    printed = run(write_onnx("m.onnx", text), "in.wav", "step=0.125", "--output", "out.wav")
    assert "2500 samples in 3 windows" in printed.err and "audio_out: float32 [3, 1, 1000]" in printed.out
    found, rate = soundfile.read("out.wav")
    assert rate == 16_000
    np.testing.assert_allclose(found, samples + np.arange(2500) // 1000 / 8, atol=1e-4)


def test_a_recordings_classes_are_weighted_by_time(run):
    model = write_onnx(
        "m.onnx", "(float[4] x) => (float[2] y) { m = ReduceMax(x) n = Neg(m) y = Concat<axis = 0>(m, n) }"
    )
    soundfile.write("in.wav", np.float32([0.5] * 8 + [-0.5] * 4 + [1]), 4, "FLOAT")
    Path("labels").write_text("high\nlow")
    report = json.loads(run(model, "in.wav", "--sample-rate", 4, "--labels", "labels", "--json").out)
    assert report["classes"][0] == {"index": 0, "label": "high", "score": pytest.approx(3 / 13)}
    assert [(x["start"], x["end"], x["label"]) for x in report["timeline"]] == [
        (0, 2, "high"),
        (2, 3, "low"),
        (3, 3.25, "high"),
    ]


def test_a_model_that_refuses_a_whole_recording_gets_advice(run):
    model = write_onnx(
        "m.onnx", "(float[1, n] x) => (float[1, 1] y) { y = MatMul(x, w) }", {"w": np.ones((4, 1), "f")}
    )
    soundfile.write("in.wav", np.zeros(9), 16_000)
    assert "--shape x=1,SAMPLES" in run(model, "in.wav", status=1).err
    assert "y: float32 [3, 1, 1]" in run(model, "in.wav", "--shape", "x=1,4").out


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
@pytest.mark.parametrize("labels", ["cat\ndog", "???\ncat\ndog"])
def test_a_detectors_boxes_are_listed_by_name(run, order, labels):
    arrays = [[[[0.25, 0, 0.75, 1.5], [0, 0, 1, 1], [0, 0, 1, 1]]], [[1, 0, 0]], [[0.75, 0.25, 0.9]], [2]]
    graph = ulna.Graph()
    for at in order:
        graph.output(graph.constant(np.float32(arrays[at])), f"output{at}")
    with ulna.load(graph, backends=["reference"]) as network:
        network.save("m.ulna")
    Path("labels").write_text(labels)
    _, row = run("m.ulna", "--labels", "labels").out.splitlines()
    assert row.split() == ["0.7500", "1", "0.000", "0.250", "1.000", "0.750", "dog"]
    boxes = json.loads(run("m.ulna", "--labels", "labels", "--threshold", 0.1, "--json").out)["boxes"]
    assert [x["label"] for x in boxes] == ["dog", "cat"]


@pytest.mark.parametrize(
    ("type", "flags"),
    [
        ("float[1, 3, 8, 12]", ["--pixels", "0..1"]),
        ("float[1, 8, 12, 3]", ["--pixels", "-1..1", "--bgr"]),
        ("float[1, 3, h, w]", ["--pixels", "0..255"]),
        ("uint8[1, 8, 12, 3]", []),
    ],
)
def test_an_image_comes_out_as_it_went_in(run, type, flags):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    run(write_identity("m.onnx", type), "in.png", *flags, "--output", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), pixels)


def test_each_class_of_a_segmentation_gets_a_color(run):
    classes = np.arange(8 * 9).reshape(8, 9) % 5
    np.save("x.npy", np.eye(5, dtype=np.float32)[classes][None])
    run(write_identity("m.onnx", "float[1, 8, 9, 5]"), "x.npy", "--output", "mask.png")
    pixels = np.asarray(Image.open("mask.png"))
    assert len(np.unique(pixels.reshape(-1, 3), axis=0)) == 5
    np.testing.assert_array_equal(pixels, pixels[0, :5][classes])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.png", "no output is an image"),
        ("out.wav", "no output is a row of samples"),
        ("out.csv", "as .npz, .npy"),
    ],
)
def test_a_file_is_never_of_another_kind_than_its_name(run, name, message):
    Path(name).write_text("before")
    assert message in run(DIGITS, SEVEN, "--output", name, status=1).err
    assert Path(name).read_text() == "before"


def test_compiling_is_reported_apart_from_running(command, tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    printed = command("run", model, "x=0,3", "--no-cache", "--json", "--verbose")
    report = json.loads(printed.out)
    assert report["outputs"][0]["values"] == [1] and report["compile_seconds"] > 0 and report["seconds"] > 0
    assert "since its shapes depend on data" in printed.err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "is of the type NoneType"),
        ("photo.jpg", "is of the type str"),
        (Path("photo.jpg"), "Path"),
        (["a", "b"], "holds text"),
        ([None, 1], "holds Python objects"),
    ],
)
def test_an_input_that_is_no_array_is_named_for_what_it_is(given, message):
    with ulna.load(DIGITS, backends=["reference"]) as network, pytest.raises(ulna.InputError) as caught:
        network.run({"image": given})
    assert message in str(caught.value) and "Give a NumPy array" in str(caught.value)
