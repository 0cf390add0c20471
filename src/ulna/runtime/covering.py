"""Compiles ahead of time all the variants that a model's runs can need, for `compile --code`.

Each guard of a variant is a choice that some other run makes the other way. So it looks for sizes that break just
that guard, and compiles for those in turn, until every guard has been tried. A stage that waits for data is covered
for each value of its flags, and each sign of its numbers.
"""

import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from heapq import heappop, heappush
from itertools import chain, combinations, count, islice, pairwise, product

import numpy as np

from ulna.core import Array, InputError, ModelError, TensorInfo
from ulna.runtime.keys import are_sizes, axes_of_run, decided
from ulna.runtime.source import likely_shapes
from ulna.runtime.stages import FirstStage, LaterStage, Stage
from ulna.runtime.tracing import Trace, alike_in_failing
from ulna.runtime.variant import Guards, Variant
from ulna.runtime.variants import Variants

_MOST_VARIANTS, _MOST_FLAGS = 128, 2
_MOST_CHOICES = 81
"""Of the kinds of value that one stage's deciders can have together."""
_MOST_TIED = 6
"""Up to so many sizes, it tries every way that they can be small or apart."""
_MOST_REFUSALS = 4
"""Of the runs that break the same guards. Each takes an import."""
_TRIED = [*range(66), *(size << shift for shift in range(1, 16) for size in (33, 48, 63, 64))]
_RANKS = range(7)

Sizes = tuple[int, ...]


def cover(variants: Variants) -> dict[Variant, Hashable]:
    """Each variant with the key of its stage. It warns of any sizes that are left out."""
    search = _Search(variants)
    unranked = [info.name for info in variants.resizable if info.any_rank]
    for rank in _RANKS if unranked else [0]:
        shapes = [(2,) * rank if info.any_rank else info.shape for info in variants.resizable]
        stage = variants.first_stage(axes_of_run(variants.resizable, shapes)[0])
        search.ask(_Place(stage, (), stage.namesakes), _first_runs(variants, stage))
    search.run()
    if not search.found:
        raise InputError("the model takes none of the usual sizes; give them with shapes= or --shape")
    if search.gaps:
        warnings.warn(f"the stored code does not serve every size, since {search.gaps[0]}", stacklevel=6)
    return search.found


def _typical_run(variants: Variants, stage: Stage, before: Sequence[Guards] = ()) -> Iterator[Sizes]:
    """Sizes that agree with each other as the stage needs, if a compile ahead of any run finds some."""
    with suppress(InputError, ModelError):
        sizes = Trace(stage, None, variants.fallback.working).typical_run() if stage.symbols else ()
        if min(sizes, default=0) >= 0 and all(guards.hold(sizes) for guards in before):
            yield sizes


def _first_runs(variants: Variants, stage: FirstStage) -> Iterator[Sizes]:
    """Guesses at sizes that the model takes."""
    yield from _typical_run(variants, stage)
    for shapes in likely_shapes(variants.resizable):
        key, sizes = axes_of_run(variants.resizable, list(shapes.values()))
        if key == stage.key:
            yield sizes


@dataclass(eq=False)
class _Place:
    """A stage, for the runs that pass the guards of the stages `before` it."""

    stage: Stage
    before: Sequence[Guards]
    namesakes: Sequence[Sequence[int]]
    """All its symbols. Those that stand together are equal in every run that keeps to the file."""
    served: list[Guards] = field(default_factory=list)
    refused: list[Guards] = field(default_factory=list)
    is_open: bool = False
    """Whether it has a variant that fixes no size."""


class _Search:
    """It compiles for ordinary runs first, so that they are served even if there are too many variants in all."""

    def __init__(self, variants: Variants) -> None:
        self._variants = variants
        self.found: dict[Variant, Hashable] = {}
        self.gaps: list[str] = []
        self._pending: list[tuple[int, int, _Place, Iterable[Sizes], str]] = []
        self._numbers = count()

    def ask(self, place: _Place, guesses: Iterable[Sizes], rarity: int = 0, gap: str = "") -> None:
        """For the first of the guesses that the model takes. If it takes none, that leaves the `gap`."""
        heappush(self._pending, (rarity, next(self._numbers), place, guesses, gap))

    def run(self) -> None:
        while self._pending:
            rarity, _, place, guesses, gap = heappop(self._pending)
            if not self._serve_one(place, guesses, rarity) and gap:
                self.gaps.append(gap)

    def _serve_one(self, place: _Place, guesses: Iterable[Sizes], rarity: int) -> bool:
        most_refusals = len(place.refused) + _MOST_REFUSALS
        for sizes in guesses:
            if self._serve(place, sizes, rarity):
                return True
            if place.served and len(place.refused) >= most_refusals:
                break
        return False

    def _serve(self, place: _Place, sizes: Sizes, rarity: int) -> bool:
        if any(guards.hold(sizes) for guards in place.served):
            return True
        if any(guards.hold(sizes) for guards in place.refused):
            return False
        if len(self.found) >= _MOST_VARIANTS:
            self.gaps.append(f"that would take more than {_MOST_VARIANTS} variants")
            self._pending.clear()
            return True
        try:
            variant = self._variants.variant(place.stage, sizes)
        except (InputError, ModelError):
            place.refused.append(alike_in_failing(place.stage, sizes))
            return False
        place.served.append(variant.guards)
        self.found[variant] = place.stage.key
        # A trip leads back to stages that are being covered already.
        if variant.deciders and not variant.trip:
            self._ask_for_next(place, variant, sizes, rarity)
        if variant.fixed:
            self.gaps.append(next(iter(variant.fixed.values())))
            return place.is_open  # If not, another guess may do better.
        place.is_open = True
        moved, namesakes = list(_moved(variant, sizes)), place.namesakes
        rare = chain(_untied(variant, sizes, namesakes), _tiny(namesakes), _alone(variant, moved, namesakes))
        # A size of 0 breaks the same guards as one of 1 may, but does not broadcast, so each gets its own try.
        empty = (x for x in moved if x.count(0) > sizes.count(0))
        for others, own in (moved, rarity), (empty, rarity + 1), (rare, rarity + 1):
            for guesses in _by_guards_broken(variant, others, place.before):
                self.ask(place, guesses, own)
        return True

    def _ask_for_next(self, place: _Place, variant: Variant, sizes: Sizes, rarity: int) -> None:
        ports = {x.name: x for x in (*self._variants.outline.inputs, *variant.outputs)}
        remainder = cache(partial(self._variants.remainder, place.stage, variant, sizes))
        choices = [_values(ports[x], x in remainder().counts) if x in ports else [] for x in variant.deciders]
        names = ", ".join(map(repr, variant.deciders))
        if not all(choices):
            self.gaps.append(f"its shapes depend on the exact values of {names}")
            return
        if math.prod(map(len, choices)) > _MOST_CHOICES:
            self.gaps.append(f"{names} can be negative in too many ways")
            choices = [[x for x in own if x.min() >= 0] for own in choices]
        for values in product(*choices):
            known: Mapping[str, Array] = dict(zip(variant.deciders, values, strict=True))
            key, new = decided(variant.name, known)
            following = _Place(
                LaterStage(place.stage, key, known, remainder),
                [*place.before, variant.guards],
                [*place.namesakes, *([len(sizes) + number] for number in range(len(new)))],
            )
            guesses = [(*sizes, *[size] * len(new)) for size in (1, 2, 16, 0)]
            negatives = sum(int(np.sum(x < 0)) for x in values)
            gap = "" if negatives or rarity else f"no values of {names} were found that the model takes"
            typical = _typical_run(self._variants, following.stage, following.before)
            self.ask(following, chain(guesses, typical), rarity + negatives, gap)


def _values(decider: TensorInfo, is_count: bool) -> list[Array]:
    """Arrays that stand for all the values that it can have, if a few can."""
    if decider.open_axes:
        return []
    if decider.dtype == np.bool_:
        kinds: Sequence[int] = (True, False) if decider.size <= _MOST_FLAGS else ()
    elif are_sizes(np.ones(decider.shape, decider.dtype)):
        kinds = (1,) if is_count else (1, -1, -2)
    else:
        return []
    every = islice(product(kinds, repeat=decider.size), _MOST_CHOICES + 1)
    return [np.array(values, decider.dtype).reshape(decider.shape) for values in every]


def _by_guards_broken(variant: Variant, runs: Iterable[Sizes], before: Sequence[Guards]) -> list[list[Sizes]]:
    """The runs that break the same guards are tried in turn, from the one that breaks them by least."""
    found: dict[tuple[int, ...], list[tuple[int, Sizes]]] = {}
    for sizes in dict.fromkeys(runs):
        values = variant.guards.formulas(sizes)
        broken = tuple(number for number, value in enumerate(values) if value < 0)
        if broken and all(guards.hold(sizes) for guards in before):
            found.setdefault(broken, []).append((-values[broken[0]], sizes))
    return [[sizes for _, sizes in sorted(found[x])] for x in sorted(found, key=len)]


def _moved(variant: Variant, sizes: Sizes) -> Iterator[Sizes]:
    """With one size changed, together with those that have to follow it."""
    implied = variant.implied
    for line, value in product(dict.fromkeys(implied.results), _TRIED):
        changed = [value if own == line else size for own, size in zip(implied.results, sizes, strict=True)]
        rows = zip(implied.results, changed, implied(changed), strict=True)
        yield tuple(size if own == line else max(following, 0) for own, size, following in rows)


def _alone(variant: Variant, moved: Sequence[Sizes], namesakes: Sequence[Sequence[int]]) -> Iterator[Sizes]:
    """With one size a step past a guard, and its followers left behind, as a minimum or a maximum leaves them."""
    for pair in pairwise(moved):
        inside, outside = sorted(pair, key=variant.guards.hold, reverse=True)
        if variant.guards.hold(inside) and not variant.guards.hold(outside):
            changed = [numbers for numbers in namesakes if inside[numbers[0]] != outside[numbers[0]]]
            for numbers in changed if 1 < len(changed) <= _MOST_TIED else ():
                yield tuple(outside[at] if at in numbers else size for at, size in enumerate(inside))


def _untied(variant: Variant, sizes: Sizes, namesakes: Sequence[Sequence[int]]) -> Iterator[Sizes]:
    """With some of the sizes that the variant ties together apart from the rest, which they might broadcast against."""
    tied: dict[int, list[Sequence[int]]] = {}
    for numbers in namesakes:
        tied.setdefault(variant.implied.results[numbers[0]], []).append(numbers)
    for groups in tied.values():
        counts = range(1, len(groups) + 1) if len(groups) <= _MOST_TIED else (1, len(groups) - 1)
        for chosen in (own for each in counts for own in combinations(groups, each)):
            apart = {number for own in chosen for number in own}
            for value in 1, 2, 3, 0:
                yield tuple(value if at in apart else size for at, size in enumerate(sizes))


def _tiny(namesakes: Sequence[Sequence[int]]) -> Iterator[Sizes]:
    """With all the sizes small at once, as no change of a single one may give."""
    groups = {number: at for at, numbers in enumerate(namesakes) for number in numbers}
    for values in product(range(3), repeat=min(len(namesakes), _MOST_TIED)):
        yield tuple(values[min(groups[number], _MOST_TIED - 1)] for number in range(len(groups)))
