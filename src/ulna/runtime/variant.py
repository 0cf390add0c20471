"""A compiled plan, with the guards that say which sizes it serves."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import field, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.core import Array, InputError, ModelError, TensorInfo, frozen, limits
from ulna.core.formulas import Formulas
from ulna.core.placement import Placement
from ulna.core.properties import cached_property

if TYPE_CHECKING:
    from ulna.graph import Remainder


class Guards(NamedTuple):
    """The sizes of a run pass if no formula is negative."""

    formulas: Formulas
    texts: Sequence[str]
    """Each in words, with the line of Ulna that asked for it."""

    def hold(self, sizes: Sequence[int]) -> bool:
        return not self.texts or min(self.formulas(sizes)) >= 0

    def first_broken(self, sizes: Sequence[int]) -> str:
        return next(text for text, value in zip(self.texts, self.formulas(sizes), strict=True) if value < 0)

    def flatten(self) -> list[Any]:
        return [self.formulas.flatten(), self.texts]

    @classmethod
    def unflatten(cls, formulas: Any, texts: Sequence[str]) -> "Guards":
        return cls(Formulas(*formulas), texts)


class Demands(NamedTuple):
    """The memory and the work that follow from the open sizes. Each run holds them to `ulna.limits`."""

    formulas: Formulas
    groups: Sequence[tuple[str, str, int]]
    """For each run of formulas: the limit's name, the words for what they count, and where the run ends."""
    names: Sequence[str]
    """Of the symbols."""

    def check(self, sizes: Sequence[int]) -> None:
        amounts, start = self.formulas(sizes), 0
        if 0 in sizes:  # An empty tensor's other axes still make strides and loops.
            amounts = tuple(map(max, amounts, self.formulas([size or 1 for size in sizes])))
        for limit, what, end in self.groups:
            try:
                limits.check(limit, max(amounts[start:end]), what)
            except ModelError as error:
                raise InputError(f"the inputs ask for too much at {self.spelled(sizes)}: {error}") from None
            start = end

    def spelled(self, sizes: Sequence[int]) -> str:
        """Each symbol's name and value, for a message."""
        return ", ".join(dict.fromkeys(map("{} = {:,}".format, self.names, sizes)))

    def ceilings(self) -> list[int]:
        """The limit on each formula."""
        most: list[int] = []
        for limit, _, end in self.groups:
            most += [getattr(limits, limit)] * (end - len(most))
        return most

    def flatten(self) -> list[Any]:
        return [self.formulas.flatten(), self.groups, self.names]

    @classmethod
    def unflatten(cls, formulas: Any, groups: Sequence[Any], names: Sequence[str]) -> "Demands":
        return cls(Formulas(*formulas), groups, names)


class Trip(NamedTuple):
    """For a variant that ends a trip of a loop. See `Remainder`."""

    stages: int
    appended: Sequence[str]


@frozen(eq=False)
class Variant:
    """The executable takes the inputs, the states, the outputs and the states' next values, in that order."""

    name: str
    """It differs for each stage and each set of guards, and is the same in every process."""
    guards: Guards
    demands: Demands
    inputs: Sequence[str]
    outputs: Sequence[TensorInfo]
    """With 1 for each open size."""
    shapes: Formulas
    """All the sizes of the outputs, one shape after another."""
    placement: tuple[Placement, ...]
    executable: Executable
    states: dict[str, Array]
    """Their initial values."""
    deciders: Sequence[str]
    """The tensors that the next stage's shapes depend on. The last stage has none."""
    fixed: dict[int, str]
    """By number, the symbols that it serves only one value of, each with the reason."""
    implied: Formulas
    """Each symbol in terms of those that no guard ties to others."""
    trip: Trip | None
    work: Formulas
    """What a loop counts it as. It is 0 for a last stage, which lies in none."""
    in_place: frozenset[str]
    """The carried outputs of which it writes only the new rows. Their memory must start with the old ones."""
    remainder: "Remainder | None" = field(default=None, repr=False)
    """It makes the next stage's graph. A variant that was read from the cache has to import the model to get it."""

    @cached_property
    def output_spans(self) -> list[tuple[str, slice, np.dtype[Any]]]:
        """Each output's name, its part of `shapes`, and its type."""
        edges = pairwise(accumulate((x.rank for x in self.outputs), initial=0))
        return [(x.name, slice(*span), x.dtype) for x, span in zip(self.outputs, edges, strict=True)]

    def clone(self, backends: Sequence[Backend]) -> "Variant":
        return replace(self, executable=self.executable.clone(backends))


def variant_name(stage_key: Hashable, guards: Guards) -> str:
    return hashlib.sha256(repr((stage_key, guards.formulas.flatten())).encode()).hexdigest()[:32]


class Idle(Executable):
    """For a stage with nothing to do, as when a model branches on one of its inputs."""

    def run(self, *arrays: Array) -> None:
        pass
