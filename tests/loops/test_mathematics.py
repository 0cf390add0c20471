"""The generated elementary functions, over the whole range of float32, against their definitions in float64."""

from functools import cache

import numpy as np
import pytest

import ulna
from tests.conftest import absent
from ulna.layers import Binary, Unary
from ulna.layers.functions import REAL

COUNT, NOISE = 20_000, np.random.default_rng(0)
EDGES = np.float32([0, 1, 1e-45, 2.0**-126, 8192, 3.4e38, np.inf, np.nan])
ANY = NOISE.integers(0, 2**32, COUNT, np.uint32).view(np.float32)
MODERATE = np.float32(NOISE.choice([-1, 1], COUNT) * 2 ** NOISE.uniform(-12, 16, COUNT))
PAIRS = np.reshape(np.meshgrid(*[np.concatenate([EDGES, -EDGES])] * 2), (2, -1))
X, Y = (np.concatenate([edges, NOISE.permutation([*ANY, *MODERATE])]) for edges in PAIRS)

BINARY = {"remainder": np.fmod, "atan2": np.arctan2, "power": np.power}
RELATIVE = {"remainder": 0, "power": 2e-5}
"""Where it is not four units in the last place."""
ABSOLUTE = {"remainder": 0, "sin": 5e-9, "cos": 5e-9, "gelu": 1e-6, "gelu_tanh": 1e-6, "hard_swish": 1e-6}
# The tangent is the sine over the cosine, and so has no bound near its poles.
FUNCTIONS = [*(name for name in REAL if name != "tan"), *BINARY]


@cache
def results(backend):
    if not ulna.backends.survey([backend])[backend].devices:
        absent("an OpenCL driver")
    graph = ulna.Graph()
    x, y = graph.input("x", X.shape), graph.input("y", Y.shape)
    for name in FUNCTIONS:
        graph.output(graph.add(Binary(name), x, y) if name in BINARY else graph.add(Unary(name), x), name)
    return ulna.load(graph, backends=[backend]).run({"x": X, "y": Y})


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_function_is_accurate_everywhere(backend, name):
    with np.errstate(all="ignore"):
        x, y = np.float64(X), np.float64(Y)
        wanted = BINARY[name](x, y) if name in BINARY else REAL[name](x, Unary(name).alpha, Unary(name).beta)
        wanted = np.float32(wanted)
    bounds = RELATIVE.get(name, 4 * 2.0**-23), ABSOLUTE.get(name, 1e-37)
    np.testing.assert_allclose(results(backend)[name], wanted, *bounds)
