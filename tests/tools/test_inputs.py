import json
import os
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

import ulna
from ulna import Quantization, TensorInfo
from ulna.tools.inputs import Preprocessing, made_up, read_input
from ulna.tools.outputs import read_labels

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GRAY = PIXELS[..., 0]


@pytest.fixture
def read(tmp_path):
    def read(image, shape, dtype=np.uint8, quantization=None, open_axes=(), saving=(), **preprocessing):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / "image", **{"format": "PNG", **dict(saving)})
        info = TensorInfo(shape, dtype, quantization, "x", open_axes)
        array = read_input(tmp_path / "image", info, Preprocessing(**preprocessing))
        assert array.dtype == dtype
        return array

    return read


@pytest.mark.parametrize(
    "wanted",
    [
        PIXELS,
        PIXELS[None],
        PIXELS.transpose(2, 0, 1),
        PIXELS.transpose(2, 0, 1)[None],
        np.stack([PIXELS, PIXELS]),
        PIXELS.transpose(2, 0, 1)[None, :, None],
    ],
    ids=lambda x: str(x.shape),
)
def test_colors_go_where_the_model_has_them(read, wanted):
    np.testing.assert_array_equal(read(PIXELS, wanted.shape), wanted)


@pytest.mark.parametrize("shape", [(6, 6), (1, 6, 6), (1, 6, 6, 1), (1, 1, 6, 6), (1, 36), (36,)])
def test_gray_inputs_take_one_channel(read, shape):
    np.testing.assert_array_equal(read(np.dstack([GRAY[:, :6]] * 3), shape), GRAY[:, :6].reshape(shape))


def test_gray_transparent_paletted_and_deep_images_become_rgb(read):
    shape, gray = (6, 8, 3), np.dstack([GRAY] * 3)
    np.testing.assert_array_equal(read(np.dstack([PIXELS, GRAY]), shape), PIXELS)
    for image in (
        GRAY,
        GRAY.astype(np.uint16) * 257,
        np.dstack([GRAY, GRAY]),
        Image.fromarray(GRAY).convert("P"),
    ):
        np.testing.assert_array_equal(read(image, shape), gray)


@pytest.mark.parametrize("shape", [(6, 8, 1), (6, 8, 3)])
def test_the_images_of_printers_and_instruments_keep_their_brightness(read, shape):
    colors = Image.fromarray(GRAY).convert("RGB")
    for image in (
        GRAY / np.float32(255),
        GRAY.astype(">u2") * 257,
        colors.convert("CMYK"),
        colors.convert("LAB"),
    ):
        found = read(image, shape, saving={"format": "TIFF"})
        np.testing.assert_allclose(found, np.dstack([GRAY] * shape[2]), atol=2)
    for image in GRAY.astype(np.float32), GRAY.astype(np.int32) - 1000:
        with pytest.raises(ulna.InputError, match="white is unknown"):
            read(image, shape, saving={"format": "TIFF"})


@pytest.mark.parametrize("alpha", [0, 255])
def test_it_says_when_transparency_is_dropped(tmp_path, alpha):
    Image.new("RGBA", (8, 6), (0, 0, 0, alpha)).save(tmp_path / "drawing.png")
    read_input(tmp_path / "drawing.png", TensorInfo((6, 8)), note=(notes := []).append)
    assert ("without its transparency" in notes[0]) == (alpha == 0)


def test_exif_rotation_is_undone(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read(np.rot90(PIXELS), (6, 8, 3), saving={"exif": exif}), PIXELS)


def test_fixed_sizes_resize_and_open_ones_follow_the_image(read):
    assert read(PIXELS, (1, 12, 5, 3)).shape == (1, 12, 5, 3)
    assert read(PIXELS, (1, 1, 1, 3), open_axes=(0, 1, 2)).shape == (1, 6, 8, 3)
    assert read(PIXELS, (1, 3, 1, 1), open_axes=(0, 2, 3)).shape == (1, 3, 6, 8)
    assert read(PIXELS, (1, 1, 1, 1), open_axes=(0, 1, 2, 3)).shape == (1, 3, 6, 8)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"dtype": np.int8, "quantization": Quantization(3, 5)}, [-128, -77, 127]),
        ({"dtype": np.float32}, [-1, -0.6, 1]),
        ({"dtype": np.int16, "quantization": Quantization(0.001)}, [-1000, -600, 1000]),
        ({"dtype": np.float32, "std": 255}, [0, 0.2, 1]),
        ({"dtype": np.float32, "mean": (1, 2, 3), "std": 2, "bgr": True}, [127, 24.5, -1.5]),
        ({"dtype": np.int8, "quantization": Quantization(0.01, -50), "std": 255}, [-50, -30, 50]),
        ({"mean": 10}, [0, 41, 245]),
    ],
)
def test_pixels_are_scaled(read, given, wanted):
    found = read(np.full((2, 2, 3), [0, 51, 255], np.uint8), (1, 2, 2, 3), **given)
    np.testing.assert_allclose(found[0, 0, 0], wanted, 1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"shape": (1, 640)}, "is an image, but input 'x' is uint8"),
        ({"shape": (1, 8, 8, 7)}, "1, 3 or 4 channels"),
        ({"shape": (8, 8, 3), "mean": (1, 2)}, "mean has 2 numbers"),
        ({"shape": (8, 8, 3), "std": 0}, "not 0"),
    ],
)
def test_an_image_that_cannot_fit_is_refused(read, given, message):
    with pytest.raises(ulna.InputError, match=message):
        read(PIXELS, **given)


def wav(path, data, bits=16, encoding=1, channels=1, rate=16_000, extensible=False, padding=0):
    width = channels * bits // 8 + padding
    header = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else encoding, channels, rate, rate * width, width, bits
    )
    header += struct.pack("<HHIH14x", 22, bits, 0, encoding) if extensible else b""
    chunks = [b"fmt ", struct.pack("<I", len(header)), header, b"LIST\1\0\0\0x\0", b"data", b"\xff" * 4, data]
    path.write_bytes(b"RIFF\xff\xff\xff\xffWAVE" + b"".join(chunks))
    return path


@pytest.mark.parametrize(
    ("data", "format"),
    [
        (bytes([128, 192, 0]), {"bits": 8}),
        (np.array([0, 2**14, -(2**15)], "<i2").tobytes(), {}),
        (np.array([9, -9, 2**13, 3 * 2**13, -(2**15), -(2**15)], "<i2").tobytes(), {"channels": 2}),
        (bytes([0, 0, 0, 0, 0, 64, 0, 0, 128]), {"bits": 24, "extensible": True}),
        (np.array([0, 2**30, -(2**31)], "<i4").tobytes(), {"bits": 32}),
        (np.array([0, 0.5, -1], "<f4").tobytes(), {"bits": 32, "encoding": 3}),
    ],
    ids=["8", "16", "stereo", "24", "32", "float"],
)
def test_sound_becomes_one_row_from_minus_one_to_one(tmp_path, data, format):
    path = wav(tmp_path / "sound", data, **format)
    assert read_input(path, TensorInfo((1, 1), open_axes=(0, 1))).tolist() == [[0, 0.5, -1]]
    assert read_input(path, TensorInfo((1, 4, 1))).ravel().tolist() == [0, 0.5, -1, 0]
    assert read_input(path, TensorInfo((2,), np.int16)).tolist() == [0, 2**14]


def test_sound_is_resampled_without_aliasing(tmp_path):
    def tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate).astype("<f4") / 2

    path, notes = (
        wav(tmp_path / "sound", (tone(440, 44_100) + tone(12_000, 44_100)).tobytes(), 32, 3, 1, 44_100),
        [],
    )
    np.testing.assert_allclose(
        read_input(path, TensorInfo((1600,)), note=notes.append), tone(440, 16_000), atol=1e-5
    )
    assert "resampled from 44100 Hz" in notes[0]


def zip_of(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "no array")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">i4")])
def test_arrays_are_read_however_they_were_saved(tmp_path, save, form):
    with open(tmp_path / "array", "wb") as stream:
        save(stream, form(PIXELS.astype(np.int32)))
    np.testing.assert_array_equal(read_input(tmp_path / "array", TensorInfo(PIXELS.shape, np.int32)), PIXELS)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("1,2,3"), "is not an image, a WAV file, or NumPy's"),
        (lambda path: path.write_bytes(b"PK\3\4 and no more"), "cannot read"),
        (lambda path: path.write_bytes(b"\x93NUMPY\1\0\6\0{'desc"), "cannot read"),
        (lambda path: np.save(path, np.array([{}])), "cannot read"),
        (
            lambda path: [
                Image.fromarray(PIXELS).save(path, "PNG"),
                path.write_bytes(path.read_bytes()[:80]),
            ],
            "image",
        ),
        (lambda path: path.write_bytes(b"RIFF\0\0\0\0WAVEfmt "), "cut short"),
        (lambda path: wav(path, b""), "holds no sound"),
        (lambda path: wav(path, b"ab", 8, encoding=7), "plain PCM or float"),
        (lambda path: wav(path, bytes(12), 24, padding=1), "pads its samples"),
        (lambda path: Image.fromarray(PIXELS).save(path, "EPS"), "is not an image"),
        (lambda path: zip_of(path, "cat.png"), "'cat.png' in it is no NumPy array; unpack it"),
        (lambda path: os.mkfifo(path) if hasattr(os, "mkfifo") else None, "is a pipe|No such file"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, write, message):
    write(tmp_path / "file.npy")
    with pytest.raises(ulna.InputError, match=message) as caught:
        read_input(tmp_path / "file.npy", TensorInfo((1, 16)))
    assert "file.npy" in str(caught.value)


def test_sound_is_not_taken_for_a_spectrogram(tmp_path):
    with pytest.raises(ulna.InputError, match="not one row of samples"):
        read_input(wav(tmp_path / "sound", b"ab"), TensorInfo((1, 49, 10, 1)))


def test_made_up_indices_are_within_any_table():
    feed = made_up([TensorInfo((99,), dtype, name=dtype) for dtype in ("int64", "bool", "uint8", "float16")])
    assert all(array.dtype == name for name, array in feed.items())
    assert (feed["int64"] == 1).all() and np.ptp(feed["uint8"]) > 200


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_labels_are_read_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "labels").write_bytes(newline.join(["café ", "", "a, b", "", ""]).encode(encoding))
    assert read_labels(tmp_path / "labels") == ["café", "", "a, b"]


@pytest.mark.parametrize(
    "document",
    [
        ["cat", "dog"],
        {"1": "dog", "0": "cat"},
        {"0": ["n01", "cat"], "1": ["n02", "dog"]},
        {"id2label": {"0": "cat", "1": "dog"}, "hidden_size": 8},
    ],
)
def test_labels_may_be_json(tmp_path, document):
    (tmp_path / "labels").write_text(json.dumps(document, indent=1))
    assert read_labels(tmp_path / "labels") == ["cat", "dog"]


@pytest.mark.parametrize("document", [[], [1], {"cat": 0}, {"1": "cat", "2": "dog"}, {"id2label": 3}])
def test_other_json_is_not_taken_for_lines_of_labels(tmp_path, document):
    (tmp_path / "labels").write_text(json.dumps(document, indent=1))
    with pytest.raises(ulna.InputError, match="is JSON, but not like"):
        read_labels(tmp_path / "labels")
