"""Every layer as imported, by its definition in NumPy. With no rewrites, it checks the rewrites too."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.backends.parts import Part, Recipe
from ulna.core import Array, Rounding, frozen
from ulna.graph import Graph, Layer, Node, Types
from ulna.graph.interpreter import read, steps
from ulna.graph.work import Work, work_of
from ulna.layers import Decompress, FullyConnected
from ulna.layers.codes import WEIGHTS_AT_ONCE, row_batches
from ulna.layers.compressed import Compressed


class Reference(Backend):
    interprets = True

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        return [{"name": f"NumPy {np.__version__}"}]

    def lower(self, graph: Graph) -> Graph:
        return graph.derive(list(map(_in_batches, graph.nodes)))

    def select(self, node: Node) -> Recipe:
        return Recipe("definition")

    def prepare(self, part: Part) -> Executable:
        return _Interpreter(part.graph.derive([own.node for own in part.workloads]), self.options.rounding)


@frozen
class _InBatches(Layer):
    """Applies the definitions of `Decompress` and of a product to a few outputs at a time, to widen no whole matrix.

    It takes x, then the inputs of `Decompress`, and then any bias.
    """

    product: Node
    decompress: Decompress
    parts: int

    @property
    def kind(self) -> str:
        return self.product.layer.kind

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        (x, *rest), weights = inputs, self.product.inputs[1].info
        x, bias = (
            types.inputs[0].dequantize(x),
            [types.inputs[-1].dequantize(own) for own in rest[self.parts :]],
        )
        results = []
        for rows in row_batches(*weights.shape):
            matrix = weights.quantize(self.decompress.evaluate(*(part[rows] for part in rest[: self.parts])))
            results.append(
                self.product.layer.evaluate(x, weights.dequantize(matrix), *(own[rows] for own in bias))
            )
        return [types.output.quantize(np.concatenate(results, -1))]


@work_of.register
def _work(layer: _InBatches, types: Types) -> Work:
    arrays = types.inputs[0].size, types.output.size, WEIGHTS_AT_ONCE
    return replace(work_of(layer.product.layer, layer.product.types()), arrays=arrays)


def _in_batches(node: Node) -> Node:
    found = Compressed.of(node.inputs[1]) if isinstance(node.layer, FullyConnected) else None
    if not (found and (matrix := found.matrix())):
        return node
    inputs = node.inputs[0], *map(Graph().constant, matrix.parts), *node.inputs[2:]
    return Node(_InBatches(node, matrix.layer, len(matrix.parts)), inputs, node.outputs, node.name, (node,))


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
