"""Weights of a few bits, in blocks."""

import math

import numpy as np

from tests.layers.case import FLOAT, FLOATS, bias, cases, given, indices, known, plain, x
from ulna.layers import (
    Binary,
    Convolution,
    Decompress,
    FullyConnected,
    MatrixProduct,
    Rnn,
    TransposeConvolution,
)


def parts(layer, rows, zeros=None, scales="float32", constant=True):
    """Random codes, scales and perhaps zero points of that type, for `rows` such as (5,)."""
    blocks, traits = (*rows, *layer.blocks), {"constant": constant}
    low = layer.middle - 2 ** (layer.bits - 1)
    tensors = [indices(*rows, -(-math.prod(layer.shape) * layer.bits // 8), high=255, type="uint8", **traits)]
    if scales == "bfloat16":
        values = np.random.default_rng(0).integers(-99, 99, blocks) / 1024
        tensors.append(plain(values, "float32", **traits))
    else:
        tensors.append(x(*blocks, low=-0.05, high=0.1, type=scales, **traits))
    return tensors + [x(*blocks, low=low, high=low + 2**layer.bits - 1, type=zeros, **traits)] * bool(zeros)


def levels(*shape, seed=0):
    """Rows that rounding to 8 bits leaves as they are: whole steps, with 127 among every 16, or all zeros."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-127, 128, shape)
    values[..., ::16] = rng.choice([-127, 127], values[..., ::16].shape)
    return np.float32(
        values * rng.choice([0, 1 / 16, 1 / 32, 1 / 64, 1 / 128], (*shape[:-1], 1), p=[0.04] + [0.24] * 4)
    )


def coded(shape, block, zeros=None, scales="float32", rows=(), **fields):
    """Weights that reach a layer through `Decompress`."""
    layer = Decompress(shape, block, **fields)
    [source] = cases(str(layer), layer, *parts(layer, rows, zeros, scales), types=FLOAT)
    return plain(source.real_results[0], "float32", constant=True, source=source)


def reader(name, layer, *tensors, types=FLOAT, **traits):
    return cases(f"compressed-{name}", layer, *tensors, types=types, **traits)


def product(name, rows, depth, outputs, zeros=None, types=FLOAT, scales="float32", block=32, **fields):
    first = given(levels(*rows, depth)) if fields.get("may_round") else x(*rows, depth)
    weights = coded((depth,), (block,), zeros, scales, (outputs,), **fields)
    return reader(name, FullyConnected(), first, weights, types=types)


def decompress(name, layer, rows, zeros=None, types=FLOAT):
    return cases(f"decompress-{name}", layer, *parts(layer, rows, zeros, None, False), types=types)


# The codes are 1, 2, 15, 8 and 0, 9, 3, 4.
CODES = [[0x21, 0x8F], [0x90, 0x43]]
SCALES = plain([[1, 2], [0.5, -1]], "float32", constant=True)

HALVES = [
    *product("4-bit-halves", (19,), 96, 38, types=("float16",), scales="bfloat16"),
    *product("2-bit-halves", (2, 5), 80, 17, "uint8", ("float16",), bits=2, block=16),
    *product("8-bit-halves", (7,), 64, 40, "int8", ("float16",), bits=8, signed=True),
]
"""Rows enough for tensor cores."""

CURVE = tuple(np.sinh(np.linspace(-3, 2, 256)).tolist())
SAME = Convolution(1, "same", bounds=(-1, 6))
READERS = [
    *reader(
        "turned", MatrixProduct(), x(2, 3, 45), coded((45, 37), (16, 1), "uint8"), bias(37), types=FLOATS
    ),
    *reader("one-scale", FullyConnected(bounds=(0, 1)), x(35), coded((41, 35), (41, 35), bits=2), bias(41)),
    *reader("tiles", FullyConnected(), x(5, 64), coded((38, 64), (8, 32), "int8", bits=8, signed=True)),
    *reader("across", FullyConnected(), x(3, 33), coded((35, 33), (16, 1), signed=True), bias(35)),
    *reader("small-blocks", FullyConnected(), x(3, 40), coded((33, 40), (1, 4))),
    *reader("batches", MatrixProduct(), x(2, 5, 37), coded((2, 37, 19), (1, 16, 1), "uint8")),
    *reader("left", MatrixProduct(), coded((37, 32), (1, 16)), x(32, 5)),
    *reader(
        "3x3", SAME, x(2, 6, 5, 7), coded((19, 3, 3, 7), (1, 3, 3, 7)), bias(19), types=FLOATS, nchw=FLOAT
    ),
    *reader(
        "channel-blocks",
        Convolution(2),
        x(1, 5, 7, 32),
        coded((9, 32, 3, 2), (1, 16, 1, 1), order=(0, 2, 3, 1)),
    ),
    *reader("tap-blocks", SAME, x(1, 9, 20), coded((21, 3, 20), (1, 2, 16), "uint8", bits=2)),
    *reader(
        "pointwise",
        Convolution(),
        x(1, 3, 4, 48),
        coded((23, 1, 1, 48), (1, 1, 1, 16)),
        types=("float32", "int8"),
    ),
    *reader(
        "grouped", Convolution(1, "same", 2, 3), x(2, 5, 4, 24), coded((15, 3, 3, 8), (1, 3, 3, 8)), bias(15)
    ),
    *reader(
        "depthwise", Convolution(2, "same", groups=67), x(1, 5, 6, 67), coded((134, 3, 3, 1), (1, 3, 3, 1))
    ),
    *reader(
        "transposed", TransposeConvolution(2), x(2, 3, 4, 29), coded((7, 3, 3, 29), (1, 3, 3, 29)), bias(7)
    ),
    *reader(
        "transposed-groups", TransposeConvolution(2, groups=2), x(1, 4, 34), coded((20, 3, 17), (20, 3, 17))
    ),
    *reader(
        "rnn", Rnn(), x(3, 2, 32), x(2, 33), coded((33, 32), (1, 16)), coded((33, 33), (1, 33)), bias(33)
    ),
    *reader("16-levels", FullyConnected(), x(2, 64), coded((35, 64), (1, 32), levels=CURVE[::16])),
    *reader(
        "256-levels", FullyConnected(), x(9, 32), coded((35, 32), (1, 16), "float32", bits=8, levels=CURVE)
    ),
    *reader("sum", Binary("add"), x(2, 33, 35), coded((33, 35), (4, 8), "float32")),
]
"""Each has more than 1,000 weights."""

CASES = [
    *HALVES,
    *READERS,
    *known(
        "decompress-known",
        Decompress((4,), (2,)),
        plain(CODES, "uint8"),
        SCALES,
        gives=[[-7, -6, 14, 0], [-4, 0.5, 5, 4]],
    ),
    *known(
        "decompress-signed-known",
        Decompress((3,), (3,), bits=2, signed=True),
        plain([0b01_11_10_01], "uint8"),
        given([2]),
        given([0.5]),
        gives=[1, -5, -3],
    ),
    *known(
        "decompress-tiles-known",
        Decompress((2, 4), (2, 2), order=(1, 0)),
        plain(np.ravel(CODES), "uint8"),
        given([[1, 2]]),
        plain([[0, 8]], "uint8"),
        gives=[[1, 0], [2, 9], [14, -10], [0, -8]],
    ),
    *known(
        "decompress-levels-known",
        Decompress((3,), (3,), bits=2, levels=(0.5, -1, 7, 3)),
        plain([0b01_11_10_01], "uint8"),
        given([2]),
        gives=[-2, 14, 6],
    ),
    *decompress("table", Decompress((40,), (16,)), (2, 3), types=FLOATS),
    *decompress("signed", Decompress((9,), (4,), 8, signed=True), (3,), "int8"),
    *decompress("tiles", Decompress((3, 5, 7), (2, 5, 3), 2, order=(2, 0, 3, 1)), (2,), "uint8"),
    *product("one-row", (1,), 64, 37, types=FLOATS),
    *product("rounded", (2, 3), 96, 33, "uint8", may_round=True),
    *product("odd-blocks", (7,), 45, 5, "float32", bits=2, block=10),
]

KERNELS = [
    case
    for may_round in (False, True)
    for name, *shape, zeros, traits in [
        ("4-bit-row", (1,), 96, 70, None, {"scales": "bfloat16"}),
        ("4-bit-rows", (13,), 128, 64, None, {"block": 64, "scales": "float16"}),
        ("4-bit-short-block", (3,), 40, 9, "float32", {"block": 16}),
        ("4-bit-signed", (2,), 64, 33, "int8", {"signed": True}),
        ("2-bit-row", (), 144, 32, "uint8", {"bits": 2, "block": 128}),
        ("2-bit-rows", (5,), 32, 17, None, {"bits": 2, "block": 16}),
        ("8-bit-row", (1,), 64, 40, None, {"bits": 8}),
        ("8-bit-rows", (6,), 64, 35, "uint8", {"bits": 8}),
        ("8-bit-channels", (4,), 313, 20, None, {"bits": 8, "block": 313, "signed": True}),
    ]
    for case in product(name + "-rounded" * may_round, *shape, zeros, may_round=may_round, **traits)
]
"""Enough to take each path of the tuned kernels."""
