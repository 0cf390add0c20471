"""Text from a model never reaches generated code, a header or the name of a file."""

import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper

import ulna
from tests.conftest import require_device
from tests.importers.tflite import subgraphs
from tests.importers.tflite.builder import constant, fed
from ulna.backends.cpu import compiler
from ulna.backends.opencl.device import Device

MARK = "zebra"
HOSTILE = f'../{MARK}"; }} */ \\\n#error {MARK} %s {{0}} \x1b[2J'


def tflite(text):
    """Has a variable, a convolution, and a gather whose fault is reported by the layer's name."""
    model = subgraphs.built(subgraphs.streaming_window)
    main = model.main
    product = main.add("FULLY_CONNECTED", [main.table.outputs[0], constant(3, 5), None])
    main.gives(main.add("GATHER", [product, fed([1])]))
    model.table.description = text
    model.table.signatureDefs.append(schema.SignatureDefT([], [], text, 0))
    for subgraph in model.table.subgraphs:
        subgraph.name = text
        for number, tensor in enumerate(subgraph.tensors):
            tensor.name = f"{text}{number}"
        for operator in subgraph.operators:
            if isinstance(operator.builtinOptions, schema.VarHandleOptionsT):
                operator.builtinOptions.sharedName += text
    return bytes(model)


def onnx(text):
    x, indices, weights, product, y = (f"{text}{number}" for number in range(5))
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", [x, weights], [product], text, text),
            helper.make_node("Gather", [product, indices], [y], text),
        ],
        text,
        [
            helper.make_tensor_value_info(x, TensorProto.FLOAT, [4, 2]),
            helper.make_tensor_value_info(indices, TensorProto.INT64, [1]),
        ],
        [helper.make_tensor_value_info(y, TensorProto.FLOAT, [text, 3])],
        [helper.make_tensor(weights, TensorProto.FLOAT, [2, 3], range(6))],
    )
    return helper.make_model(graph, producer_name=text, doc_string=text).SerializeToString()


def saved(text, folder):
    with ulna.load(tflite(text), backends=["reference"]) as network:
        network.save(folder / "model.ulna")
    return (folder / "model.ulna").read_bytes()


@pytest.fixture(params=["tflite", "onnx", "ulna"])
def model(request, tmp_path):
    """Makes the model with some text in every place that can hold it."""
    return {"tflite": tflite, "onnx": onnx, "ulna": lambda text: saved(text, tmp_path)}[request.param]


def generated(data, backend, monkeypatch):
    """All the source that the backend's compiler is given for the model."""
    require_device(backend)
    owner, name, position = {"cpu": (compiler, "machine_code", 0), "opencl": (Device, "build", 1)}[backend]
    sources, compile = [], getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *given: sources.append(given[position]) or compile(*given))
        ulna.load(data, backends=[backend], cache=False).close()
    return sources


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_code_is_the_same_whatever_the_text(model, backend, monkeypatch):
    plain = generated(model("a"), backend, monkeypatch)
    assert plain
    assert generated(model(HOSTILE), backend, monkeypatch) == plain


def test_an_export_holds_text_only_as_strings_in_its_header(model, tmp_path, command):
    exported = []
    for text in ("a", HOSTILE):
        (tmp_path / "model").write_bytes(model(text))
        command("export", tmp_path / "model", "--target", "aarch64", "--output", tmp_path / "out")
        header = (tmp_path / "out" / "net.h").read_text()
        exported.append(
            (re.sub(r'(?m)"([^"\\\n]|\\.)*"$', "", header), (tmp_path / "out" / "net.o").read_bytes())
        )
    assert MARK in header
    assert exported[0] == exported[1]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["net.h", "net.o"]


def test_a_debug_label_cannot_drive_the_terminal(capsys):
    graph = ulna.Graph()
    graph.output(graph.add(ulna.layers.Debug(HOSTILE), graph.input("x", ())))
    with ulna.load(graph, backends=["reference"]) as network:
        network.run(np.float32(1))
    assert capsys.readouterr().err.startswith(ascii(HOSTILE))


def test_files_are_named_by_digests(model, tmp_path, monkeypatch):
    data, home = model(HOSTILE), tmp_path / "home"
    (home / "work").mkdir(parents=True)
    monkeypatch.chdir(home / "work")
    monkeypatch.setenv("ULNA_CACHE_DIR", str(home / "cache"))
    for _ in ("cold", "warm"):
        with ulna.load(data, backends=["cpu"]) as network:
            results = network.run({x.name: np.ones(x.shape, x.dtype) for x in network.inputs})
        assert all(name.startswith(HOSTILE) for name in results)
    written = [path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()]
    assert written
    assert all(re.fullmatch(r"cache/[0-9a-f]{64}\.\w+", name) for name in written)
