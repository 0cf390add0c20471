"""The layer cases on a simulated GPU, and the schedules that the tuner may choose. tests/layers has the real device."""

import re
import subprocess
import sys

import pytest

from tests.backends.opencl.sweep import SCHEDULED, at_random, layer_cases
from tests.conftest import ROOT
from tests.layers.batch import faults

SMALL_MALI = "work_group=64,local_bytes=16384,parameter_bytes=1024,buffer_bytes=67108864"
SLOW = "winograd|wide-tiles|attention-(plain|causal|large)|(attention|rows).*32"
"""Cases that only `make opencl` simulates. The real device has them here."""
SHARES = 10
"""The simulator is slow, so it takes two of these here. `make opencl` runs them all."""


@pytest.mark.parametrize("share", range(2))
def test_cases_within_a_small_malis_limits_have_no_race_and_stay_in_bounds(oclgrind, share):
    count = sum(map(len, layer_cases(share, SHARES).values()))
    assert oclgrind("layers", f"--shard={share}/{SHARES}", limits=SMALL_MALI) == count


def test_schedules_with_local_memory(oclgrind):
    assert oclgrind("schedules", f"--match=^(?!{SLOW})") == sum(not re.match(SLOW, str(x)) for x in SCHEDULED)


def test_schedules_with_no_local_memory(oclgrind):
    assert oclgrind("schedules", "--match=^(deep|bottleneck-2|matrices|first)", limits="local_bytes=0") == 14


def test_schedules_that_are_slow_to_simulate():
    cases = [case for case in SCHEDULED if re.match(SLOW, str(case))]
    with at_random(0):
        assert set(faults(cases, "opencl", cache=False).values()) == {""}


def test_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=^pointwise.*(16|8)$", "--emulate=mma", flags=()) == 3


def test_attention_on_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=attention-(windows|guarded).*16", "--emulate=mma", flags=()) == 2


def test_wide_tiles():
    """On the real device, since the simulator would take minutes."""
    command = [
        sys.executable,
        "-m",
        "tests.backends.opencl.sweep",
        "schedules",
        "--match=wide",
        "--emulate=wgmma",
    ]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "1 of 1 cases are right\n"


def test_chains(oclgrind):
    """One thread, so that work-groups start in order."""
    flags = "--num-threads", "1", "--compute-units", "16"
    assert (
        oclgrind("schedules", "--match=^(bottleneck-2|softmax|deep).*8$", "--emulate=chains", flags=flags)
        == 6
    )
