"""The open axes that an exported function takes the sizes of."""

from collections.abc import Mapping, Sequence
from numbers import Integral

from ulna.core import InputError, TensorInfo, frozen
from ulna.core.sizes import LARGEST
from ulna.runtime.keys import Pattern

Largest = Mapping[str, int | Sequence[int]]


@frozen
class OpenSize:
    """One of the function's `sizes`. The axes that have one name in the model's file share it."""

    name: str
    largest: int
    places: tuple[tuple[str, int], ...]
    """An input's name and an axis, for each."""


def open_sizes(inputs: Sequence[TensorInfo], largest: Largest) -> tuple[list[OpenSize], list[Pattern]]:
    """For the inputs that have open axes: the sizes, and each one's shape with None where it takes one.

    An axis that has no largest size keeps the size that it has in the file.
    """
    names = [name for x in inputs for name in x.axis_names if name]
    known = list(dict.fromkeys([*names, *(x.name for x in inputs)]))
    if not isinstance(largest, Mapping):
        raise InputError(
            f"largest is {largest!r}; it needs to be {{axis name: size}} or {{input name: shape}}"
        )
    if unknown := [name for name in largest if name not in known]:
        others = f"those are {known}" if known else "the model has none"
        raise InputError(f"{unknown[0]!r} is no open axis, nor an input that has one; {others}")
    most = {
        name: _shape(name, given, 1)[0]
        for name, given in largest.items()
        if name in names and (isinstance(given, Integral) or all(x.name != name for x in inputs))
    }
    axes = {x.name: _axes(x, largest.get(x.name) if x.name not in most else None, most) for x in inputs}
    places: dict[str, list[tuple[str, int]]] = {}
    for name, own in axes.items():
        for axis, label in enumerate(own):
            if isinstance(label, str) and label in most:
                places.setdefault(label, []).append((name, axis))
    patterns = [
        tuple(
            own if isinstance(own, int) else None if own in most else x.shape[axis]
            for axis, own in enumerate(axes[x.name])
        )
        for x in inputs
    ]
    return [OpenSize(name, most[name], tuple(own)) for name, own in places.items()], patterns


def _axes(info: TensorInfo, given: int | Sequence[int] | None, most: dict[str, int]) -> list[int | str]:
    """Each axis's size, or if it is open, its name. The largest sizes in a shape that is given go into `most`."""
    shape = info.shape if given is None else _shape(info.name, given, None if info.any_rank else info.rank)
    names = (
        dict.fromkeys(range(len(shape)))
        if info.any_rank
        else dict(zip(info.open_axes, info.axis_names, strict=True))
    )
    axes = [
        (names[at] or f"{info.name}[{at}]") if at in names else info.shape[at] for at in range(len(shape))
    ]
    for own, size in zip(axes, shape, strict=True) if given is not None else ():
        if isinstance(own, int) and own != size:
            raise InputError(f"the largest shape of {info.name!r} is {list(shape)}, but the input is {info}")
        if isinstance(own, str) and most.setdefault(own, size) != size:
            raise InputError(f"the largest size of {own!r} is given as both {most[own]} and {size}")
    return axes


def _shape(name: str, given: object, rank: int | None) -> tuple[int, ...]:
    sizes = list(given) if isinstance(given, Sequence) else [given]
    numbers = tuple(int(x) for x in sizes if isinstance(x, Integral) and 1 <= int(x) <= LARGEST)
    if len(numbers) < len(sizes) or rank not in (None, len(sizes)):
        wanted = "a whole number" if rank == 1 else f"{rank or 'some'} whole numbers"
        raise InputError(
            f"the largest size of {name!r} is {given!r}; it needs to be {wanted} from 1 to {LARGEST:,}"
        )
    return numbers
