"""How rows are shared out among register tiles."""

from functools import reduce

import numpy as np
import pytest

import ulna
from ulna.backends.cpu import isa
from ulna.backends.cpu.isa.base import FLOAT
from ulna.backends.cpu.kernels.convolution import Convolution
from ulna.backends.cpu.kernels.tiles import Tiler
from ulna.layers import Binary, FullyConnected, MatrixProduct, Reduce

EVERY_SET = [own for family in isa.FAMILIES.values() for own in family]


def covered(heights):
    return sum(count * height for count, height in heights)


@pytest.mark.parametrize("own", EVERY_SET, ids=lambda own: own.name)
def test_tiles_fit_the_registers_and_repeat_few_rows(own):
    for dot in (FLOAT, own.pairs, *own.quads):
        tiler = Tiler(own, dot)
        for vectors in filter(tiler.tallest, range(1, 9)):
            for rows in range(1, 200):
                heights = tiler.heights(rows, vectors)
                assert all(0 < height <= min(rows, tiler.tallest(vectors)) for _, height in heights)
                spare = covered(heights) - rows
                assert spare == 0 or (len(heights) == 1 and 0 < spare < heights[0][1])


@pytest.mark.parametrize("own", isa.available(), ids=lambda own: own.name)
@pytest.mark.parametrize("constant", [True, False], ids=["weights", "two-inputs"])
def test_rows_that_two_tiles_share_get_their_addend_once(monkeypatch, own, constant):
    monkeypatch.setenv("ULNA_ISA", own.name)
    spares, heights = [], Tiler.heights

    def watched(self, rows, vectors):
        spares.append(covered(heights(self, rows, vectors)) - rows)
        return heights(self, rows, vectors)

    monkeypatch.setattr(Tiler, "heights", watched)
    rng, graph = np.random.default_rng(0), ulna.Graph()
    x, w, addend = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((179, 8), (8, 48), (179, 48)))
    left, feed = graph.input("x", x.shape, "float32"), {"x": x, "addend": addend}
    if constant:
        product = graph.add(FullyConnected(), left, graph.constant(w.T))
    else:
        product, feed["w"] = graph.add(MatrixProduct(), left, graph.input("w", w.shape, "float32")), w
    graph.output(graph.add(Binary("add"), product, graph.input("addend", addend.shape, "float32")), "y")
    with ulna.load(graph, backends=["cpu"], threads=1, cache=False) as network:
        np.testing.assert_array_equal(network.run(feed)["y"], x @ w + addend)
    assert any(spares)


@pytest.mark.parametrize("own", isa.available(), ids=lambda own: own.name)
def test_every_open_number_of_rows_gets_each_addend_once(monkeypatch, own):
    monkeypatch.setenv("ULNA_ISA", own.name)
    rng, graph, widths = np.random.default_rng(0), ulna.Graph(), (16, 48, 80, 200)
    filters = [rng.integers(-4, 5, (width, 24)).astype(np.float32) for width in widths]
    left = graph.input("x", (16, 24), open_axes=[0])
    addend = graph.add(Reduce("sum", (1,), keep_axes=True), left)
    for w in filters:
        graph.output(graph.add(Binary("add"), graph.add(FullyConnected(), left, w), addend), f"y{len(w)}")
    with ulna.load(graph, backends=["cpu"], threads=1, cache=False) as network:
        for rows in range(2, 32):
            x = rng.integers(-4, 5, (rows, 24)).astype(np.float32)
            for w, y in zip(filters, network.run(x).values(), strict=True):
                np.testing.assert_array_equal(y, x @ w.T + x.sum(1, keepdims=True))


def test_layers_that_differ_only_in_their_weights_are_written_once(monkeypatch):
    written, write = [], Convolution.write
    monkeypatch.setattr(Convolution, "write", lambda self: written.append(write(self)))
    rng, graph = np.random.default_rng(0), ulna.Graph()
    x = rng.integers(-4, 5, (1, 40)).astype(np.float32)
    # Each scale leaves the weights exact in another type: int8, bfloat16 and float32.
    scales = [1, 0.5, 1, 0.1, 0.5, 0.1]
    filters = [rng.integers(-4, 5, (40, 40)).astype(np.float32) * np.float32(scale) for scale in scales]
    y = graph.input("x", x.shape, "float32")
    for own in filters:
        y = graph.add(FullyConnected(), y, graph.constant(own))
    graph.output(y, "y")
    with ulna.load(graph, backends=["cpu"], threads=1, cache=False) as network:
        wanted = reduce(np.matmul, [own.T for own in filters], x.astype(np.float64))
        np.testing.assert_allclose(network.run({"x": x})["y"], wanted, atol=1e-5 * np.abs(wanted).max())
    assert len(written) == 3
