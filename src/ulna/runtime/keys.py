"""From a run's shapes and deciders to the key of the stage that it has come to, and the values of its symbols."""

from collections.abc import Hashable, Mapping, Sequence

from ulna.core import Array, Shape, TensorInfo
from ulna.core.types import LARGEST

_MOST_DECIDING = 16
"""A decider with more elements than this is no list of sizes, so the next stage is compiled for its values."""

Pattern = tuple[int | None, ...]
"""Sizes, with None for each that is left open."""


def axes_of_run(inputs: Sequence[TensorInfo], shapes: Sequence[Shape]) -> tuple[Hashable, tuple[int, ...]]:
    """For the shapes of the inputs that have open axes: the first stage's key, and the values of its symbols."""
    sizes, is_plain = list[int](), True
    for info, shape in zip(inputs, shapes, strict=True):
        is_plain &= not info.any_rank
        for axis in range(len(shape)) if info.any_rank else info.open_axes:
            sizes.append(shape[axis])
    if is_plain and max(sizes, default=0) <= LARGEST:
        return (), tuple(sizes)
    return tuple(map(pattern_of, inputs, shapes)), tuple(size for size in sizes if size <= LARGEST)


def pattern_of(info: TensorInfo, shape: Shape) -> Pattern:
    return tuple(
        None if (info.any_rank or axis in info.open_axes) and size <= LARGEST else size
        for axis, size in enumerate(shape)
    )


def decided(variant_name: str, deciders: Mapping[str, Array]) -> tuple[Hashable, tuple[int, ...]]:
    """For the values that a stage waited for: the next stage's key, and the values of its new symbols."""
    key: list[Hashable] = [variant_name]
    sizes: list[int] = []
    for x in deciders.values():
        if are_sizes(x):
            kinds: list[int | str | None] = []
            for value in x.ravel().tolist():
                if 0 <= (size := size_for(value)) <= LARGEST:
                    sizes.append(size)
                    kinds.append("negative" if value < 0 else None)
                else:
                    kinds.append(value)
            key.append(tuple(kinds))
        else:
            key.append((x.shape, repr(x.tolist()) if x.dtype.hasobject else x.tobytes()))
    return tuple(key), tuple(sizes)


def size_for(value: int) -> int:
    """Symbols are never negative, so one for a negative number counts down from -2.

    -1 stays a number, since operators give it a meaning of its own.
    """
    return value if value >= 0 else -2 - value


def alike(value: int) -> range:
    """All that an element of a list of sizes could be instead, and still lead to the same stage."""
    if not 0 <= size_for(value) <= LARGEST:
        return range(value, value + 1)
    return range(LARGEST + 1) if value >= 0 else range(-2 - LARGEST, -1)


def are_sizes(x: Array) -> bool:
    return x.dtype.kind == "i" and x.dtype.itemsize >= 4 and 0 < x.size <= _MOST_DECIDING
