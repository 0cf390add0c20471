import hashlib
import json
import mmap
import pickle
import platform
import struct
import warnings
from dataclasses import dataclass
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests import models
from tests.conftest import SHARED, finish, require_device, start_python
from tests.layers.batch import Batch
from tests.layers.cases import CASES
from tests.runtime.saved.specimens import FOLDER, control_flow
from ulna import layers
from ulna.backends.cpu import compiler
from ulna.core.files import ModelFile
from ulna.native import system
from ulna.runtime.saved.container import VERSION
from ulna.runtime.saved.model import SavedModel
from ulna.store import tuning_files
from ulna.tools.files.inputs import Preprocessing, feed_or_made_up

X = models.uniform(1, 8, 8, 4)


def saved(model, path, code=False, **options):
    with ulna.load(model, **{"backends": "reference"} | options) as network:
        network.save(path, code)
    return path


def answers(model, *feeds, **options):
    with ulna.load(model, **{"backends": "reference"} | options) as network:
        results = [network.run(feed) for feed in feeds]
    return [[(name, x.dtype, x.shape, x.tobytes()) for name, x in result.items()] for result in results]


@pytest.fixture
def small(tmp_path):
    return saved(models.convolutions(8, 4, 2), tmp_path / "small.ulna")


def rewritten(path, change):
    """With its header and graph changed, and a checksum that is right."""
    data = path.read_bytes()
    header = json.loads(data[-struct.unpack_from("<Q", data, 24)[0] :])
    start, size = header["graph"]
    change(header, graph := json.loads(data[start : start + size]))
    text = json.dumps(graph).encode()
    tail = json.dumps(header | {"graph": [len(data), len(text)]}).encode()
    body = data[64:] + text + tail
    fields = data[:16] + struct.pack("<QQ", 64 + len(body), len(tail))
    return fields + hashlib.sha256(fields + body).digest() + body


@pytest.mark.parametrize(
    "name", sorted(x.name for x in SHARED.glob("models/*") if x.suffix in (".tflite", ".onnx")) or [None]
)
def test_a_shared_model_gives_the_same_bytes(shared, tmp_path, name):
    original, copy = shared / "models" / name, tmp_path / "copy.ulna"
    with ulna.load(original, backends="reference") as network:
        network.save(copy)
        feed = feed_or_made_up(None, network, Preprocessing(), print)
        if "silero" in name:
            feed |= {"input": models.uniform(1, 576), "state": models.uniform(2, 1, 128)}
        described, wanted = repr(network), network.run(feed)
    with ulna.load(copy, backends="reference") as network:
        assert repr(network) == described
        assert [(k, x.tobytes()) for k, x in network.run(feed).items()] == [
            (k, x.tobytes()) for k, x in wanted.items()
        ]
    assert copy.stat().st_size < 1.25 * original.stat().st_size


def test_every_layer_case_gives_the_same_bytes(tmp_path):
    batch = Batch.of(CASES)
    assert answers(saved(batch.graph, tmp_path / "cases.ulna"), batch.feed) == answers(
        batch.graph, batch.feed
    )


def test_control_flow_and_a_cleared_state(tmp_path):
    feed = control_flow(graph := ulna.Graph())
    with ulna.load(graph, backends="reference") as network:
        network.run(feed)
        network.save(tmp_path / "m.ulna")
    with ulna.load(tmp_path / "m.ulna") as network:
        assert [network.run(feed)["y"] for _ in range(2)] == [192, -192]


@pytest.mark.parametrize(
    "constant",
    [
        np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(2, 0, 1),
        np.arange(100)[::-3],
        np.broadcast_to(np.float32([[1], [np.nan]]), (2, 100_000)),
        np.arange(200, dtype=np.float32).reshape(10, 20).T,
        np.array(-0.0, np.float16),
        np.zeros((0, 3), np.int8),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array([["one", "två"]], object),
    ],
    ids=["transposed", "backward", "broadcast", "halved", "scalar", "empty", "bfloat16", "text"],
)
def test_a_constant_of_any_kind(tmp_path, constant):
    graph = models.doubling(1)
    graph.output(graph.constant(constant), "constant")
    found = ulna.read(path := saved(graph, tmp_path / "m.ulna")).outputs["constant"].constant
    assert (found.dtype, found.shape) == (constant.dtype, constant.shape)
    assert (
        found.tolist() == constant.tolist()
        if constant.dtype == object
        else found.tobytes() == constant.tobytes()
    )
    assert path.stat().st_size < 1500


def test_weights_that_were_not_aligned_give_the_same_bytes(tmp_path):
    graph, weights = ulna.Graph(), np.frombuffer(b"?" + models.uniform(48, 8).tobytes(), np.float32, offset=1)
    graph.output(graph.add(layers.FullyConnected(), graph.input("x", (1, 8)), weights.reshape(48, 8)))
    assert answers(saved(graph, tmp_path / "m.ulna"), x := models.uniform(1, 8)) == answers(graph, x)


def test_weights_are_mapped_and_aligned(tmp_path):
    path = saved(models.convolutions(8, 64, 1), tmp_path / "m.ulna")
    weights = owner = ulna.read(path).nodes[0].inputs[1].constant
    while not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    assert weights.ctypes.data % 64 == 0 and not weights.flags.writeable


def test_open_shapes_and_data_dependent_ones_outlive_the_original(tmp_path):
    text = "(float[N, 4] x) => (int64[2, M] y) { product = MatMul(x, w)  z = Relu(product)  y = NonZero(z) }"
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    original = models.write_onnx(tmp_path / "m.onnx", text, {"w": models.uniform(4, 3)}, **saving)
    feeds = [models.uniform(rows, 4, seed=rows) for rows in (1, 7)]
    wanted, path = answers(original, *feeds), saved(original, tmp_path / "m.ulna")
    original.unlink(), (tmp_path / "weights").unlink()
    assert answers(path, *feeds) == answers(path.read_bytes(), *feeds) == wanted
    assert answers(saved(ulna.read(path), tmp_path / "again.ulna"), *feeds) == wanted


def test_the_file_remembers_shapes_and_options_until_others_are_given(tmp_path):
    graph, half = (
        models.convolutions(4, 4, 2, open_axes=(1, 2)),
        {"precision": "float16", "keep_float32": ["relu0"]},
    )
    path = saved(graph, tmp_path / "m.ulna", shapes={"x": X.shape}, **half)
    assert (
        answers(path, X)
        == answers(graph, X, **half)
        != answers(graph, X)
        == answers(path, X, precision="float32")
    )
    with pytest.raises(ulna.InputError, match=r"takes float32 \[1, 8, 8, 4\]"):
        answers(path, X[:, :4])
    assert answers(path, X[:, :4], shapes={"x": (1, 4, 8, 4)}) == answers(graph, X[:, :4], **half)


def test_tuning_travels_with_the_file(tmp_path, monkeypatch, empty_cache):
    """The search's results are the cache's, beside a record for another model."""
    require_device("opencl")
    elsewhere = {tuning_files.Key("Mali", "1", "other"): tuning_files.Record({"rows": 1}, "rapid", 1, 2)}
    tuning_files.save(ulna.Tuning(), elsewhere)
    rapid, graph = ulna.Tuning("rapid"), models.doubling(64)
    path = saved(graph, tmp_path / "m.ulna", backends="opencl", tuning=rapid)
    named = saved(graph, tmp_path / "named.ulna", tuning=ulna.Tuning(file=rapid.path, mode="use"))
    rapid.path.unlink()
    monkeypatch.setattr("ulna.backends.opencl.tuner.Tuner._search", lambda *_: pytest.fail("it searched"))
    again = saved(path, tmp_path / "again.ulna", backends="opencl", tuning=(later := ulna.Tuning("rapid")))
    assert later.used == rapid.searched == SavedModel(ModelFile(again)).records != {}
    assert SavedModel(ModelFile(named)).records == rapid.searched | elsewhere


def test_a_network_from_a_file_can_be_pickled(small):
    with ulna.load(small) as network, pickle.loads(pickle.dumps(network)) as twin:
        assert twin.run(X)["y"].tobytes() == network.run(X)["y"].tobytes()


def test_a_graphs_open_axes_keep_their_names(tmp_path):
    graph = ulna.Graph()
    x = graph.input("x", (1, 2), open_axes=[0, 1], axis_names=[None, "length"])
    graph.output(graph.add(models.ADD, x, x), "y", [0, 1], ["batch", "length"])
    network = ulna.load(saved(graph, tmp_path / "m.ulna", backends="reference"), backends="reference")
    assert [x.axis_names for x in network.inputs + network.outputs] == [(None, "length"), ("batch", "length")]


def test_machine_code_is_used_only_when_trusted(tmp_path, command):
    path = tmp_path / "digits.ulna"
    assert json.loads(
        command("compile", models.DIGITS, "--output", path, "--code", "--backends", "cpu", "--json").out
    )["code"]
    program = """
        import sys, numpy, ulna
        network = ulna.load(sys.argv[1], backends="cpu", cache=False, trust_code=sys.argv[2] == "True")
        (y,) = network.run(numpy.ones(network.inputs[0].shape, "float32")).values()
        print("llvmlite" in sys.modules, "onnx" in sys.modules, y.tobytes().hex())
    """
    trusted, wary = (finish(start_python(program, path, trust)).split() for trust in (True, False))
    assert trusted[:2] == ["False", "False"] and wary[:2] == ["True", "False"] and trusted[2] == wary[2]


@pytest.mark.parametrize(
    "options", [{"threads": 3}, {"fast_math": False}, {}], ids=["threads", "fast_math", "processor"]
)
def test_code_for_other_circumstances_is_compiled_again(tmp_path, monkeypatch, request, options):
    graph = models.convolutions(8, 4, 1)
    path = saved(graph, tmp_path / "m.ulna", code=True, backends="cpu", threads=1)
    if not options:
        monkeypatch.setattr(system, "processor", lambda: "another")
    options = {"backends": "cpu", "threads": 1} | options
    with pytest.warns(UserWarning, match=f"not used.*different.*{request.node.callspec.id}"):
        assert answers(path, X, trust_code=True, **options) == answers(graph, X, **options)
    with warnings.catch_warnings(action="error"):
        answers(path, X, **options)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")
def test_code_for_a_named_processor_serves_any_number_of_threads(tmp_path, command):
    graph, path = models.convolutions(8, 4, 1), tmp_path / "named.ulna"
    command("compile", saved(graph, tmp_path / "m.ulna"), "--output", path, "--code", "--cpu", "x86-64-v2")
    with mock.patch.object(compiler, "compile_part"), warnings.catch_warnings(action="error"):
        found = [ulna.load(path, backends="cpu", trust_code=True, threads=n).run(X)["y"] for n in (1, 2, 9)]
    np.testing.assert_allclose(found, [ulna.load(graph, backends="reference").run(X)["y"]] * 3, 1e-4, 1e-5)


def test_code_for_another_architecture_is_compiled_again(tmp_path):
    graph, other = models.convolutions(8, 4, 1), "cortex-a53" if platform.machine() == "x86_64" else "znver3"
    ulna.load(graph, backends="reference").save(tmp_path / "m.ulna", code=True, cpu=other)
    with pytest.warns(UserWarning, match="not used.*different system"):
        assert answers(tmp_path / "m.ulna", X, trust_code=True, backends="cpu") == answers(
            graph, X, backends="cpu"
        )


@pytest.mark.parametrize(
    ("code", "cpu", "message"),
    [
        (False, "cortex-a53", "ask for the code too"),
        (True, "x86-64", "SSE4.1"),
        (True, "cortex-a7", "32-bit"),
    ],
)
def test_a_processor_that_can_have_no_stored_code_is_refused(tmp_path, code, cpu, message):
    with pytest.raises(ulna.InputError, match=message):
        ulna.load(models.doubling(2), backends="reference").save(tmp_path / "m.ulna", code, cpu=cpu)
    assert not list(tmp_path.iterdir())


def test_code_from_another_release_is_left_alone():
    with pytest.warns(UserWarning, match="different"), np.load(FOLDER / "1-open.npz") as arrays:
        network = ulna.load(FOLDER / "1-open.ulna", backends="cpu", trust_code=True, threads=5)
        np.testing.assert_allclose(network.run(arrays["x"])["y"], arrays["y"], 2e-3)


def test_any_changed_byte_or_length_is_refused(small):
    data = small.read_bytes()
    for at in [*range(80), *range(80, len(data), 37), len(data) - 1]:
        with pytest.raises(ulna.ModelError, match=r"damaged|cut short|version" if at >= 8 else "is not a"):
            ulna.read(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    for contents, reason in [
        (data[:20], "cut short"),
        (data[:-1], f"cut short: it has {len(data) - 1:,} bytes, not {len(data):,}"),
        (data + b"\0", "damaged"),
        (data[:200] + b"?" + data[201:], "do not match its checksum"),
        (data[:8] + bytes([VERSION + 1]) + data[9:], f"version {VERSION + 1} .* Upgrade Ulna"),
    ]:
        small.write_bytes(contents)
        with pytest.raises(ulna.ModelError, match=f"small.ulna .*{reason}"):
            ulna.load(small)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda h, g: g["nodes"][0].update(layer="Teleport"), "'Teleport'.*later release"),
        (lambda h, g: g["nodes"][0].update(layer="stack_gates"), "'stack_gates'.*later release"),
        (lambda h, g: g["nodes"][0]["parameters"].update(warp=9), "'warp'.*later release"),
        (lambda h, g: h["options"].update(trust_code=True), "later release.*'trust_code'"),
        (lambda h, g: g["nodes"][0]["parameters"].update(stride=2), "does not give the tensors"),
        (lambda h, g: g["nodes"][0]["parameters"].update(groups=1.5), "Convolution.groups cannot be 1.5"),
        (lambda h, g: g["nodes"].reverse(), "damaged"),
        (lambda h, g: g["tensors"][1]["constant"].update(offset=10**6), "outside the file"),
        (lambda h, g: g["tensors"][1]["constant"].update(strides=[2**62] * 4), "outside the file"),
        (lambda h, g: g["tensors"][1].update(dtype="object"), "damaged"),
        (lambda h, g: g["tensors"][0].update(shape=[10**6] * 4), "past the limit"),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_contents(small, change, reason):
    with pytest.raises(ulna.ModelError, match=reason):
        ulna.load(rewritten(small, change))


def test_a_refused_save_leaves_the_old_file_and_no_other(small):
    @dataclass(frozen=True)
    class Mine(layers.Unary):
        pass

    graph, before = ulna.Graph(), small.read_bytes()
    graph.output(graph.add(Mine("abs"), graph.input("x", (2,))))
    with pytest.raises(ulna.UnsupportedError, match="Mine is not one of"):
        saved(graph, small)
    with pytest.raises(ulna.UnsupportedError, match="cpu alone"):
        saved(models.with_determinant(), small, code=True, backends="cpu,reference")
    with pytest.raises(ulna.InputError, match="also an input"):
        saved(small, small)
    with pytest.raises(ulna.InputError, match="cannot write"):
        saved(small, small.parent / "missing/m.ulna")
    assert small.read_bytes() == before and list(small.parent.iterdir()) == [small]


def test_another_formats_suffix_gets_a_warning(small):
    with pytest.warns(UserWarning, match="no reader of .onnx"):
        saved(small, small.with_suffix(".onnx"))


def test_compile_spares_a_models_external_data(tmp_path, command):
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    path = models.write_onnx(
        tmp_path / "m.onnx",
        "(float[4] x) => (float[4] y) { y = Add(x, w) }",
        {"w": models.uniform(4)},
        **saving,
    )
    for _ in ("cold", "warm"):
        assert "also an input" in command("compile", path, "--output", tmp_path / "weights", status=1).err
