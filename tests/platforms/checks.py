"""What every other platform must do. `arm` and `windows` take these tests, and give them a `python`."""

import json
import os

import numpy as np
import pytest

import ulna
from tests import models
from tests.layers.batch import difference
from ulna import layers

LAYER_STEP = 97 if os.environ.get("SHORT") else 7
"""Of the layer cases, one in so many is run. It is prime, so the slice has every type."""


def quantized(open_axes=(), seed=0):
    """A block of MobileNet's, large enough to be shared among threads. Its bytes are the same everywhere."""
    graph, rng, scale = ulna.Graph(), np.random.default_rng(seed), ulna.Quantization(0.05, -3)
    x = graph.input("x", (1, 24, 24, 16), np.int8, scale, open_axes=open_axes)
    for shape, groups in ((48, 1, 1, 16), 1), ((48, 3, 3, 1), 48), ((16, 1, 1, 48), 1):
        weights = graph.constant(rng.integers(-127, 128, shape, np.int8), ulna.Quantization(0.002))
        x = graph.add(layers.Convolution(padding="same", groups=groups), x, weights, quantization=scale)
    graph.output(x, "y")
    return graph


def images(*shapes):
    return [np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in shapes]


@pytest.fixture
def elsewhere(tmp_path, empty_cache):
    """Runs a file on another Python. If that gives answers, they must be those of `reference` here."""

    def run(python, model, inputs, **options):
        np.savez(tmp_path / "inputs.npz", *inputs)
        report = python("run", model, tmp_path / "inputs.npz", tmp_path / "outputs.npz", json.dumps(options))
        if "error" not in report:
            with (
                ulna.load(model, backends=["reference"]) as network,
                np.load(tmp_path / "outputs.npz") as found,
            ):
                for x, y in zip(inputs, found.values(), strict=True):
                    assert not difference(y, *network.run(x).values())
        return report

    return run


def check_layers(python, first, instruction_set=None):
    report = python("layers", first, LAYER_STEP)
    assert report["cases"] > 10 and not report["faults"]
    assert instruction_set in (None, report["instruction_set"])


def test_a_file_saved_here_runs_there_at_open_sizes_on_two_threads(python, elsewhere, tmp_path):
    ulna.load(quantized(open_axes=(1, 2)), backends=["reference"]).save(tmp_path / "open.ulna")
    inputs = images((1, 24, 24, 16), (1, 3, 1, 16), (1, 37, 50, 16))
    assert elsewhere(python, tmp_path / "open.ulna", inputs, threads=2) == {"compiled": True, "warnings": []}


def test_a_loaded_file_can_be_replaced(python, tmp_path, empty_cache):
    paths = [tmp_path / f"{seed}.ulna" for seed in range(2)]
    for seed, path in enumerate(paths):
        ulna.load(quantized(seed=seed), backends=["reference"]).save(path)
    np.savez(tmp_path / "inputs.npz", *images((1, 24, 24, 16)))
    assert python("replace", *paths, tmp_path / "inputs.npz") == {"replaced": True, "kept": True}


def cold_and_warm(python, elsewhere):
    """Whether each of two starts loaded LLVM."""
    (info,) = ulna.load(models.DIGITS, backends=["reference"]).inputs
    return [elsewhere(python, models.DIGITS, [models.uniform(*info.shape)])["compiled"] for _ in range(2)]
