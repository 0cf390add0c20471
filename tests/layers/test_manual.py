"""The pages on layers are true of the product."""

import re

import numpy as np

import ulna
from tests.conftest import ROOT
from tests.importers.tflite.builder import Model, out, x
from tests.layers import matrix
from tests.layers.batch import faults
from ulna.importers import tflite
from ulna.rewrites.lowering.tables import lowerings


def run_examples(page):
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_support_matrix_is_current():
    assert matrix.PAGE.read_text() == matrix.page(), "run: python -m tests.layers.matrix"


def test_the_worked_example_adds_a_layer(monkeypatch):
    names = run_examples("adding-a-layer.md")
    monkeypatch.setitem(tflite.OPERATORS, "Difference", names["OPERATORS"]["Difference"])
    try:
        assert not any(faults(names["CASES"], "cpu").values())
        model = Model()
        model.main.gives(model.main.add("Difference", [x(2, 3)], [out()], axis=1))
        [y] = ulna.load(bytes(model), backends=["cpu"]).run(np.float32([[1, 4, 9], [0, 0, 1]])).values()
        assert y.tolist() == [[3, 5], [0, 1]]
    finally:
        del lowerings[names["Difference"]]
