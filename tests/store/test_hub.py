"""The real `huggingface_hub`, offline, on caches that are laid out here as its releases lay them out."""

import hashlib
import os
import shutil
import sys

import huggingface_hub
import numpy as np
import onnx
import pytest

import ulna
from tests.models import write_onnx
from ulna.store.hub import HubFile

COMMIT = "c" * 40
LAYOUTS = {
    "copies": (),
    "blobs of the repository": ("own", "own"),
    "shared blobs": ("shared", "shared"),
    "only the weights shared": ("own", "shared"),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def publish(hub, repository="models--owner--name", stores=("shared", "shared"), branch="main", factor=3):
    """A model in onnx/, with its weights beside it. Gives its path."""
    folder = hub / repository / "snapshots" / COMMIT / "onnx"
    folder.mkdir(parents=True)
    (reference := hub / repository / "refs" / branch).parent.mkdir(parents=True)
    reference.write_text(COMMIT)
    saving = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}
    text = "(float[1] x) => (float[1] y) { y = Mul(x, w) }"
    write_onnx(folder / "model.onnx", text, {"w": np.float32([factor])}, **saving)
    for path, store in zip([folder / "model.onnx", folder / "model.data"], stores, strict=False):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        move(path, blob := hub / repository / "blobs" / digest)
        if store == "shared":
            move(blob, hub / "blobs" / digest[:2] / digest)
    return folder / "model.onnx"


def move(path, target):
    """Leaves a relative link behind."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cached_model_loads_with_its_weights(hub, tmp_path, layout):
    path = publish(hub, stores=LAYOUTS[layout])
    for name in "model.onnx", "model.data":
        (tmp_path / name).symlink_to(path.with_name(name))
    for model in path, "hf://owner/name/onnx/model.onnx", tmp_path / "model.onnx":
        assert ulna.load(model, backends="reference").run([2])["y"] == 6


@pytest.mark.parametrize(
    ("address", "repository", "branch"),
    [
        ("models/owner/name", "models--owner--name", "main"),
        ("datasets/owner/name", "datasets--owner--name", "main"),
        ("spaces/owner/name@v2", "spaces--owner--name", "v2"),
        ("owner/name@refs/pr/7", "models--owner--name", "refs/pr/7"),
        ("owner/name@feature%2Fsmall", "models--owner--name", "feature/small"),
        (f"owner/name@{COMMIT}", "models--owner--name", "main"),
    ],
)
def test_an_address_may_name_a_type_and_a_revision(hub, address, repository, branch):
    publish(hub, repository, branch=branch)
    assert ulna.load(f"hf://{address}/onnx/model.onnx", backends="reference").run([2])["y"] == 6


def test_a_config_is_fetched_from_the_models_own_commit_when_it_is_needed(hub, monkeypatch):
    model, requests = publish(hub, stores=()), []

    def download(repository, file, repo_type, revision):
        requests.append((file, revision))
        if file == "preprocessor_config.json":
            (model.parents[1] / file).write_text("{}")
        elif file != "onnx/model.onnx":
            raise FileNotFoundError(file)
        return model.parents[1] / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    file = HubFile("hf://owner/name/onnx/model.onnx")
    assert len(requests) == 1
    assert file.config().contents == b"{}"
    assert requests[1:] == [("onnx/preprocessor_config.json", COMMIT), ("preprocessor_config.json", COMMIT)]


def test_weights_are_fetched_from_the_models_own_commit(hub, tmp_path, monkeypatch):
    weights = publish(hub, stores=()).with_name("model.data")
    remote, requests = weights.rename(tmp_path / "remote"), []

    def download(repository, file, repo_type, revision):
        requests.append((repository, file, revision))
        return shutil.copy(remote, weights) if file.endswith(".data") else weights.with_name("model.onnx")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert ulna.load("hf://owner/name/onnx/model.onnx").run([2])["y"] == 6
    assert requests == [("owner/name", "onnx/model.onnx", None), ("owner/name", "onnx/model.data", COMMIT)]


@pytest.mark.parametrize("way", ["its snapshot", "the shared store", "a link", "a linked store"])
def test_a_cached_model_cannot_read_what_is_not_its_own(hub, tmp_path, way):
    private = publish(hub, "models--me--private", factor=7).with_name("model.data")
    (token := tmp_path / "token").write_bytes(b"1234")
    path = publish(hub, stores=())
    (path.parent / "link").symlink_to(token)
    (hub / "models--owner--name/blobs").symlink_to(tmp_path)
    (path.parent / "blob").symlink_to("../../../blobs/token")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {
        "its snapshot": os.path.relpath(private, path.parent),
        "the shared store": os.path.relpath(private.resolve(), path.parent),
        "a link": "link",
        "a linked store": "blob",
    }[way]
    path.write_bytes(model.SerializeToString())
    move(path, private.resolve().with_name("0" * 64))
    with pytest.raises(ulna.ModelError, match="outside its own folder"):
        ulna.read(path)


def test_a_command_takes_an_address(hub, command, tmp_path):
    publish(hub)
    np.save(x := tmp_path / "x.npy", np.float32([2]))
    assert command("run", "hf://owner/name/onnx/model.onnx", x).out.split()[-1] == "6"


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/name", "names no file"),
        ("hf://datasets/owner/name", "names no file"),
        ("hf://owner", "no address on the Hub"),
        ("hf://buckets/owner/name/model.onnx", "download the model"),
        ("hf://owner/name/no.onnx", "cannot fetch hf://owner/name/no.onnx"),
    ],
)
def test_a_wrong_address_is_a_model_error(hub, address, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(address)


def test_without_the_library_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ulna.ModelError, match="pip install --upgrade huggingface_hub"):
        ulna.load("hf://owner/name/model.onnx")
