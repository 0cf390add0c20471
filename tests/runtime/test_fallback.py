"""The user is told when work does not run where it was meant to."""

import warnings

import pytest

import ulna
from tests.models import doubling
from ulna.backends.opencl import compiler


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr("ulna.backends.opencl.device.devices", tuple)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("ulna.backends.opencl.presence.has_gpu", lambda: True)


def break_the_compiler(monkeypatch):
    monkeypatch.setattr(compiler, "render", lambda kernel: "() { undeclared_name = 1; }")


@pytest.mark.parametrize("backends", [["opencl", "cpu"], ["CpuAcc", "GpuAcc"]])
def test_a_listed_backend_that_is_absent_gets_one_warning(no_driver, backends):
    with pytest.warns(
        ulna.FallbackWarning, match="opencl backend is absent.* on cpu: no OpenCL driver"
    ) as caught:
        network = ulna.load(doubling(2), backends=backends)
        assert network.clone().run([1, 2])["y"].tolist() == [2, 4]
    assert [warning.filename for warning in caught] == [__file__]


def test_no_gpu_is_no_cause_for_a_warning_unless_one_was_asked_for(no_driver, monkeypatch):
    monkeypatch.setattr("ulna.backends.opencl.presence.has_gpu", lambda: False)
    with warnings.catch_warnings(action="error"):
        assert ulna.load(doubling(2)).placement[0].backend == "cpu"
    with pytest.raises(ulna.DeviceError, match="no OpenCL driver"):
        ulna.load(doubling(2), backends=["opencl"])


@pytest.mark.parametrize("backends", [None, ["opencl", "cpu"]])
def test_a_gpu_that_cannot_build_gives_way_to_cpu(gpu, monkeypatch, backends):
    break_the_compiler(monkeypatch)
    with pytest.warns(
        ulna.FallbackWarning, match="(?s)failed, so the model runs on cpu.*undeclared_name"
    ) as caught:
        network = ulna.load(doubling(2), backends=backends)
        assert network.run([1, 2])["y"].tolist() == network.clone().run([1, 2])["y"].tolist() == [2, 4]
        assert {event.backend for event in network.profile([1, 2])} == {"cpu"}
    assert len(caught) == 1
    (row,) = network.placement
    assert row.backend == "cpu" and "failed to build" in row.refusals["opencl"]
    with pytest.raises(ulna.DeviceError, match="does not use opencl"):
        network.queue  # noqa: B018


def test_a_failure_at_a_later_variant_keeps_the_state(gpu, monkeypatch):
    graph = ulna.Graph()
    x, total = graph.input("x", (1, 1), open_axes=[0]), graph.state("total", graph.constant(0.0).constant)
    total = graph.add(ulna.layers.Binary("add"), total, graph.add(ulna.layers.Reduce("sum", (0, 1)), x))
    graph.output(total, "total")
    graph.output(total, "y")
    network = ulna.load(graph)
    assert (network.run([[1]])["y"], network.placement[0].backend) == (1, "opencl")
    break_the_compiler(monkeypatch)
    with pytest.warns(ulna.FallbackWarning, match="failed to build"):
        assert (network.run([[2], [3]])["y"], network.placement[0].backend) == (6, "cpu")
    assert network.run([[4]])["y"] == 10


def test_the_failure_stands_if_no_other_backend_can_take_over(monkeypatch):
    break_the_compiler(monkeypatch)
    with pytest.raises(ulna.DeviceError, match="undeclared_name"):
        ulna.load(doubling(2), backends=["opencl"])
