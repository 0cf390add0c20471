"""A case for each kernel with open sizes. All share three axes, so that one graph runs them at each set of sizes."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pyopencl.array import to_device

import ulna
from tests.layers.batch import difference
from ulna import Quantization, TensorInfo, layers
from ulna.importers.onnx.tensor import Tensor, concat

AXES = "batch", "m", "n"
TYPICAL = 2, 40, 40
SIZES = [(2, 1, 1), (3, 2, 7), (2, 9, 8), (2, 17, 3), (2, 5, 33), (2, 1, 64), (2, 66, 2), (2, 3, 131)]
"""Each side of a vector and of a tile, and few enough elements for a simulator."""
LARGE_SIZES = [(5, 65, 63), (2, 130, 129), (2, 2, 1500)]
EMPTY_SIZES = [(2, 0, 5), (2, 5, 0), (0, 3, 3)]


@dataclass(frozen=True, eq=False)
class OpenCase:
    name: str
    build: Callable
    """Takes a function that makes an input from its shape, which names its open axes."""
    type: str

    def __str__(self):
        return f"{self.name}-{self.type}"

    def add_to(self, graph):
        """Gives each input's shape."""
        shapes = {}

        def given(*shape):
            shapes[name := f"{self}:x{len(shapes)}"] = shape
            axes = {at: size for at, size in enumerate(shape) if size in AXES}
            quantization = Quantization(0.02, 3) if self.type == "int8" else None
            stored = _resolved(shape, TYPICAL)
            return Tensor(graph, graph.input(name, stored, self.type, quantization, axes, axes.values()))

        graph.output(self.build(given).value, str(self))
        return shapes


def _resolved(shape, sizes):
    return [sizes[AXES.index(size)] if size in AXES else size for size in shape]


def _convolved(x, layer, *shape):
    """The weights are positive, as the inputs are, so that no sum cancels."""
    weights = np.random.default_rng(0).uniform(0, 1 / math.prod(shape[1:]), shape)
    if x.dtype != np.int8:
        return x.apply(layer, x.like(weights))
    info = TensorInfo(shape, np.int8, Quantization(weights.max() / 127, 0))
    filters = x.graph.constant(info.quantize(weights), info.quantization)
    return Tensor(
        x.graph, x.graph.add(layer, x.value, filters, dtype=np.int8, quantization=Quantization(0.01, -9))
    )


def _convolution(channels, outputs, size, *options, groups=1):
    layer = layers.Convolution(*options, groups=groups)
    return lambda given: _convolved(
        given("batch", "m", "n", channels), layer, outputs, size, size, channels // groups
    )


def _separable(given):
    y = _convolution(16, 16, 3, 2, "same", groups=16)(given)
    return _convolved(y, layers.Convolution(), 8, 1, 1, 16)


def _gated(given):
    return _convolved(
        given("batch", "m", "n", 8) * given("batch", 1, 1, 8), layers.Convolution(), 12, 1, 1, 8
    )


def _shuffled(given):
    x = given("batch", "m", "n", 6)
    return concat([x, _convolved(x, layers.Convolution(), 6, 1, 1, 6)], 3).apply(layers.ChannelShuffle(2))


def _merged_heads(given):
    q, k = (
        given("batch", length, 2, 8).transpose(0, 2, 1, 3).apply(layers.Reshape((-1, length, 8)))
        for length in (5, 7)
    )
    return q @ k.transpose(0, 2, 1)


def _attention(depth, masked):
    def build(given):
        q, k, v = (given("batch", length, 2, depth).transpose(0, 2, 1, 3) for length in "mnn")
        scores = q.times(k.transpose(0, 1, 3, 2), np.float32) * 0.05
        scores = scores + given("batch", 1, 1, "n").cast(np.float32) if masked else scores
        return scores.apply(layers.Softmax()).cast(v.dtype) @ v

    return build


_FLOATS, _ALL = ("float32", "float16"), ("float32", "float16", "int8")
_PLAIN = {
    "elementwise": (lambda given: given("batch", "m", "n") * given("n") + given(1, "m", 1), _FLOATS),
    "joined": (
        lambda given: concat([given(1, "m", "n") + 1, given(1, "m", 3), given(1, "m", "n")], 2),
        _FLOATS,
    ),
    "transposed": (lambda given: given("batch", "m", "n").transpose(2, 0, 1), _ALL),
    "softmax": (lambda given: given("batch", "m", "n").apply(layers.Softmax()), _FLOATS),
    "norm": (lambda given: given("batch", "m", 96).apply(layers.LayerNormalization()) + 8, _FLOATS[:1]),
    "sums": (lambda given: given("batch", "m", "n", 32).reduce("sum", 1, 2), _FLOATS[:1]),
    "dense": (lambda given: _convolved(given(1, "n", 136), layers.FullyConnected(), 72, 136), _ALL),
    "open-depth": (lambda given: given("batch", "m", "n") @ given("batch", "n", 24), _FLOATS),
    "open-columns": (lambda given: given("batch", "m", 40) @ given("batch", 40, "n"), _FLOATS),
    "open-keys": (
        lambda given: given("batch", "m", 40) @ given("batch", "n", 40).transpose(0, 2, 1),
        _FLOATS,
    ),
    "attention": (_attention(16, masked=True), _FLOATS),
    "wide-attention": (_attention(64, masked=False), _FLOATS[1:]),
}
_WINDOWS = {
    "pool": (lambda given: given("batch", "m", "n", 4).apply(layers.Pool("max", 3, 2, "same")), _ALL),
    "convolution": (_convolution(8, 24, 3, 2, "same"), _ALL),
    "colors": (_convolution(3, 8, 3, 1, "same"), _ALL),
    "groups": (_convolution(16, 16, 3, 2, "same", groups=4), _FLOATS),
    "depthwise": (_convolution(8, 8, 3, 1, "same", groups=8), _ALL),
    "large-depthwise": (_convolution(4, 4, 7, 2, "same", groups=4), _FLOATS),
    "separable": (_separable, _FLOATS[:1]),
    "shuffled": (_shuffled, _FLOATS),
    "merged-heads": (_merged_heads, _FLOATS[:1]),
    "gated": (_gated, _FLOATS[:1]),
    "winograd": (_convolution(32, 32, 3, 1, "same"), _FLOATS[:1]),
}
PLAIN_CASES, WINDOW_CASES = (
    [OpenCase(name, build, type) for name, (build, types) in table.items() for type in types]
    for table in (_PLAIN, _WINDOWS)
)
"""A window needs an image with pixels, so only the plain cases take `EMPTY_SIZES`."""


class OpenBatch:
    """The cases as one network."""

    def __init__(self, cases, **options):
        graph = ulna.Graph()
        self._shapes = {name: shape for case in cases for name, shape in case.add_to(graph).items()}
        self.network = ulna.load(graph, backends=["opencl"], cache=False, **options)
        self._oracle = ulna.load(graph, backends=["reference"])

    def feed(self, sizes):
        def drawn(x):
            noise, shape = np.random.default_rng(zlib.crc32(x.name.encode())), self._shapes[x.name]
            return noise.uniform(0, 100 if x.quantization else 2, _resolved(shape, sizes)).astype(x.dtype)

        return {x.name: drawn(x) for x in self.network.inputs}

    def faults(self, every):
        """By case, what is wrong at the first of those sizes at which anything is.

        The arrays stay on the device, where each has a buffer of just its size, whose bounds a simulator checks.
        """
        found = {}
        for sizes in every:
            feed, queue = self.feed(sizes), self.network.queue
            outputs = self.network.run({name: to_device(queue, x) for name, x in feed.items()})
            wanted = self._oracle.run(feed)
            for name in wanted:
                if fault := difference(outputs[name].get(), wanted[name]):
                    found.setdefault(name, f"at {sizes}, {fault}")
        return found

    @property
    def variants(self):
        return list(self.network._main.variants.held())
