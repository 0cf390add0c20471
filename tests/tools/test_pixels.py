"""Pixels are scaled as the model says. Each model gives back its input, so the scaling is plain to see."""

import json

import flatbuffers
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import ulna
from tests import models
from tests.tools.batch.loop import stand_in_for_ray
from ulna.core.files import ModelFile
from ulna.core.pixels import PixelScaling
from ulna.importers.pixels import scalings_in_metadata
from ulna.tools.batch import batch
from ulna.tools.files.inputs import read_feed
from ulna.tools.files.preprocessing import Preprocessing

COLOR = np.array([0, 51, 255])
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = {"do_normalize": True, "image_mean": MEAN.tolist(), "image_std": STD.tolist()}
NORMALIZED = (COLOR / 255 - MEAN) / STD


@pytest.fixture(autouse=True)
def _with_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (2, 2), tuple(COLOR.tolist())).save("photos/x.png")


@pytest.fixture
def echo(tmp_path):
    return models.write_identity(tmp_path / "m.onnx", "float[1, 2, 2, 3]")


def seen(model, **given):
    with ulna.load(model, backends="reference") as network:
        return read_feed(["photos/x.png"], network, Preprocessing(**given))[network.inputs[0].name][0, 0, 0]


def configure(folder, config):
    (folder / "preprocessor_config.json").write_text(json.dumps(config))


def with_properties(path, properties):
    onnx.helper.set_model_props(model := onnx.load(path), properties)
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        (IMAGENET, NORMALIZED),
        (IMAGENET | {"do_normalize": False}, COLOR / 255),
        ({"do_rescale": False, "image_mean": 1, "image_std": 2}, (COLOR - 1) / 2),
        ({"do_rescale": True, "rescale_factor": 0.5}, COLOR / 2),
        ({"do_resize": True, "do_flip_channel_order": True}, COLOR[::-1] / 255),
        (IMAGENET | {"do_flip_channel_order": True}, NORMALIZED[::-1]),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, COLOR / 127.5 - 1),
        (IMAGENET | {"include_top": True}, NORMALIZED / STD),
    ],
)
def test_a_preprocessor_config(echo, tmp_path, config, wanted):
    configure(tmp_path, config)
    np.testing.assert_allclose(seen(echo), wanted, 1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"do_normalize": True, "sampling_rate": 16000}, "--pixels"),
        ({"do_resize": True, "do_normalize": True}, "--pixels"),
        (IMAGENET | {"image_std": 0}, "preprocessor_config.json"),
        (IMAGENET | {"image_mean": "gray"}, "preprocessor_config.json"),
        ([], "preprocessor_config.json"),
    ],
)
def test_a_config_that_does_not_say_is_not_guessed_from(echo, tmp_path, config, message):
    configure(tmp_path, config)
    with pytest.raises(ulna.Error, match=message):
        seen(echo)
    np.testing.assert_array_equal(seen(echo, pixels="0..255"), COLOR)


def test_a_repositorys_config_serves_its_onnx_folder_alone(echo, tmp_path):
    configure(tmp_path, IMAGENET)
    for name in "onnx", "other":
        (tmp_path / name).mkdir()
        (tmp_path / name / "m.onnx").symlink_to(echo)
    np.testing.assert_allclose(seen("onnx/m.onnx"), NORMALIZED, 1e-5)
    with pytest.raises(ulna.InputError, match="--pixels"):
        seen("other/m.onnx")


def test_a_config_is_as_it_was_when_the_model_loaded(echo, tmp_path):
    configure(tmp_path, IMAGENET)
    with ulna.load(echo, backends="reference") as network:
        configure(tmp_path, {"do_rescale": False})
        network.save("photos/m.ulna")
        np.testing.assert_allclose(read_feed(["photos/x.png"], network)["x"][0, 0, 0], NORMALIZED, 1e-5)
    np.testing.assert_allclose(seen("photos/m.ulna"), NORMALIZED, 1e-5)


def test_onnxs_image_properties_come_before_a_config(echo, tmp_path):
    configure(tmp_path, IMAGENET)
    with_properties(echo, {"image.nominalpixelrange": "Normalized_0_1", "Image.BitmapPixelFormat": "Bgr8"})
    for model in echo, echo.read_bytes(), ulna.read(echo):
        np.testing.assert_allclose(seen(model), COLOR[::-1] / 255, 1e-6)


def flatbuffer(root, identifier):
    """A table is {slot: value}. A value is a number, text, an array, a table or a list of tables."""
    builder = flatbuffers.Builder()

    def add(x):
        if isinstance(x, str):
            return builder.CreateString(x)
        if isinstance(x, np.ndarray):
            return builder.CreateNumpyVector(x)
        if isinstance(x, list):
            offsets = list(map(add, x))
            builder.StartVector(4, len(x), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        offsets = {slot: add(value) for slot, value in x.items() if not isinstance(value, int)}
        builder.StartObject(8)
        for slot, value in x.items():
            prepend = builder.PrependUOffsetTRelativeSlot if slot in offsets else builder.PrependUint32Slot
            prepend(slot, offsets.get(slot, value), 0)
        return builder.EndObject()

    builder.Finish(add(root), identifier)
    return bytes(builder.Output())


def test_tflites_metadata_is_for_each_input_in_order():
    def model(metadata):
        subgraph = {0: [{3: "image"}, {3: "text"}], 1: np.int32([1, 0])}
        buffers = [{}, {0: np.frombuffer(metadata, np.uint8)}]
        return ModelFile(flatbuffer({2: [subgraph], 4: buffers, 6: [{0: "TFLITE_METADATA", 1: 1}]}, b"TFL3"))

    tokenizer, normalization = {0: 4, 1: {}}, {0: 1, 1: {0: np.float32([1, 2, 3]), 1: np.float32([4])}}
    metadata = flatbuffer({3: [{2: [{4: [tokenizer]}, {4: [normalization]}]}]}, b"M001")
    assert scalings_in_metadata(model(metadata), ["image", "text"]) == {"image": PixelScaling((1, 2, 3), 4)}
    with pytest.raises(ulna.ModelError, match="metadata in the model is damaged"):
        scalings_in_metadata(model(metadata[:30]), ["image"])


def test_the_metadata_of_real_models(shared):
    np.testing.assert_allclose(seen(shared / "models/deeplabv3_257_f32.tflite"), COLOR / 127.5 - 1, 1e-6)
    np.testing.assert_array_equal(seen(shared / "models/mobilenet_v1_025_224_uint8.tflite"), COLOR)


def quantizing(path, scale, zero, first="Transpose<perm = [0, 3, 1, 2]>(x)"):
    text = f"""(float[1, 2, 2, 3] x) => (float y) {{
        t = {first}  q = QuantizeLinear(t, scale, zero)  y = DequantizeLinear(q, scale, zero) }}"""
    return models.write_onnx(path, text, {"scale": np.array(scale, np.float32), "zero": np.array(zero)})


@pytest.mark.parametrize(
    ("scale", "zero", "wanted"),
    [
        (1, np.int8(-128), COLOR),
        (0.99 / 255, np.uint8(0), COLOR / 255),
        (1 / 128, np.uint8(128), COLOR / 127.5 - 1),
        (0.0186584, np.uint8(114), NORMALIZED),
        (2.64 / 127, np.int8(0), NORMALIZED),
        (255 / 127, np.int8(0), COLOR),
        (0.0127, np.uint8(33), (COLOR - 33) * 0.0127),
    ],
)
def test_a_quantizers_range_past_a_transpose(tmp_path, scale, zero, wanted):
    np.testing.assert_allclose(seen(quantizing(tmp_path / "m.onnx", scale, zero)), wanted, 1e-5)


def test_a_quantizer_is_found_in_a_model_that_cannot_take_one_pixel(tmp_path):
    text = """(float[1, 3, h, w] x) => (float y) {
        q = QuantizeLinear(x, scale)  t = DequantizeLinear(q, scale)  y = MaxPool<kernel_shape = [2, 2]>(t) }"""
    model = models.write_onnx(tmp_path / "m.onnx", text, {"scale": np.array(1 / 255, np.float32)})
    with ulna.load(model, backends="reference") as network:
        np.testing.assert_allclose(read_feed(["photos/x.png"], network)["x"][0, :, 0, 0], COLOR / 255, 1e-6)


def test_a_warm_start_knows_the_quantizer_without_importing_the_model(tmp_path, monkeypatch):
    model = quantizing(tmp_path / "m.onnx", 1 / 255, np.uint8(0))
    for _ in "cold", "warm":
        with ulna.load(model, backends="cpu") as network:
            np.testing.assert_allclose(read_feed(["photos/x.png"], network)["x"][0, 0, 0], COLOR / 255, 1e-6)
        monkeypatch.setattr("ulna.importers.read", None)


@pytest.mark.parametrize("arguments", [(1, np.uint8(0), "Mul(x, x)"), (1 / 127, np.int8(0))])
def test_a_quantizer_after_arithmetic_or_with_two_meanings_says_nothing(tmp_path, arguments):
    with pytest.raises(ulna.InputError, match="--pixels"):
        seen(quantizing(tmp_path / "m.onnx", *arguments))


@pytest.mark.parametrize("flags", [[], ["--shape", "x=1,2,2,3"]])
def test_compiled_files_keep_what_the_model_said(tmp_path, command, flags):
    model = models.write_identity(tmp_path / "m.onnx", "float[n, 2, 2, 3]")
    configure(tmp_path, IMAGENET)
    command("compile", model, "--output", "photos/once.ulna", "--backends", "cpu", *flags)
    ulna.load("photos/once.ulna", backends="reference").save("photos/twice.ulna")
    np.testing.assert_allclose(seen("photos/twice.ulna"), NORMALIZED, 1e-5)


@pytest.mark.parametrize("arguments", [["compile"], ["quantize", "photos"]])
def test_written_files_keep_what_the_user_gave(tmp_path, command, arguments):
    text = "(float[1, 2, 2, 3] x) => (float[1, 2, 2, 4] y) { y = MatMul(x, w) }"
    model = models.write_onnx(tmp_path / "m.onnx", text, {"w": models.uniform(3, 4)})
    flags = "--mean", "1,2,3", "--std", "2", "--bgr", "--backends", "reference"
    command(arguments[0], model, *arguments[1:], "--output", "m.ulna", *flags)
    np.testing.assert_array_equal(seen("m.ulna"), (COLOR[::-1] - [1, 2, 3]) / 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "photos/x.png"],
        ["compare", "photos/x.png"],
        ["quantize", "photos", "--output", "out"],
        ["compile", "photos", "--safe-float16", "--output", "out"],
        ["batch", "photos", "--output", "out"],
        ["batch", "x.parquet", "--output", "out"],
    ],
)
def test_a_command_whose_answers_depend_on_the_scaling_asks(echo, tmp_path, command, monkeypatch, arguments):
    stand_in_for_ray(monkeypatch)
    pq.write_table(pa.table({"x": [(tmp_path / "photos/x.png").read_bytes()]}), "x.parquet")
    assert "--pixels" in command(arguments[0], echo, *arguments[1:], status=1).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["bench", "profile"])
def test_a_command_that_only_times_does_not_ask(echo, command, name):
    printed = command(name, echo, "photos/x.png", "--runs", 1, "--backends", "reference", "--json")
    assert json.loads(printed.out)["runs"] == 1


def test_the_python_tools_read_it_too(echo, tmp_path, monkeypatch):
    stand_in_for_ray(monkeypatch)
    configure(tmp_path, IMAGENET)
    batch(echo, "photos", "out", backends="reference")
    np.testing.assert_allclose(pq.read_table("out")["y"][0].as_py()[:3], NORMALIZED, 1e-5)
    predicted = ulna.ray.Predictor(echo, backends="reference")(
        {"x": [(tmp_path / "photos/x.png").read_bytes()]}
    )
    np.testing.assert_allclose(predicted["y"][0, 0, 0], NORMALIZED, 1e-5)
    configure(tmp_path, {"do_rescale": True})
    with pytest.raises(ulna.InputError, match="a different pixel scaling"):
        batch(echo, "photos", "out", backends="reference")
