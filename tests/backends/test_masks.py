"""Attention skips the keys that a mask hides. Were their values read, the NaN there would reach the result."""

import numpy as np
import pytest

import ulna
from tests.layers.batch import BACKENDS
from ulna.layers import Binary, MatrixProduct, Softmax

COMPILED = BACKENDS[1:]
KEYS, SHOWN = 400, slice(192, 250)


def attention(rows, is_open):
    graph = ulna.Graph()
    shapes = {"q": (1, rows, 8), "k": (1, 8, KEYS), "v": (1, KEYS, 8), "mask": (1, rows, KEYS)}
    q, k, v, mask = (
        graph.input(name, shape, open_axes=[shape.index(KEYS)] if is_open and KEYS in shape else [])
        for name, shape in shapes.items()
    )
    scores = graph.add(Binary("add"), graph.add(MatrixProduct(), q, k), mask)
    graph.output(graph.add(MatrixProduct(), graph.add(Softmax(), scores), v), "y")
    noise = np.random.default_rng(0)
    return graph, {name: noise.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("backend", COMPILED)
def test_keys_that_are_hidden_are_not_read(backend, rows, is_open):
    graph, feed = attention(rows, is_open)
    feed["mask"][..., : SHOWN.start] = feed["mask"][..., SHOWN.stop :] = -np.inf
    wanted = ulna.load(graph, backends=["reference"]).run(feed)["y"]
    feed["v"][:, :96] = feed["v"][:, 384:] = np.nan
    np.testing.assert_allclose(ulna.load(graph, backends=[backend]).run(feed)["y"], wanted, atol=1e-5)


@pytest.mark.parametrize("backend", COMPILED)
def test_a_row_with_every_key_at_the_lowest_float_takes_the_mean_of_all(backend):
    graph, feed = attention(30, False)
    feed["mask"][:, :, 100:] = feed["mask"][:, 17] = np.finfo(np.float32).min
    found = ulna.load(graph, backends=[backend]).run(feed)["y"]
    np.testing.assert_allclose(found[0, 17], feed["v"][0].mean(0), atol=1e-5)
    np.testing.assert_allclose(found, ulna.load(graph, backends=["reference"]).run(feed)["y"], atol=1e-5)


@pytest.mark.parametrize("backend", COMPILED)
def test_a_huge_score_hides_no_later_one(backend):
    graph, feed = attention(30, False)
    feed["q"][:], feed["k"][..., 0], feed["k"][..., -1] = 1e16, 1e16, 2e16
    found = ulna.load(graph, backends=[backend]).run(feed)["y"]
    np.testing.assert_allclose(found[0], np.tile(feed["v"][0, -1], (30, 1)), atol=1e-5)
