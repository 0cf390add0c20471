"""The tuned products with open rows, batches, lines and pixels, each at many sizes from one or two variants."""

from dataclasses import dataclass

import numpy as np
import pytest

import ulna
from tests.guards import guarded_array
from tests.importers.onnx.building import assert_same, fixed, node, real, weights, whole, written
from ulna import layers
from ulna.backends.cpu import isa

NAMES = [own.name for own in isa.available()]
ROWS = [(1, 0), (1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (1, 7), (1, 11), (1, 16), (1, 23), (1, 701)]
LENGTHS = [(1, 1), (1, 2), (1, 5), (1, 6), (1, 13), (1, 31), (1, 32), (1, 33), (1, 1500)]
IMAGES = [(2, 1, 1), (2, 2, 3), (3, 5, 2), (2, 7, 9), (2, 3, 16), (2, 4, 21), (1, 6, 39), (2, 41, 70)]


@dataclass(frozen=True)
class Open:
    """`channels` is put among each of the `sizes`, whose axes are all open."""

    name: str
    model: bytes
    channels: int
    sizes: list
    dtype: type
    axis: int

    def __str__(self):
        return self.name

    def feed(self, sizes):
        shape = np.insert(sizes, self.axis, self.channels)
        return {"x0": real(*shape) if self.dtype == np.float32 else whole(*shape, high=128, dtype=self.dtype)}


def opened(name, operator, channels, sizes, *constants, dtype=np.float32, axis=1, **attributes):
    x = np.zeros(np.insert(sizes[-1], axis, channels), dtype)
    model = node(operator, x, *constants, **attributes).model
    for position, size in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        if position != axis:
            size.dim_param = f"axis{position}"
    return Open(name, model.SerializeToString(), channels, sizes, dtype, axis)


def small(*shape):
    return weights(*shape, low=-0.1, high=0.1)


def conv(name, outputs, channels, *size, sizes=IMAGES, group=1, **attributes):
    constants = small(outputs, channels // group, *size), weights(outputs)
    return opened(name, "Conv", channels, sizes, *constants, group=group, **attributes)


def quantized(name, outputs, channels, *size, dtype=np.uint8, sizes=IMAGES, group=1, most=127, **attributes):
    filters = whole(outputs, channels // group, *size, low=-most, high=most + 1, dtype=np.int8)
    steps = [fixed(scale, np.float32) for scale in (0.1, 0.01, 0.004 * np.sqrt(filters[0].size) * most)]
    constants = (
        steps[0],
        fixed(60, dtype),
        fixed(filters),
        steps[1],
        fixed(-5, np.int8),
        steps[2],
        fixed(70, dtype),
    )
    return opened(name, "QLinearConv", channels, sizes, *constants, dtype=dtype, group=group, **attributes)


def matrix(name, filters):
    return opened(name, "MatMul", len(filters), ROWS, fixed(filters, np.float32), axis=2)


def transposed(name, outputs, channels, *size, sizes=IMAGES, **attributes):
    constants = small(channels, outputs, *size), weights(outputs)
    return opened(name, "ConvTranspose", channels, sizes, *constants, **attributes)


ONE, TWO = {"pads": [1] * 4}, {"pads": [2] * 4}
HALVED = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
LARGE = real(300, 1000, low=-0.05, high=0.05)
EVERYWHERE = [
    matrix("rows", real(21, 37)),
    matrix("bfloat16", (LARGE.view(np.int32) & -(1 << 16)).view(np.float32)),
    quantized("bytes", 20, 7, 3, 3, **HALVED),
    quantized("depthwise-bytes", 40, 40, 3, 3, group=40, **HALVED),
]
CASES = [
    *EVERYWHERE,
    matrix("one-column", real(64, 1)),
    matrix("large", LARGE),
    matrix("float16", LARGE.astype(np.float16)),
    conv("sound", 24, 8, 7, sizes=LENGTHS, dilations=[3], pads=[9, 9]),
    conv("sound-winograd", 64, 64, 3, sizes=LENGTHS, dilations=[2], pads=[2, 2]),
    conv("colors", 16, 3, 3, 3, **HALVED),
    conv("groups", 12, 10, 2, 3, group=2, **ONE),
    conv("strided-points", 16, 8, 1, 1, strides=[2, 2]),
    conv("unpadded", 16, 8, 3, 2, sizes=IMAGES[4:]),
    conv("winograd", 32, 32, 3, 3, **ONE),
    conv("depthwise", 40, 40, 3, 3, group=40, **ONE),
    conv("depthwise-wide", 16, 16, 5, 5, group=16, strides=[2, 1], dilations=[1, 2], pads=[2, 4, 2, 4]),
    conv("depthwise-sound", 20, 20, 3, sizes=LENGTHS, group=20, dilations=[3], pads=[3, 3]),
    quantized("bytes-points", 70, 32, 1, 1, dtype=np.int8),
    quantized("bytes-winograd", 64, 64, 3, 3, most=20, **ONE),
    quantized("depthwise-tall", 8, 8, 5, 5, group=8, dtype=np.int8, most=100, **TWO),
    transposed("transposed", 6, 8, 2, 2, strides=[2, 2]),
    transposed("transposed-overlapping", 6, 8, 3, 3, strides=[2, 2], output_padding=[1, 1], **ONE),
    transposed("transposed-sound", 8, 16, 16, sizes=LENGTHS, strides=[8], pads=[4, 4]),
]


def check(case, threads):
    with (
        ulna.load(case.model, backends=["cpu"], threads=threads) as network,
        ulna.load(case.model, backends=["reference"]) as reference,
    ):
        for feed in map(case.feed, case.sizes):
            assert_same(network.run(feed), list(reference.run(feed).values()), steps=1)
        variants = network._main.variants.held()
        assert [variant.fixed for variant in variants] == [{}]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_size(case):
    check(case, threads=2)


@pytest.mark.parametrize("case", EVERYWHERE, ids=str)
@pytest.mark.parametrize("name", NAMES[1:])
def test_other_instruction_sets(monkeypatch, name, case):
    monkeypatch.setenv("ULNA_ISA", name)
    check(case, threads=1)


def test_a_pipeline_takes_any_batch_and_size():
    case = written(
        """chain (float[batch, 3, height, width] x0) => (float[batch, 16, lines, pixels] y) {
            first = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x0, colors)
            wide = Conv(first, widening)
            blurred = Conv <group = 48, pads = [1, 1, 1, 1]> (wide, blur)
            narrow = Conv(blurred, narrowing)
            y = Add(narrow, first)
        }""",
        colors=small(16, 3, 3, 3),
        widening=small(48, 16, 1, 1),
        blur=small(48, 1, 3, 3),
        narrowing=small(16, 48, 1, 1),
    )
    chain = Open("chain", case.model.SerializeToString(), 3, [*IMAGES, (3, 90, 101)], np.float32, 1)
    with ulna.load(chain.model, backends=["cpu"], threads=2) as network:
        assert "pipeline" in [event.kernel for event in network.profile(chain.feed((2, 4, 4)))]
    check(chain, threads=2)


def test_variants_share_the_weights_of_a_fully_connected_layer():
    case = opened("classes", "MatMul", len(LARGE), [(1,), (9,)], fixed(LARGE))
    with ulna.load(case.model, backends=["cpu"], cache=False) as network:
        for sizes in case.sizes:
            network.run(case.feed(sizes))
        one, many = (variant.executable.program.constants for variant in network._main.variants.held())
        assert one == many


def test_rows_that_are_not_evenly_spaced_may_be_none():
    case = written(
        """later (float[batch, tokens, 300] x0) => (y) {
            rest = Slice(x0, one, end, one)
            y = MatMul(rest, matrix)
        }""",
        one=fixed([1]),
        end=fixed([2**62]),
        matrix=fixed(LARGE),
    )
    check(
        Open("later", case.model.SerializeToString(), 300, [(2, 1), (3, 2), (2, 40)], np.float32, 2),
        threads=2,
    )


@pytest.mark.parametrize(
    "layer", [layers.Convolution(padding=((2, 2),)), layers.Pool("max", 3, 1, ((2, 2),))]
)
def test_a_window_that_fits_in_the_padding_reads_nothing_of_an_empty_image(layer):
    graph = ulna.Graph()
    x = graph.input("x", (2, 1, 4), open_axes=[1])
    filters = [graph.input("w", (3, 3, 4))] if isinstance(layer, layers.Convolution) else []
    graph.output(graph.add(layer, x, *filters))
    feed = {"x": guarded_array((2, 0, 4), x.dtype, True)} | {w.info.name: real(*w.shape) for w in filters}
    found, wanted = (ulna.load(graph, backends=name).run(feed)["output"] for name in ("cpu", "reference"))
    np.testing.assert_array_equal(found, wanted)
