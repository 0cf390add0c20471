"""`.armnn` files, through `ulna.load`."""

import random
from dataclasses import replace

import numpy as np
import pytest

import ulna
import ulna.armnn as ann
from tests.armnn import writer
from tests.armnn.cases import CASES
from tests.armnn.later import LATER
from tests.armnn.networks import build
from tests.models import uniform
from ulna.importers.armnn import file
from ulna.importers.armnn.schema import SCHEMA


def described(name):
    return writer.describe(build(ann, name, CASES[name]).network)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_mock_model_gives_arms_answer(shared, backend):
    x, wanted = (np.load(shared / f"armnn/mock_{side}.npy") for side in ("input", "output"))
    with ulna.load(shared / "armnn/mock_model.armnn", backends=backend) as network:
        assert network.run(x.reshape(1, 28, 28, 1))["dense/Softmax"].tolist() == wanted.tolist()


def test_the_identifier_is_optional():
    data = writer.write(described("Floor"))
    marked = (int.from_bytes(data[:4], "little") + 32).to_bytes(4, "little") + b"ARMN" + bytes(28) + data[4:]
    assert list(ulna.read(marked).outputs) == list(ulna.read(data).outputs) == ["out0"]


@pytest.mark.parametrize(
    ("name", "shapes", "outputs"),
    [
        ("Transposed NHWC", {"in0": (2, 3, 4, 3)}, [(2, 4, 6, 4)]),
        ("Concat", {"in0": (5, 2, 3), "in1": (5, 1, 3)}, [(5, 3, 3)]),
        ("FullyConnected", {"in0": (7, 2, 3, 2)}, [(7, 5)]),
    ],
)
def test_inputs_can_be_resized(name, shapes, outputs):
    assert [x.shape for x in ulna.read(writer.write(described(name)), shapes).outputs.values()] == outputs


def test_resizing_never_makes_a_splitter_drop_values():
    with pytest.raises(ulna.ModelError, match=r"'Splitter' .* do not cover"):
        ulna.read(writer.write(described("Splitter")), {"in0": (3, 4)})


def _layer(root, number=0):
    return root["layers"][number]["layer"][1]


@pytest.mark.parametrize("name", ["Transposed NHWC", "Concat", "FullyConnected"])
def test_a_size_that_is_not_specified_is_open(name):
    root = described(name)
    layers = (_layer(root, number) for number in range(len(root["layers"])))
    for layer in (x for x in layers if x["bound"]["binding"] is not None and not x["base"]["inputs"]):
        info = layer["base"]["outputs"][0]["info"]
        info["specified"] = [axis > 0 for axis in range(len(info["sizes"]))]
    network, reference = (ulna.load(writer.write(root), backends=each) for each in ("cpu", "reference"))
    for batch in 2, 33, 0, 5:
        feed = {x.name: uniform(batch, *x.shape[1:]) for x in network.inputs}
        np.testing.assert_allclose(
            network.run(feed)["out0"], reference.run(feed)["out0"], atol=1e-5, strict=True
        )
    assert not any(x.fixed for x in network._main.variants.held())


DAMAGE = {
    "lists the inputs": lambda root: root.update(inputs=[3]),
    "number 0 is empty": lambda root: root["layers"][0].clear(),
    "number 0 is of kind 99": lambda root: root["layers"][0].update(layer=(99, {})),
    r"number 0 \(Convolution2d\) has no slots": lambda root: _layer(root).pop("base"),
    "have one index": lambda root: _layer(root)["base"].update(index=1),
    "NHWC'.* index 7": lambda root: _layer(root)["base"]["inputs"][0].update(connection=7),
    "NHWC'.* no output slot 1": lambda root: _layer(root)["base"]["inputs"][0].update(connection=1 + 2**32),
    "NHWC'.* not connected": lambda root: _layer(root)["base"]["inputs"][0].pop("connection"),
    "NHWC'.* cycle": lambda root: _layer(root)["base"]["inputs"][0].update(connection=0),
    "NHWC'.* not numbered from 0": lambda root: _layer(root)["base"]["outputs"][0].update(index=2),
    "NHWC'.* no TensorInfo": lambda root: _layer(root)["base"]["outputs"][0].pop("info"),
    "NHWC'.* no weights": lambda root: _layer(root).pop("weights"),
    "NHWC'.* biases tensor is float32 .5., but has 16 bytes": lambda root: _layer(root)["biases"][
        "info"
    ].update(sizes=[5]),
    "NHWC'.*data_layout is 9": lambda root: _layer(root)["options"].update(data_layout=9),
    "version 2 of the scheme for weights layout": lambda root: root["versions"].update(weights_layout=2),
    "NHWC'.* overrides the type": lambda root: _layer(root)["base"]["inputs"][0].update(
        overridden=True, info={"sizes": [1], "type": "Signed32"}
    ),
    "NHWC'.* past the limit": lambda root: _layer(root)["options"].update(pad_left=2**31),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    root = described("Convolution NHWC")
    DAMAGE[message](root)
    with pytest.raises(ulna.Error, match=message):
        ulna.read(writer.write(root))


def newer(monkeypatch, table):
    """A file with an open batch axis, from a release whose schema gives that table one more field."""
    root = described("Convolution NHWC")
    _layer(root, 1)["base"]["outputs"][0]["info"]["specified"] = [False, True, True, True]
    newer = replace(SCHEMA, tables={**SCHEMA.tables, table: f"{SCHEMA.tables[table]} novelty:int"})
    write_table = writer._table
    with monkeypatch.context() as patch:
        patch.setattr(writer, "SCHEMA", newer)
        patch.setattr(writer, "_table", lambda to, kind, own: write_table(to, kind, {**own, "novelty": 1}))
        return writer.write(root)


TABLES = (
    "Network Versions AnyLayer Base Bound InputSlot OutputSlot Info Constants bytes InputLayer Convolution2d"
)


@pytest.mark.parametrize("table", TABLES.split())
def test_an_unknown_field_is_refused(monkeypatch, table):
    with pytest.raises(ulna.UnsupportedError, match=rf"\({table}\) sets the field"):
        ulna.read(newer(monkeypatch, table))


def test_a_saved_model_opens_whatever_fields_it_has(monkeypatch, tmp_path):
    with monkeypatch.context() as release:
        release.setattr(file, "SCHEMA", replace(SCHEMA, closed=()))
        ulna.load(newer(monkeypatch, "Convolution2d"), backends="reference").save(tmp_path / "saved.ulna")
    (given,) = (network := ulna.load(tmp_path / "saved.ulna", backends="reference")).inputs
    assert len(network.run(np.ones((3, *given.shape[1:]), np.float32))["out0"]) == 3


def test_the_last_releases_redundant_fields_are_taken():
    root = described("Splitter")
    root["versions"]["constants_as_inputs"] = 1
    _layer(root)["options"].update(has_axis=True, axis=1)
    _layer(root)["base"]["outputs"][0]["info"]["is_constant"] = False
    found, wanted = (ulna.read(writer.write(own)).nodes for own in (root, described("Splitter")))
    assert [node.layer for node in found] == [node.layer for node in wanted]


def test_random_damage_gives_only_ulnas_errors():
    cases = {name: case for name, case in (CASES | LATER).items() if case.kind != "BroadcastTo"}
    rng, refused = random.Random(0), 0
    for name, case in cases.items():
        data = bytearray(writer.write(writer.describe(build(ann, name, case).network)))
        for _ in range(4):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 4, 127, 255])
            try:
                ulna.read(data)
            except ulna.Error:
                refused += 1
    assert refused > len(cases)
