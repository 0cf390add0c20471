"""What the rewrites for masks, norms and layouts leave. The formulas in tests/layers check their answers."""

import math
import random

import numpy as np
import pytest

import ulna
from tests.layers.batch import Batch
from tests.layers.cases.formulas import FORMULAS
from tests.rewrites.test_idioms import graph_of, kernels
from ulna.graph import interpret
from ulna.layers import FullyConnected, Softmax, Transpose
from ulna.rewrites.shuffles import merge_shuffles


def workloads(name):
    case = next(case for case in FORMULAS if name in case.name)
    return ulna.optimize(Batch.of([case]).graph, backends=["opencl"]).parts[0].workloads


@pytest.mark.parametrize(
    ("name", "masks"), [("causal", []), ("sliding", []), ("unmasked", []), ("holed", [(1, 1, 33, 40)])]
)
def test_a_band_is_computed_and_any_other_mask_is_held_once(name, masks):
    (attention,) = workloads(name)
    assert [x.shape for x in attention.node.inputs[3:]] == masks


@pytest.mark.parametrize("name", ["rotary", "unfolded", "exported_group_norm"])
def test_each_is_one_kernel(name):
    assert len(workloads(name)) == 1


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("unfolded_twice", ["rows", "convolve"]),
        ("upsampled", ["convolve", "compute"]),
        ("shuffled_halves", ["convolve", "convolve"]),
        ("shuffled_groups", ["convolve", "depthwise"]),
        ("shuffled_thirds", ["depthwise"]),
        ("merged_heads", ["multiply", "attention"]),
    ],
)
def test_no_copy_is_left_that_its_neighbors_could_take(name, wanted):
    assert [own.recipe.kernel for own in workloads(name)] == wanted


def normalized_heads(x, values, bias):
    """Queries and keys with a norm of their own, as in Qwen3, and a bias that lies in another order, as in WavLM."""

    def heads(seed):
        weights = np.random.default_rng(seed).uniform(-1, 1, (32, 32))
        y = x.apply(FullyConnected(), x.like(weights)).reshape(1, 6, 2, 16)
        return (y * (y.unary("square").reduce("mean", -1) + 1e-5).unary("rsqrt")).transpose(0, 2, 1, 3) * 0.5

    scores = heads(0) @ heads(1).transpose(0, 1, 3, 2) + bias.transpose(0, 2, 1, 3)
    return scores.apply(Softmax()) @ values


def test_attention_after_norms_of_its_heads_reads_float16():
    graph = graph_of(normalized_heads, (1, 6, 32), (1, 2, 6, 16), (1, 6, 2, 6), dtype=np.float16)
    assert kernels(graph, "opencl") == ["convolve", "rows", "rows", "attention"]
    attention = ulna.optimize(graph, backends=["opencl"]).parts[0].workloads[-1]
    assert [x.dtype for x in attention.node.inputs[:3]] == [np.float16] * 3


def test_an_index_into_a_table_of_equal_rows_is_still_checked():
    graph = ulna.Graph()
    table = graph.constant(np.ones((64, 32), np.float32))
    graph.output(graph.add(ulna.layers.Gather(), table, graph.input("at", (1,), np.int32)), "y")
    with pytest.raises(ulna.InputError):
        ulna.load(graph, backends=["opencl"]).run(np.array([64], np.int32))


def test_merged_shuffles_move_each_element_to_the_same_place():
    noise, merged = random.Random(0), 0

    def shuffled(x):
        for _ in range(3):
            factors = noise.sample([2, 2, 2, 2, 3, 1], 6)
            x = x.reshape(*(math.prod(factors[at : at + 2]) for at in (0, 2, 4)))
            x = x.transpose(*noise.sample(range(3), 3))
        return x

    for _ in range(200):
        graph, feed = graph_of(shuffled, (48,)), [np.arange(48, dtype=np.float32)]
        after = merge_shuffles(graph)
        assert np.array_equal(interpret(after, feed, "float")[0], interpret(graph, feed, "float")[0])
        merged += after.nodes != graph.nodes and sum(isinstance(x.layer, Transpose) for x in after.nodes) == 1
    assert merged > 20
