"""Convolutions that pass lines to each other. A small cache makes small tensors count as large."""

from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.layers.batch import difference
from ulna.backends.cpu import isa
from ulna.layers import Binary, Convolution, Reverse


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    small = replace(isa.host(), level2_bytes=24 << 10)
    monkeypatch.setattr(isa, "host", lambda: small)


class Builder:
    def __init__(self, dtype):
        self.graph, self.rng, self.dtype = ulna.Graph(), np.random.default_rng(0), np.dtype(dtype)
        self.quantization = None if self.dtype.kind == "f" else ulna.Quantization(0.03, 3)
        self.x = self.graph.input("x", (1, 201, 49, 3), dtype, self.quantization)
        self.feed = self.x.info.quantize(self.rng.normal(size=self.x.shape).astype(np.float32))

    def add(self, layer, *inputs):
        return self.graph.add(layer, *inputs, quantization=self.quantization)

    def convolve(self, x, outputs, size=1, stride=1, padding="same", dilation=1, groups=1):
        shape = outputs, size, size, x.shape[-1] // groups
        real = self.rng.normal(size=shape).astype(np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        scale = self.quantization and ulna.Quantization(0.02)
        weights = self.graph.constant(scale.quantize(real, self.dtype) if scale else real, scale)
        return self.add(Convolution(stride, padding, dilation, groups), x, weights)

    def bottleneck(self):
        first = self.convolve(self.x, 8, 3, 2)
        y = self.convolve(self.convolve(first, 12), 12, 3, dilation=2, groups=12)
        return self.add(Binary("add"), self.convolve(y, 8), first)

    def uneven(self):
        y = self.convolve(self.convolve(self.x, 4), 5, 3, padding=((4, 0), (0, 1)))
        return self.convolve(y, 5, 2, (3, 1), "valid", groups=5)

    def upside_down(self):
        first = self.convolve(self.x, 6)
        return self.add(Binary("add"), self.convolve(first, 6), self.add(Reverse((1,)), first))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("network", "members"), [("bottleneck", 4), ("uneven", 3), ("upside_down", 0)])
def test_a_pipeline_gives_the_definitions_answer_at_any_thread_count(network, members, dtype):
    builder = Builder(dtype)
    builder.graph.output(getattr(builder, network)(), "y")
    workloads = ulna.optimize(builder.graph, backends=["cpu"], threads=1).parts[0].workloads
    assert sum(len(own.node.layer.members) for own in workloads if own.recipe.kernel == "pipeline") == members
    wanted, one, two, many = (
        ulna.load(builder.graph, backends=[backend], threads=threads).run(builder.feed)["y"]
        for backend, threads in (("reference", 1), ("cpu", 1), ("cpu", 2), ("cpu", 24))
    )
    assert not difference(one, wanted)
    assert one.tobytes() == two.tobytes() == many.tobytes()


def test_float16_halves_the_arena_when_only_float32_outgrows_the_cache(monkeypatch):
    between = replace(isa.host(), level2_bytes=192 << 10)
    monkeypatch.setattr(isa, "host", lambda: between)
    builder = Builder("float32")
    builder.graph.output(builder.convolve(builder.bottleneck(), 2, stride=2), "y")
    whole, half = (
        ulna.optimize(builder.graph, backends=["cpu"], threads=1, precision=precision).parts[0]
        for precision in (None, "float16")
    )
    assert [own.recipe.kernel for own in half.workloads] == [own.recipe.kernel for own in whole.workloads]
    assert half.arena_bytes <= whole.arena_bytes / 2 + 64
