"""No command writes over a file that it reads, by any name."""

import os
from pathlib import Path

import numpy as np
import pytest

import ulna
from tests import models
from ulna.store import tuning_files

MODEL_FILES = ["m.onnx", "weights", "preprocessor_config.json"]
TUNED = ["--tuning", "tuning.json"]
COMMANDS = {
    "run": (["run", "x=x.npy", "--labels", "labels", *TUNED, "--output"], ["x.npy", "labels", "tuning.json"]),
    "trace": (["profile", "x.npy", *TUNED, "--trace"], ["x.npy", "tuning.json"]),
    "page": (["profile", "x.npy", *TUNED, "--html"], ["x.npy", "tuning.json"]),
    "tune": (["tune", "x.npy", "--output"], ["x.npy"]),
    "quantize": (["quantize", "x.npy", *TUNED, "--output"], ["x.npy", "tuning.json"]),
    "compile": (["compile", *TUNED, "--output"], ["tuning.json"]),
    "safe": (["compile", "x.npy", "--safe-float16", "--output"], ["x.npy"]),
    "export": (["export", *TUNED, "--output"], ["tuning.json"]),
}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("case", COMMANDS)
def test_an_output_that_is_an_input_is_refused(tmp_path, monkeypatch, command, case, link):
    monkeypatch.chdir(tmp_path)
    text, weights = "(float[1, 3] x) => (float[1, 3] y) { y = MatMul(x, w) }", {"w": models.uniform(3, 3)}
    models.write_onnx(
        "m.onnx", text, weights, save_as_external_data=True, size_threshold=0, location="weights"
    )
    np.save("x.npy", models.uniform(1, 3))
    Path("labels").write_text("a\nb\nc")
    Path("preprocessor_config.json").write_text("{}")
    Path("tuning.json").write_bytes(tuning_files.encode({}))
    ulna.load("m.onnx", backends="cpu").close()  # A warm start does not import the model.
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (name, *arguments), others = COMMANDS[case]
    for victim in MODEL_FILES + others:
        link(victim, "net.h")
        output = "." if name == "export" else "net.h"
        printed = command(name, "m.onnx", *arguments, output, "--backends", "cpu", status=1)
        assert "net.h is also an input" in printed.err, victim
        os.unlink("net.h")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_graph_is_not_saved_over_the_weights_that_it_was_read_from(tmp_path):
    text, weights = "(float[1, 3] x) => (float[1, 3] y) { y = MatMul(x, w) }", {"w": models.uniform(3, 3)}
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    graph = ulna.read(models.write_onnx(tmp_path / "m.onnx", text, weights, **saving))
    with pytest.raises(ulna.InputError, match="weights is also an input"):
        ulna.load(graph, backends="reference").save(tmp_path / "weights")
