"""Compressed weights stay codes through the layers that only rearrange them."""

import math

import numpy as np
import pytest

import ulna
from ulna.graph import interpret
from ulna.layers import Binary, Cast, Decompress, FullyConnected, Gather, Reshape, Transpose


def random_weights(rng, layer, rows=()):
    """With a spare byte in each row."""
    codes = rng.integers(0, 256, (*rows, math.prod(layer.shape) * layer.bits // 8 + 1), np.uint8)
    blocks = (*rows, *layer.blocks)
    return codes, np.float32(rng.normal(size=blocks)), rng.integers(0, 4, blocks, np.uint8)


def result_of(graph, y):
    graph.output(y)
    graph = graph.derive(graph.nodes)
    return [node.layer.kind for node in graph.nodes], interpret(graph, [])[0]


def test_any_rearrangement_gives_the_same_weights():
    rng, joined = np.random.default_rng(0), 0
    for _ in range(500):
        rows, shape = (
            tuple(rng.choice([1, 2, 3, 8, 16], rng.integers(*ranks)).tolist()) for ranks in ((2,), (2, 4))
        )
        block = tuple(int(rng.choice([1, 1, 2, 16, size])) for size in shape)
        layer = Decompress(shape, block, int(rng.choice([2, 4, 8])), bool(rng.integers(2)))
        graph, parts = ulna.Graph(), random_weights(rng, layer, rows)
        y, wanted = graph.add(layer, *parts), layer.evaluate(*parts)
        for _ in range(3):
            first, indices = rng.integers(y.rank), rng.integers(-y.shape[0], y.shape[0], 3)
            move, *others = [
                [Transpose(tuple(rng.permutation(y.rank).tolist()))],
                [Reshape((math.prod(y.shape[:first]), -1))],
                [Reshape(tuple(rng.permutation(y.shape).tolist()))],
                [Gather(), indices],
            ][rng.integers(4)]
            y, wanted = graph.add(move, y, *others), move.evaluate(wanted, *others)
        kinds, found = result_of(graph, y)
        np.testing.assert_array_equal(found, wanted, strict=True)
        joined += kinds == ["Decompress"]
    assert joined > 200


@pytest.mark.parametrize(
    ("shape", "block", "moves"),
    [
        ((64, 6), (32, 1), [Transpose((1, 0)), Cast(np.float16)]),
        ((6, 2, 32), (1, 1, 32), [Reshape((6, 64))]),
        ((12, 32), (1, 32), [Reshape((6, 64)), Transpose((1, 0))]),
    ],
)
def test_the_usual_rearrangements_leave_one_layer(shape, block, moves):
    graph, layer = ulna.Graph(), Decompress(shape, block)
    y = graph.add(layer, *random_weights(np.random.default_rng(0), layer))
    for move in moves:
        y = graph.add(move, y)
    assert result_of(graph, y)[0] == ["Decompress"]


def test_a_vector_is_folded():
    assert ulna.Graph().add(Decompress((2,), (2,)), np.uint8([0x9F]), [2.0]).constant.tolist() == [14, 2]


def test_decoded_weights_take_memory_only_while_their_reader_runs():
    graph, layer, rng = ulna.Graph(), Decompress((64, 64), (4, 4)), np.random.default_rng(0)
    every = [graph.add(layer, *random_weights(rng, layer)) for _ in range(8)]
    y = graph.input("x", (1, 64))
    for weights in every:
        y = graph.add(FullyConnected(), y, weights)
    graph.output(y)
    assert ulna.optimize(graph, backends=["cpu"]).parts[0].arena_bytes < 2 * weights.info.nbytes


def test_another_graph_may_read_them():
    layer = Decompress((2, 1), (1, 1), 8)
    weights, graph = ulna.Graph().add(layer, np.uint8([129, 130]), [[1.0], [3.0]]), ulna.Graph()
    graph.output(graph.add(Binary("add"), graph.input("x", (1,)), weights))
    assert ulna.load(graph).run(np.float32([1]))["output"].tolist() == [[2], [7]]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Decompress((4,), (2, 2)), "no blocks"),
        (Decompress((4,), (0,)), "no blocks"),
        (Decompress((6,), (3,)), "the codes are"),
        (Decompress((4,), (4,)), "the scales are"),
        (Decompress((4,), (2,), 3), "3 bits"),
        (Decompress((4,), (2,), order=(1, 0)), "does not reorder"),
        (Decompress((4,), (2,), levels=(0, 1)), "2 levels"),
    ],
)
def test_parts_that_do_not_fit(layer, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.Graph().add(layer, np.uint8([1, 2]), [1.0, 2.0])
