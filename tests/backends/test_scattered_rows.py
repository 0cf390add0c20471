"""A scatter of whole rows changes its tensor where that lies, and so must spare all that anything else reads."""

import numpy as np
import pytest

import ulna
from tests.conftest import require_device
from tests.decoders import parsed

MODEL = parsed(
    """case (float[2, n, 6] x, float[2, t, 6] rows, int64[2, t, 1] places) => (first, second, doubled, both) {
        shape = Shape (rows)
        indices = Expand (places, shape)
        doubled = Add (x, x)
        negated = Neg (rows)
        longer = Concat <axis = 1> (doubled, negated)
        first = ScatterElements <axis = 1> (longer, indices, rows)
        second = ScatterElements <axis = 1> (first, indices, negated)
        squared = Mul (x, x)
        changed = ScatterElements <axis = -2> (squared, indices, rows)
        both = Sub (changed, squared)
    }"""
)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_it_agrees_with_the_definition(backend):
    """Places repeat, and some count from the end."""
    require_device(backend)
    network, reference = (ulna.load(MODEL, backends=[name]) for name in (backend, "reference"))
    rng = np.random.default_rng(0)
    for height, count in (5, 0), (1, 3), (40, 9):
        feed = {"x": rng.random((2, height, 6), np.float32), "rows": rng.random((2, count, 6), np.float32)}
        feed["places"] = rng.integers(-height, height, (2, count, 1))
        for got, wanted in zip(network.run(feed).values(), reference.run(feed).values(), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-6)
    (part,) = ulna.optimize(MODEL, backends=[backend]).parts
    assert [x.recipe.kernel for x in part.workloads].count("scatter_rows") == 3
    feed["places"][1, 4] = height
    with pytest.raises(ulna.InputError, match="index"):
        network.run(feed)
