"""Ulna on an AArch64 Python under QEMU: `make test-arm`."""

import pytest
from filelock import FileLock

import ulna
from tests.platforms import pythons
from tests.platforms.checks import *  # noqa: F403
from tests.platforms.checks import check_layers, cold_and_warm, images, quantized


@pytest.fixture(scope="session")
def python():
    pythons.BUILD.mkdir(exist_ok=True)
    with FileLock(pythons.BUILD / "aarch64.lock"):
        return pythons.on_aarch64().with_settings(QEMU_CPU="cortex-a76")


@pytest.mark.parametrize(
    ("first", "core", "instruction_set"),
    [(0, "cortex-a53", "neon"), (2, "cortex-a76", "dotprod"), (4, "max", "i8mm")],
)
def test_layer_cases(python, first, core, instruction_set):
    check_layers(python.with_settings(QEMU_CPU=core), first, instruction_set)


def test_a_warm_start_needs_no_llvm(python, elsewhere):
    assert cold_and_warm(python, elsewhere) == [True, False]


def compiled(path, cpu, open_axes=()):
    ulna.load(quantized(open_axes), backends=["reference"]).save(path, code=True, cpu=cpu)
    return path


@pytest.mark.parametrize(
    ("cpu", "core", "threads"), [("cortex-a53", "cortex-a53", 2), ("cortex-a76", "max", 1)]
)
def test_code_compiled_here_runs_with_only_numpy(python, elsewhere, tmp_path, cpu, core, threads):
    board, path = python.with_only_numpy().with_settings(QEMU_CPU=core), tmp_path / "board.ulna"
    inputs = images((1, 24, 24, 16), (1, 5, 2, 16), (1, 40, 33, 16))
    report = elsewhere(board, compiled(path, cpu, (1, 2)), inputs, trust_code=True, threads=threads)
    assert report == {"compiled": False, "warnings": []}


def test_a_core_that_lacks_the_instructions_compiles_again_or_says_why_not(python, elsewhere, tmp_path):
    board, path = python.with_settings(QEMU_CPU="cortex-a53"), compiled(tmp_path / "board.ulna", "cortex-a76")
    full, small = (
        elsewhere(own, path, images((1, 24, 24, 16)), trust_code=True)
        for own in (board, board.with_only_numpy())
    )
    assert full["compiled"] and "with dotprod, which this one lacks" in full["warnings"][0]
    assert small["error"].startswith("DeviceError") and "with dotprod, which this one lacks" in small["error"]


def test_without_a_compiler_or_trust_the_error_says_what_to_do(python, elsewhere, tmp_path):
    path = compiled(tmp_path / "board.ulna", "cortex-a76")
    assert "needs llvmlite" in elsewhere(python.with_only_numpy(), path, images((1, 24, 24, 16)))["error"]
