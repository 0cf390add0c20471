"""Hybrid weights reach the kernels as bytes, whichever layer has them."""

from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.layers.batch import Batch, difference
from tests.layers.case import HYBRID, bias, cases, weights, x
from tests.layers.cases.product import filtered
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.isa import nvidia
from ulna.backends.opencl.product.primitives import problem_of
from ulna.backends.opencl.target import Limits, Target
from ulna.kernels.frame import Frame
from ulna.layers import Convolution, FullyConnected, Gru, Lstm, MatrixProduct, TransposeConvolution
from ulna.loops import F16

BACKENDS = ["cpu", "opencl"]
SAME = Convolution(1, "same")


def hybrid(name, layer, *tensors):
    return cases(name, layer, *tensors, types=HYBRID)


def convolution(name, layer, image, outputs, *size):
    return filtered(name, layer, image, outputs, *size, types=HYBRID)


CASES = [
    *convolution("winograd", SAME, (2, 34, 23, 35), 70, 3, 3),
    *convolution("winograd-5x5", SAME, (1, 23, 22, 48), 32, 5, 5),
    *convolution("winograd-1d", SAME, (2, 45, 96), 96, 3),
    *convolution("small", Convolution(2, "same"), (1, 19, 17, 20), 21, 3, 3),
    *convolution("few-pixels", Convolution(2), (1, 5, 7, 20), 35, 3, 3),
    *convolution("beyond-the-cache", Convolution(2), (1, 15, 17, 130), 150, 3, 3),
    *convolution("grouped", Convolution(1, "same", groups=3), (1, 9, 8, 45), 33, 3, 3),
    *convolution("3d", Convolution(2), (1, 4, 9, 9, 12), 20, 2, 3, 3),
    *convolution("depthwise", Convolution(1, "same", groups=131), (1, 7, 9, 131), 131, 3, 3),
    *convolution("by-definition", Convolution(1, "same", groups=16), (1, 2, 50, 16), 16, 2, 41),
    *convolution("transposed", TransposeConvolution(2), (1, 9, 8, 40), 24, 4, 4),
    *hybrid("one-row", FullyConnected(), x(1, 131), weights(17, 131, axis=0), bias(17)),
    *hybrid("fed-bias", FullyConnected(), x(3, 61), weights(20, 61, axis=0), bias(20, constant=False)),
    *hybrid("matrices", MatrixProduct(), x(2, 5, 37), weights(2, 37, 35, axis=2), bias(35)),
    *hybrid(
        "lstm", Lstm(), x(3, 2, 30), x(2, 24), x(2, 24), weights(96, 30, axis=0), weights(96, 24), bias(96)
    ),
    *hybrid("gru", Gru(), x(3, 2, 30), x(2, 24), weights(72, 30), weights(72, 24), bias(72), bias(72)),
]
LEAST_WEIGHTS = 1000
"""Each case has more than this in one tensor, and fewer in its biases, scales and lines of padding."""


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_kernel_gets_a_widened_copy(backend, monkeypatch):
    monkeypatch.setattr(
        "ulna.backends.opencl.winograd._LEAST_OPERATIONS", 0
    )  # A GPU needs more work than this.
    arrays, constant = [], Frame.constant
    monkeypatch.setattr(Frame, "constant", lambda frame, own: arrays.append(own) or constant(frame, own))
    batch = Batch.of(CASES)
    with ulna.load(batch.graph, backends=[backend], cache=False, threads=2) as network:
        assert set(batch.faults(network.run(batch.feed)).values()) == {""}
    workloads = ulna.optimize(batch.graph, backends=[backend]).parts[0].workloads
    assert any(own.recipe.kernel.startswith("winograd") for own in workloads)
    arrays += [own.constant for each in workloads for own in each.node.inputs if own.constant is not None]
    assert {own.dtype.name for own in arrays if np.count_nonzero(own) > LEAST_WEIGHTS} == {"int8"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_zero_points_that_take_the_levels_past_int8(backend):
    def skewed(tensor):
        skew = {"type": "uint8", "quantization": ulna.Quantization(0.0044, 150), "low": -0.66, "high": 0.4}
        return replace(tensor, role="", **skew) if tensor.role == "weights" else tensor

    batch = Batch.of([replace(case, tensors=tuple(map(skewed, case.tensors))) for case in CASES])
    with ulna.load(batch.graph, backends=[backend]) as network:
        assert set(batch.faults(network.run(batch.feed)).values()) == {""}
    workloads = ulna.optimize(batch.graph, backends=[backend]).parts[0].workloads
    constants = (own for each in workloads for own in each.node.inputs if own.constant is not None)
    assert {own.dtype.name for own in constants if own.info.size > LEAST_WEIGHTS} == {"uint8"}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("layer", "shape"), [(FullyConnected(), (3, 0)), (MatrixProduct(), (1, 0, 3))])
def test_an_empty_depth_leaves_the_bias(backend, layer, shape):
    graph = ulna.Graph()
    matrix = graph.constant(np.zeros(shape, np.int8), ulna.Quantization(0.5, 0))
    graph.output(graph.add(layer, graph.input("x", (1, 2, 0)), matrix, np.float32([1, 2, 3])), "y")
    found = ulna.load(graph, backends=[backend]).run(np.zeros((1, 2, 0), np.float32))["y"]
    assert found.tolist() == [[[1, 2, 3]] * 2]


def test_tensor_cores_get_bytes(monkeypatch):
    target = Target(nvidia.AMPERE, Limits(256, 1 << 16, 1024, 1 << 30, 1 << 30), 2, True, True)
    monkeypatch.setattr(Device, "target", lambda *_: target)
    [case] = hybrid("halves", SAME, x(1, 9, 9, 32, type="float16"), weights(32, 3, 3, 32, axis=0))
    case.add_to(graph := ulna.Graph())
    [workload] = ulna.optimize(graph, backends=["opencl"]).parts[0].workloads
    assert (workload.node.inputs[1].dtype, problem_of(workload, target).element) == (np.int8, F16)


@pytest.mark.parametrize("backend", BACKENDS)
def test_float16_activations(backend):
    def in_halves(case):
        image, *rest = case.tensors
        return replace(case, tensors=(replace(image, type="float16"), *rest))

    batch = Batch.of([in_halves(case) for case in CASES if isinstance(case.layer, Convolution)])
    with ulna.load(batch.graph, backends=[backend]) as network:
        assert set(batch.faults(network.run(batch.feed)).values()) == {""}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_chain_of_convolutions_on_open_images(backend):
    graph, rng = ulna.Graph(), np.random.default_rng(0)
    y = graph.input("x", (1, 8, 8, 3), open_axes=[0, 1, 2])
    for outputs, size, groups in (32, 3, 1), (32, 3, 32), (32, 1, 1), (32, 3, 1):
        levels = rng.integers(-128, 128, (outputs, size, size, y.shape[-1] // groups), np.int8)
        filters = graph.constant(levels, ulna.Quantization(rng.uniform(0.001, 0.002, outputs), 0, 0))
        y = graph.add(Convolution(1, "same", groups=groups), y, filters)
    graph.output(y, "y")
    network, oracle = (ulna.load(graph, backends=[name], threads=2) for name in (backend, "reference"))
    for shape in (1, 1, 2, 3), (1, 90, 101, 3):
        image = rng.uniform(-1, 1, shape).astype(np.float32)
        assert not difference(network.run(image)["y"], oracle.run(image)["y"])
