"""A file that holds its original model opens for ever, although importers have since grown stricter."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests import models
from tests.importers.tflite.builder import Model, x
from ulna.runtime.saved.container import Writer


def holding(original, path):
    """As release 0.1.0 saved a large model with open shapes."""
    writer = Writer()
    header = {
        "release": "0.1.0",
        "options": {},
        "shapes": {},
        "original": {"model": writer.add(original), "companions": {}, "signature": None},
    }
    with path.open("wb") as stream:
        writer.finish(header, stream)
    return ulna.load(path, backends="reference")


def test_a_tflite_model_with_a_field_from_a_later_schema(tmp_path, monkeypatch):
    def start_with_one_more(builder):
        builder.StartObject(40)
        builder.PrependInt32Slot(39, 1, 0)

    monkeypatch.setattr(schema, "OperatorStart", start_with_one_more)
    model = Model()
    model.main.gives(model.main.add("NEG", [x(2)]))
    with pytest.raises(ulna.UnsupportedError, match="does not know"):
        ulna.read(original := bytes(model))
    (y,) = holding(original, tmp_path / "m.ulna").run([1, 2]).values()
    assert y.tolist() == [-1, -2]


def test_a_resize_with_both_scales_and_sizes(tmp_path):
    constants = {"scales": np.float32([3]), "sizes": np.array([4])}
    text = '(float[2] x) => (float[4] y) { y = Resize(x, "", scales, sizes) }'
    original = models.write_onnx(tmp_path / "m.onnx", text, constants).read_bytes()
    with pytest.raises(ulna.ModelError, match="both scales and sizes"):
        ulna.read(original)
    assert holding(original, tmp_path / "m.ulna").run([1, 2])["y"].tolist() == [1, 1, 2, 2]
