"""Types that a damaged file gave to layers which were not written with them in mind."""

import random
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.damage.mutation import ulna_with_its_graph_changed
from tests.layers.batch import Batch
from tests.layers.cases import CASES
from ulna import layers

SCALED = ulna.Quantization(0.1)
TYPES = [(type, None) for type in ("float16", "float64", "int8", "int32", "uint64", "bool")]
TYPES += [("int8", SCALED), ("uint16", SCALED), ("int32", SCALED), ("int64", SCALED)]


def retyped(node, places, dtype, quantization):
    """A graph of that node, with another type for the inputs at those places. With none, for the outputs."""

    def scales(x):
        by_channel = quantization is SCALED and dtype == "int8" and x.rank and x.shape[-1]
        return ulna.Quantization([0.1] * x.shape[-1], 0, x.rank - 1) if by_channel else quantization

    graph, inputs = ulna.Graph(), []
    for place, x in enumerate(node.inputs):
        type, own = (dtype, scales(x)) if place in places else (x.dtype, x.info.quantization)
        if x.constant is None:
            inputs.append(graph.input(str(place), x.shape, type, own))
        else:
            inputs.append(graph.constant(np.ones(x.shape, type), own))
    stored = [] if places else [(dtype, scales(y)) for y in node.outputs]
    for place, y in enumerate(graph.add_many(node.layer, *inputs, stored=stored)):
        graph.output(y, str(place))
    return graph


def test_every_layer_runs_or_is_refused_in_other_types():
    rng, planned = random.Random(0), 0
    one_of_each = {(case.layer.kind, case.type == "int32"): case for case in CASES}
    for case in one_of_each.values():
        for node in Batch.of([case]).graph.nodes[-1:]:
            choices = [[rng.randrange(len(node.inputs))], range(len(node.inputs)), []]
            trials = [(places, *rng.choice(TYPES)) for places in choices]
            for trial in (*trials, ([], "int8", SCALED), ([], "int32", SCALED)):
                with suppress(ulna.Error):
                    graph = retyped(node, *trial)
                    ulna.load(graph, backends=["reference"]).run(
                        {name: np.ones(x.shape, x.dtype) for name, x in graph.inputs.items()}
                    )
                    planned += bool(ulna.optimize(graph, backends=["cpu"]))
    assert planned > len(one_of_each)


def test_a_product_of_plain_integers_has_one_type():
    graph = ulna.Graph()
    with pytest.raises(ulna.ModelError, match="types differ"):
        graph.add(layers.FullyConnected(), graph.input("x", (1, 2), np.int32), np.ones((2, 2), np.uint64))


@pytest.mark.parametrize("layer", [layers.Unary("abs"), layers.Reduce("sum", (0,))])
def test_plain_integers_may_give_a_quantized_result(layer):
    graph = ulna.Graph()
    graph.output(graph.add(layer, graph.input("x", (1, 2), np.int8), quantization=ulna.Quantization(0.5, 1)))
    with ulna.load(graph, backends=["cpu"]) as network:
        assert network.run(np.int8([[3, 100]]))["output"].ravel().tolist() == [7, 127]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("layer", "inputs", "wanted"),
    [
        (layers.Reduce("mean", (1,)), [np.uint64([[2**63 + 2, 4]])], 2**62 + 3),
        (layers.Reduce("mean", (1,)), [np.int64([[-(2**60) - 3, 0]])], -(2**59) - 1),
        (layers.Binary("power"), [np.uint16([3]), np.uint16([1001])], 3**1001 % 2**16),
    ],
)
def test_large_integers_give_one_answer(layer, inputs, wanted, backend):
    graph, feed = ulna.Graph(), dict(zip("xy", inputs, strict=False))
    graph.output(graph.add(layer, *(graph.input(name, x.shape, x.dtype) for name, x in feed.items())))
    with ulna.load(graph, backends=[backend]) as network:
        assert network.run(feed)["output"].tolist() == [wanted]


def test_text_that_is_no_number_is_an_input_error():
    graph = ulna.Graph()
    graph.output(graph.add(layers.Cast(np.float32), graph.input("x", (1,), object)))
    with ulna.load(graph, backends=["reference"]) as network:
        assert network.run(["1.5"])["output"] == 1.5
        with pytest.raises(ulna.InputError, match="cannot take this text"):
            network.run(["one"])


def test_a_type_that_numpy_cannot_compute_with_is_unsupported():
    graph, type = ulna.Graph(), ml_dtypes.int4
    graph.output(graph.add(layers.Reduce("max", (0,)), graph.input("x", (2,), type)))
    with (
        ulna.load(graph, backends=["reference"]) as network,
        pytest.raises(ulna.UnsupportedError, match="int4"),
    ):
        network.run(np.ones(2, type))


def test_a_layer_that_passes_bytes_on_cannot_be_stored_in_another_type():
    """A branch would write float32 past the end of a buffer of float16."""
    branch, graph = ulna.Graph(), ulna.Graph()
    branch.output(branch.add(layers.Unary("abs"), branch.input("x", (1, 99))))
    x, flag = graph.input("x", (1, 99)), graph.input("flag", (), bool)
    for layer, *inputs in (
        (layers.If(branch, branch), flag, x),
        (layers.Cast(np.float32), x),
        (layers.ChannelsFirst(layers.Reinterpret(np.float32)), x),
    ):
        with pytest.raises(ulna.ModelError, match="cannot be stored as float16"):
            graph.add(layer, *inputs, dtype=np.float16)


@pytest.fixture
def saved(tmp_path):
    graph = ulna.Graph()
    graph.output(graph.add(layers.Reshape((2,)), graph.input("x", (2,))))
    with ulna.load(graph, backends=["reference"]) as network:
        network.save(tmp_path / "model.ulna")
    return (tmp_path / "model.ulna").read_bytes()


@pytest.mark.parametrize("type", [b"datetime64", b"void", b"str"])
def test_a_saved_tensor_holds_only_numbers_or_objects(saved, type):
    with pytest.raises(ulna.ModelError, match="cannot hold"):
        ulna.read(ulna_with_its_graph_changed(saved, lambda text: text.replace(b"float32", type)))


def test_a_saved_name_can_be_encoded(saved):
    graph = ulna.read(ulna_with_its_graph_changed(saved, lambda text: text.replace(b'"x"', rb'"\ud800x"')))
    assert list(graph.inputs) == ["?x"]
