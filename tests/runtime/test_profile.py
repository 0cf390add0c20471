from itertools import pairwise

import pytest

import ulna
from tests.models import DIGITS, convolutions, uniform, with_determinant
from ulna.backends.cpu.runner import Runner
from ulna.store import events


def test_each_workload_is_constructed_configured_and_executed(backend):
    network = ulna.load(convolutions(side=8, depth=2), backends=[backend], fast_math=False)
    profile = network.profile(uniform(1, 8, 8, 16))
    assert {name for row in profile for name in row.layers} == {row.layer for row in network.placement}
    products = [row for row in profile if row.kind == "Convolution"]
    assert [(row.layer, row.id, row.backend) for row in products] == [
        ("convolution0", 0, backend),
        ("convolution1", 2, backend),
    ]
    assert products[0].parameters["padding"] == "same"
    assert products[0].operations == 2 * 8 * 8 * 16 * 9 * 16
    assert products[0].bytes >= 4 * (2 * 8 * 8 * 16 + 16 * 9 * 16)
    for row in profile:
        own = [event for event in profile.events if event.workload == row.workload]
        assert [event.phase for event in own] == ["construct", "configure", "execute"]
        assert row.kernel and row.layer in str(profile)
    assert all(a.device_time[0] <= a.device_time[1] <= b.device_time[0] for a, b in pairwise(profile))
    assert 0 < sum(row.seconds for row in profile) <= profile.seconds


def test_a_split_model_is_profiled_on_each_backend():
    network = ulna.load(with_determinant(), backends=["cpu", "reference"])
    profile = network.profile(uniform(2, 2))
    assert [(row.layer, row.backend) for row in profile] == [(x.layer, x.backend) for x in network.placement]
    assert [event.backend for event in profile.events if event.phase == "compile"] == [
        "cpu",
        "reference",
        "cpu",
    ]


def test_a_warm_start_can_be_profiled_and_then_runs_untimed(monkeypatch):
    x = uniform(1, 1, 28, 28)
    ulna.load(DIGITS, backends=["cpu"])
    network = ulna.load(DIGITS, backends=["cpu"])
    assert ("conv0", "relu0") in [row.layers for row in network.profile(x)]
    monkeypatch.setattr(Runner, "profile", None)
    monkeypatch.setattr(events, "span", None)
    assert network.run(x)["probabilities"].sum() == pytest.approx(1)
