"""Rough counts of what a layer takes to run, so that a model past the limits is refused beforehand."""

from functools import reduce, singledispatch

from ulna.core import frozen
from ulna.core.budget import BYTES_TO_COMPUTE
from ulna.core.sizes import maximum
from ulna.graph.layer import Layer, Movement, Types


@frozen
class Work:
    """The totals are in multiply-adds, as `limits.work` is. Their weights are ratios of time, give or take."""

    elements: int
    """How many values it reads or writes, once for each pass over them."""
    arrays: tuple[int, ...]
    """The sizes of the arrays that its definition computes with."""
    multiply_adds: int = 0
    passes: int = 1
    python_calls: int = 0

    @property
    def compiled(self) -> int:
        return self.multiply_adds + 16 * self.elements

    @property
    def by_definition(self) -> int:
        return 2 * self.multiply_adds + 512 * self.elements + (self.python_calls << 13) + (self.passes << 22)

    @property
    def temporary_bytes(self) -> int:
        return BYTES_TO_COMPUTE * reduce(maximum, self.arrays, 0)


@singledispatch
def work_of(layer: Layer, types: Types) -> Work:
    """One pass over the tensors. `ulna.layers.work` has the layers that take more."""
    sizes = [x.size for x in types.inputs + types.outputs]
    if isinstance(layer, Movement) and layer.only_copies(types):
        return Work(sum(x.size for x in types.outputs), ())
    return Work(sum(sizes), tuple(sizes))
