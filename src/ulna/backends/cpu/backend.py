"""The backend's front. A warm start needs only this, `runner` and `native.code`, so the rest is imported on use."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ulna.backends.base import Backend, Executable
from ulna.backends.cpu.program import Program
from ulna.backends.cpu.runner import Runner
from ulna.backends.cpu.threads import Workers
from ulna.core import Refusal
from ulna.core.resources import usable_cores
from ulna.native import system
from ulna.options import Options

if TYPE_CHECKING:
    from ulna.backends.cpu.isa.base import InstructionSet
    from ulna.backends.parts import Part, Recipe
    from ulna.graph import Graph, Node
    from ulna.native.farm import Farm

_LAYERS_FOR_A_WORKER = 50
"""A graph with so many is nearly sure to need one, so it starts while the graph is being lowered."""


class Cpu(Backend):
    alignment = 64
    takes_open_sizes = True
    takes_flow = True

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        # Threads beyond the cores would only spin in the way of those that have work.
        self._cores = 1 if options.threads == 1 else min(options.threads, usable_cores())
        self.workers = Workers(self._cores - 1)
        self._compiling: ExitStack | None = None
        self._farm: Farm | None = None

    @property
    def isa(self) -> "InstructionSet":
        from ulna.backends.cpu import isa

        return isa.host()

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        from ulna.backends.cpu import isa

        traits = {
            "name": isa.processor_name(),
            "threads": Options().threads,
            "instruction_set": isa.host().name,
            "vector_bytes": isa.host().vector_bytes,
            "can_also_run": [other.name for other in isa.available() if other.name != isa.host().name],
        }
        return [traits]

    def fingerprint(self) -> object:
        """Everything beside the model that compiled code depends on."""
        options = replace(self.options, backends=None, shapes={}, pool=None)  # type: ignore[arg-type]
        return system.processor(), system.forced_instruction_set(), options

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Worker processes last for the outermost such block."""
        if self._compiling:
            yield
            return
        try:
            with ExitStack() as self._compiling:
                yield
        finally:
            self._compiling = self._farm = None

    def _open_farm(self) -> "Farm":
        from ulna.native.farm import Farm

        assert self._compiling
        if not self._farm:
            target = self.isa.triple, self.isa.cpu, self.isa.features
            self._farm = self._compiling.enter_context(Farm(target, self._cores))
        return self._farm

    def lower(self, graph: "Graph") -> "Graph":
        if self._compiling and len(graph.nodes) >= _LAYERS_FOR_A_WORKER:
            self._open_farm().expect_work()
        from ulna.backends.cpu import recipes

        return recipes.lower(graph, self.isa, self.options)

    def select(self, node: "Node") -> "Recipe | Refusal":
        from ulna.backends.cpu import recipes

        return recipes.select(node, self.isa, self.options.fast_math)

    def prepare(self, part: "Part") -> Executable:
        return Runner(self._compile(part), self)

    def _compile(self, part: "Part", takes_more_threads: bool = False) -> Program:
        from ulna.backends.cpu import compiler

        with self.compiling():
            return compiler.compile_part(part, self.isa, self.options, self._open_farm(), takes_more_threads)

    def close(self) -> None:
        self.workers.stop()
