"""The kernels whose operands are all known only at run time, with open sizes on every axis."""

import itertools

import numpy as np
import pytest

import ulna
from tests.models import uniform
from ulna.layers import Binary, MatrixProduct, Softmax, Transpose

SIZES = 0, 1, 2, 3, 4, 7, 9, 31, 32, 33, 70


def check(graph, feeds, kernel):
    network, oracle = (ulna.load(graph, backends=name, threads=2) for name in ("cpu", "reference"))
    for feed in feeds:
        tolerance = 2e-2 if any(x.dtype == np.float16 for x in feed.values()) else 1e-5
        np.testing.assert_allclose(
            network.run(feed)["output"], oracle.run(feed)["output"], tolerance, tolerance
        )
    assert kernel in [row.kernel for row in network.profile(feed)]
    variants = network._main.variants.held()
    assert len(variants) <= 3 and not any(variant.fixed for variant in variants)


def drawn(count, axes):
    noise = np.random.default_rng(axes)
    return [*noise.choice(SIZES, (count, axes)).tolist(), [70] * axes]


@pytest.mark.parametrize(("dtype", "turned"), [(np.float32, False), (np.float32, True), (np.float16, True)])
@pytest.mark.parametrize("depth", [None, 20])
def test_multiply(dtype, turned, depth):
    graph, inner = ulna.Graph(), [] if depth else [2]
    x = graph.input("x", (2, 1, depth or 1), dtype, open_axes=[1, *inner])
    if turned:
        y = graph.add(
            Transpose((0, 2, 1)), graph.input("y", (2, 1, depth or 1), dtype, open_axes=[1, *inner])
        )
    else:
        y = graph.input("y", (2, depth or 1, 1), dtype, open_axes=[1, 2] if inner else [2])
    graph.output(graph.add(MatrixProduct(), x, y))

    def feed(rows, columns, drawn_depth):
        own = depth or drawn_depth
        shapes = (2, rows, own), (2, columns, own) if turned else (2, own, columns)
        return {name: uniform(*shape).astype(dtype) for name, shape in zip("xy", shapes, strict=True)}

    check(graph, itertools.starmap(feed, drawn(25, 3)), "multiply")


@pytest.mark.parametrize(("dtype", "depth"), [(np.float32, 64), (np.float32, 5), (np.float16, 40)])
@pytest.mark.parametrize("fixed_rows", [None, 1])
def test_attention(dtype, depth, fixed_rows):
    graph = ulna.Graph()
    q = graph.input("q", (2, 1, depth), dtype, open_axes=[] if fixed_rows else [1])
    k, v = (graph.input(name, (2, 1, depth), dtype, open_axes=[1]) for name in "kv")
    mask = graph.input("mask", (2, 1, 1), dtype, open_axes=[2])
    scores = graph.add(Binary("add"), graph.add(MatrixProduct(), q, graph.add(Transpose((0, 2, 1)), k)), mask)
    graph.output(graph.add(MatrixProduct(), graph.add(Softmax(), scores), v))

    def feed(rows, keys):
        shapes = {"q": (2, fixed_rows or rows, depth), "k": (2, keys, depth), "v": (2, keys, depth)}
        return {
            name: uniform(*shape).astype(dtype) for name, shape in (shapes | {"mask": (2, 1, keys)}).items()
        }

    check(graph, itertools.starmap(feed, drawn(25, 2)), "attention")
