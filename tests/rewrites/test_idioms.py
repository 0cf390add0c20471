import math

import numpy as np
import pytest

import ulna
from tests.layers.batch import Batch, difference, faults
from tests.layers.cases.formulas import FORMULAS
from ulna.importers.onnx.tensor import Tensor, concat
from ulna.layers import Softmax, Unary
from ulna.rewrites.idioms import recognize

COMPILED = ["cpu", "opencl"]
NOISE = np.random.default_rng(0)


def kernels(graph, backend):
    return [own.recipe.kernel for own in ulna.optimize(graph, backends=[backend]).parts[0].workloads]


def graph_of(formula, *shapes, dtype=np.float32):
    graph = ulna.Graph()
    results = formula(
        *(Tensor(graph, graph.input(f"x{at}", shape, dtype)) for at, shape in enumerate(shapes))
    )
    for at, y in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(y.value, f"y{at}")
    return graph


def assert_right(graph, backend):
    feed = {name: NOISE.uniform(0, 1, x.shape).astype(x.dtype) for name, x in graph.inputs.items()}
    found, wanted = (ulna.load(graph, backends=[own]).run(feed) for own in (backend, "reference"))
    assert not any(map(difference, found.values(), wanted.values()))


@pytest.mark.parametrize("backend", COMPILED)
def test_formulas_give_the_definitions_answers(backend):
    assert not {str(case): fault for case, fault in faults(FORMULAS, backend).items() if fault}


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("case", [x for x in FORMULAS if "neighbors" not in x.name], ids=str)
def test_each_is_one_kernel(case, backend):
    found = kernels(Batch.of([case]).graph, backend)
    # A core's vectors run along the channels, so there the statistics of an image are kernels of their own.
    is_image = case.name in ("rows-group-norm", "rows-instance-norm")
    assert set(found) == {"compute"} if is_image and backend == "cpu" else found == [case.name.split("-")[0]]


def test_rolls_and_windows_are_no_kernels_of_their_own():
    case = next(case for case in FORMULAS if "shifted" in case.name)
    assert kernels(Batch.of([case]).graph, "opencl") == ["rows", "convolve", "compute"]


def test_threads_do_not_change_attention():
    batch = Batch.of(FORMULAS[:1])
    one, many = (ulna.load(batch.graph, backends=["cpu"], threads=n).run(batch.feed) for n in (1, 7))
    assert all(map(np.array_equal, one.values(), many.values()))


def scores(q, k):
    return (q * 0.5) @ (k.transpose(0, 2, 1) * 0.25)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        (lambda q, k, v: scores(q, k).apply(Softmax()) @ v, ["attention"]),
        (lambda q, k, v: scores(q, k).apply(Softmax(1)) @ v, None),
        (lambda q, k, v: scores(q, k).apply(Softmax(log=True)) @ v, None),
        (lambda q, k, v: scores(q, k).transpose(0, 2, 1).apply(Softmax()) @ v, None),
        (lambda q, k, v: ((p := scores(q, k).apply(Softmax())) @ v, p), ["multiply", "rows", "attention"]),
    ],
    ids=["scaled-operands", "other-axis", "logarithm", "turned-scores", "shows-weights"],
)
def test_only_attention_is_taken_for_it(formula, wanted, backend):
    graph = graph_of(formula, *[(2, 12, 8)] * 3)
    assert kernels(graph, backend) == wanted if wanted else "attention" not in kernels(graph, backend)
    assert_right(graph, backend)


@pytest.mark.parametrize("backend", COMPILED)
def test_query_key_and_value_are_one_product(backend):
    def attend(x):
        q, k, v = (
            (x @ x.like(NOISE.uniform(0, 0.1, (16, 16))) + NOISE.uniform(size=16))
            .reshape(9, 2, 8)
            .transpose(1, 0, 2)
            for _ in range(3)
        )
        return scores(q, k).apply(Softmax()) @ v

    graph = graph_of(attend, (9, 16))
    assert kernels(graph, backend) == ["convolve", "attention"]
    assert_right(graph, backend)


def tanh_form(x, cubic=0.044715):
    return (x * 0.5) * (((x + x.binary("power", 3) * cubic) * math.sqrt(2 / math.pi)).unary("tanh") + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        (lambda x: x * ((x / math.sqrt(2)).unary("erf") + 1) * 0.5, "Gelu"),
        (lambda x: ((x * math.sqrt(0.5)).unary("erf") * 0.5 + 0.5) * x, "Gelu"),
        (tanh_form, "GeluTanh"),
        (lambda x: x * (x.unary("erf") + 1) * 0.5, None),
        (lambda x: tanh_form(x, 0.05), None),
    ],
)
def test_gelu_is_known_in_any_order_and_nothing_else_is(formula, kind, dtype):
    graph = graph_of(formula, (5,), dtype=dtype)
    kinds = [[node.layer.kind for node in own.nodes] for own in (graph, recognize(graph, fast_math=True))]
    assert kinds[1] == ([kind] if kind else kinds[0])


@pytest.mark.parametrize("backend", COMPILED)
def test_growing_concatenations_copy_nothing(backend):
    def dense_block(x):
        parts = [x.unary("tanh")]
        for _ in range(4):
            joined = concat(parts, 1)
            parts.append(joined @ x.like(NOISE.uniform(0, 0.1, (joined.shape[1], 8))))
        return concat(parts, 1)

    graph = graph_of(dense_block, (3, 8))
    assert kernels(graph, backend) == ["compute", *["convolve"] * 4]
    assert_right(graph, backend)


@pytest.mark.parametrize(
    ("formula", "is_hard_swish"),
    [
        (lambda x: x * (x + 3).clip(0, 6) / 6, True),
        (lambda x: (x + 3).clip(0, 6) * x / 6, True),
        (lambda x: x * (x + 2).clip(0, 6) / 6, False),
        (lambda x: x * (x + 3).clip(0, 6) / 5, False),
        (lambda x: x.unary("abs") * (x + 3).clip(0, 6) / 6, False),
    ],
)
def test_hard_swish_is_known_and_nothing_else_is(formula, is_hard_swish):
    graph = graph_of(formula, (5,))
    layers = [node.layer for node in recognize(graph, fast_math=True).nodes]
    assert layers == ([Unary("hard_swish")] if is_hard_swish else [node.layer for node in graph.nodes])
