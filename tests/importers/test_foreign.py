import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import onnx
import onnxruntime
import pytest

import ulna
from tests.models import DIGITS


def zipped(name, padding=b""):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"contents")
    return padding + stream.getvalue()


def tarred():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.add(DIGITS, "model.onnx")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (gzip.compress(b"model"), "compressed with gzip"),
        (bz2.compress(b"model"), "compressed with bzip2"),
        (lzma.compress(b"model"), "compressed with xz"),
        (tarred(), "a tar archive"),
        (zipped("hand_detector.tflite"), r"MediaPipe \.task"),
        (zipped("hand_detector.tflite", b"\0\0"), r"MediaPipe \.task"),
        (zipped("TF_LITE_PREFILL_DECODE"), r"MediaPipe \.task"),
        (zipped("archive/data.pkl"), "a zip archive. Unzip"),
        (b"\x08\1\0\0\0\0\0\0" + b'{"w":{}}'.ljust(264), "safetensors"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_another_kind_of_file_is_named(contents, words):
    with pytest.raises(ulna.ModelError, match=words):
        ulna.load(contents)


def test_onnx_runtimes_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "digits.ort"), 3
    onnxruntime.InferenceSession(DIGITS, options)
    with pytest.raises(ulna.ModelError, match=r"digits.ort is in ONNX Runtime's own \.ort format"):
        ulna.load(tmp_path / "digits.ort")


def test_a_producers_name_is_not_taken_for_another_formats_mark():
    model = onnx.load(DIGITS)
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert ulna.read(model.SerializeToString()).nodes
