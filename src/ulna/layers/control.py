"""Layers that hold graphs of their own. A subgraph reads only its inputs, by position."""

from collections.abc import Sequence

import numpy as np

from ulna.core import Array, TensorInfo, frozen, require
from ulna.core.trips import counted_trips
from ulna.graph import Graph, Layer, Types, interpret
from ulna.graph.work import work_of


def _inputs(graph: Graph) -> tuple[TensorInfo, ...]:
    return tuple(x.info for x in graph.inputs.values())


def _outputs(graph: Graph) -> tuple[TensorInfo, ...]:
    return tuple(x.info for x in graph.outputs.values())


def _require_same(what: str, found: Sequence[TensorInfo], wanted: Sequence[TensorInfo]) -> None:
    require(
        tuple(found) == tuple(wanted),
        f"{what} are ({', '.join(map(str, found))}), not ({', '.join(map(str, wanted))})",
    )


def _require_flag(condition: TensorInfo) -> None:
    require(
        condition.dtype == np.bool_ and condition.size == 1, f"the condition is {condition}, not one bool"
    )


@frozen
class If(Layer):
    """Takes a condition and some operands, and gives the operands to one of two graphs."""

    then: Graph
    otherwise: Graph

    converts = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def infer(self, condition: TensorInfo, *operands: TensorInfo) -> tuple[TensorInfo, ...]:
        _require_flag(condition)
        for branch in self.subgraphs:
            branch.require_self_contained()
            _require_same("a branch's inputs", _inputs(branch), operands)
        _require_same("the second branch's outputs", _outputs(self.otherwise), _outputs(self.then))
        return _outputs(self.then)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        return interpret(self.then if inputs[0].item() else self.otherwise, inputs[1:], types.rounding)


@frozen
class While(Layer):
    """Applies `body` for as long as `condition` gives true. Both take all the operands.

    The body's outputs replace the leading operands, which are the layer's outputs; the rest stay the same.
    """

    condition: Graph
    body: Graph

    converts = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    def infer(self, *operands: TensorInfo) -> tuple[TensorInfo, ...]:
        for graph in self.subgraphs:
            graph.require_self_contained()
            _require_same("a subgraph's inputs", _inputs(graph), operands)
        require(len(self.condition.outputs) == 1, "the condition needs exactly one output")
        _require_flag(*_outputs(self.condition))
        _require_same("the body's outputs", _outputs(self.body), operands[: len(self.body.outputs)])
        return _outputs(self.body)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        operands, carried, each = list(inputs), len(self.body.outputs), work_of(self, types).by_definition
        with counted_trips() as trips:
            while interpret(self.condition, operands, types.rounding)[0].item():
                trips.take(each)
                operands[:carried] = interpret(self.body, operands, types.rounding)
        return operands[:carried]
