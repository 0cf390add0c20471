"""A file that one release wrote must open in every later one."""

from dataclasses import MISSING, fields
from pathlib import Path

import numpy as np
import pytest

import ulna
from tests.layers.batch import difference
from tests.runtime.saved.specimens import FOLDER
from ulna.layers.functions import BINARY, UNARY
from ulna.layers.reduction import REDUCTIONS
from ulna.runtime.saved.container import VERSION
from ulna.runtime.saved.graphs import LAYERS

NAMES = {
    name: set(words)
    for line in (Path(__file__).parent / "names.txt").read_text().splitlines()
    if not line.startswith("#")
    for name, *words in [line.split()]
}


def test_each_version_has_specimens():
    assert {path.name.split("-")[0] for path in FOLDER.glob("*.ulna")} == {str(n + 1) for n in range(VERSION)}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ulna")), ids=lambda path: path.stem)
def test_a_specimen_gives_what_it_gave_when_it_was_written(path):
    with np.load(path.with_suffix(".npz")) as arrays, ulna.load(path, backends="reference") as network:
        results = network.run({info.name: arrays[info.name] for info in network.inputs})
        assert results and {
            name: difference(x, arrays[name]) for name, x in results.items()
        } == dict.fromkeys(results, "")


def test_stored_names_are_those_of_the_layers():
    """A name may be added to names.txt. One that changes or goes needs the reader to translate it."""
    now = {name: {x.name for x in fields(layer)} for name, layer in LAYERS.items()}
    now |= {"Unary.function": set(UNARY), "Binary.function": set(BINARY), "Reduce.function": set(REDUCTIONS)}
    assert now == {name: {word.rstrip("?") for word in words} for name, words in NAMES.items()}


def test_a_parameter_that_older_files_may_lack_has_a_default():
    for name, layer in LAYERS.items():
        required = {x.name for x in fields(layer) if x.default is MISSING and x.default_factory is MISSING}
        assert required == {word for word in NAMES[name] if not word.endswith("?")}, name
