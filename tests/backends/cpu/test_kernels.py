"""The tuned kernels, on every instruction set that this machine can run and at several thread counts."""

from functools import cache

import pytest

import ulna
from tests.backends.cpu.kernel_cases import CASES, CHAINS, WINOGRAD
from tests.layers.batch import Batch
from ulna.backends.cpu import isa
from ulna.backends.cpu.isa.avx2 import AVX2
from ulna.backends.cpu.kernels.panels import integer_dot
from ulna.backends.cpu.kernels.winograd import best_tiling
from ulna.kernels.weights import centered_weights

NAMES = [own.name for own in isa.available()]


@cache
def batch():
    return Batch.of(CASES)


@cache
def outputs(name, threads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULNA_ISA", name)
        with ulna.load(batch().graph, backends=["cpu"], threads=threads) as network:
            return network.run(batch().feed)


@cache
def faults(name):
    return batch().faults(outputs(name, 1))


def lowered(case, **options):
    (workload,) = ulna.optimize(Batch.of([case]).graph, backends=["cpu"], **options).parts[0].workloads
    return workload


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_case(name, case):
    assert not faults(name)[case]


def test_the_number_of_threads_changes_no_bit():
    for name, output in outputs(NAMES[0], 5).items():
        assert output.tobytes() == outputs(NAMES[0], 1)[name].tobytes(), name


@pytest.mark.parametrize("case", WINOGRAD, ids=str)
def test_winograd_takes_its_cases_and_needs_fast_math_only_for_floats(case):
    node = lowered(case).node
    assert best_tiling(node, AVX2, fast_math=True)
    assert bool(best_tiling(node, AVX2, fast_math=False)) == ("int" in case.type)


@pytest.mark.parametrize("case", CHAINS, ids=str)
def test_small_weights_are_multiplied_as_bytes_without_vnni(case):
    weights = centered_weights(lowered(case).node)
    assert integer_dot(AVX2, weights.reshape(len(weights), 1, -1), rows=35)[0].saturating


def test_an_instruction_set_that_the_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("ULNA_ISA", "vax")
    with pytest.raises(ulna.DeviceError, match=f"'vax'.*{NAMES[0]}"):
        ulna.load(batch().graph, backends=["cpu"])
