import shutil
import sys

import huggingface_hub
import numpy as np
import pytest

import ulna
from tests.models import write_onnx


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """Stands in for the hub, with one repository, and lists what is asked of it."""
    (tmp_path / "hub/onnx").mkdir(parents=True)
    (tmp_path / "local/onnx").mkdir(parents=True)
    saving = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}
    text = "(float[1] x) => (float[1] y) { y = Mul(x, w) }"
    write_onnx(tmp_path / "hub/onnx/model.onnx", text, {"w": np.float32([3])}, **saving)
    requests = []

    def download(repository, file, revision):
        requests.append((repository, file, revision))
        return str(shutil.copy(tmp_path / "hub" / file, tmp_path / "local" / file))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize(("suffix", "revision"), [("", None), ("@v2", "v2")])
def test_a_model_is_fetched_with_its_external_data(fetched, suffix, revision):
    assert ulna.load(f"hf://owner/name{suffix}/onnx/model.onnx").run([2])["y"] == 6
    assert fetched == [("owner/name", f"onnx/model.{kind}", revision) for kind in ("onnx", "data")]


def test_a_command_takes_an_address(fetched, command, tmp_path):
    np.save(x := tmp_path / "x.npy", np.float32([2]))
    assert command("run", "hf://owner/name/onnx/model.onnx", x).out.split()[-1] == "6"


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/name", "names no file"),
        ("hf://owner/name/no.onnx", "cannot fetch hf://owner/name/no.onnx"),
    ],
)
def test_a_wrong_address_is_a_model_error(fetched, address, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(address)


def test_without_the_library_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ulna.ModelError, match="pip install huggingface_hub"):
        ulna.load("hf://owner/name/model.onnx")
