from types import SimpleNamespace

import numpy as np
import pytest

from ulna.backends.cpu.kernels.narrowing import narrowed

FLOAT32, ISA = np.dtype(np.float32), SimpleNamespace(converts_halves=True)
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = HALVES[np.isfinite(HALVES)].astype(np.float32)


def test_every_finite_float16_is_found_in_float32():
    weights, stored = narrowed(FINITE.reshape(2, -1).T, FLOAT32, ISA)
    assert stored == np.float16
    assert weights.T.tobytes() == FINITE.astype(np.float16).tobytes()


@pytest.mark.parametrize("last", [65536, -65536, 2.0**-25, 3 * 2.0**-25, 1 + 2.0**-11, 1e-45, np.nan])
def test_one_weight_that_float16_would_round_keeps_float32(last):
    assert narrowed(np.append(FINITE, np.float32(last)), FLOAT32, ISA)[1] == FLOAT32
