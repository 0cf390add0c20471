"""Finds and writes the variants that an exported model needs for all its sizes, and the memory that each takes.

It walks along lines through the allowed sizes, and compiles wherever no variant serves. Between two sizes that
different variants serve, it bisects, so it knows just how far each one reaches. The exported code checks every run's
sizes against the guards and the memory, so nothing that the search might miss can make it run out of bounds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, pairwise, product

import numpy as np

from ulna.backends.base import Executable
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.compiler import Assembly
from ulna.backends.parts import Part
from ulna.core import Array, InputError, ModelError, Shape, TensorInfo, UnsupportedError, limits
from ulna.core.sizes import LARGEST, Formulas, value_of
from ulna.graph import Graph, every_node
from ulna.importers.builder import elements
from ulna.layers import Debug
from ulna.optimizer import Plan, verdicts
from ulna.optimizer.joining import join
from ulna.runtime.keys import are_sizes, decided
from ulna.runtime.planning import at_precision
from ulna.runtime.source import shapes_needed
from ulna.runtime.stages import LaterStage, Stage
from ulna.runtime.tracing import Trace, alike_in_failing
from ulna.runtime.variant import Guards, Idle, Variant

_MOST_VARIANTS, _MOST_FLAGS, _MOST_STARTS = 64, 2, 81
_TRIED = [*range(67), *(3 << shift for shift in range(5, 30))]
_ADVICE = "Only what the cpu backend compiles can be exported."
_UNBOUNDED_LOOP = (
    "a loop's shapes change from trip to trip, and no arena would be sure to hold them. It can be exported if its "
    "largest trip count is a constant or an open size, and no shape within a trip depends on the data"
)

Sizes = tuple[int, ...]
Line = tuple[Sizes, Sequence[int]]
"""Where it starts, and the symbols that change together along it."""


@dataclass(eq=False)
class Written:
    """A variant with its kernels."""

    variant: Variant
    graph: Graph
    assembly: Assembly | None
    runs: dict[Sizes, None] = field(default_factory=dict)
    """Those that it was found to serve."""
    following: list[tuple[dict[str, Array], list["Written"]]] = field(default_factory=list)
    """For each value of the deciders, the next stage's variants. A decider that holds sizes stands for any."""
    trips: list["Written"] = field(default_factory=list)
    """If it is a loop's head, the variants of a trip. What follows is then for when the loop has ended."""

    @property
    def symbols(self) -> int:
        return len(next(iter(self.runs)))

    @property
    def _extremes(self) -> list[Sizes]:
        return [tuple(map(max, zip(*self.runs, strict=True))), *self.runs]

    def workspace_bytes(self) -> int:
        if not self.assembly:
            return 0
        needs = (self.assembly.calls.formulas(sizes)[:2] for sizes in self._extremes)
        return max(arena + self.assembly.threads * scratch for arena, scratch in needs)

    def largest_input(self, name: str) -> int:
        """In bytes."""
        return max(value_of(self.graph.inputs[name].info.nbytes, sizes) for sizes in self._extremes)

    def next_sizes(self) -> Formulas | None:
        """At a loop's head or the end of its trip, the deciders after the condition follow from the sizes so far."""
        deciders = [self.graph.outputs.get(name) for name in self.variant.deciders[1:]]
        known = [x for x in deciders if x and (x.sizes is not None or x.constant is not None)]
        return Formulas.of(elements(x)[0] for x in known) if 0 < len(known) == len(deciders) else None

    def largest_outputs(self) -> list[TensorInfo]:
        extents = iter(map(max, zip(*map(self.variant.shapes, self._extremes), strict=True)))
        return [resized(x, tuple(islice(extents, x.rank))) for x in self.variant.outputs]


def resized(x: TensorInfo, shape: Shape) -> TensorInfo:
    return TensorInfo(shape, x.dtype, x.quantization, x.name, x.open_axes, x.axis_names)


def every_variant(stage: Iterable[Written]) -> Iterator[Written]:
    """With those of the stages after it."""
    for written in stage:
        yield written
        yield from written.trips
        for _, following in written.following:
            yield from every_variant(following)


def first_variants(
    stage: Stage, largest: Sizes, ties: Sequence[Sequence[int]], groups: Sequence[Sequence[int]], cpu: Cpu
) -> list[Written]:
    """`largest` has each symbol's largest size. `ties` are sets of symbols that are equal, and `groups` may be."""
    choices = (dict.fromkeys([largest[group[0]], 1, min(2, largest[group[0]])]) for group in groups)
    starts = []
    for values in [*islice(product(*choices), _MOST_STARTS), [1] * len(groups)]:
        sizes = {number: value for group, value in zip(groups, values, strict=True) for number in group}
        starts.append(tuple(sizes[number] for number in range(len(largest))))
    search = _Search(stage, largest, cpu, [])
    return search.cover(starts, list(product(starts, [*groups, *ties])))


class _Search:
    """For one stage. `found` has the variants of all stages."""

    def __init__(self, stage: Stage, largest: Sizes, cpu: Cpu, found: list[Written]) -> None:
        self._stage, self._largest, self._cpu, self._found = stage, largest, cpu, found
        self._own: list[Written] = []
        self._refused: list[tuple[Guards, Exception]] = []

    def cover(self, runs: Iterable[Sizes], lines: Sequence[Line]) -> list[Written]:
        for sizes in runs:
            self._owner(sizes)
        for line in lines:
            self._walk(line, tuple)
        directions = dict.fromkeys(tuple(moving) for _, moving in lines)
        for written in self._own:  # Where one size follows from others, few of the lines' runs are valid.
            # It may lie in a corner that the lines only graze, so it gets lines of its own.
            for line in [*lines, *product(islice(written.runs, 1), directions)]:
                self._walk(line, written.variant.implied)
        if not self._found:
            raise self._refused[0][1]
        for written in self._own:
            self._check_bounded(written)
            self._cover_next(written)
        return self._own

    def _walk(self, line: Line, adjusted: Callable[[Sequence[int]], Sizes]) -> None:
        start, moving = line
        last = self._largest[moving[0]]

        def owner(value: int) -> Written | None:
            return self._owner(adjusted([value if at in moving else size for at, size in enumerate(start)]))

        pending = list(
            pairwise((x, owner(x)) for x in sorted({min(x, last) for x in (*_TRIED, last - 1, last)}))
        )
        while pending:
            low, high = pending.pop()
            if low[1] is not high[1] and low[0] + 1 < high[0]:
                middle = (low[0] + high[0]) // 2
                pending += pairwise([low, (middle, owner(middle)), high])

    def _owner(self, sizes: Sizes) -> Written | None:
        """None if the model does not take those sizes."""
        if not all(0 <= size <= most for size, most in zip(sizes, self._largest, strict=True)):
            return None
        written = next((x for x in self._own if x.variant.guards.hold(sizes)), None)
        if not written and not any(guards.hold(sizes) for guards, _ in self._refused):
            try:
                self._own.append(written := self._write(sizes))
            except (ModelError, InputError) as error:
                self._refused.append((alike_in_failing(self._stage, sizes), error))
        if written:
            written.runs[sizes] = None
        return written

    def _write(self, sizes: Sizes) -> Written:
        if len(self._found) >= _MOST_VARIANTS:
            reasons = (why for x in self._found for why in x.variant.fixed.values())
            raise UnsupportedError(
                f"the model needs more than {_MOST_VARIANTS} variants for these sizes, since "
                f"{next(reasons, 'its layers depend on them in too many ways')}; fix some of its axes"
            )
        trace, made = Trace(self._stage, sizes, [self._cpu]), []

        def preparing(plan: Plan) -> Callable[[Part], Executable]:
            made.append((plan.graph, self._assembled(plan)))
            return lambda part: Idle()

        try:
            variant = trace.variant(preparing)
        except UnsupportedError:
            with trace.assumptions.in_force():
                graph = at_precision(self._stage.graph(), self._cpu.options)
                refused = [x for x in verdicts(graph, self._cpu) if not x.supported]
            if not refused:
                raise
            reasons = (f"layer {x.layer!r} ({x.kind}): {x.reason}" for x in refused)
            raise UnsupportedError.listing(reasons, _ADVICE) from None
        self._found.append(Written(variant, *made[-1]))
        return self._found[-1]

    def _assembled(self, plan: Plan) -> Assembly | None:
        if plan.graph.awaits_shapes:
            raise shapes_needed(plan.graph)
        if printing := [node for node in every_node(plan.graph) if isinstance(node.layer, Debug)]:
            raise UnsupportedError.listing((f"{node}: it prints from Python" for node in printing), _ADVICE)
        step = plan.joined or plan.only_step
        part = step if isinstance(step, Part) else join(plan, self._cpu.name, self._cpu.alignment)
        return Assembly(part, self._cpu.isa, self._cpu.options.threads) if plan.graph.outputs else None

    def _check_bounded(self, written: Written) -> None:
        """A size that depends on data has a bound if the model clamps it, or fails past it."""
        for sizes in written.runs:
            if LARGEST in sizes and isinstance(self._stage, LaterStage):
                lower = [size - (size == LARGEST) * (LARGEST // 2) for size in sizes]
                if _needs(written, sizes) != _needs(written, lower):
                    layer = next(
                        (f", such as those of {x}" for x in written.graph.nodes if x.output.info.is_open), ""
                    )
                    raise UnsupportedError(
                        f"some of the model's shapes depend on the values in its data{layer}, and nothing bounds "
                        "them, so no arena would do; make them constants, or export the model up to that point"
                    )
        for sizes in written.runs:
            written.variant.demands.check(sizes)

    def _cover_next(self, written: Written) -> None:
        variant, graph = written.variant, written.graph
        if not (remainder := graph.remainder):
            return
        if remainder.trip_stages:
            raise UnsupportedError(_UNBOUNDED_LOOP)
        ports = graph.inputs | graph.outputs
        choices = [_values(name, ports[name].info) for name in variant.deciders]
        runs = list(written.runs)
        extremes = {
            choose(runs, key=lambda x: (x[at], x))
            for at in range(len(self._largest))
            for choose in (min, max)
        }
        if firsts := written.next_sizes():
            self._cover_loop(
                written, choices, [(*sizes, *firsts(sizes)) for sizes in _thinned(runs, extremes)]
            )
            return
        for values in product(*choices):
            known = dict(zip(variant.deciders, values, strict=True))
            search = self._after(written, known)
            new = range(len(self._largest), len(search._largest))
            starts = [
                (*sizes, *[size] * len(new)) for sizes in sorted(extremes or runs) for size in (1, LARGEST)
            ]
            lines = list(product(starts, [new, *([x] for x in new)])) if new else []
            later = [(*sizes, *[size] * len(new)) for size in (2, 1, 0) for sizes in runs]
            written.following.append((known, search.cover(later, lines)))

    def _after(self, written: Written, known: dict[str, Array]) -> "_Search":
        remainder, (key, new) = written.graph.remainder, decided(written.variant.name, known)
        assert remainder
        stage = LaterStage(self._stage, key, known, lambda: remainder)
        return _Search(stage, self._largest + (LARGEST,) * len(new), self._cpu, self._found)

    def _cover_loop(self, head: Written, choices: Sequence[Sequence[Array]], firsts: Sequence[Sizes]) -> None:
        """Follows the sizes from each of those starts, for as many trips as the model allows."""
        going, ended = (dict(zip(head.variant.deciders, x, strict=True)) for x in product(*choices))
        search, reached, steps = (
            self._after(head, going),
            dict.fromkeys(firsts),
            dict[Written, Formulas | None](),
        )
        if not any(x and x.variant.trip for x in map(search._owner, firsts)):
            # The first trip changes more than was foreseen, and so leads to a head of its own.
            head.following += [
                (going, search.cover(firsts, [])),
                (ended, self._after(head, ended).cover(firsts, [])),
            ]
            return
        for sizes in firsts:
            for trip in count():
                if not (written := search._owner(sizes)):
                    break
                remainder = written.graph.remainder
                if not (remainder and remainder.trip_stages == 1 and remainder.most_trips is not None):
                    raise UnsupportedError(_UNBOUNDED_LOOP)
                if (most := value_of(remainder.most_trips, sizes)) > limits.loop_trips:
                    raise UnsupportedError(_UNBOUNDED_LOOP)
                following = steps[written] = steps.get(written) or written.next_sizes()
                assert following
                reached[sizes := (*sizes[: len(self._largest)], *following(sizes))] = None
                if trip + 1 >= most:
                    break
        head.trips = search._own
        for written in head.trips:
            search._check_bounded(written)
        head.following.append((ended, self._after(head, ended).cover(reached, [])))


def _thinned(runs: Sequence[Sizes], extremes: Iterable[Sizes]) -> list[Sizes]:
    return sorted({*extremes, *sorted(runs)[:: len(runs) // _MOST_STARTS + 1]})


def _needs(written: Written, sizes: Sequence[int]) -> tuple[int, ...]:
    return written.variant.shapes(sizes) + (
        written.assembly.calls.formulas(sizes)[:2] if written.assembly else ()
    )


def _values(name: str, decider: TensorInfo) -> list[Array]:
    """Arrays that stand for all the values that it can have."""
    if not decider.is_open:
        if decider.dtype == np.bool_ and decider.size <= _MOST_FLAGS:
            return [np.reshape(x, decider.shape) for x in product((True, False), repeat=decider.size)]
        if are_sizes(ones := np.ones(decider.shape, decider.dtype)):
            return [ones]
    raise UnsupportedError(
        f"the model's shapes depend on the values of {name!r}, which are not a few sizes or flags; "
        "make that a constant, or export the model up to that point"
    )
