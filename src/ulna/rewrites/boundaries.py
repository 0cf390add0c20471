"""Lets a rewrite follow values through the boundaries of If and While, and change their types there."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ulna.core import frozen
from ulna.graph import Graph, Layer, Movement, Node, Value
from ulna.layers import Convert, If, While

_Type = np.dtype[Any]


@frozen
class Crossing(Movement):
    """A value's way into a subgraph, out of one, or on to a loop's next trip. It is only analyzed, and never runs."""


class _Passage(NamedTuple):
    """An operand or a result of If or While. All that enters and leaves it has one type."""

    sources: Sequence[Value]
    receivers: Sequence[Value]


def _passages(node: Node) -> tuple[list[_Passage], list[_Passage]]:
    """Those of its operands, and those of its results. What a loop carries is in both."""
    graphs = node.layer.subgraphs
    inputs = zip(*(graph.inputs.values() for graph in graphs), strict=True)
    if isinstance(node.layer, If):
        outputs = zip(*(graph.outputs.values() for graph in graphs), strict=True)
        operands = [_Passage([x], inner) for x, inner in zip(node.inputs[1:], inputs, strict=True)]
        return operands, [_Passage(inner, [y]) for y, inner in zip(node.outputs, outputs, strict=True)]
    following = list(graphs[-1].outputs.values())
    operands = [
        _Passage([x, *following[at : at + 1]], [*inner, *node.outputs[at : at + 1]])
        for at, (x, inner) in enumerate(zip(node.inputs, inputs, strict=True))
    ]
    return operands, operands[: len(following)]


def flattened(graph: Graph) -> Graph:
    """With each If and While replaced by the nodes of its subgraphs, and the crossings to and from them.

    A value may then have several writers, and a loop's is read before it is written.
    """

    def crossings(passages: Sequence[_Passage], name: str) -> Iterator[Node]:
        for sources, receivers in passages:
            yield from (
                Node(Crossing(), (x,), (y,), name) for x in sources if x.constant is None for y in receivers
            )

    flat = graph.derive(())
    for node in graph.nodes:
        if not isinstance(node.layer, If | While):
            flat.nodes.append(node)
            continue
        operands, results = _passages(node)
        flat.nodes += crossings(operands, node.name)
        flat.nodes += (own for inner in node.layer.subgraphs for own in flattened(inner).nodes)
        flat.nodes += crossings(results, node.name)
    return flat


@frozen
class Widening:
    """Stores the `wide` values as float32, at any depth, and has the layers that write them `adapted`.

    A passage is wide if anything that receives from it is. Values of the other width are converted on their way.
    """

    wide: Collection[Value]
    adapted: Callable[[Layer], Layer]

    def rewrite(self, graph: Graph) -> Graph:
        """Its own inputs and outputs keep their types. A layer on constants is folded."""
        given, wanted = ([x.dtype for x in side.values()] for side in (graph.inputs, graph.outputs))
        return self._graph(graph, given, wanted, "")

    def _type(self, x: Value) -> _Type:
        return np.dtype(np.float32) if x in self.wide else x.dtype

    def _shared_type(self, passage: _Passage) -> _Type:
        return max(map(self._type, passage.receivers), key=lambda dtype: dtype.itemsize)

    def _graph(self, graph: Graph, given: Sequence[_Type], wanted: Sequence[_Type], name: str) -> Graph:
        """With inputs and outputs of those types. Conversions to and from them take the name."""
        built, old = Graph(), list(graph.inputs.values())
        inputs = list(map(_typed, old, given))
        new = dict(zip(old, _converted(built, inputs, map(self._type, old), name), strict=True))
        for node in graph.nodes:
            add = self._add_control if isinstance(node.layer, If | While) else self._add
            outputs = add(built, replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)))
            new.update(zip(node.outputs, outputs, strict=True))
        outputs = _converted(built, [new.get(x, x) for x in graph.outputs.values()], wanted, name)
        result = graph.derive(built.nodes, dict(zip(graph.outputs, outputs, strict=True)))
        result.inputs = dict(zip(graph.inputs, inputs, strict=True))
        return result

    def _add(self, built: Graph, node: Node) -> tuple[Value, ...]:
        outputs = tuple(_typed(x, self._type(x)) for x in node.outputs)
        layer = node.layer if outputs == node.outputs else self.adapted(node.layer)
        return built.append(replace(node, layer=layer, outputs=outputs))

    def _add_control(self, built: Graph, node: Node) -> tuple[Value, ...]:
        operands, results = (list(map(self._shared_type, side)) for side in _passages(node))
        flag: list[_Type] = [np.dtype(np.bool_)]
        types, first = (operands, flag) if isinstance(node.layer, While) else (flag + operands, results)
        graphs = zip(node.layer.subgraphs, (first, results), strict=True)
        layer = type(node.layer)(*(self._graph(inner, operands, own, node.name) for inner, own in graphs))
        inputs = _converted(built, node.inputs, types, node.name)
        outputs = built.append(
            replace(node, layer=layer, inputs=inputs, outputs=tuple(map(_typed, node.outputs, results)))
        )
        return _converted(built, outputs, map(self._type, node.outputs), node.name)


def _converted(graph: Graph, values: Sequence[Value], types: Iterable[_Type], name: str) -> tuple[Value, ...]:
    pairs = zip(values, types, strict=True)
    return tuple(x if x.dtype == dtype else graph.add(Convert(dtype), x, name=name) for x, dtype in pairs)


def _typed(x: Value, dtype: _Type) -> Value:
    return x if x.dtype == dtype else Value(x.info.with_type(dtype))
