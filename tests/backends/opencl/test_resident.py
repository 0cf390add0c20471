import copy

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import array

import ulna
from tests.models import accumulator, doubling
from tests.runtime.saved.specimens import control_flow

X = np.arange(3, dtype=np.float32)


@pytest.fixture(scope="module")
def network():
    return ulna.load(doubling(3, open_axes=[0]), backends=["opencl"])


def test_outputs_stay_on_the_device_if_an_input_is_there(network):
    first = network.run(array.to_device(network.queue, X))["y"]
    second = network.run({"x": first})["y"]
    assert isinstance(first, array.Array) and (first.get().tolist(), second.get().tolist()) == (
        [0, 2, 4],
        [0, 4, 8],
    )
    assert network.run(X)["y"].tolist() == [0, 2, 4]


def test_the_same_arrays_give_their_new_contents(network):
    x, y = array.to_device(network.queue, X), array.empty(network.queue, 3, np.float32)
    for scale in (1, 5):
        x.set(X * scale)
        assert network.run(x, y)["y"] is y and y.get().tolist() == (X * 2 * scale).tolist()


def test_either_side_may_be_on_the_host(network):
    y, strided = array.empty(network.queue, 3, np.float32), np.zeros(6, np.float32)[::2]
    assert network.run([1, 2, 3], {"y": y})["y"].get().tolist() == [2, 4, 6]
    assert network.run(y, strided)["y"] is strided and strided.tolist() == [4, 8, 12]


def test_another_shape_is_compiled(network):
    assert network.run(array.to_device(network.queue, X[1:]))["y"].get().tolist() == [2, 4]


def test_wrong_arrays_are_refused(network, device):
    x = array.to_device(network.queue, X)
    foreign = array.to_device(cl.CommandQueue(cl.Context([device.handle])), X)
    for words, *arguments in (
        ("float64", array.to_device(network.queue, X.astype(np.float64))),
        ("another OpenCL context", foreign),
        ("is a view", x[1:]),
        ("shares its buffer", x, x),
        ("buffer for output", x, array.empty(network.queue, 4, np.float32)),
    ):
        with pytest.raises(ulna.InputError, match=words):
            network.run(*arguments)


def test_state_carries_over_between_runs_on_either_side():
    network = ulna.load(accumulator(), backends=["opencl"])
    x = array.to_device(network.queue, X)
    totals = [network.run(x)["y"].get(), network.run(X)["y"], network.run(x)["y"].get()]
    np.testing.assert_allclose(totals, [X, 2 * X, 3 * X])


def test_state_stays_on_the_device_and_a_copy_goes_on_from_it(monkeypatch):
    network = ulna.load(accumulator(), backends=["opencl"])
    x = array.to_device(network.queue, X)
    network.run(x)
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", lambda *_, **__: pytest.fail("it copied"))
        network.run(x)
    np.testing.assert_allclose(copy.deepcopy(network).run(X)["y"], 3 * X)
    assert network.profile(X).workloads


def test_loops_and_branches_take_arrays_on_the_device():
    control_flow(graph := ulna.Graph())
    network = ulna.load(graph, backends=["opencl"])
    x = array.to_device(network.queue, np.array(3, np.float32)).with_queue(None)
    assert [network.run(x)["y"].get().item() for _ in range(2)] == [192, -192]


def test_large_arrays_pass_through_pinned_memory_in_pieces(device, monkeypatch):
    monkeypatch.setattr(device, "shares_host_memory", False)
    x = np.arange(5_000_003, dtype=np.float32)
    with ulna.load(doubling(x.size), backends=["opencl"]) as network:
        for scale in (1, 3):
            assert np.array_equal(network.run(x * scale)["y"], x * scale * 2)


def test_a_model_that_needs_the_host_says_so(network):
    graph = doubling(3)
    graph.output(graph.add(ulna.layers.Debug(), graph.inputs["x"]), "shown")
    with pytest.raises(ulna.InputError, match="give NumPy arrays"):
        ulna.load(graph, backends=["opencl"]).run(array.to_device(network.queue, X))
    with pytest.raises(ulna.DeviceError, match="does not use opencl"):
        ulna.load(doubling(3), backends=["cpu"]).run(array.to_device(network.queue, X))
