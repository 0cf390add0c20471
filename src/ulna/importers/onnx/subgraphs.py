"""What If and Loop need to translate a body into a graph of its own."""

from collections.abc import Sequence

from ulna.core import InputError, ModelError, require
from ulna.graph import Graph
from ulna.importers.onnx.call import Item
from ulna.importers.onnx.tensor import Tensor
from ulna.importers.walk import Undecided

NOT_STATIC = (Undecided, ModelError, InputError)
"""What stops a body from being one graph with no pause. A real fault shows again once it is inlined."""


def tensors_of(items: Sequence[Item]) -> list[Tensor]:
    tensors = [x.plain() for x in items if isinstance(x, Tensor)]
    require(len(tensors) == len(items), "a sequence stands where a tensor is needed")
    return tensors


def stand_ins(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(graph, graph.input(str(len(graph.inputs)), x.shape, x.dtype)) for x in tensors]


def finished(graph: Graph, outputs: Sequence[Item]) -> Graph:
    for position, x in enumerate(tensors_of(outputs)):
        graph.output(x.value, f"output {position}")
    return graph.derive(graph.nodes)
