"""Finds, reads or compiles the variants that a run needs, and takes the run through them."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import cache, partial
from itertools import takewhile
from operator import ne
from typing import TYPE_CHECKING

import numpy as np

from ulna.backends.base import Backend, Executable, named
from ulna.core import Array, InputError, ModelError, Shape, Shapes, TensorInfo, limits
from ulna.core.errors import needs_memory
from ulna.core.forks import delaying_forks, wait_ahead_of
from ulna.runtime.arrays import on_host
from ulna.runtime.binding import Allocate, Binding, Visit, fresh
from ulna.runtime.carry.pairs import Carried
from ulna.runtime.entropy import Entropy
from ulna.runtime.fallback import Fallback
from ulna.runtime.feed import Buffers
from ulna.runtime.keys import axes_of_run, decided
from ulna.runtime.shelf import Outline
from ulna.runtime.source import Source
from ulna.runtime.variant import Variant
from ulna.runtime.warm import Shelves

if TYPE_CHECKING:
    from ulna.backends.parts import Part
    from ulna.graph import Remainder
    from ulna.optimizer import Plan
    from ulna.runtime.repeating import Loops
    from ulna.runtime.routes import Routes
    from ulna.runtime.stages import FirstStage, Stage
    from ulna.runtime.tracing import Trace

MOST_VARIANTS = 32


def _trace(stage: "Stage", sizes: Sequence[int] | None, backends: Sequence[Backend]) -> "Trace":
    """A warm start traces nothing, so it imports none of this."""
    with delaying_forks():
        from ulna.runtime.tracing import Trace
    return Trace(stage, sizes, backends)


@cache
def _looping() -> "tuple[type[Loops], type[Routes]]":
    with delaying_forks():
        from ulna.runtime.repeating import Loops
        from ulna.runtime.routes import Routes
    return Loops, Routes


class Variants:
    """All that has been compiled of one model, or of one of its signatures."""

    def __init__(self, source: Source, backends: Sequence[Backend], shapes: Shapes) -> None:
        self.source, self.shapes, self.fallback = source, shapes, Fallback(backends)
        self._shelves = self._open_shelves()
        self._by_stage: dict[Hashable, list[Variant]] = {}
        self._held: dict[Variant, Hashable] = {}
        """With the key of each one's stage, and the most recently used last."""
        self._pauses = 0
        """The most that one run has made. Their variants do not count, or a run could evict its own."""
        self._routes: Routes | None = None
        """The ways between the stages of loops that runs have taken, for native code to take again."""
        self.seconds_compiling = 0.0
        """With the time that it has taken to read variants from the cache."""
        self._draft: Trace | None = None
        """The plan that loading made. The first run compiles it, if it suits that run's sizes."""
        with delaying_forks():
            stored = self._shelves.outline()
            inputs = stored.inputs if stored else source.inputs(shapes)
            self.carried = stored.carried if stored else self._find_carried(inputs)
        self._turned = {x.input: x for x in self.carried if x.growing_axis}
        self.resizable = [info for info in inputs if info.open_axes]
        if not self.resizable:
            self.prepare(())
        self.outline = stored or self._outlined(inputs)
        if not stored:
            self._shelves.keep_outline(self.outline)
        source.release()

    def _find_carried(self, inputs: Sequence[TensorInfo]) -> tuple[Carried, ...]:
        if not (carry := self.fallback.working[0].options.carry):
            return ()
        from ulna.runtime.carry.planning import find_carried

        return find_carried(self.source, self.shapes, inputs, carry)

    def first_stage(self, key: Hashable = ()) -> "FirstStage":
        with delaying_forks():
            from ulna.runtime.stages import FirstStage
        return FirstStage(self.source, self.shapes, self.resizable, key, self.carried)

    def _open_shelves(self) -> Shelves:
        return Shelves.of(self.source, self.shapes, self.fallback.working[0])

    @delaying_forks()
    def _outlined(self, inputs: Sequence[TensorInfo]) -> Outline:
        """With open axes it only plans, since there is no knowing which variant the runs will need."""
        from ulna.graph.ports import final_outputs_of
        from ulna.runtime.planning import plan_for

        for variant in self._held:
            if not variant.deciders or variant.remainder:
                outputs = variant.remainder.outputs if variant.remainder else tuple(variant.outputs)
                return Outline(tuple(inputs), outputs, variant.placement, not variant.deciders, self.carried)
        if self.resizable and (draft := self._drafted()):
            stored = axes_of_run(self.resizable, [info.shape for info in self.resizable])[1]
            self._draft, plan, outputs = draft, draft.plan(), draft.outputs(stored)
        else:
            plan = plan_for(self.source.graph(self.shapes), self.fallback.working)
            outputs = final_outputs_of(plan.graph)
        return Outline(tuple(inputs), outputs, plan.placement, not plan.graph.remainder, self.carried)

    def _drafted(self) -> "Trace | None":
        """Whatever stops it may come of guessing. The file's own sizes will then show a fault of the model's."""
        if self.fallback.working[0].takes_open_sizes:
            draft = _trace(self.first_stage(), None, self.fallback.working)
            with suppress(Exception):
                draft.plan()
                return draft
        return None

    def prepare(self, shapes: Sequence[Shape]) -> tuple[Variant, tuple[int, ...]]:
        """The first stage's variant for those shapes of `resizable`, and the values of its symbols."""
        key, sizes = axes_of_run(self.resizable, shapes)
        if variant := self._find(key, sizes):
            return variant, sizes
        stage = self.first_stage(key)
        try:
            return self._make(stage, sizes, 0), sizes
        except ModelError as error:
            if not self.resizable:
                raise
            given = _describe(self.resizable, shapes)
            message = f"the model does not take the shapes {given}: {stage.disagreement(sizes)}{error}"
            raise InputError(message) from None

    def bind(self, tensors: Mapping[str, Array]) -> Binding:
        return Binding(*self.prepare(self._shapes_of(tensors)))

    def _shapes_of(self, tensors: Mapping[str, Array]) -> list[Shape]:
        """Those of `resizable`. A carried one may be stored in another order."""
        turned = self._turned
        return [
            turned[x.name].declared(tensors[x.name].shape) if x.name in turned else tensors[x.name].shape
            for x in self.resizable
        ]

    def _deciders(self, variant: Variant, tensors: Mapping[str, Array]) -> dict[str, Array]:
        found = {name: on_host(tensors[name]) for name in variant.deciders}
        for name in found.keys() & self._turned.keys():
            found[name] = found[name].transpose(np.argsort(self._turned[name].order))
        return found

    @needs_memory
    def run(
        self,
        tensors: dict[str, Array],
        state: dict[str, Array],
        entropy: Entropy,
        out: Buffers,
        allocate: Allocate = fresh,
    ) -> tuple[dict[str, Array], Binding, list[Visit]]:
        """The results, the binding that gave them, and the stages on the way. It puts the next values in `state`."""
        binding = self.bind(tensors)
        path = [Visit(self._held[binding.variant], binding.variant, binding.sizes)]
        met, loops = {path[0].key: path[0]}, None
        while binding.variant.deciders:
            limits.check("stages", len(path), "the number of times that shapes wait for data in one run")
            if binding.variant.trip and not loops:
                new_loops, new_routes = _looping()
                self._routes = self._routes or new_routes()
                loops = new_loops(self._routes, tensors, state, entropy)
            if loops:
                path, taken = loops.take(binding, path)
                for visit in taken:
                    self._hold(visit.variant, visit.key)
                    met[visit.key] = visit
            else:
                tensors.update(binding.run(tensors, state, entropy))
            self._pauses = max(self._pauses, len(met))
            before, path = path, self._next_path(path, tensors, met)
            met[path[-1].key] = visit = path[-1]
            binding = Binding(visit.variant, visit.sizes)
            # A circuit would read a carried decider in the order that it is stored in.
            if loops and self._turned.keys().isdisjoint(before[-1].variant.deciders):
                loops.routes.learn(before, path, tensors)
        return binding.run(tensors, state, entropy, out, allocate), binding, list(met.values())

    def _next_path(
        self, path: list[Visit], tensors: Mapping[str, Array], met: Mapping[Hashable, Visit]
    ) -> list[Visit]:
        """Once the last of a path has run. A trip's end goes on as the loop's head does."""
        last = path[-1].variant
        path = path[: -last.trip.stages] if last.trip else path
        key, more = decided(path[-1].variant.name, self._deciders(last, tensors))
        sizes = (*path[-1].sizes, *more)
        if not (following := self._find(key, sizes)):
            layers = sum(len(met[x].variant.placement) for x in takewhile(partial(ne, key), met))
            following = self._make(self._stage_after(path, tensors), sizes, layers)
        return [*path, Visit(key, following, sizes)]

    def _stage_after(self, path: Sequence[Visit], tensors: Mapping[str, Array]) -> "Stage":
        with delaying_forks():
            from ulna.runtime.stages import LaterStage
        stage: Stage = self.first_stage(path[0].key)
        for _, variant, sizes in path:
            deciders = self._deciders(variant, tensors)
            remainder = cache(partial(self.remainder, stage, variant, sizes))
            stage = LaterStage(stage, decided(variant.name, deciders)[0], deciders, remainder)
        return stage

    def remainder(self, stage: "Stage", variant: Variant, sizes: Sequence[int]) -> "Remainder":
        return variant.remainder or _trace(stage, sizes, self.fallback.working).remainder_of(variant)

    def variant(self, stage: "Stage", sizes: Sequence[int]) -> Variant:
        return self._find(stage.key, sizes) or self._make(stage, sizes, 0)

    def _find(self, key: Hashable, sizes: Sequence[int]) -> Variant | None:
        """No two variants of a stage serve the same sizes, so which runs came before makes no difference."""
        for variant in self._by_stage.get(key, ()):
            if variant.guards.hold(sizes):
                self._hold(variant, key)
                return variant
        return self._read(key, sizes)

    def _hold(self, variant: Variant, key: Hashable) -> None:
        self._held.pop(variant, None)  # Ctrl-C may have come between these two lines before.
        self._held[variant] = key

    def _read(self, key: Hashable, sizes: Sequence[int]) -> Variant | None:
        with self._obtaining():
            if not (variant := self._shelves.variant(key, sizes)):
                return None
            self.source.release()
        return self._add(variant, key)

    def _make(self, stage: "Stage", sizes: Sequence[int], layers_before: int) -> Variant:
        with self._obtaining(), ExitStack() as stack:
            stack.callback(self.source.release)
            self._shelves.require_compiler({x.name: sizes[x.number] for x in stage.symbols})
            wait_ahead_of("logging")
            start = time.perf_counter()
            variant = self.fallback.compile(partial(self._compile, stage, sizes, layers_before))
            self._shelves.keep(stage.key, variant)
        self._log(stage, sizes, variant, time.perf_counter() - start)
        return self._add(variant, stage.key)

    @contextmanager
    def _obtaining(self) -> Iterator[None]:
        began = time.perf_counter()
        with delaying_forks():
            yield
        self.seconds_compiling += time.perf_counter() - began

    def _add(self, variant: Variant, key: Hashable) -> Variant:
        self._held[variant] = key
        self._by_stage.setdefault(key, []).insert(0, variant)
        if len(self._held) > MOST_VARIANTS + self._pauses:
            self._evict(next(iter(self._held)))
        return variant

    def _compile(
        self, stage: "Stage", sizes: Sequence[int], layers_before: int, backends: Sequence[Backend]
    ) -> Variant:
        draft, self._draft = self._draft, None
        if not (
            draft and draft.stage.key == stage.key and draft.backends == backends and draft.serves(sizes)
        ):
            draft = _trace(stage, sizes, backends)
        with ExitStack() as stack:
            for backend in backends:
                stack.enter_context(backend.compiling())
            return draft.variant(partial(self._preparing, backends, layers_before))

    def _preparing(
        self, backends: Sequence[Backend], layers_before: int, plan: "Plan"
    ) -> Callable[["Part"], Executable]:
        return lambda part: named(backends, part.backend).prepare(part)

    def _log(self, stage: "Stage", sizes: Sequence[int], variant: Variant, seconds: float) -> None:
        import logging

        from ulna.runtime.stages import FirstStage

        if others := self._by_stage.get(stage.key):
            reason = f"these sizes break the guard {others[0].guards.first_broken(sizes)}"
        else:
            reason = (
                "it had not been compiled" if isinstance(stage, FirstStage) else "its shapes depend on data"
            )
        lines = variant.implied.results  # Of symbols that are one and the same, the first will do.
        values = ", ".join(
            f"{x.name} = {sizes[x.number]}" for x in stage.symbols if lines.index(lines[x.number]) == x.number
        )
        fixed = {stage.symbols[number].name: why for number, why in variant.fixed.items()}
        logging.getLogger("ulna").info(
            "compiled %d layer(s) of %s in %.2f s%s, since %s%s",
            len(variant.placement),
            self.source.name,
            seconds,
            f" at {values}" * bool(values),
            reason,
            "".join(f"; it serves only this {name}, since {why}" for name, why in fixed.items()),
        )

    def _evict(self, variant: Variant) -> None:
        if self._routes:
            self._routes.forget()
        key = self._held.pop(variant)
        self._by_stage[key].remove(variant)
        if not self._by_stage[key]:
            del self._by_stage[key]
        variant.executable.close()

    def held(self) -> dict[Variant, Hashable]:
        """Each with the key of its stage."""
        return dict(self._held)

    def clone(self, backends: Sequence[Backend]) -> "Variants":
        twin = copy(self)
        twin.fallback, twin._draft, twin._by_stage = Fallback(backends), None, {}
        twin._routes = None
        twin.fallback.failures = dict(self.fallback.failures)
        twin._shelves = twin._open_shelves()
        twin._held = {variant.clone(backends): key for variant, key in self._held.items()}
        for variant, key in twin._held.items():
            twin._by_stage.setdefault(key, []).append(variant)
        return twin

    def close(self) -> None:
        self._draft = None
        while self._held:
            self._evict(next(iter(self._held)))


def _describe(inputs: Sequence[TensorInfo], shapes: Sequence[Shape]) -> str:
    """Many inputs of one shape, such as a decoder's cache, are named once so that they do not bury an error's cause."""
    names: dict[Shape, list[str]] = {}
    for info, shape in zip(inputs, shapes, strict=True):
        names.setdefault(shape, []).append(repr(info.name))
    entries = (
        f"{name}: {shape}"
        for shape, own in names.items()
        for name in (own if len(own) <= 3 else [f"{own[0]} and {len(own) - 1} more"])
    )
    return f"{{{', '.join(entries)}}}"
