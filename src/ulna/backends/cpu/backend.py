"""The backend's front. A warm start needs only this, `runner` and `native.code`, so the rest is imported on use."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ulna.backends.base import Backend, Executable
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


class Cpu(Backend):
    alignment = 64
    takes_open_sizes = True
    takes_flow = True

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        # Threads beyond the cores would only spin in the way of those that have work.
        self.workers = Workers(min(options.threads, usable_cores()) - 1)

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

    def lower(self, graph: "Graph") -> "Graph":
        from ulna.backends.cpu import recipes

        return recipes.lower(graph, self.isa, self.options)

    def select(self, node: "Node") -> "Recipe | Refusal":
        from ulna.backends.cpu import recipes

        return recipes.select(node, self.isa, self.options.fast_math)

    def prepare(self, part: "Part") -> Executable:
        from ulna.backends.cpu import compiler

        return Runner(compiler.compile_part(part, self.isa, self.options), self)

    def close(self) -> None:
        self.workers.stop()
