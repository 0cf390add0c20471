"""Types that a damaged file gave to layers which were not written with them in mind."""

import numpy as np
import pytest

import ulna
from tests.damage.mutation import ulna_with_its_graph_changed
from ulna import layers


@pytest.mark.parametrize("layer", [layers.Unary("abs"), layers.Reduce("sum", (0,))])
def test_plain_integers_may_give_a_quantized_result(layer):
    graph = ulna.Graph()
    graph.output(graph.add(layer, graph.input("x", (1, 2), np.int8), quantization=ulna.Quantization(0.5, 1)))
    with ulna.load(graph, backends=["cpu"]) as network:
        assert network.run(np.int8([[3, 100]]))["output"].ravel().tolist() == [7, 127]


def test_text_that_is_no_number_is_an_input_error():
    graph = ulna.Graph()
    graph.output(graph.add(layers.Cast(np.float32), graph.input("x", (1,), object)))
    with ulna.load(graph, backends=["reference"]) as network:
        assert network.run(["1.5"])["output"] == 1.5
        with pytest.raises(ulna.InputError, match="cannot take this text"):
            network.run(["one"])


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
