"""A large batch is copied and computed in slices."""

from dataclasses import replace

import numpy as np
import pyopencl.array
import pytest

import ulna
from tests.backends.opencl.slicing import always_slicing
from tests.models import uniform
from ulna import layers
from ulna.backends.opencl import replay, transfer
from ulna.backends.opencl.backend import Opencl
from ulna.backends.opencl.device import Device
from ulna.options import Options


@pytest.fixture
def slicing():
    with always_slicing():
        yield


def stretches(graph):
    (part,) = ulna.optimize(graph, backends=["opencl"]).parts
    return [list(own) for own in Opencl("opencl", Options()).repeated(part)], len(part.workloads)


def blocks(batch, mixes):
    """Tensors of many sizes that fill no tile. If it `mixes`, the samples meet in the middle."""
    graph = ulna.Graph()
    y = graph.input("x", (batch, 7, 9, 3))
    for number, width in enumerate((8, 16)):
        y = skip = graph.add(layers.Convolution(1, "same"), y, uniform(width, 3, 3, y.shape[-1], seed=number))
        y = graph.add(layers.Convolution(), y, uniform(40, 1, 1, width))
        y = graph.add(layers.Convolution(1, "same", groups=40), y, uniform(40, 5, 5, 1))
        y = graph.add(layers.Convolution(), y, uniform(width, 1, 1, 40) / 40)
        y = graph.add(layers.Concat(3), graph.add(layers.Pool("max", 3, 1, "same"), y), skip)
        if mixes and not number:
            y = graph.add(layers.Binary("subtract"), y, graph.add(layers.Reduce("mean", (0,)), y))
        y = graph.add(layers.Softmax(beta=0.1), y)
    graph.output(y, "y")
    return graph


def test_results_that_last_are_not_overwritten_by_later_slices(slicing):
    """The tensors between the kernels share memory, and work-groups straddle the cuts."""
    graph = ulna.Graph()
    y = graph.input("x", (9, 151, 8))
    for _ in range(2):
        for width in 40, 32, 40, 32, 40, 48, 8:
            y = graph.add(layers.FullyConnected(), y, uniform(width, y.shape[-1]) / y.shape[-1] ** 0.5)
        y = graph.add(layers.Reverse((0,)), y) if len(graph.nodes) < 8 else y
    graph.output(y, "y")
    assert len(stretches(graph)[0]) == 2
    x = uniform(9, 151, 8)
    found, wanted = (ulna.load(graph, backends=[name]).run(x)["y"] for name in ("opencl", "reference"))
    np.testing.assert_allclose(found, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize(
    ("batch", "mixes", "beside"), [(2, False, False), (7, True, False), (9, False, True)]
)
def test_slices_give_the_same_bits_as_the_whole_batch(slicing, monkeypatch, batch, mixes, beside):
    real = Device.target
    monkeypatch.setattr(
        Device,
        "target",
        lambda *a: replace(real(*a), isa=replace(real(*a).isa, copies_beside_kernels=beside)),
    )
    graph = blocks(batch, mixes)
    found, count = stretches(graph)
    assert (len(found), found[0][0], found[-1][-1]) == (1 + mixes, 0, count - 1)
    network, reference = (ulna.load(graph, backends=[name]) for name in ("opencl", "reference"))
    for seed in range(2):
        x = uniform(batch, 7, 9, 3, seed=seed)
        y = network.run(x)["y"]
        np.testing.assert_allclose(y, reference.run(x)["y"], atol=1e-4)
        assert np.array_equal(network.run(pyopencl.array.to_device(network.queue, x))["y"].get(), y)


def test_one_input_and_one_output_are_copied_between_the_launches(device, monkeypatch):
    monkeypatch.setitem(vars(device), "shares_host_memory", False)
    few_units = replace(device.target(), units=2)
    monkeypatch.setattr(Device, "target", lambda *_: few_units)
    graph = ulna.Graph()
    x = graph.input("x", (8, 64, 64, 64))
    graph.output(graph.add(layers.Convolution(), x, filters := uniform(64, 1, 1, 64)), "y")
    network, order = ulna.load(graph, backends=["opencl"]), []
    for owner, name in (transfer.Port, "send"), (replay.Replay, "__call__"), (transfer.Port, "fetch"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: order.append(real.__name__) or real(*a))
    x = uniform(8, 64, 64, 64)
    np.testing.assert_allclose(network.run(x)["y"], x @ filters[:, 0, 0].T, atol=1e-4)
    assert order == ["send", "__call__", "fetch"] * 4


def test_sliced_kernels_are_tuned(slicing, tmp_path):
    graph, x = ulna.Graph(), uniform(5, 300, 8)
    graph.output(graph.add(layers.Unary("abs"), graph.input("x", x.shape)), "y")
    assert stretches(graph)[0] == [[0]]
    network = ulna.load(graph, backends=["opencl"], tuning=ulna.Tuning("rapid", tmp_path / "tuning.json"))
    assert np.array_equal(network.run(x)["y"], abs(x))


MIXING = {
    "along the batch": lambda graph, x: graph.add(layers.Softmax(0), x),
    "reversed": lambda graph, x: graph.add(layers.Reverse((0,)), x),
    "batch last": lambda graph, x: graph.add(layers.Transpose((1, 2, 3, 0)), x),
    "looked up": lambda graph, x: graph.add(layers.Gather(1), x, graph.input("at", (8,), np.int32)),
    "groups": lambda graph, x: graph.add(layers.Convolution(groups=2), x, uniform(8, 1, 1, 4)),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_kernel_that_does_not_take_samples_in_order_is_not_sliced(slicing, name):
    graph = ulna.Graph()
    graph.output(MIXING[name](graph, graph.input("x", (8, 8, 8, 8))), "y")
    assert stretches(graph)[0] == []


def test_an_interrupted_run_leaves_the_next_one_right(slicing, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    graph = ulna.Graph()
    graph.output(graph.add(layers.Unary("abs"), graph.input("x", (8, 1 << 17))), "y")
    network, (first, second) = ulna.load(graph, backends=["opencl"]), uniform(2, 8, 1 << 17)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfer.Port, "fetch", interrupt)
        network.run(first)
    assert np.array_equal(network.run(second)["y"], abs(second))
