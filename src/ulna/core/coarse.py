"""Tells numbers that someone chose, such as a box or Sobel filter's, from those that were learned.

Arithmetic on the first kind is often exact, so a rewrite that rounds differently would show.
"""

import numpy as np

from ulna.core.types import Array

_STEP = 2.0**-10


def is_coarse(x: Array) -> Array:
    """For each number, whether it has only a few binary digits after the point."""
    steps = x.astype(np.float32) / _STEP
    return steps == steps.round()
