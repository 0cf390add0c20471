"""Every layer as imported, by its definition in NumPy. With no rewrites, it checks the rewrites too."""

import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.backends.parts import Part, Recipe
from ulna.core import Array, Rounding, frozen
from ulna.graph import Graph, Node
from ulna.graph.interpreter import read, steps


class Reference(Backend):
    interprets = True

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        return [{"name": f"NumPy {np.__version__}"}]

    def lower(self, graph: Graph) -> Graph:
        from ulna.backends.batched import batched  # A warm start imports no layers.

        return graph.derive(list(map(batched, graph.nodes)))

    def select(self, node: Node) -> Recipe:
        return Recipe("definition")

    def prepare(self, part: Part) -> Executable:
        return _Interpreter(part.graph.derive([own.node for own in part.workloads]), self.options.rounding)


@frozen
class _Interpreter(Executable):
    graph: Graph
    rounding: Rounding

    def run(self, *arrays: Array) -> None:
        for _ in self._steps(arrays):
            pass

    def profile(self, *arrays: Array) -> list[tuple[int, int]]:
        return list(
            pairwise([time.perf_counter_ns(), *(time.perf_counter_ns() for _ in self._steps(arrays))])
        )

    def _steps(self, arrays: Sequence[Array]) -> Iterator[Node]:
        held = dict(zip(self.graph.inputs.values(), arrays, strict=False))
        yield from steps(self.graph, held, self.rounding)
        for output, value in zip(arrays[len(self.graph.inputs) :], self.graph.outputs.values(), strict=True):
            np.copyto(output, read(held, value), "no")
