"""Ulna on Windows' Python under Wine: `make test-windows`."""

import pytest

from tests.platforms import pythons
from tests.platforms.checks import *  # noqa: F403
from tests.platforms.checks import check_layers, cold_and_warm


@pytest.fixture(scope="session")
def python():
    return pythons.on_windows()


def test_layer_cases(python):
    check_layers(python, 0)


def test_a_warm_start_has_llvm_load_the_code(python, elsewhere, empty_cache):
    assert cold_and_warm(python, elsewhere) == [True, True] and any(empty_cache.iterdir())
