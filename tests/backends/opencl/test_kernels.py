"""The layer cases on a simulated GPU, and the schedules that the tuner may choose. tests/layers has the real device."""

import re
import subprocess
import sys

import numpy as np
import pytest

import ulna
from tests.backends.opencl.emulation import CHAINING
from tests.backends.opencl.sweep import SCHEDULED, at_random, layer_cases
from tests.conftest import ROOT
from tests.layers.batch import faults
from tests.models import uniform
from tests.shards import shard
from ulna.backends.opencl import compiler
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.target import Limits, Target

SMALL_MALI = "work_group=64,local_bytes=16384,parameter_bytes=1024,buffer_bytes=67108864"
SLOW = (
    "winograd|wide-tiles|attention-(plain|causal|large|wide|heads|sliding|long|holed|unmasked)"
    "|neighbors-(rotary|narrow)|(attention|rows).*32"
)
"""Cases that only `make opencl` simulates. The real device has them here."""
PARTS = ["1/10", "2/10"]
"""The simulator is slow, so it takes only these here. `make opencl` runs them all."""


@pytest.mark.parametrize("part", PARTS)
def test_cases_within_a_small_malis_limits_have_no_race_and_stay_in_bounds(oclgrind, part):
    count = sum(map(len, layer_cases(shard(part)).values()))
    assert oclgrind("layers", f"--shard={part}", limits=SMALL_MALI) == count


def test_schedules_with_local_memory(oclgrind):
    assert oclgrind("schedules", f"--match=^(?!{SLOW})") == sum(not re.match(SLOW, str(x)) for x in SCHEDULED)


def test_schedules_with_no_local_memory(oclgrind):
    assert oclgrind("schedules", "--match=^(deep|bottleneck-2|matrices|first)", limits="local_bytes=0") == 14


def test_schedules_that_are_slow_to_simulate():
    cases = [case for case in SCHEDULED if re.match(SLOW, str(case))]
    with at_random(0):
        assert set(faults(cases, "opencl", cache=False).values()) == {""}


def test_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=^pointwise.*(16|8)$|^bytes-halves", "--emulate=mma", flags=()) == 4


def test_attention_on_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=attention-(windows|guarded).*16", "--emulate=mma", flags=()) == 2


def test_heads_and_groups_that_are_too_narrow_for_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=(heads-of-6|narrow_groups).*16", "--emulate=mma", flags=()) == 2


def test_elementwise_work_in_a_chain(oclgrind):
    flags = "--num-threads", "1", "--compute-units", "2"
    assert oclgrind("schedules", "--match=(rotary|rms-norm).*16", "--emulate=chains", flags=flags) == 2


def test_wide_tiles():
    """On the real device, since the simulator would take minutes."""
    command = [
        sys.executable,
        "-m",
        "tests.backends.opencl.sweep",
        "schedules",
        "--match=wide-tiles",
        "--emulate=wgmma",
    ]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "1 of 1 cases are right\n"


def test_several_chains_run_and_are_profiled(monkeypatch):
    monkeypatch.setattr(
        Device,
        "target",
        lambda *_: Target(CHAINING, Limits(64, 1 << 14, 1024, 1 << 30, 1 << 30), 2, True, True),
    )
    monkeypatch.setattr(compiler, "_LONGEST_CHAIN", 2)
    graph, weights = ulna.Graph(), np.eye(8, dtype=np.float32)[::-1] * 2
    y = graph.input("x", (40, 8))
    for _ in range(4):
        y = graph.add(ulna.layers.FullyConnected(), y, weights)
    graph.output(y, "y")
    with ulna.load(graph, backends=["opencl"], cache=False) as network:
        for x in uniform(2, 40, 8):
            assert np.array_equal(network.run(x)["y"], 16 * x) and len(network.profile(x).workloads) == 4


def test_chains(oclgrind):
    """One thread, so that work-groups start in order."""
    flags = "--num-threads", "1", "--compute-units", "16"
    assert (
        oclgrind("schedules", "--match=^(bottleneck-2|softmax|deep).*8$", "--emulate=chains", flags=flags)
        == 6
    )


def test_compressed_weights_on_tensor_cores(oclgrind):
    assert oclgrind("schedules", "--match=bit-halves", "--emulate=mma", "--seeds=2", flags=()) == 6
