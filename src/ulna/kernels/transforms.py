"""The matrices of Winograd's minimal filtering along one axis, from Toom and Cook's construction."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ulna.core import Array, frozen
from ulna.loops import Register

# The points are zero, infinity, and plus and minus each of these. With 0.625 and 1.5, float32 loses about a
# third as much as with 1 and 2, and with more points it would lose too much.
_FLOAT_SIZES = (1,), (0.625, 1.5)
_WHOLE_SIZES = (1,), (1, 2)


@frozen(eq=False)
class Transform:
    """outputs @ ((weights @ taps) * (inputs @ x)) is `scale` times the taps sliding along x."""

    inputs: Array
    weights: Array
    outputs: Array
    scale: int = 1

    @property
    def size(self) -> int:
        """The length of a tile of the output."""
        return len(self.outputs)

    @property
    def span(self) -> int:
        """The length of a tile of the input."""
        return len(self.inputs)

    @property
    def taps(self) -> int:
        return self.span - self.size + 1

    def spread(self, x: Sequence[Register]) -> list[Register]:
        """inputs @ x."""
        return _at_points(self.inputs, x)

    def spread_taps(self, taps: Sequence[Register]) -> list[Register]:
        """weights @ taps."""
        return _at_points(self.weights, taps)

    def gather(self, x: Sequence[Register]) -> list[Register]:
        """outputs @ x. Even rows need only the sum for two opposite points, and odd rows only the difference."""
        if self.span == 1:
            return list(x)
        pairs = list(zip(x[1:-1:2], x[2:-1:2], strict=True))
        folded = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _combine([row[0], *row[1:-1:2], row[-1]], [x[0], *folded[number % 2], x[-1]])
            for number, row in enumerate(self.outputs)
        ]


@cache
def transforms(taps: int, whole: bool) -> list[Transform]:
    """The transforms that save multiplies, or for one tap the identity. If `whole`, all their entries are integers."""
    if taps == 1:
        return [Transform(*np.ones((3, 1, 1)))]
    choices = _WHOLE_SIZES if whole else _FLOAT_SIZES
    return [_construct(sizes, taps, whole) for sizes in choices if 2 * len(sizes) + 2 > taps]


def _construct(sizes: Sequence[float], taps: int, whole: bool) -> Transform:
    points = np.array([0, *(sign * size for size in sizes for sign in (1, -1))], np.float64)
    others = [np.delete(points, place) for place in range(len(points))]
    inputs = np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]])
    divisors = np.array([*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    weights, outputs = powers(taps), powers(len(inputs) + 1 - taps).T
    if not whole:
        return Transform(inputs, weights / divisors[:, None], outputs)
    scale = math.lcm(*divisors.astype(int))
    return Transform(inputs, weights, outputs * (scale / divisors), scale)


def _at_points(matrix: Array, x: Sequence[Register]) -> list[Register]:
    """matrix @ x. The rows for opposite points differ in the sign of their odd terms, so they share halves."""
    results, odd = [_combine(matrix[0], x)], np.arange(len(x)) % 2
    for row in matrix[1:-1:2]:
        halves = _combine(row * (1 - odd), x), _combine(row * odd, x)
        results += [halves[0] + halves[1], halves[0] - halves[1]]
    return [*results, _combine(matrix[-1], x)][: len(matrix)]


def _combine(factors: Sequence[float] | Array, x: Sequence[Register]) -> Register:
    terms = [(float(factor), value) for factor, value in zip(factors, x, strict=True) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.multiply_add(factor, total)
    return total
