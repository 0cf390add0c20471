"""`ulna compare --expected`, on tensors that the formats' own runtimes saved."""

import json

import numpy as np
import onnx
import pytest

import ulna
from tests.models import DIGITS, uniform, write_onnx
from ulna.tools.compare import check
from ulna.tools.files.inputs import made_up


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_onnxruntime(path, feed):
    import onnxruntime

    model = onnx.load(path)
    declared = {x.name for x in model.graph.output}
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(x) for x in names if x not in declared)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, feed), strict=True))


def test_it_names_the_first_tensor_that_differs(command):
    feed = {"image": uniform(1, 1, 28, 28)}
    tensors = from_onnxruntime(DIGITS, feed)
    names, flags = list(tensors), ("--expected", "right.npz", "--backends", "cpu")
    np.savez("right.npz", **dict(reversed(tensors.items())), **feed, stray=np.zeros(1))
    printed = command("compare", DIGITS, *flags)
    assert f"They agree at all {len(names)} tensor(s)" in printed.out and "'stray'" in printed.err

    np.save("image.npy", feed["image"])
    np.savez(
        "right.npz", **{name: x * (1.01 if name in names[3:] else 1) for name, x in reversed(tensors.items())}
    )
    result = json.loads(command("compare", DIGITS, "image.npy", *flags, "--json").out)
    assert [x["name"] for x in result["tensors"]] == names
    assert (result["first"]["name"], result["first"]["error"]) == (names[3], pytest.approx(0.01, 0.02))
    assert "They agree" in command("compare", DIGITS, "image.npy", *flags, "--tolerance", 0.02).out


def test_open_shapes_shapes_that_depend_on_data_and_saved_files(command):
    text = "(float[n] x) => (float[1, m] y) { r = Relu(x) at = NonZero(r) g = Gather(x, at) y = Neg(g) }"
    feed, model = {"x": uniform(40)}, write_onnx("m.onnx", text)
    tensors = from_onnxruntime(model, feed)
    command("compile", model, "--output", "m.ulna")
    assert [(x.name, x.error) for x in check("m.ulna", tensors, feed).tensors] == [(x, 0) for x in tensors]
    assert check(model, tensors | {"at": tensors["at"] + 1}, feed, backends="reference").first.name == "at"
    np.savez("short.npz", **feed, g=tensors["g"][:, 1:])
    count = tensors["g"].size
    printed = command("compare", model, "--expected", "short.npz", "--backends", "reference").out
    assert f"'g': it is [1, {count}], and [1, {count - 1}] is expected" in printed


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_a_quantized_tensor_may_be_stored_or_real(shared):
    from ai_edge_litert.interpreter import Interpreter

    model = shared / "models/tiny_anomaly_int8.tflite"
    feed = made_up(ulna.load(model, backends="reference").inputs)
    interpreter = Interpreter(str(model), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], *feed.values())
    interpreter.invoke()
    details = interpreter.get_tensor_details()
    stored = {x["name"]: interpreter.get_tensor(x["index"]) for x in details if x["name"]}
    result = check(model, stored, backends="reference")
    assert (len(result.tensors), result.first) == (10, None)
    name = result.tensors[4].name
    ((scale, zero),) = (x["quantization"] for x in details if x["name"] == name)
    real = (np.float32(stored[name]) - zero) * scale
    assert check(model, {name: real}, feed, backends="reference").first is None
    assert check(model, {name: 2 * real}, feed, backends="reference").first.name == name


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"probabilities": np.zeros((1, 10))}, [], "has no array for input 'image'"),
        ({"image": uniform(1, 1, 28, 28), "other": np.zeros(1)}, [], "outputs are ['probabilities']"),
        ({"image": uniform(1, 1, 28, 28)}, ["--against", DIGITS], "leave out --against"),
        ({"image": np.array([None])}, [], "cannot read x.npz"),
    ],
)
def test_a_file_that_does_not_serve(command, arrays, flags, message):
    np.savez("x.npz", **arrays)
    assert message in command("compare", DIGITS, "--expected", "x.npz", *flags, status=1).err


def test_the_commands_take_any_tensor_as_an_output(command):
    model = write_onnx("m.onnx", "(float[2] x) => (float[2] y) { a = Neg(x) y = Exp(a) }")
    assert command("run", model, "x=1,2", "--outputs", "a").out.endswith("\n  -1 -2\n")
    assert "Output 'a': error 0" in command("compare", model, "--outputs", "a").out
