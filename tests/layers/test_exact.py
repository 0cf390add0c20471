"""Where a float holds the true result, that is the result, so that a cast or a floor after it is right too."""

import math
from functools import cache

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from tests.layers.batch import BACKENDS
from ulna.layers import (
    BatchNormalization,
    Binary,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LocalResponseNormalization,
    Pool,
    Reduce,
    Resize,
    Softmax,
    Unary,
)

inf, nan = math.inf, math.nan
WHOLE = np.arange(1.0, 256)
DIVISORS = np.broadcast_to(WHOLE[:, None], (255, 255))
MULTIPLES, QUOTIENTS = DIVISORS * WHOLE, DIVISORS.T
CONSTANT_EXPONENTS = (-2, -1, -0.75, -0.5, 0, 0.5, 0.75, 1.5, 3, 5)


def powers(type):
    """Bases, exponents and results: odd numbers times powers of two, over the type's whole range."""
    limits, noise, rows = np.finfo(type), np.random.default_rng(0), []
    for numerator, denominator in [*((n, 1) for n in range(1, 16)), (1, 2), (3, 2), (5, 2), (1, 4), (3, 4)]:
        most = max(numerator, denominator)
        odd = 2 * noise.integers(0, 2 ** ((limits.nmant + 1) / most - 1), 500) + 1
        shifts = noise.integers(limits.minexp // most + 1, (limits.maxexp - limits.nmant) // most, 500)
        odd *= noise.choice([-1, 1], 500) if denominator == 1 else 1
        base, result = (np.ldexp((odd**n).astype(float), shifts * n) for n in (denominator, numerator))
        rows.append([base, np.full(500, numerator / denominator), result])
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    tens = np.arange(11 if type == "float32" else 23)
    rows.append([np.full(twos.size, 2), twos, np.ldexp(1.0, twos)])
    rows.append([np.full(tens.size, 10), tens, [float(10**n) for n in tens.tolist()]])
    return np.concatenate(rows, axis=1)


def norms():
    """Each row is a multiple of one whose mean is 0, and whose variance and mean square are 1."""
    row = np.array([3, -2, -1, 1, -1] + [0] * 11)
    rows, wanted = WHOLE[:, None] * row, np.broadcast_to(row, (255, 16))
    ones, zeros = np.ones(255), np.zeros(255)
    return {
        "layer norm": (LayerNormalization(epsilon=0), rows + 5, 3, 1, 3 * wanted + 1),
        "layer norm of columns": (LayerNormalization((0,), 0), rows.T, wanted.T),
        "rms norm": (
            LayerNormalization(epsilon=0, rms=True),
            [*rows, [inf, *[1] * 15]],
            [*wanted, [nan, *[0] * 15]],
        ),
        "instance norm": (InstanceNormalization(0), rows.T[None], wanted.T[None]),
        "l2 norm": (L2Normalization(), rows, wanted / 4),
        "batch norm": (BatchNormalization(0), rows.T + 7, ones, zeros, 7 * ones, WHOLE**2, wanted.T),
        **{
            f"local norm {beta}": (
                LocalResponseNormalization(1, 0, beta, 7**4),
                WHOLE * 7 ** (4 * beta),
                WHOLE,
            )
            for beta in (0.5, 0.75, 1)
        },
    }


def resizings():
    """A plane through whole numbers, and a flat image of each brightness."""

    def plane(rows, columns):
        return np.add.outer(np.add.outer(rows, 2 * columns), WHOLE - 9)[None]

    flat = np.broadcast_to([*WHOLE, inf], (1, 12, 17, 256))
    options = {
        "half-pixel": Resize((31, 23)),
        "corners": Resize((98, 75), coordinates="align_corners"),
        "scales": Resize((36, 25), coordinates="asymmetric", scales=(3, 1.5)),
        "antialias": Resize((5, 2), antialias=True, exclude_outside=True),
    }
    return {
        "resize a plane": (
            Resize((13, 22), coordinates="align_corners"),
            plane(np.arange(0, 13, 3), np.arange(0, 22, 7)),
            plane(np.arange(13), np.arange(22)),
        ),
        "resize through thirds": (
            Resize((4, 4), coordinates="align_corners", axes=(0, 1)),
            [[0, 9], [18, 0]],
            [[0, 3, 6, 9], [6, 6, 6, 6], [12, 9, 6, 3], [18, 12, 6, 0]],
        ),
        **{
            f"resize flat, {name}": (layer, flat, np.broadcast_to(flat[0, 0, 0], (1, *layer.sizes, 256)))
            for name, layer in options.items()
        },
    }


def trials(type):
    """By name: a layer, its inputs and its result. An input that is a plain number is a constant."""
    roots = 2.0 ** np.arange(-5, 6)
    images = np.broadcast_to(WHOLE, (1, 7, 9, 255))
    at_zero = dict.fromkeys(("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "log1p"))
    return {
        "power": (Binary("power"), *powers(type)),
        "constant base": (Binary("power"), 10, np.arange(11), 10 ** np.arange(11)),
        **{f"power {y}": (Binary("power"), roots**4, y, roots ** (4 * y)) for y in CONSTANT_EXPONENTS},
        "divide": (Binary("divide"), MULTIPLES, DIVISORS, QUOTIENTS),
        "constant divisor": (Binary("divide"), 41 * WHOLE, 41, WHOLE),
        "floor_divide": (Binary("floor_divide"), -MULTIPLES, DIVISORS, -QUOTIENTS),
        "remainder": (Binary("remainder"), MULTIPLES, DIVISORS, 0 * MULTIPLES),
        "floor_modulo": (Binary("floor_modulo"), 1 - 2 * MULTIPLES, 2 * DIVISORS, 0 * MULTIPLES + 1),
        "atan2": (Binary("atan2"), [0, 1, 1, 0], [1, 1, 0, -1], np.pi * np.array([0, 0.25, 0.5, 1])),
        "sqrt": (Unary("sqrt"), MULTIPLES.diagonal(), WHOLE),
        "rsqrt": (Unary("rsqrt"), roots**2, 1 / roots),
        "reciprocal": (Unary("reciprocal"), roots, 1 / roots),
        "exp": (Unary("exp"), [0, -inf], [1, 0]),
        "log": (Unary("log"), 2.0 ** np.arange(-99, 99), [math.log(2.0**n) for n in range(-99, 99)]),
        **{f"{name} of 0": (Unary(name), [0.0, -0.0], [0.0, -0.0]) for name in at_zero},
        **{name: (Unary(name), [0], [1]) for name in ("cos", "cosh")},
        **{name: (Unary(name), [1], [0]) for name in ("acos", "acosh")},
        **{name: (Unary(name), [20, inf, -20, -inf], [1, 1, -1, -1]) for name in ("tanh", "erf")},
        **{name: (Unary(name), [0, 40], [0, 40]) for name in ("gelu", "gelu_tanh", "hard_swish", "elu")},
        "sigmoid": (Unary("sigmoid"), [0, 40, inf, -inf], [0.5, 1, 1, 0]),
        "softplus": (Unary("softplus"), [40, -inf], [40, 0]),
        "softmax": (Softmax(), [[3, 3, 3, 3], [-inf, 7, -inf, -inf]], [[0.25] * 4, [0, 1, 0, 0]]),
        "mean": (Reduce("mean", (0, 1, 2)), images, WHOLE),
        "average": (Pool("average", (7, 7), padding="same"), images, images),
        "root mean square": (Pool("l2", (7, 3)), images, images[:, :1, :7]),
        **norms(),
        **resizings(),
        "resize": (
            Resize((5,), coordinates="align_corners", axes=(0,)),
            [[1, 2], [nan, inf], [3, 4]],
            [[1, 2], *[[nan, inf]] * 3, [3, 4]],
        ),
    }


@cache
def results(backend, type):
    require_device(backend)
    graph, feed, wanted = ulna.Graph(), {}, {}
    for name, (layer, *operands, result) in trials(type).items():
        inputs = [np.array(operand, type) for operand in operands]
        for position, x in enumerate(inputs):
            if x.ndim:
                feed[f"{name}:{position}"] = x
                inputs[position] = graph.input(f"{name}:{position}", x.shape, type)
        graph.output(graph.add(layer, *inputs), name)
        wanted[name] = np.array(result, type)
    return ulna.load(graph, backends=[backend]).run(feed), wanted


@pytest.mark.parametrize("name", trials("float32"))
@pytest.mark.parametrize("type", ["float32", "float64"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_result_that_the_type_holds_is_exact(backend, type, name):
    found, wanted = (own[name] for own in results(backend, type))
    np.testing.assert_array_equal(found, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_quantized_divisor_gives_a_whole_quotient_in_floats(backend):
    graph, divisors = ulna.Graph(), WHOLE.astype(np.uint8)
    x, y = graph.input("x", WHOLE.shape), graph.input("y", WHOLE.shape, np.uint8, ulna.Quantization(1))
    graph.output(graph.add(Binary("divide"), x, y))
    found = ulna.load(graph, backends=[backend]).run({"x": np.float32(3 * WHOLE), "y": divisors})
    assert found["output"].tolist() == [3] * 255


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_quantized_quotient_keeps_its_ties(backend):
    graph, dividends, divisors = ulna.Graph(), WHOLE.astype(np.uint8), DIVISORS.astype(np.uint8)
    x, y = (
        graph.input(name, own.shape, np.uint8, ulna.Quantization(1))
        for name, own in zip("xy", (dividends, divisors), strict=True)
    )
    graph.output(graph.add(Binary("divide"), x, y))
    found = ulna.load(graph, backends=[backend]).run({"x": dividends, "y": divisors})
    np.testing.assert_array_equal(found["output"], np.rint(dividends / divisors))


@pytest.mark.parametrize("backend", BACKENDS)
def test_stored_statistics_that_are_whole_give_whole_results(backend):
    graph, ones = ulna.Graph(), np.ones(255, np.float32)
    statistics = ones, 0 * ones, 7 * ones, np.float32(WHOLE**2)
    graph.output(graph.add(BatchNormalization(0), graph.input("x", MULTIPLES.shape), *statistics))
    found = ulna.load(graph, backends=[backend]).run(np.float32(MULTIPLES + 7))
    np.testing.assert_array_equal(found["output"], DIVISORS)


def test_a_batch_normalization_with_an_infinite_scale_is_infinite():
    graph = ulna.Graph()
    x, scale = graph.input("x", (1, 2)), graph.input("scale", (2,))
    graph.output(graph.add(BatchNormalization(), x, scale, [0.1, 0.1], [0.3, 0.3], [0.7, 0.7]))
    feed = {"x": np.float32([[1, -1]]), "scale": np.float32([np.inf, np.inf])}
    assert ulna.load(graph, backends="cpu").run(feed)["output"].tolist() == [[np.inf, -np.inf]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("type", ["int8", "int16"])
def test_a_narrow_maximum_can_be_compared_with_its_bound(backend, type):
    """NVIDIA's assembler has got this wrong."""
    graph, values = ulna.Graph(), np.arange(-60, 60, dtype=type)
    x, y = (graph.input(name, values.shape, type) for name in "xy")
    positive = graph.add(Binary("add", (0, inf)), x, y)
    graph.output(graph.add(Binary("divide"), positive, positive))
    found = ulna.load(graph, backends=[backend]).run({"x": values, "y": values})
    np.testing.assert_array_equal(found["output"], values > 0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("type", ["int8", "int16", "int32", "int64"])
def test_the_magnitude_of_the_lowest_integer_is_still_negative(backend, type):
    graph, values = ulna.Graph(), np.array([np.iinfo(type).min, np.iinfo(type).max, -3, 0], type)
    magnitudes = graph.add(Unary("abs"), graph.input("x", values.shape, type))
    graph.output(graph.add(Binary("less"), magnitudes, np.zeros((), type)))
    assert ulna.load(graph, backends=[backend]).run(values)["output"].tolist() == [True, False, False, False]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_extremes_of_an_empty_open_axis_are_those_of_its_type(backend):
    graph, types = ulna.Graph(), ["bool", "int8", "uint8", "int16", "uint16", "int32"]
    for type in types:
        x = graph.input(type, (5, 300), type, open_axes=[1])
        for function in "min", "max":
            graph.output(graph.add(Reduce(function, (1,)), x), f"{function} of {type}")
    found = ulna.load(graph, backends=[backend]).run({type: np.zeros((5, 0), type) for type in types})
    for type in types:
        least, most = (False, True) if type == "bool" else (np.iinfo(type).min, np.iinfo(type).max)
        assert found[f"min of {type}"].tolist() == [most] * 5
        assert found[f"max of {type}"].tolist() == [least] * 5
