"""Products that are large enough, or odd enough, to take each of the tuned kernels' paths."""

import math

import numpy as np

from tests.layers.case import cases, given, weights, x
from tests.layers.cases import compressed
from tests.layers.cases.product import BYTES, filtered
from ulna import Quantization
from ulna.layers import Convolution, FullyConnected, Transpose

SAME = Convolution(1, "same")
INTEGERS = ("uint8", "int8")


def bell(seed, spread, *shape):
    """Weights as training leaves them: mostly small, with a few at the ends of the range."""
    values = np.random.default_rng(seed).normal(0, spread, shape)
    values.flat[:: values.size // 7] = np.resize([1, 1, -0.7], 8)[: len(values.flat[:: values.size // 7])]
    return weights(*shape, values=values.clip(-1, 1))


WINOGRAD = [
    *filtered("3x3", SAME, (2, 15, 18, 33), 35, 3, 3, types=(*BYTES, "float16", "hybrid")),
    *filtered("3x3-valid", Convolution(), (1, 6, 37, 32), 32, 3, 3),
    *filtered(
        "3x3-dilated", Convolution(1, "same", (2, 3)), (1, 23, 22, 32), 32, 3, 3, types=("float32", "int8")
    ),
    *filtered("5x5", SAME, (1, 13, 12, 48), 32, 5, 5, types=("float32",)),
    *filtered("2x3", Convolution(1, ((1, 0), (0, 2))), (1, 14, 15, 48), 48, 2, 3, types=("float32", "uint8")),
    *filtered("1d", SAME, (2, 45, 96), 96, 3, types=("float32", "int8")),
]

CHAINS = [
    *cases("small-weights", Convolution(), x(1, 5, 7, 150), bell(0, 0.05, 37, 1, 1, 150), types=INTEGERS),
    *cases("middling-weights", Convolution(), x(1, 5, 7, 200), bell(1, 0.17, 16, 1, 1, 200), types=INTEGERS),
    *cases("window", Convolution(2, "same"), x(1, 9, 9, 22), bell(2, 0.08, 24, 3, 3, 22), types=INTEGERS),
]

# Every input is at an end of its range, with the sign that makes some column's sums as large as can be.
_FILTERS = bell(3, 0.15, 16, 256)
_ENDS = np.sign(np.concatenate([_FILTERS.values, -_FILTERS.values]))
EXTREMES = [
    *cases("worst-inputs", FullyConnected(), given(_ENDS), _FILTERS, types=INTEGERS),
    *cases(
        "weights-beyond-a-byte",
        FullyConnected(),
        x(9, 64),
        weights(20, 64, low=0, high=2.55, type="uint8", quantization=Quantization(0.01, 0)),
        types=("uint8",),
    ),
    *cases(
        "sums-beyond-winograd",
        SAME,
        given(np.ones((1, 8, 8, 160))),
        weights(16, 3, 3, 160, values=np.ones((16, 3, 3, 160))),
        types=INTEGERS,
    ),
]

FEW_COLUMNS = [
    case
    for columns in (1, 3, 10, 24)
    for case in filtered(f"{columns}-columns", Convolution(2, "same"), (1, 9, 11, 32), columns, 1, 3)
]

ONE_ROW = [
    *filtered("one-row", Convolution(), (1, 1, 1, 67), 70, 1, 1, types=(*BYTES, "hybrid", "float16")),
    *cases(
        "halves",
        FullyConnected(),
        x(2, 40),
        weights(33, 40, values=np.arange(1320).reshape(33, 40) / 64),
        types=("float32",),
    ),
]

DEPTHWISE = [
    *filtered(
        "depthwise-wide", Convolution(1, "same", groups=72, bounds=(0, math.inf)), (1, 5, 31, 72), 72, 3, 3
    ),
    *filtered("depthwise-overlapping", Convolution(1, "same", groups=16), (1, 3, 101, 16), 16, 3, 3),
    *filtered("depthwise-one-line", Convolution(2, ((0, 0), (1, 1)), groups=70), (2, 1, 67, 70), 70, 1, 3),
    *filtered("depthwise-far", Convolution(1, "same", (1, 60), 8), (1, 2, 150, 8), 8, 1, 3, types=("int8",)),
    *filtered("depthwise-long", Convolution(1, "same", groups=8), (1, 2, 300, 8), 8, 1, 290, types=("int8",)),
    *filtered("depthwise-tall", Convolution(2, "same", groups=16), (1, 17, 6, 16), 16, 13, 2),
    *filtered("depthwise-flat", Convolution(1, "same", groups=40), (1, 2, 19, 40), 40, 5, 5),
]

PLANES = [
    *filtered("colors", Convolution(2, "same"), (2, 9, 37, 3), 16, 3, 3, types=(), nchw=BYTES),
    *filtered("colors-valid", Convolution(4), (1, 8, 20, 4), 16, 4, 4, types=(), nchw=("float32",)),
]

MOVES = [
    *cases("squares", Transpose((0, 3, 1, 2)), x(2, 3, 7, 19), types=(*BYTES, "float16", "bool")),
    *cases("interleaved", Transpose((1, 0)), x(3, 45), types=BYTES),
]

CASES = MOVES + PLANES + WINOGRAD + CHAINS + EXTREMES + FEW_COLUMNS + ONE_ROW + DEPTHWISE + compressed.KERNELS
