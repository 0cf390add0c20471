"""Which output goes to which input, and what shape that input has in the first run."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ulna.core import InputError, Shape, TensorInfo

if TYPE_CHECKING:
    from ulna.graph import Order

Extent = int | tuple[str, int]
"""A size, or else an input that the caller gives and the axis of it that has the size."""


class Carried(NamedTuple):
    input: str
    output: str
    start: tuple[Extent, ...]
    growing_axis: int | None

    @property
    def order(self) -> "Order":
        """The model's axes in the order that they are stored in."""
        return tuple(sorted(range(len(self.start)), key=lambda axis: axis != self.growing_axis))

    def stored(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.order)

    def declared(self, stored: Shape) -> Shape:
        """Undoes `stored`."""
        axis = self.growing_axis
        return (*stored[1 : axis + 1], stored[0], *stored[axis + 1 :]) if axis else stored

    def first_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        """Given those of the caller's inputs."""
        return tuple(x if isinstance(x, int) else shapes[x[0]][x[1]] for x in self.start)

    @classmethod
    def unflatten(cls, input: str, output: str, start: Sequence[Any], growing_axis: int | None) -> "Carried":
        return cls(input, output, tuple(x if isinstance(x, int) else tuple(x) for x in start), growing_axis)


def matching(carry: Mapping[str, str], inputs: Sequence[str]) -> dict[str, str]:
    """The output for each input that is carried, with each `*` spelled out."""
    found: dict[str, str] = {}
    for pattern, output in carry.items():
        expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        matches = list(filter(None, map(expression.fullmatch, inputs)))
        if not matches:
            raise InputError(
                f"carry names {pattern!r}, which is no input; the model's inputs are {list(inputs)}"
            )
        for match in matches:
            own = output.replace("*", "".join(match.groups()))
            if found.setdefault(match[0], own) != own:
                raise InputError(f"carry gives the input {match[0]!r} both {found[match[0]]!r} and {own!r}")
    return found


def require_fit(taken: TensorInfo, given: TensorInfo) -> None:
    """That an output can be an input, as far as is known of their shapes."""
    unknown = {*taken.open_axes, *given.open_axes}
    sizes = enumerate(zip(taken.shape, given.shape, strict=False))
    fits = given.any_rank or (
        taken.rank == given.rank and all(x == y or at in unknown for at, (x, y) in sizes)
    )
    if not fits or (taken.dtype, taken.quantization) != (given.dtype, given.quantization):
        scales = ", with another scale or zero point" * (taken.quantization != given.quantization)
        raise InputError(
            f"the output {given.name!r} is {given}, so it cannot be carried to the input {taken.name!r}, "
            f"which is {taken}{scales}"
        )
