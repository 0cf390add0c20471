"""Makes one variant: it imports, plans and compiles a stage with its sizes open, and notes what that assumed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.backends.parts import Part
from ulna.core import DeviceError, InputError, ModelError, TensorInfo
from ulna.core.errors import needs_memory
from ulna.core.garbage import collecting_seldom
from ulna.core.sizes import (
    Assumptions,
    Fixing,
    Formulas,
    Symbol,
    as_inequality,
    hint,
    is_open,
    known,
    simplified,
    value_of,
)
from ulna.graph import Graph, Remainder
from ulna.graph.ports import final_outputs_of, outputs_of
from ulna.runtime.planning import plan_for
from ulna.runtime.repeating import with_rows_apart
from ulna.runtime.stages import Stage
from ulna.runtime.variant import Demands, Guards, Idle, Trip, Variant, variant_name

if TYPE_CHECKING:
    from ulna.optimizer import Plan

T = TypeVar("T")


class Trace:
    """For the run that has those sizes, or with None, ahead of any run.

    Each step starts over if it learns that two sizes are equal, or that one must be fixed.
    """

    def __init__(self, stage: Stage, sizes: Sequence[int] | None, backends: Sequence[Backend]) -> None:
        self.stage, self.backends, self.assumptions = stage, backends, Assumptions(sizes)
        self._plan: Plan | None = None
        self._in_place = frozenset[str]()
        with self.assumptions.in_force():
            if backends[0].takes_open_sizes:
                stage.assume(sizes is None)
            else:
                self._fix_all(f"{backends[0].name} takes no open sizes")

    def _fix_all(self, reason: str) -> None:
        self.assumptions.specialize((symbol.size for symbol in self.stage.symbols), reason)

    @collecting_seldom()
    def _settled(self, step: Callable[[], T]) -> T:
        while True:
            with self.assumptions.in_force(), suppress(Fixing), self._unless_revised():
                return step()
            if self.assumptions.sizes is None and self.assumptions.fixed:
                raise InputError(f"the sizes are needed, since {next(iter(self.assumptions.fixed.values()))}")
            self._plan = None
            self.assumptions.limited.clear()

    @contextmanager
    def _unless_revised(self) -> Iterator[None]:
        """What was built from outdated formulas is void, and so is its failure.

        A failure with open sizes stands only if it comes again with them fixed, where its message has numbers too.
        """
        revision = self.assumptions.revision
        try:
            yield
        except (DeviceError, Warning):
            raise
        except Exception as error:
            if revision == self.assumptions.revision and self.assumptions.sizes is not None:
                self._fix_all(f"it failed with open sizes: {type(error).__name__}: {error}")
            if revision == self.assumptions.revision:
                raise
        if revision != self.assumptions.revision:
            raise Fixing

    def _graph(self) -> Graph:
        with self._unless_revised():
            return self.stage.graph()

    def _planned(self) -> "Plan":
        if self._plan is None:
            with self._unless_revised():
                graph = with_rows_apart(self._graph())
                self._plan = self._carrying(graph) if self.stage.carried else plan_for(graph, self.backends)
        assert self._plan
        return self._plan

    def _carrying(self, graph: Graph) -> "Plan":
        from ulna.runtime.carry.planning import growing_in_place, with_growing_axes_first

        plan = plan_for(with_growing_axes_first(graph, self.stage.carried), self.backends)
        plan, self._in_place = growing_in_place(plan, self.stage.carried)
        return plan

    def plan(self) -> "Plan":
        return self._settled(self._planned)

    def outputs(self, stored: Sequence[int]) -> tuple[TensorInfo, ...]:
        """The whole model's, at the sizes that the file has for its open axes. If it cannot take those, with 1."""
        plan, fits = self.plan(), _guards(self.assumptions).hold(stored)
        with self.assumptions.in_force():
            infos = final_outputs_of(plan.graph)
        return tuple(with_sizes(x, lambda size: value_of(size, stored) if fits else 1) for x in infos)

    def typical_run(self) -> tuple[int, ...]:
        """Sizes near the hints that agree with each other as the model needs."""
        self.plan()
        with self.assumptions.in_force():
            return tuple(self.assumptions.value(simplified(symbol.size)) for symbol in self.stage.symbols)

    def remainder_of(self, variant: Variant) -> Remainder:
        """Imports the stage just as it was for a variant that serves these sizes."""
        fixed = (symbol.size for symbol in self.stage.symbols if symbol.number in variant.fixed)
        with self.assumptions.in_force():
            self.assumptions.specialize(fixed, "it was fixed before")
        remainder = self._settled(self._graph).remainder
        assert remainder
        return remainder

    def serves(self, sizes: Sequence[int]) -> bool:
        """Whether its work so far holds for that run. If so, it goes on as that run's."""
        holds = _guards(self.assumptions).hold(sizes)
        self.assumptions.sizes = sizes if holds else self.assumptions.sizes
        return holds

    @needs_memory
    def variant(self, preparing: Callable[["Plan"], Callable[[Part], Executable]]) -> Variant:
        """`preparing` gives the function that compiles each of a plan's parts."""
        return self._settled(lambda: self._variant(plan := self._planned(), preparing(plan)))

    def _variant(self, plan: "Plan", prepare_part: Callable[[Part], Executable]) -> Variant:
        from ulna.optimizer.footprint import work
        from ulna.runtime.execution import prepare

        graph, assumptions, outputs = plan.graph, self.assumptions, outputs_of(plan.graph)
        with np.errstate(all="ignore"):
            executable = prepare(plan, prepare_part) if graph.outputs else Idle()
        guards, remainder = _guards(assumptions), graph.remainder
        return Variant(
            variant_name(self.stage.key, guards),
            guards,
            _demands(assumptions, self.stage.symbols),
            [name for name in graph.inputs if name not in graph.states],
            [with_sizes(x, lambda size: 1) for x in outputs],
            Formulas.of(size for x in outputs for size in x.shape),
            plan.placement,
            executable,
            {name: initial.copy() for name, initial in graph.states.items()},
            remainder.deciders if remainder else (),
            {symbol.number: reason for symbol, reason in assumptions.fixed.items()},
            Formulas.of(simplified(symbol.size) for symbol in self.stage.symbols),
            Trip(remainder.trip_stages, remainder.appended) if remainder and graph.ends_trip else None,
            Formulas.of([work(plan) if remainder else 0]),
            self._in_place,
            remainder,
        )


def alike_in_failing(stage: Stage, sizes: Sequence[int]) -> Guards:
    """For a run that the model refuses. Any other that makes the same choices on the way meets the same error."""
    assumptions = Assumptions(sizes)
    with assumptions.in_force(), suppress(ModelError, InputError):
        stage.assume(False)
        with suppress(Fixing):
            stage.graph()
        assumptions.specialize((x.size for x in stage.symbols), "only this run is known to fail")
    return _guards(assumptions)


def _guards(assumptions: Assumptions) -> Guards:
    texts = [f"{as_inequality(size)} ({line})" for size, line in assumptions.guards.items()]
    return Guards(Formulas.of(assumptions.guards), texts)


def _demands(assumptions: Assumptions, symbols: Sequence[Symbol]) -> Demands:
    sizes, groups = list[int](), []
    for (limit, what), amounts in assumptions.limited.items():
        sizes += _largest(amounts)
        groups.append((limit, what, len(sizes)))
    return Demands(Formulas.of(sizes), groups, [symbol.name for symbol in symbols])


def _largest(sizes: Iterable[int]) -> list[int]:
    """Leaves out those that can never exceed another."""
    kept: list[int] = []
    for size in sorted(sizes, key=hint, reverse=True):
        if not any(known(size, larger) for larger in kept):
            kept.append(size)
    return kept


def with_sizes(info: TensorInfo, value: Callable[[int], int]) -> TensorInfo:
    """As a user sees a tensor: each open size gives way to a number, and its axis is listed as open."""
    names = dict(zip(info.open_axes, info.axis_names, strict=True))
    axes = sorted({*names, *(axis for axis, size in enumerate(info.shape) if is_open(size))})
    shape = (value(size) if is_open(size) else size for size in info.shape)
    return TensorInfo(shape, info.dtype, info.quantization, info.name, axes, map(names.get, axes))
