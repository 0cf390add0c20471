"""Lets products share a kernel when their epilogues differ only in numbers, as the blocks of a quantized model do.

The scales, zero points and bounds that differ are loaded from a small table. All others stay literals.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ulna.core import TensorInfo
from ulna.graph import Graph, Node, Value
from ulna.loops import F32, I32
from ulna.primitives import Convolve, Expression, Fusing, Multiply, load

_Place = tuple[int, int]
"""Of a literal: its user's number in `Expression.walk`, and which argument it is."""


def with_literals_loaded(graph: Graph) -> Graph:
    alike: dict[Hashable, dict[Node, dict[_Place, Expression]]] = {}
    for node in graph.nodes:
        if isinstance(node.layer, Convolve | Multiply) and node.inputs[0].dtype.kind != "f":
            outline, literals = _outline(node, node.layer)
            alike.setdefault(outline, {})[node] = literals
    new: dict[Node, Node] = {}
    for group in alike.values():
        first = next(iter(group.values()))
        places = [at for at in first if any(own[at] is not first[at] for own in group.values())]
        new |= {node: _loading(node, {at: own[at] for at in places}) for node, own in group.items() if places}
    return graph.derive([new.get(node, node) for node in graph.nodes]) if new else graph


def _outline(node: Node, layer: Fusing) -> tuple[Hashable, dict[_Place, Expression]]:
    """All about the node but its weights and the literals that could be loaded, and those."""
    numbers: dict[Expression, int] = {}
    steps, literals = [], {}
    for part in _operations(layer.expression):
        number = numbers[part] = len(numbers)
        # A quantizer to more than 8 bits folds its zero point into its bounds.
        loadable = part.op != "quantize" or part.type.bits == 8
        for position, arg in enumerate(part.args):
            if loadable and arg.op == "literal" and arg.type in (F32, I32):
                literals[number, position] = arg
        args = (None if (number, at) in literals else numbers.get(x, x) for at, x in enumerate(part.args))
        data = node.inputs.index(part.data) if part.op == "load" else part.data
        steps.append((part.op, part.type, data, *args))
    tensors = ((x.shape, x.dtype) for x in node.inputs + node.outputs)
    layer = layer.without_zero_points() if isinstance(layer, Convolve) else layer
    return (replace(layer, expression=None), *steps, *tensors), literals  # type: ignore[arg-type]


def _operations(expression: Expression) -> list[Expression]:
    return [part for part in expression.walk() if part.op != "literal"]


def _loading(node: Node, literals: dict[_Place, Expression]) -> Node:
    layer = node.layer
    assert isinstance(layer, Fusing)
    # The spare word keeps a table of one from being folded back into a literal.
    words = np.array([*(x.type.dtype.type(x.known).view(np.int32) for x in literals.values()), 0], np.int32)
    table = Value(TensorInfo(words.shape, words.dtype), words)
    loads = {at: load(table, [word]).reinterpret(x.type) for word, (at, x) in enumerate(literals.items())}
    new: dict[Expression, Expression] = {}
    for number, part in enumerate(_operations(layer.expression)):
        args = [loads.get((number, at), new.get(x, x)) for at, x in enumerate(part.args)]
        new[part] = part.emit(part.op, args, part.type, part.data)
    layer = replace(layer, expression=new.get(layer.expression, layer.expression))
    return layer.node(node.inputs[: layer.operands], node.output, node.name, node.origins)
