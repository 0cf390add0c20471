"""What fills the state `ENTROPY`, which keys the random operators that have no seed."""

import os
from collections.abc import Callable

import numpy as np

from ulna.core import Array

Entropy = Callable[[], Array]


def system_entropy() -> Array:
    """It is asked for in every run, so no clone, copy or fork can repeat another's draws."""
    return np.ndarray((), np.int64, bytearray(os.urandom(8)))


def no_entropy() -> Array:
    """For runs that are to be compared: each network then gets the same sequence of draws."""
    return np.zeros((), np.int64)
