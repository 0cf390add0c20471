import json

import numpy as np
import pytest
from PIL import Image

from tests.models import DIGIT_LABELS, DIGITS, SEVEN, write_identity, write_onnx


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def difference(tmp_path):
    np.save("five.npy", np.float32([5]))
    np.save("a=2.npy", np.float32([2]))
    np.savez("both.npz", b=np.float32([1]), a=np.float32([9]))
    np.savez("lone.npz", np.float32([7]))
    return write_onnx(
        tmp_path / "model.onnx", "(float[1] a, float[1] b) => (float[1] file) { file = Sub(a, b) }"
    )


def test_the_demo_reads_its_seven(command):
    printed = command("run", DIGITS, SEVEN, "--labels", DIGIT_LABELS)
    rows = [line.split() for line in printed.out.splitlines()]
    assert len(rows) == 5
    assert rows[0][1:] == ["7", "seven"] and float(rows[0][0]) > 0.9
    assert "28x28 gray, (pixel - 127.5) / 127.5" in printed.err
    assert "The run took" in printed.err


@pytest.mark.parametrize(
    ("model", "arguments", "labels", "wanted"),
    [
        ("mobilenet_v2_224_int8.tflite", ["grace_hopper.jpg"], "imagenet", "military uniform"),
        ("squeezenet_f16.onnx", ["coffee.png", "--bgr", "--std", "1"], "imagenet", "espresso"),
        ("yamnet_int8.tflite", ["yes.wav"], "yamnet", "Speech"),
    ],
)
def test_real_models_name_what_they_are_given(command, shared, model, arguments, labels, wanted):
    file, labels = shared / "inputs" / arguments[0], shared / f"inputs/{labels}_labels.txt"
    flags = *arguments[1:], "--labels", labels, "--backends", "reference", "--json"
    assert (
        json.loads(command("run", shared / "models" / model, file, *flags).out)["classes"][0]["label"]
        == wanted
    )


@pytest.mark.parametrize(
    ("inputs", "wanted"),
    [
        (["five.npy", "a=2.npy"], 3),
        (["b=five.npy", "a=2.npy"], -3),
        (["b=a=2.npy", "a=five.npy"], 3),
        (["both.npz"], 8),
        (["lone.npz", "five.npy"], 2),
        (["five.npy", "b=both.npz"], 4),
    ],
)
def test_files_reach_inputs_by_name_or_in_order(command, difference, inputs, wanted):
    printed = command("run", difference, *inputs, "--output", "result.npz")
    assert printed.out == f"file: float32 [1]\n  {wanted}\n"
    with np.load("result.npz") as saved:
        assert saved["file"].tolist() == [wanted]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no file is given for 'a' (float32 [1]), 'b'"),
        (["five.npy"] * 3, "one file too many"),
        (["c=five.npy"], "no input 'c'; the model's inputs are ['a', 'b']"),
        (["both.npz", "a=five.npy"], "'a' is given twice"),
        (["five.npy", "six.npy"], "cannot read six.npy"),
        (["five.npy", SEVEN], "is an image, but input 'b' is float32 [1]"),
        (["both.npz", "--output", "both.npz"], "both.npz is also an input"),
        (["both.npz", "--output", "model.onnx"], "model.onnx is also an input"),
        (["both.npz", "--output", "absent/out.npz"], "cannot write absent/out.npz"),
        (["both.npz", "--labels", DIGIT_LABELS], "10 labels, but no output has a score for each"),
        (["both.npz", "--labels", "absent.txt"], "cannot read absent.txt"),
        (["both.npz", "--labels", SEVEN], "save it as UTF-8"),
        (["both.npz", "--backends", "cpu,tpu"], "no backend 'tpu'"),
        (["both.npz", "--shape", "1,2"], "as in input=1,3,320,320"),
        (["both.npz", "--shape", "a=2"], "'a' is float32 [1]; the model takes float32 [2]"),
        (["both.npz", "--mean", "gray"], "--mean is 'gray'"),
        (["both.npz", "--threads", "0"], "threads is 0"),
    ],
)
def test_an_error_is_a_message_and_status_one(command, difference, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    printed = command("run", difference, *arguments, status=1)
    assert not printed.out
    assert printed.err.startswith("error: ") and message in printed.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_json_is_strict_and_names_stay_text(command, tmp_path):
    np.save("x.npy", np.float32([np.nan, 1, np.inf]))
    (tmp_path / "labels").write_text("a\n\x1b[2J[red]b\nc")
    model = write_identity("model.onnx", "float[3]")
    result = json.loads(command("run", model, "x.npy", "--json").out, parse_constant=pytest.fail)
    assert result["outputs"][0]["values"] == [None, 1, None]
    assert "\\x1b[2J[red]b" in command("run", model, "x.npy", "--labels", "labels").out


@pytest.mark.parametrize(
    ("labels", "wanted"), [("none a b c", ["b", "c", "a"]), ("b c", ["b", "c", "background"])]
)
def test_labels_may_have_or_lack_a_background(command, tmp_path, labels, wanted):
    np.save("x.npy", np.float32([1, 3, 2]))
    (tmp_path / "labels").write_text(labels.replace(" ", "\n"))
    printed = command(
        "run", write_identity("model.onnx", "float[3]"), "x.npy", "--labels", "labels", "--json"
    )
    assert [row["label"] for row in json.loads(printed.out)["classes"]] == wanted
    assert "taken as background" in printed.err


def test_an_image_keeps_its_size_unless_the_model_cannot_take_it(command):
    Image.new("RGB", (70, 45)).save("image.png")
    model = write_identity("model.onnx", "float[1, 3, h, w]")
    assert "y: float32 [1, 3, 45, 70]" in command("run", model, "image.png", "--pixels", "0..1").out
    write_onnx(
        model, "(float[1, 3, h, w] x) => (float[1, 12, a, b] y) { y = SpaceToDepth<blocksize = 2>(x) }"
    )
    assert "64x32 RGB" in command("run", model, "image.png", "--pixels", "0..1").err
