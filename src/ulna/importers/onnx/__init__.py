"""ONNX models. `operators.OPERATORS` has a small function for each operator, in a file for each family."""

from operator import itemgetter

from ulna.core import Shapes, TensorInfo
from ulna.core.files import ModelFile
from ulna.core.selection import Selection
from ulna.graph import Graph
from ulna.importers.onnx.model import Model
from ulna.importers.onnx.operators import OPERATORS, supported_operators
from ulna.importers.onnx.tensor import Tensor
from ulna.importers.onnx.translation import BodyInstance, Translation
from ulna.importers.walk import Scope, declare_inputs, walk_model

__all__ = ["declared_inputs", "read", "supported_operators"]


def _parsed(file: ModelFile) -> Model:
    file.parsed = model = file.parsed or Model(file)
    return model


def declared_inputs(file: ModelFile, selection: Selection) -> list[TensorInfo]:
    return _parsed(file).inputs_for(selection)


def computed_tensors(file: ModelFile, selection: Selection) -> list[str]:
    """It leaves out those that nothing reads, such as a Dropout's mask."""
    body = _parsed(file).body_for(selection)
    return [name for step in body.steps for name in step.outputs if body.readers[name]]


def optional_inputs(file: ModelFile) -> dict[str, TensorInfo]:
    return _parsed(file).optional_inputs


def metadata(file: ModelFile) -> dict[str, str]:
    return _parsed(file).metadata


def provenance(file: ModelFile) -> dict[str, str | int]:
    return _parsed(file).provenance


def read(file: ModelFile, shapes: Shapes, selection: Selection) -> Graph:
    model = _parsed(file)
    scope, outputs = Scope(Graph(), {}), model.outputs_for(selection)
    inputs = declare_inputs(scope.graph, model.inputs_for(selection), shapes)
    frame = BodyInstance(Translation(model, OPERATORS), model.body_for(selection))
    operators = frame.enter(scope, [Tensor(scope.graph, x) for x in inputs])
    deliveries = [frame.delivery(info.name) for info in outputs]
    graph = walk_model(scope, [*operators, *deliveries], list(zip(deliveries, outputs, strict=True)))
    # A value that is still quantized stands for a real tensor of the file's, and is not that tensor.
    values = ((name, scope.tensors.get(key)) for name, key in frame.keys.items())
    graph.names = {name: x for name, x in sorted(values, key=itemgetter(0)) if x and not x.info.quantization}
    return graph
