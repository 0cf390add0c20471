"""Finds or compiles the stages that a run needs, and takes the run through them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from ulna.backends.base import Backend
from ulna.core import Array, InputError, ModelError, limits
from ulna.core.errors import needs_memory
from ulna.core.forks import delaying_forks
from ulna.graph import Graph, Remainder, Shapes
from ulna.runtime.entropy import Entropy
from ulna.runtime.fallback import Fallback
from ulna.runtime.feed import Buffers, checked_buffers
from ulna.runtime.source import Source
from ulna.runtime.stage import Stage, compile_stage
from ulna.runtime.warm import stage_for

MOST_STAGES = 32


class Dispatcher:
    """Holds a stage for each set of input shapes, and one more for each value that a `Remainder` has waited for."""

    def __init__(self, source: Source, backends: Sequence[Backend], shapes: Shapes) -> None:
        self.source, self.shapes, self.fallback = source, shapes, Fallback(backends)
        self._held: dict[Hashable, Stage] = {}
        """By all that they were compiled for, with the most recently used last."""
        self._pauses = 0
        """The most that one run has made. Their stages do not count, or a run could evict its own."""

    def compile_first(self, shapes: Shapes) -> Stage:
        return self.fallback.compile(partial(stage_for, self.source, shapes))

    def compile_next(self, graph: Graph, layers_before: int) -> Stage:
        return self.fallback.compile(partial(compile_stage, graph))

    def start(self) -> Stage:
        """For the shapes that the model was loaded with."""
        stage = self._compiled(partial(self.compile_first, self.shapes))
        # A stage that only awaits real sizes for its open axes is of no use once they come.
        if not stage.remainder or stage.remainder.deciders:
            self._held[tuple((info.name, info.shape) for info in stage.inputs)] = stage
        return stage

    def first(self, tensors: Mapping[str, Array], resizable: Sequence[str]) -> tuple[Hashable, Stage]:
        def compile() -> Stage:
            shapes = {name: tensors[name].shape for name in resizable}
            try:
                return self.compile_first({**self.shapes, **shapes})
            except ModelError as error:
                raise InputError(f"the model does not take the shapes {shapes}: {error}") from None

        key = tuple((name, x.shape) for name, x in tensors.items())
        return key, self._find(key, compile)

    @needs_memory
    def run(
        self,
        tensors: dict[str, Array],
        resizable: Sequence[str],
        state: dict[str, Array],
        entropy: Entropy,
        out: Buffers,
    ) -> tuple[dict[str, Array], list[Stage]]:
        """The results, and the stages that gave them. It puts the next values in `state`."""
        key, stage = self.first(tensors, resizable)
        path = [stage]
        while remainder := stage.remainder:
            limits.check("stages", len(path), "the number of times that shapes wait for data in one run")
            self._pauses = max(self._pauses, len(path))
            tensors.update(_execute(stage, tensors, state, entropy, {}))
            known = {name: tensors[name] for name in remainder.deciders}
            key = key, *(x.tobytes() for x in known.values())
            stage = self._find(key, partial(self._resume, remainder, known, path))
            path.append(stage)
        return _execute(stage, tensors, state, entropy, checked_buffers(out, stage.outputs)), path

    def _resume(self, remainder: Remainder, known: Mapping[str, Array], path: Sequence[Stage]) -> Stage:
        return self.compile_next(remainder.resume(known), sum(len(stage.placement) for stage in path))

    def _find(self, key: Hashable, compile: Callable[[], Stage]) -> Stage:
        self._held[key] = stage = self._held.pop(key, None) or self._compiled(compile)
        if len(self._held) > MOST_STAGES + self._pauses:
            self._held.pop(next(iter(self._held))).executable.close()
        return stage

    @delaying_forks()
    def _compiled(self, compile: Callable[[], Stage]) -> Stage:
        stage = compile()
        self.source.release()
        return stage

    def clone(self, backends: Sequence[Backend]) -> "Dispatcher":
        twin = Dispatcher(self.source, backends, self.shapes)
        twin._pauses, twin.fallback.failures = self._pauses, dict(self.fallback.failures)
        twin._held = {key: stage.clone(backends) for key, stage in self._held.items()}
        return twin

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].executable.close()


def _execute(
    stage: Stage,
    tensors: Mapping[str, Array],
    state: dict[str, Array],
    entropy: Entropy,
    buffers: Mapping[str, Array],
) -> dict[str, Array]:
    """Runs a stage, and puts the next values in `state`."""
    present, following = stage.state_arrays(state, entropy)
    arrays = [*(tensors[info.name] for info in stage.inputs), *present]
    results = {}
    for info in stage.outputs:
        buffer = buffers.get(info.name)
        # Kernels write densely, and may do so before they have read all their inputs.
        direct = (
            buffer is not None
            and buffer.flags.c_contiguous
            and not any(np.may_share_memory(buffer, x) for x in arrays)
        )
        results[info.name] = buffer if buffer is not None and direct else np.empty(info.shape, info.dtype)
        arrays.append(results[info.name])
    stage.executable.run(*arrays, *following.values())
    state.update(following)
    for name, buffer in buffers.items():
        if results[name] is not buffer:
            buffer[...], results[name] = results[name], buffer
    return results
