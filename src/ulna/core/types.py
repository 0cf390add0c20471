"""Arrays, shapes and element types, which are NumPy's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.core.errors import require

if TYPE_CHECKING:
    from numpy.typing import ArrayLike as ArrayLike
    from numpy.typing import DTypeLike as DTypeLike
else:  # Importing them would slow a warm start.
    ArrayLike = DTypeLike = Any

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
Shapes = Mapping[str, Sequence[int]]
"""By the names of inputs."""

LARGEST = 2**31 - 1
"""The largest size of an open axis."""
JOURNAL_HEADER_WORDS = 4
"""Before each row that `ScatterRows` saves. Three are in use, and the fourth keeps the row aligned."""
ENTROPY = "<entropy>"
"""The state that keys the random operators with no seed: one int64, which the system fills anew for each run."""


class OpenSize:
    """The base of `sizes.Size`, by which a warm start tells one from an integer without importing that package."""

    __slots__ = ()
    terms: tuple[tuple[Any, int], ...]
    """Each is a product of atoms, and its whole factor."""


def is_float(dtype: np.dtype[Any]) -> bool:
    """True for NumPy's floating-point types and for those of `ml_dtypes`, such as bfloat16."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def arithmetic_type(*stored: np.dtype[Any]) -> np.dtype[Any]:
    """The floats that real values stored in those types are computed with: float32, unless one is float64."""
    return np.dtype(np.float64 if any(dtype == np.float64 for dtype in stored) else np.float32)


def normalize_axis(axis: int, rank: int) -> int:
    """Counts a negative axis from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank
