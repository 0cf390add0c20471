"""Small ONNX models, and what ONNX Runtime makes of them."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ulna

BACKENDS = ["reference", "cpu"]
CONTRIB = "com.microsoft"
F32, I32 = np.float32, np.int32

_random = np.random.default_rng(0)


def real(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return np.asarray(_random.uniform(low, high, shape), dtype)


def whole(*shape, low=0, high=4, dtype=np.int64):
    return np.asarray(_random.integers(low, high, shape), dtype)


def flags(*shape):
    return whole(*shape, high=2).astype(bool)


IMAGE, BLOCK = real(2, 4, 7, 9), real(3, 4, 5)


@dataclass(frozen=True)
class Fixed:
    """An initializer."""

    array: np.ndarray


def fixed(values, dtype=None):
    return Fixed(np.asarray(values, dtype))


def weights(*shape, **options):
    return Fixed(real(*shape, **options))


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feed: dict

    def __str__(self):
        return self.name


def node(operator, *inputs, opset=21, outputs=1, domain="", **attributes):
    """A model of one node. Arrays are its inputs, and None leaves one out. `opset_` is an attribute."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(x) for name, x in given.items() if name and not isinstance(x, Fixed)}
    attributes = {name.removesuffix("_"): value for name, value in attributes.items()}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, "tested", domain=domain, **attributes)],
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(x.array, name) for name, x in given.items() if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
    return Case(f"{operator}-{opset}", helper.make_model(graph, opset_imports=opsets, ir_version=10), feed)


def written(text, opset=18, **feed):
    """A model in ONNX's text form. `Fixed` arguments become initializers."""
    opsets = f'["": {opset}, "local": 1, "{CONTRIB}": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")
    for name, x in feed.items():
        if isinstance(x, Fixed):
            model.graph.initializer.append(numpy_helper.from_array(x.array, name))
    return Case(
        model.graph.name, model, {k: np.asarray(x) for k, x in feed.items() if not isinstance(x, Fixed)}
    )


def oracle(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feed)


def load(case, backend="reference"):
    return ulna.load(case.model.SerializeToString(), backends=[backend], threads=1)


def assert_same(outputs, wanted, steps=0):
    """`steps` is how far integers may differ."""
    for got, right in zip(outputs.values(), wanted, strict=True):
        assert (got.dtype, got.shape) == (right.dtype, right.shape)
        if right.dtype.kind == "f":
            tolerance = 4e-3 if right.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance)
        else:
            assert np.abs(got.astype(np.int64) - right).max(initial=0) <= steps


def assert_agrees(case, backend, steps=0):
    with load(case, backend) as network:
        assert_same(network.run(case.feed), oracle(case.model, case.feed), steps)
