"""A quick slice of the random graphs. A guard page ends a process, so they run in one of their own."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.guards import guarded


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("backend", "sizes", "count"),
    [("cpu", "fixed", 64), ("cpu", "open", 40), ("opencl", "fixed", 8), ("opencl", "open", 4)],
)
def test_random_graphs_match_their_definitions(backend, sizes, count):
    result = python("-m", "tests.graphs", "--backend", backend, "--sizes", sizes, "--cases", str(count))
    summary = f"{count} random graphs with {sizes} sizes on {backend}: 0 failed\n"
    assert result.stdout.endswith(summary), result.stdout + result.stderr


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(4615, id="an empty batch for a transposed convolution with pixels that no tap reaches"),
        pytest.param(10070, id="a window over an empty axis that is a product of sizes"),
        pytest.param(4232, id="a slice whose open size comes to -1"),
    ],
)
def test_a_rare_graph_matches_its_definitions(seed):
    result = python("-m", "tests.graphs", "--backend", "cpu", "--first", str(seed), "--cases", "1")
    assert result.stdout.endswith(": 0 failed\n"), result.stdout + result.stderr


@pytest.mark.parametrize(("at_end", "offset"), [(True, 128), (False, -1)])
def test_guarded_memory_is_garbage_and_ends_a_process_that_strays(at_end, offset):
    assert (guarded(128, at_end=at_end) == 255).all()
    stray = f"x = guarded(128, at_end={at_end}); ctypes.string_at(x.ctypes.data + {offset}, 1)"
    assert python("-c", f"import ctypes; from tests.guards import guarded; {stray}").returncode < 0
