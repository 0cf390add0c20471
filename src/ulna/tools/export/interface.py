"""What an exported function takes and gives."""

from collections.abc import Sequence
from enum import IntEnum

from ulna.core import TensorInfo, UnsupportedError, frozen
from ulna.tools.export.axes import OpenSize
from ulna.tools.export.search import Written, every_variant

ALIGNMENT = 64


class Status(IntEnum):
    """The arena's first word, after a run."""

    OK = 0
    BAD_INDEX = 1
    ENDLESS_LOOP = 2
    WRONG_PROCESSOR = 3
    BAD_SIZES = 4


@frozen
class Interface:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    """Both at their largest."""
    sizes: tuple[OpenSize, ...]
    symbols: Sequence[int]
    """For each symbol of the first stage, the place of its value among the sizes."""
    is_open: bool
    """Whether any shape can change, so that the function takes sizes and reports its outputs' shapes."""
    is_stateful: bool
    threads: int
    """With more than one, the function takes a pool."""


def largest_outputs(first: Sequence[Written]) -> tuple[TensorInfo, ...]:
    """Over all the variants that end a run."""
    endings = [x.largest_outputs() for x in every_variant(first) if not x.variant.deciders]
    if not endings:
        raise UnsupportedError("the model's shapes depend on its data, and it takes none of the values tried")
    return tuple(map(_largest, zip(*endings, strict=True)))


def _largest(forms: Sequence[TensorInfo]) -> TensorInfo:
    """What a loop stacks in no trips may have no known rank or type, so an empty form counts only if all are."""
    forms = [x for x in forms if x.size] or forms[:1]
    first = forms[0]
    for x in forms:
        if (x.rank, x.dtype, x.quantization) != (first.rank, first.dtype, first.quantization):
            raise UnsupportedError(
                f"output {x.name!r} is {first} in some runs and {x} in others, but a header gives it one rank and "
                "one type; fix the inputs that choose between them"
            )
    extents = list(zip(*(x.shape for x in forms), strict=True))
    names = {axis: name for x in forms for axis, name in zip(x.open_axes, x.axis_names, strict=True)}
    axes = [axis for axis, sizes in enumerate(extents) if axis in names or len(set(sizes)) > 1]
    return TensorInfo(
        map(max, extents), first.dtype, first.quantization, first.name, axes, map(names.get, axes)
    )
