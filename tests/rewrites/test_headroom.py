"""Formulas whose steps pass float16's range, though their inputs and results do not."""

import numpy as np
import onnx.parser
import pytest

import ulna
from tests.importers.onnx.building import CONTRIB, node
from ulna import layers
from ulna.importers.onnx.tensor import Tensor
from ulna.rewrites.headroom import with_headroom

NOISE = np.random.default_rng(0).normal(size=(2, 6, 16))
X = np.float16(NOISE * 10 + 280 * (np.arange(16) < 2))


def mean(x):
    return x.reduce("mean", -1)


def layer_norm(x):
    centered = x - mean(x)
    return centered / (mean(centered * centered) + 1e-3).unary("sqrt")


def keras_norm(x):
    factor = (mean(x.binary("squared_difference", mean(x))) + 1e-3).unary("rsqrt") * 0.5
    return x * factor + (1 - mean(x) * factor)


def attention(x):
    return ((x @ x.transpose(0, 2, 1)) / 40_000).apply(layers.Softmax()) @ x


def divisive_norm(x):
    return x / (x.unary("square") @ x.like(np.abs(NOISE[0].T @ NOISE[1]))).unary("sqrt")


def normed_weights(x, scale=1):
    weights = x.like(np.float16(X[0].T * scale))
    return x @ (weights / weights.unary("square").reduce("sum", 0).unary("sqrt"))


def deviation_by_moments(x):
    x = (x.binary("minimum", 24).unary("round") + 600).unary("relu")
    return (mean(x * x) - mean(x) * mean(x)).unary("sqrt")


def norm_of_a_sum(x):
    return layer_norm((x * 128).unary("relu") + (x * 192).unary("relu"))


def linear_attention(x):
    keys = x.transpose(0, 2, 1)
    return (x @ (keys @ x)) / (x @ keys.reduce("sum", -1))


def learned_keys(x):
    scores = x @ x.like(np.abs(X[0].T))
    return (scores / 40_000 + scores[:, ::-1] / 60_000).apply(layers.Softmax()) @ x


def scattered(x, updates, layer):
    shape = (1, 1) if isinstance(layer, layers.ScatterNd) else updates.shape
    return x.apply(layer, Tensor(x.graph, x.graph.constant(np.ones(shape, np.int64))), updates)


FORMULAS = {
    "rms-norm": lambda x: x * (mean(x.binary("power", 2)) + 1e-3).unary("rsqrt"),
    "layer-norm": layer_norm,
    "keras-norm": keras_norm,
    "length": lambda x: x.unary("square").reshape(2, 96).reduce("sum", 1).unary("sqrt"),
    "sum-then-divide": lambda x: (x * 100).reduce("sum", 1, 2) / 96,
    "covariance": lambda x: mean(x * x[:, ::-1] * 8).unary("sqrt"),
    "running-energy": lambda x: x.unary("square").apply(layers.Cumulative("sum", 2)).unary("sqrt"),
    "log-sum-exp": lambda x: (x * 0.1).unary("exp").reduce("sum", -1).unary("log"),
    "tanh-gelu": lambda x: x * 0.5 * (((x + x * x * x * 0.044715) * 0.7978846).unary("tanh") + 1),
    "scaled-product": lambda x: (x @ x.like(np.abs(X[0].T))) * 0.001,
    "attention": attention,
    "divisive-norm": divisive_norm,
    "normed-weights": normed_weights,
    "normed-tiny-weights": lambda x: normed_weights(x, np.float32([1, 1, 1, 1e-5, 1e-6, 1e-7])),
    "tiny-factor": lambda x: x * (x.like(np.float16(1e-4)) * 2**-13) * 2**14,
    "deviation-by-moments": deviation_by_moments,
    "norm-of-a-sum": norm_of_a_sum,
    "linear-attention": linear_attention,
    "gram-as-in-tflite": lambda x: x.apply(layers.FullyConnected(), x[0]).reshape(-1).unary("sqrt"),
    "learned-keys": learned_keys,
    "mean-square-by-product": lambda x: (x * x) @ x.like(np.full((16, 1), 1 / 16)),
    "clipped-energy": lambda x: (
        x.unary("square").reduce("sum", -1).clip(1e-4, np.finfo(x.dtype).max).unary("log")
    ),
    "scattered-squares": lambda x: scattered(x, x[:1].unary("square"), layers.ScatterNd()).unary("sqrt"),
    "scattered-lengths": lambda x: scattered(
        x, x[:1].unary("square").unary("sqrt"), layers.ScatterElements(0, "add")
    ),
    "farthest": lambda x: x.unary("square").reduce("sum", -1).apply_many(layers.TopK(2, 1))[0].unary("sqrt"),
}


def formulas(dtype):
    graph = ulna.Graph()
    x = Tensor(graph, graph.input("x", X.shape, dtype))
    for name, formula in FORMULAS.items():
        graph.output(formula(x.unary("abs")).value, name)
    return graph


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32], ids=["saved-so", "by-option"])
def test_nothing_overflows_between_activations(backend, dtype):
    wanted = ulna.load(formulas(np.float32), backends=["reference"]).run(np.float32(X))
    found = ulna.load(formulas(dtype), backends=[backend], precision="float16").run(dtype(X))
    errors = {name: np.abs(found[name] - y).max() / np.abs(y).max() for name, y in wanted.items()}
    assert not {name: error for name, error in errors.items() if not error < 3e-3}


def test_weights_and_activations_stay_float16():
    graph = ulna.Graph()
    x = Tensor(graph, graph.input("x", X.shape, np.float16))
    graph.output((attention(layer_norm(x) @ x.like(NOISE[0].T)) @ x.like(NOISE[0])).value)
    products = [own for own in with_headroom(graph).nodes if isinstance(own.layer, layers.product.Product)]
    assert {own.dtype.name for product in products for own in product.inputs} == {"float16"}
    assert [product.output.dtype.name for product in products] == ["float16", "float32", "float16", "float16"]


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_fused_norm_sums_in_float32(backend, operator):
    def result(dtype):
        case = node(operator, dtype(X) * 150, dtype(X) * 200, np.ones(16, dtype), domain=CONTRIB, outputs=4)
        with np.errstate(over="ignore"):
            return next(
                iter(ulna.load(case.model.SerializeToString(), backends=[backend]).run(case.feed).values())
            )

    np.testing.assert_allclose(result(np.float16), result(np.float32), atol=4e-3)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {text}').SerializeToString()


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
def test_an_operator_gives_its_total_room_but_a_cast_is_obeyed(backend):
    model = parsed("""g (float16[64] x) => (float16[64] unit, float[1] cast) {
        length = ReduceL2(x)
        unit = Div(x, length)
        wide = Cast<to=1>(length)
        narrow = Cast<to=10>(wide)
        cast = Cast<to=1>(narrow)
    }""")
    found = ulna.load(model, backends=[backend]).run(np.full(64, 30_000, np.float16))
    assert (found["unit"] == 0.125).all() and found["cast"] == np.inf


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
def test_the_standards_attention_rounds_neither_scaled_queries_nor_capped_scores(backend):
    def result(dtype, name):
        model = parsed(f"""g ({name}[1,2,6,16] x, {name}[1,2,6,16] v) => ({name}[1,2,6,16] y) {{
            y = Attention<scale=0.003, softcap=900.0>(x, x, v)
        }}""")
        return ulna.load(model, backends=[backend]).run({"x": dtype(X[None]), "v": dtype(NOISE[None])})["y"]

    np.testing.assert_allclose(result(np.float16, "float16"), result(np.float32, "float"), atol=5e-3)


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
def test_a_mask_in_float32_stays_finite(backend):
    model = parsed("""g (float[2,3] x, float[3] padding, float[2,1] future) => (float[2,3] y) {
        mask = Min(padding, future)
        scores = Add(x, mask)
        y = Softmax(scores)
    }""")
    feed = {
        "x": np.zeros((2, 3), np.float32),
        "padding": np.float32([0, 0, -1e9]),
        "future": np.float32([[0], [-1e9]]),
    }
    found = ulna.load(model, backends=[backend], precision="float16").run(feed)["y"]
    np.testing.assert_allclose(found, [[0.5, 0.5, 0], [1 / 3] * 3], atol=1e-6)


def test_attention_reads_float16_though_its_queries_are_a_scaled_sum():
    graph = ulna.Graph()
    x = Tensor(graph, graph.input("x", X.shape, np.float16))
    scores = ((x + x[:, ::-1]) * 0.25) @ x.transpose(0, 2, 1)
    graph.output((scores.apply(layers.Softmax()) @ x).value)
    attention = ulna.optimize(graph, backends=["cpu"]).parts[0].workloads[-1].node
    assert [own.dtype.name for own in attention.inputs] == ["float16"] * 3


def test_weights_whose_squares_underflow_are_still_folded():
    graph = ulna.Graph()
    graph.output(normed_weights(Tensor(graph, graph.input("x", X.shape, np.float16)), 1e-6).value)
    (product,) = with_headroom(graph).nodes
    assert product.inputs[1].constant.dtype == np.float16


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
def test_weights_that_are_all_tiny_stay_float32(backend):
    graph = ulna.Graph()
    x = Tensor(graph, graph.input("x", (2, 4)))
    graph.output((x @ x.like(np.full((4, 3), 2.0**-30))).value)
    found = ulna.load(graph, backends=[backend], precision="float16").run(np.full((2, 4), 2**14, np.float32))
    assert (found["output"] == 2.0**-14).all()
