"""The generated elementary functions, over the whole range of each type, against their definitions in a wider one."""

from functools import cache

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from ulna.layers import Binary, Unary
from ulna.layers.functions import REAL

COUNT = 20_000
WIDER = {"float32": np.float64, "float64": np.longdouble}
BINARY = {"remainder": np.fmod, "atan2": np.arctan2, "power": np.power}
RELATIVE = {"remainder": 0, "power": 1}
"""In units of the type's epsilon, where it is not four."""
ABSOLUTE = {"remainder": 0, "sin": 0.04, "cos": 0.04, "gelu": 8, "gelu_tanh": 8, "hard_swish": 8}
# The tangent is the sine over the cosine, and so has no bound near its poles.
FUNCTIONS = [*(name for name in REAL if name != "tan"), *BINARY]


@cache
def inputs(type):
    noise, limits = np.random.default_rng(0), np.finfo(type)
    edges = np.array(
        [0, 1, limits.smallest_subnormal, limits.tiny, 2**13, 2**20, limits.max, np.inf, np.nan], type
    )
    any_bits = np.frombuffer(noise.bytes(COUNT * limits.bits // 8), type)
    moderate = (noise.choice([-1, 1], COUNT) * 2 ** noise.uniform(-12, 22, COUNT)).astype(type)
    pairs = np.reshape(np.meshgrid(*[np.concatenate([edges, -edges])] * 2), (2, -1))
    return [np.concatenate([own, noise.permutation([*any_bits, *moderate])]) for own in pairs]


@cache
def results(backend, type):
    require_device(backend)
    graph, feed = ulna.Graph(), dict(zip("xy", inputs(type), strict=True))
    x, y = (graph.input(name, values.shape, type) for name, values in feed.items())
    for name in FUNCTIONS:
        graph.output(graph.add(Binary(name), x, y) if name in BINARY else graph.add(Unary(name), x), name)
    return ulna.load(graph, backends=[backend]).run(feed)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("type", WIDER)
@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_function_is_accurate_everywhere(backend, type, name):
    limits = np.finfo(type)
    with np.errstate(all="ignore"):
        x, y = (values.astype(WIDER[type]) for values in inputs(type))
        wanted = BINARY[name](x, y) if name in BINARY else REAL[name](x, Unary(name).alpha, Unary(name).beta)
        wanted = wanted.astype(type)
    absolute = ABSOLUTE[name] * limits.eps if name in ABSOLUTE else 8 * limits.tiny
    np.testing.assert_allclose(
        results(backend, type)[name], wanted, RELATIVE.get(name, 4) * limits.eps, absolute
    )
