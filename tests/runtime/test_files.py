"""A network is its files as they were when it loaded."""

import copy
import gc
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import uniform, write_onnx
from ulna.core import files, snapshot
from ulna.runtime.source import opened
from ulna.runtime.tracing import Trace

WIDTH = 160
"""Enough for the weights to be kept in a file, and not in memory."""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def export(folder, weight, kind="external", rows="N", width=WIDTH):
    """Writes a product whose weights all have one value, into the files that are there already."""
    (draft := folder / "draft").mkdir()
    text = f"(float[{rows}, {width}] x) => (float[{rows}, {width}] y) {{ y = MatMul(x, w) }}"
    saving = {"save_as_external_data": True, "location": "weights"} if kind == "external" else {}
    weights = {"w": np.full((width, width), weight, np.float32)}
    path = write_onnx(draft / "model.onnx", text, weights, **saving)
    if kind == "saved":
        ulna.load(path, backends="reference").save(path := draft / "model.ulna")
    for file in draft.iterdir():
        shutil.copyfile(file, folder / file.name)
    shutil.rmtree(draft)
    return folder / path.name


def weight_of(network, rows=1):
    width = network.inputs[0].shape[1]
    (value,) = np.unique(network.run(np.ones((rows, width), np.float32))["y"])
    return value / width


def empty(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        path.write_bytes(b"")


@pytest.mark.parametrize("kind", ["inline", "external", "saved"])
def test_later_shapes_keep_the_weights(tmp_path, backend, kind):
    path = export(tmp_path, 1, kind)
    for network in [ulna.load(path, backends=[backend]) for _ in ("cold", "warm")]:
        export(tmp_path, 2, kind)
        assert [weight_of(network, 1), weight_of(network, 2)] == [1, 1]
        assert weight_of(ulna.load(path, backends=[backend])) == 2
        empty(tmp_path)
        assert [weight_of(network, 1), weight_of(network.clone(), 3)] == [1, 1]


@pytest.mark.parametrize("kind", ["inline", "external", "saved"])
@pytest.mark.parametrize("rows", [1, "N"])
def test_copies_profiles_and_saves_outlive_the_files(tmp_path, empty_cache, kind, rows):
    path = export(tmp_path, 1, kind, rows)
    networks = [ulna.load(path, backends="cpu") for _ in ("cold", "warm")]
    for network in networks:
        empty(tmp_path)
        network.save(tmp_path / "again.ulna")
        network.profile(np.ones((1, WIDTH), np.float32))
        others = (
            pickle.loads(pickle.dumps(network)),
            copy.deepcopy(network),
            ulna.load(tmp_path / "again.ulna"),
        )
        assert list(map(weight_of, [network, *others])) == [1] * 4


@pytest.mark.skipif(os.name != "posix", reason="a snapshot is a file only on POSIX")
@pytest.mark.parametrize("kind", ["inline", "external", "saved"])
@pytest.mark.parametrize("name", ["g", "gg", "ggg", "gggg"])
def test_a_large_table_is_read_where_it_lies(tmp_path, empty_cache, monkeypatch, kind, name):
    """The names put an inline table at each alignment."""
    table, rows = uniform(4096, 100), np.int64([4095, 0, 77])
    text = f"(int64[N] rows) => (float[N, 100] y) {{ [{name}] y = Gather(table, rows) }}"
    saving = {"save_as_external_data": True, "location": "weights"} if kind == "external" else {}
    (folder := tmp_path / "model").mkdir()
    path = write_onnx(folder / "model.onnx", text, {"table": table}, **saving)
    if kind == "saved":
        ulna.load(path, backends="reference").save(path := folder / "model.ulna")
    np.testing.assert_array_equal(ulna.load(path, backends="cpu").run(rows)["y"], table[rows])
    assert sum(entry.stat().st_size for entry in empty_cache.iterdir()) < table.nbytes / 10
    gc.collect()
    with monkeypatch.context() as patch:
        patch.delattr(Trace, "variant")
        warm = ulna.load(path, backends="cpu")
        empty(folder)
        np.testing.assert_array_equal(warm.run(rows)["y"], table[rows])
    warm.save(path := tmp_path / "code.ulna", code=True)
    del warm
    gc.collect()
    monkeypatch.delattr(Trace, "variant")
    stored = ulna.load(path, backends="cpu", trust_code=True)
    np.testing.assert_array_equal(stored.run(rows)["y"], table[rows])


def test_weights_that_only_a_later_run_needs_are_read_at_load(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "own": 1]>
        g (float[N] x) => (float[M] y) { at = NonZero(x)  found = Cast<to=1>(at)  y = own.scale(found) }
        <domain: "own", opset_import: ["": 17]>
        scale (a) => (b) { w = Constant<value=float[1] {0}>()  b = Mul(a, w) }
    """)
    tensor = model.functions[0].node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.float32([5]).tofile(tmp_path / "weights")
    network = ulna.load(path, backends="reference")
    empty(tmp_path)
    assert network.run(np.float32([0, 1, 1]))["y"].tolist() == [[5, 10]]


def test_the_cache_is_keyed_on_the_weights_that_were_read(tmp_path, empty_cache, monkeypatch):
    path, variant = export(tmp_path, 1), Trace.variant
    with monkeypatch.context() as patch:
        patch.setattr(Trace, "variant", lambda *given: export(tmp_path, 2) and variant(*given))
        assert weight_of(ulna.load(path, backends="cpu")) == 1
    assert weight_of(ulna.load(path, backends="cpu")) == 2


def test_a_model_is_never_paired_with_its_successors_weights(tmp_path):
    source, _ = opened(export(tmp_path, 1), {})
    export(tmp_path, 2, rows=7)
    with pytest.raises(ulna.ModelError, match=r"model.onnx changed while .* was loading"):
        source.graph({})


def test_a_file_that_is_written_to_as_it_is_read_is_refused(tmp_path, monkeypatch):
    def interrupted(stream, size):
        path.write_bytes(path.read_bytes()[:-9])
        return snapshot.Snapshot(stream, size)

    path = export(tmp_path, 1, "inline")
    monkeypatch.setattr(files, "Snapshot", interrupted)
    with pytest.raises(ulna.ModelError, match="changed while it was being read"):
        ulna.load(path)


def test_a_source_knows_all_its_files_before_it_is_imported(tmp_path):
    first, same = (opened(export(tmp_path, 1), {})[0] for _ in range(2))
    assert first.paths == [tmp_path / "model.onnx", tmp_path / "weights"]
    assert first.digest == same.digest != opened(export(tmp_path, 2), {})[0].digest


def test_each_file_is_opened_once(tmp_path, empty_cache, monkeypatch):
    path, names, open_path = export(tmp_path, 1), [], Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda self, mode="r", **named: names.append(self.name) or open_path(self, mode, **named),
    )
    for _ in "cold", "warm":
        network = ulna.load(path, backends="cpu")
        assert [weight_of(network, 1), weight_of(network, 2)] == [1, 1]
    assert [name for name in names if name in ("model.onnx", "weights")] == ["model.onnx", "weights"] * 2


def test_with_no_temporary_folder_the_copy_is_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_temporary_folders", lambda: [str(tmp_path / "absent")])
    network = ulna.load(export(tmp_path, 3), backends="reference")
    empty(tmp_path)
    assert weight_of(network, 2) == 3


@pytest.mark.parametrize("size", [0, 1, 1 << 16, (1 << 16) + 1, 1 << 19, (5 << 20) + 3])
def test_a_snapshot_has_every_byte_and_leaves_no_file(tmp_path, monkeypatch, size):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    contents = bytearray(np.random.default_rng(0).bytes(size))
    contents[size // 4 : size // 2] = bytes(size // 2 - size // 4)
    taken = snapshot.Snapshot.of(bytes(contents))
    taken.release()
    assert taken.data == contents and taken.data.readonly and not list(tmp_path.iterdir())
    for at in {0, size // 3, size - 1} if size else ():
        changed = contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]
        assert snapshot.Snapshot.of(bytes(changed)).digest != taken.digest


@on_linux
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_no_file_stays_open(tmp_path, empty_cache, backend):
    steps = " ".join(f"t{at + 1} = Add(t{at}, w{at})" for at in range(8))
    weights = {f"w{at}": np.full(1 << 17, at, np.float32) for at in range(8)}
    text = f"(float[{1 << 17}] t0) => (float[{1 << 17}] t8) {{ {steps} }}"
    path = write_onnx(
        tmp_path / "m.onnx", text, weights, save_as_external_data=True, all_tensors_to_one_file=False
    )
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in "cold", "warm":
        with ulna.load(path, backends=backend) as network:
            assert len(os.listdir("/proc/self/fd")) == before
            assert (network.run(np.zeros(1 << 17, np.float32))["t8"] == 28).all()


@on_linux
def test_weights_are_in_memory_once_and_clones_and_forks_share_them(tmp_path, empty_cache):
    program = """
        import os, re, sys, numpy, ulna

        def megabytes(*fields):
            status = open("/proc/self/smaps_rollup").read()
            return sum(int(re.search(rf"{field}: +(\\d+)", status)[1]) for field in fields) >> 10

        before, x = megabytes("Rss"), numpy.ones((1, 2560), "float32")
        network = ulna.load(sys.argv[1], backends="cpu", threads=1)
        twin = network.clone()
        assert network.run(x)["y"][0, 0] == twin.run(x)["y"][0, 0]
        print(megabytes("Rss") - before, flush=True)
        if not os.fork():
            network.run(x)
            print(megabytes("Private_Dirty"), flush=True)
            os._exit(0)
        os.wait()
    """
    path = export(tmp_path, uniform(2560, 2560), width=2560)
    with ulna.load(path, backends="cpu", threads=1) as network:
        network.prepare(shapes={"x": (1, 2560)})
    loaded, forked = map(int, finish(start_python(program, path)).split())
    assert 25 <= loaded < 38 and forked < 12
