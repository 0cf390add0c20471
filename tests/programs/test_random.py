"""A quick slice of the random programs. A guard page ends a process, so they run in one of their own."""

import re

import pytest

from tests.graphs.test_random import python


def assert_all_match(count, *arguments):
    result = python("-m", "tests.programs", "--cases", str(count), *arguments)
    assert re.search(r"in [1-9]\d* runs: 0 failed\n$", result.stdout), result.stdout + result.stderr


@pytest.mark.parametrize(("backend", "count"), [("cpu", 20), ("opencl", 2), ("reference", 20)])
def test_random_programs_match_onnx_runtime(backend, count):
    assert_all_match(count, "--backend", backend)


@pytest.mark.parametrize("way", ["as_tflite", "with_fixed_shapes", "from_the_cache", "saved", "exported"])
def test_they_match_however_they_are_run(way):
    assert_all_match(4, "--first", "1", "--way", way)


@pytest.mark.parametrize(
    ("seed", "way"),
    [
        pytest.param(263, "guarded", id="no trips of a loop whose rows only a trip could show the shape of"),
        pytest.param(1283, "guarded", id="a sum along an open axis that is known to be short"),
        pytest.param(42, "exported", id="a variant where one size is 0 and another is small"),
    ],
)
def test_a_rare_program_matches(seed, way):
    assert_all_match(1, "--first", str(seed), "--way", way)
