import json
import os
import struct
import zipfile
import zlib

import numpy as np
import pytest
import soundfile
from PIL import Image

import ulna
from ulna import Quantization, TensorInfo
from ulna.tools.files.inputs import made_up, read_input
from ulna.tools.files.outputs import read_labels
from ulna.tools.files.preprocessing import Preprocessing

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


def test_gray_opaque_paletted_and_deep_images_become_rgb(read):
    shape, gray = (6, 8, 3), np.dstack([GRAY] * 3)
    opaque = np.full_like(GRAY, 255)
    np.testing.assert_array_equal(read(np.dstack([PIXELS, opaque]), shape), PIXELS)
    for image in (
        GRAY,
        GRAY.astype(np.uint16) * 257,
        np.dstack([GRAY, opaque]),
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


@pytest.mark.parametrize(("ink", "wanted"), [(0, 255 - GRAY), (255, GRAY)], ids=["on white", "on black"])
def test_ink_on_a_transparent_canvas_stands_out(read, ink, wanted):
    for channels in 1, 3:
        canvas = np.dstack([*[np.full_like(GRAY, ink)] * channels, GRAY])
        np.testing.assert_array_equal(read(canvas, (6, 8)), wanted)
    np.testing.assert_array_equal(read(canvas, (6, 8, 4))[..., 3], GRAY)


@pytest.mark.parametrize(("mode", "clear"), [("L", 1), ("P", 1), ("RGB", (1, 1, 1))])
def test_a_color_that_stands_for_transparency_is_white(read, mode, clear):
    drawing = Image.fromarray(np.uint8(GRAY > 127)).convert(mode)
    np.testing.assert_array_equal(read(drawing, (6, 8), saving={"transparency": clear}), 255 * (GRAY > 127))


@pytest.mark.parametrize(
    "pixels",
    [GRAY.astype(np.uint16), GRAY.astype(np.uint16) * 16, GRAY.astype(np.int32), GRAY / np.float32(65535)],
    ids=["8 bits in 16", "12 bits in 16", "8 bits in 32", "small floats"],
)
def test_small_values_in_a_deep_image_are_not_taken_for_black(read, pixels):
    with pytest.raises(ulna.InputError, match="white is unknown"):
        read(pixels, (6, 8), saving={"format": "TIFF"})
    assert not read(pixels * 0, (6, 8), saving={"format": "TIFF"}).any()


def test_a_stuck_pixel_does_not_make_small_values_black(read):
    pixels = GRAY.astype(np.uint16)
    pixels[0, 0] = 65535
    with pytest.raises(ulna.InputError, match="white is unknown"):
        read(pixels, (6, 8))
    mask = np.where(GRAY > 127, 65535, 256).astype(np.uint16)
    np.testing.assert_array_equal(read(mask, (6, 8)), mask >> 8)


def deep_png(colors):
    """Pillow writes no colors of 16 bits."""
    header = struct.pack(">IIBB3x", 8, 6, 16, 2)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in colors))
    chunks = b"IHDR" + header, b"IDAT" + rows, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks
    )


@pytest.mark.parametrize("encode", [deep_png, lambda colors: b"P6 8 6 65535\n" + colors.tobytes()])
def test_small_values_in_deep_colors_are_not_taken_for_black(tmp_path, encode):
    path, info = tmp_path / "image", TensorInfo((6, 8, 3), np.uint8)
    path.write_bytes(encode((PIXELS.astype(int) * 257).astype(">u2")))
    np.testing.assert_array_equal(read_input(path, info), PIXELS)
    path.write_bytes(encode(PIXELS.astype(">u2")))
    with pytest.raises(ulna.InputError, match="white is unknown"):
        read_input(path, info)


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
        ({"dtype": np.int8}, [-128, -77, 127]),
        ({"dtype": np.int8, "quantization": Quantization(255 / 127)}, [0, 25, 127]),
        ({"dtype": np.int16, "quantization": Quantization(1 / 32767)}, [-32767, -19660, 32767]),
        ({"dtype": np.float32, "pixels": "-1..1"}, [-1, -0.6, 1]),
        ({"dtype": np.float32, "pixels": "0..1"}, [0, 0.2, 1]),
        ({"dtype": np.float32, "pixels": "0..255"}, [0, 51, 255]),
        ({"dtype": np.float32, "pixels": "imagenet"}, [-0.485 / 0.229, -0.256 / 0.224, 2.64]),
        ({"dtype": np.float32, "pixels": "imagenet", "bgr": True}, [2.64, -0.256 / 0.224, -0.485 / 0.229]),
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
        ({"shape": (8, 8, 3), "dtype": np.float32}, "--pixels"),
        ({"shape": (8, 8, 3), "pixels": "0-1"}, "one of -1..1, 0..1, 0..255, imagenet"),
        ({"shape": (8, 8, 3), "pixels": "0..1", "std": 2}, "not both"),
    ],
)
def test_an_image_that_cannot_fit_is_refused(read, given, message):
    with pytest.raises(ulna.InputError, match=message):
        read(PIXELS, **given)


def wav(path, data, bits=16, encoding=1, channels=1, rate=16_000, extensible=False, size=0xFFFFFFFF):
    """By default as a recorder that streams leaves it, with the largest size there is."""
    width = channels * bits // 8
    header = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else encoding, channels, rate, rate * width, width, bits
    )
    guid = bytes.fromhex("00001000800000aa00389b71")
    header += struct.pack("<HHII", 22, bits, 0, encoding) + guid if extensible else b""
    chunks = [b"fmt ", struct.pack("<I", len(header)), header, b"data", struct.pack("<I", size), data]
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


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(2 * rate) / rate).astype("<f4") / 2


def test_sound_is_resampled_without_aliasing(tmp_path):
    path = wav(tmp_path / "sound", (tone(440, 44_100) + tone(12_000, 44_100)).tobytes(), 32, 3, 1, 44_100)
    found = read_input(path, TensorInfo((1600,)), note=(notes := []).append)
    # The tones start abruptly, which any filter that cuts at 8 kHz answers by ringing for a moment.
    np.testing.assert_allclose(found[200:], tone(440, 16_000)[200:1600], atol=1e-5)
    assert "resampled from 44100 Hz, cut from 32000 samples" in notes[0]


@pytest.mark.parametrize(
    ("format", "subtype", "error"),
    [
        ("WAV", "ULAW", 0.02),
        ("FLAC", None, 1e-4),
        ("AIFF", None, 1e-4),
        ("OGG", None, 0.05),
        ("MP3", None, 0.05),
    ],
)
def test_compressed_sound_is_known_by_its_contents(tmp_path, format, subtype, error):
    soundfile.write(tmp_path / "sound", wanted := tone(440, 16_000), 16_000, subtype, format=format)
    found = read_input(tmp_path / "sound", TensorInfo((1,), open_axes=[0]))
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found[1000:-1000], wanted[1000:-1000], atol=error)


def test_a_flac_file_with_no_length_is_refused_for_that(tmp_path):
    soundfile.write(path := tmp_path / "piped.flac", tone(440, 8000), 8000)
    path.write_bytes(path.read_bytes()[:22] + bytes(4) + path.read_bytes()[26:])
    with pytest.raises(ulna.InputError, match="does not give its length"):
        read_input(path, TensorInfo((16,)))


def test_a_name_that_means_bare_samples_does_not_decide_the_format(tmp_path):
    samples, info = np.array([0, 2**14], "<i2").tobytes(), TensorInfo((2,))
    path = wav(tmp_path / "sound.raw", samples)
    assert read_input(path, info).tolist() == [0, 0.5]
    path.write_bytes(samples * 9)
    with pytest.raises(ulna.InputError, match="is not an image, sound"):
        read_input(path, info)


def test_sound_may_pass_full_scale_a_little(tmp_path):
    path = wav(tmp_path / "sound", np.array([1.5, -2], "<f4").tobytes(), 32, 3)
    assert read_input(path, TensorInfo((2,))).tolist() == [1.5, -2]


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
        (lambda path: path.write_text("1,2,3"), "is not an image, sound, or NumPy's"),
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
        (lambda path: path.write_bytes(b"RIFF\0\0\0\0WAVEfmt "), "cannot read the sound"),
        (lambda path: wav(path, b""), "holds no sound"),
        (lambda path: wav(path, b"\1\2" * 16, size=0), "its header gives a length of 0"),
        (
            lambda path: wav(path, np.array([0, 9000], "<f4").tobytes(), 32, 3),
            "reach 9000, where full scale is 1",
        ),
        (lambda path: wav(path, np.array([0, np.nan], "<f4").tobytes(), 32, 3), "reach nan"),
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


@pytest.mark.parametrize(
    "text",
    [
        '[\n"cat",\n"dog",\n]',
        '["cat",\n"dog"',
        "[\ncat,\ndog]",
        '// Pets.\n["cat",\n"dog"]',
        "['cat',\n'dog']",
        "{0: 'cat',\n 1: 'dog'}",
        '{\n  // Pets.\n  "0": "cat"\n}',
        '{"name": "cat"}\n{"name": "dog"}',
    ],
)
def test_broken_json_is_refused_as_json(tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    with pytest.raises(ulna.InputError, match=r"not valid JSON .*line \d"):
        read_labels(tmp_path / "labels.txt")


def test_a_line_of_text_may_start_with_a_bracket_unless_the_file_is_named_as_json(tmp_path):
    for name in "labels.txt", "labels.json":
        (tmp_path / name).write_text("[PAD]\n[UNK]\ncat")
    assert read_labels(tmp_path / "labels.txt") == ["[PAD]", "[UNK]", "cat"]
    with pytest.raises(ulna.InputError, match="not valid JSON"):
        read_labels(tmp_path / "labels.json")
