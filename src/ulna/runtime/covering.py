"""Compiles ahead of time all the variants that a model's runs can need, for `compile --code`.

Each guard of a variant is a choice that some other run makes the other way. So it looks for sizes that break just
that guard, and compiles for those in turn, until every guard has been tried.
"""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import product

import numpy as np

from ulna.backends.base import Backend
from ulna.backends.cpu.foreign import ForeignCpu
from ulna.backends.cpu.isa import architecture_of
from ulna.core import Array, InputError, ModelError, Shapes, TensorInfo, UnsupportedError
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime.saved.circumstances import StoredCode, Target
from ulna.runtime.source import Source, likely_shapes
from ulna.runtime.stages import FirstStage, LaterStage, Stage, are_sizes, axes_of_run, decided
from ulna.runtime.tracing import Trace
from ulna.runtime.variant import Guards, Variant
from ulna.runtime.variants import Variants
from ulna.runtime.warm import Bundle

_MOST_VARIANTS, _MOST_FLAGS = 128, 2
_TRIED = [*range(1, 66), 0, *(size << shift for shift in range(1, 16) for size in (33, 48, 63, 64))]
_RANKS = range(7)

Sizes = tuple[int, ...]


def stored_code(source: Source, backends: Sequence[Backend], options: Options, cpu: str | None) -> StoredCode:
    """For those backends on this machine, or else for the processor of that name."""
    foreign = None if cpu is None else ForeignCpu.named(cpu, options)
    bundle, others = Bundle(), []

    def add(signature: str | None, source: Source, shapes: Shapes) -> None:
        with closing(Variants(source, [foreign] if foreign else backends, shapes)) as variants:
            bundle.add(signature, variants.outline, _cover(variants))

    add(None, source, options.shapes)
    # This machine can compile the other signatures when they are first run, but a board may have no compiler.
    for signature in _other_signatures(source) if foreign and not options.carry else ():
        try:
            add(signature, source.selecting(Selection(signature)), {})
            others.append(signature)
        except (InputError, ModelError, UnsupportedError) as error:
            warnings.warn(
                f"the stored code does not serve the signature {signature!r}: {error}", stacklevel=3
            )
    target = Target(architecture_of(foreign.isa.triple), foreign.isa.needs) if foreign else None
    return StoredCode(bundle.block(), target, others)


def _other_signatures(source: Source) -> list[str]:
    names, own = list(source.description.records().get("signatures", ())), source.selection.signature
    return names[1:] if own is None else [name for name in names if name != own]


def _cover(variants: Variants) -> dict[Variant, Hashable]:
    """Each variant with the key of its stage. It warns of any sizes that are left out."""
    search = _Search(variants)
    unranked = [info.name for info in variants.resizable if info.any_rank]
    for rank in _RANKS if unranked else [0]:
        shapes = [(2,) * rank if info.any_rank else info.shape for info in variants.resizable]
        key = axes_of_run(variants.resizable, shapes)[0]
        stage = variants.first_stage(key)
        search.explore(stage, _first_runs(variants, stage), ())
    if not search.found:
        raise InputError("the model takes none of the usual sizes; give them with shapes= or --shape")
    if search.gaps:
        warnings.warn(f"the stored code does not serve every size, since {search.gaps[0]}", stacklevel=6)
    return search.found


def _first_runs(variants: Variants, stage: FirstStage) -> Iterator[Sizes]:
    """Guesses at sizes that the model takes."""
    with suppress(InputError, ModelError):
        yield Trace(stage, None, variants.fallback.working).typical_run() if stage.symbols else ()
    for shapes in likely_shapes(variants.resizable):
        key, sizes = axes_of_run(variants.resizable, list(shapes.values()))
        if key == stage.key:
            yield sizes


class _Search:
    def __init__(self, variants: Variants) -> None:
        self._variants = variants
        self.found: dict[Variant, Hashable] = {}
        self.gaps: list[str] = []

    def explore(self, stage: Stage, guesses: Iterator[Sizes], before: Sequence[Guards]) -> bool:
        """Covers a stage, for the runs that pass the guards of the stages `before` it. Gives whether it has any."""
        own: list[Variant] = []
        pending = [next(filter(None, (self._compile(stage, sizes, own) for sizes in guesses)), None)]
        while pending:
            if not (found := pending.pop()):
                continue
            variant, sizes = found
            self._explore_next(stage, variant, sizes, [*before, variant.guards])
            if variant.fixed:
                self.gaps.append(next(iter(variant.fixed.values())))
                continue
            for other in _breaking(variant, sizes, before):
                if not any(known.guards.hold(other) for known in own):
                    pending.append(self._compile(stage, other, own))
        return bool(own)

    def _compile(self, stage: Stage, sizes: Sizes, own: list[Variant]) -> tuple[Variant, Sizes] | None:
        if len(self.found) >= _MOST_VARIANTS:
            self.gaps.append(f"that would take more than {_MOST_VARIANTS} variants")
            return None
        try:
            variant = self._variants.variant(stage, sizes)
        except (InputError, ModelError):  # The model does not take these sizes.
            return None
        own.append(variant)
        self.found[variant] = stage.key
        return variant, sizes

    def _explore_next(self, stage: Stage, variant: Variant, sizes: Sizes, guards: Sequence[Guards]) -> None:
        if variant.trip:  # It leads back to stages that are being covered already.
            return
        ports = {x.name: x for x in (*self._variants.outline.inputs, *variant.outputs)}
        deciders = [ports.get(name) for name in variant.deciders]
        choices = [_values(info) if info else [] for info in deciders]
        if not all(choices):
            self.gaps.append(
                f"its shapes depend on the exact values of {', '.join(map(repr, variant.deciders))}"
            )
            return
        for values in product(*choices) if deciders else ():
            known: Mapping[str, Array] = dict(zip(variant.deciders, values, strict=True))
            key, new = decided(variant.name, known)
            following = LaterStage(
                stage, key, known, partial(self._variants.remainder, stage, variant, sizes)
            )
            if not self.explore(
                following, ((*sizes, *[count] * len(new)) for count in (1, 2, 16, 0)), guards
            ):
                self.gaps.append(
                    f"no values of {', '.join(map(repr, known))} were found that the model takes"
                )


def _values(decider: TensorInfo) -> list[Array]:
    """Arrays that stand for all the values that it can have, if a few can."""
    if decider.open_axes:
        return []
    if decider.dtype == np.bool_ and decider.size <= _MOST_FLAGS:
        return [np.reshape(flags, decider.shape) for flags in product((True, False), repeat=decider.size)]
    ones = np.ones(decider.shape, decider.dtype)
    return [ones] if are_sizes(ones) else []


def _breaking(variant: Variant, sizes: Sizes, before: Sequence[Guards]) -> list[Sizes]:
    """For each guard, the run near this one that breaks it first, and as few later ones as can be.

    Of those it takes the one that breaks it by least, since the model is the likeliest to take that.
    """
    best: dict[int, tuple[int, int, Sizes]] = {}
    for other in _neighbors(variant, sizes):
        values = variant.guards.formulas(other)
        broken = [number for number, value in enumerate(values) if value < 0]
        if broken and all(guards.hold(other) for guards in before):
            candidate = len(broken), -values[broken[0]], other
            best[broken[0]] = min(best.get(broken[0], candidate), candidate)
    return [other for *_, other in best.values()]


def _neighbors(variant: Variant, sizes: Sizes) -> Iterator[Sizes]:
    """With one size changed, together with those that have to follow it."""
    implied = variant.implied
    for line, value in product(dict.fromkeys(implied.results), _TRIED):
        changed = [value if own == line else size for own, size in zip(implied.results, sizes, strict=True)]
        rows = zip(implied.results, changed, implied(changed), strict=True)
        yield tuple(size if own == line else max(following, 0) for own, size, following in rows)
