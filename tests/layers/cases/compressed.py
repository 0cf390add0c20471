"""Weights of a few bits, in blocks."""

import numpy as np

from tests.layers.case import FLOAT, FLOATS, cases, given, indices, known, plain, x
from ulna.layers import CompressedProduct, Decompress


def parts(layer, rows, depth, zeros=None, scales="float32", constant=True):
    """Random codes, scales and perhaps zero points of that type, for `rows` such as (5,)."""
    blocks, traits = (*rows, -(-depth // layer.block)), {"constant": constant}
    low = layer.middle - 2 ** (layer.bits - 1)
    tensors = [indices(*rows, -(-depth * layer.bits // 8), high=255, type="uint8", **traits)]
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


def product(name, rows, depth, outputs, zeros=None, types=FLOAT, scales="float32", constant=True, **fields):
    layer = CompressedProduct(**fields)
    first = given(levels(*rows, depth)) if layer.may_round else x(*rows, depth)
    return cases(
        f"compressed-{name}",
        layer,
        first,
        *parts(layer, (outputs,), depth, zeros, scales, constant),
        types=types,
    )


def decompress(name, rows, zeros=None, types=FLOAT, **fields):
    layer = Decompress(**fields)
    return cases(
        f"decompress-{name}", layer, *parts(layer, rows, layer.depth, zeros, None, False), types=types
    )


# The codes are 1, 2, 15, 8 and 0, 9, 3, 4.
CODES = plain([[0x21, 0x8F], [0x90, 0x43]], "uint8", constant=True)
SCALES = plain([[1, 2], [0.5, -1]], "float32", constant=True)

HALVES = [
    *product("4-bit-halves", (19,), 96, 38, types=("float16",)),
    *product("2-bit-halves", (2, 5), 80, 17, "uint8", ("float16",), bits=2, block=16),
    *product("8-bit-halves", (7,), 64, 40, "int8", ("float16",), bits=8, signed=True),
]
"""Rows enough for tensor cores."""

CASES = [
    *HALVES,
    *known(
        "decompress-known",
        Decompress(4, block=2),
        plain(CODES.values, "uint8"),
        SCALES,
        gives=[[-7, -6, 14, 0], [-4, 0.5, 5, 4]],
    ),
    *known(
        "decompress-signed-known",
        Decompress(3, bits=2, block=3, signed=True),
        plain([0b01_11_10_01], "uint8"),
        given([2]),
        given([0.5]),
        gives=[1, -5, -3],
    ),
    *known(
        "compressed-known",
        CompressedProduct(block=2),
        given([1, 10, 100, 1000]),
        CODES,
        SCALES,
        plain([[0, 8], [1, 4]], "uint8", constant=True),
        gives=[1421, 139.5],
    ),
    *decompress("table", (2, 3), types=FLOATS, depth=40, block=16),
    *decompress("signed", (3,), "int8", depth=9, bits=8, block=4, signed=True),
    *product("one-row", (1,), 64, 37, types=FLOATS),
    *product("rounded", (2, 3), 96, 33, "uint8", may_round=True),
    *product("odd-blocks", (7,), 45, 5, "float32", bits=2, block=10),
    *product("given-weights", (2,), 20, 3, "uint8", constant=False, block=16),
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
