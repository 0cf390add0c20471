"""ONNX models. `operators.OPERATORS` has a small function for each operator, in a file for each family."""

from ulna.core import TensorInfo
from ulna.core.files import ModelFile
from ulna.graph import Graph, Shapes
from ulna.importers.onnx.model import Model
from ulna.importers.onnx.operators import OPERATORS, supported_operators
from ulna.importers.onnx.tensor import Tensor
from ulna.importers.onnx.translation import BodyInstance, Translation
from ulna.importers.walk import Scope, declare_inputs, walk_model

__all__ = ["declared_inputs", "read", "supported_operators"]


def _parsed(file: ModelFile) -> Model:
    file.parsed = model = file.parsed or Model(file)
    return model


def declared_inputs(file: ModelFile, signature: str | None = None) -> list[TensorInfo]:
    return _parsed(file).inputs


def read(file: ModelFile, shapes: Shapes, signature: str | None = None) -> Graph:
    model = _parsed(file)
    scope = Scope(Graph(), {})
    inputs = declare_inputs(scope.graph, model.inputs, shapes)
    frame = BodyInstance(Translation(model, OPERATORS), model.body)
    operators = frame.enter(scope, [Tensor(scope.graph, x) for x in inputs])
    deliveries = [frame.delivery(info.name) for info in model.outputs]
    return walk_model(scope, [*operators, *deliveries], list(zip(deliveries, model.outputs, strict=True)))
