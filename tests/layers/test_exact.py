"""Where a float holds the true result, that is the result, so that a cast or a floor after it is right too."""

import math
from functools import cache

import numpy as np
import pytest

import ulna
from tests.conftest import absent
from tests.layers.batch import BACKENDS
from ulna.layers import Binary, Pool, Reduce, Resize, Softmax, Unary

inf, nan = math.inf, math.nan
WHOLE = np.arange(1.0, 256)
DIVISORS = np.broadcast_to(WHOLE[:, None], (255, 255))
MULTIPLES, QUOTIENTS = DIVISORS * WHOLE, DIVISORS.T
CONSTANT_EXPONENTS = (-2, -1, -0.75, -0.5, 0, 0.5, 1.5, 3, 5)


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
        "resize": (
            Resize((5,), coordinates="align_corners", axes=(0,)),
            [[1, 2], [nan, inf], [3, 4]],
            [[1, 2], *[[nan, inf]] * 3, [3, 4]],
        ),
    }


@cache
def results(backend, type):
    if not ulna.backends.survey([backend])[backend].devices:
        absent("an OpenCL driver")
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
