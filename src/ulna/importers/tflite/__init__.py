"""TFLite models. `OPERATORS` has a translator for each operator that is taken, a file to a family."""

from collections.abc import Sequence

from ulna.core import TensorInfo, UnsupportedError
from ulna.core.files import ModelFile
from ulna.graph import Graph, Shapes
from ulna.importers.tflite import (
    control,
    detection,
    elementwise,
    indexing,
    mediapipe,
    movement,
    products,
    random,
    recurrent,
    reductions,
    slicing,
    spectra,
    stablehlo,
)
from ulna.importers.tflite.model import Model, Subgraph
from ulna.importers.tflite.operation import Frame
from ulna.importers.tflite.translation import operators
from ulna.importers.walk import Scope, declare_inputs, walk_model

_FAMILIES = (
    *(control, detection, elementwise, indexing, mediapipe, movement, products),
    *(random, recurrent, reductions, slicing, spectra, stablehlo),
)
OPERATORS = {kind: translator for family in _FAMILIES for kind, translator in family.OPERATORS.items()}


def read(file: ModelFile, shapes: Shapes, signature: str | None) -> Graph:
    main, scope = Model(file).main(signature), Scope(Graph(), {})
    frame = Frame(main, OPERATORS)
    steps, ports = operators(frame), _ports(main, main.outputs)
    inputs = declare_inputs(scope.graph, _ports(main, main.inputs), shapes)
    constants = [(index, main.constant(index)) for index in main.outputs if index not in main.written]
    for index, value in (*zip(main.inputs, inputs, strict=True), *constants):
        scope.tensors[frame.keys(index)[0]] = value
    outputs = [(frame.keys(index)[0], info) for index, info in zip(main.outputs, ports, strict=True)]
    return walk_model(scope, steps, [*outputs, *control.declare_variables(frame, scope)])


def _ports(subgraph: Subgraph, indices: Sequence[int]) -> list[TensorInfo]:
    """Inputs or outputs. A name that is taken gets the port's position."""
    ports: dict[str, TensorInfo] = {}
    for position, info in enumerate(map(subgraph.info, indices)):
        if info.dtype.kind == "c":
            raise UnsupportedError(f"{info.name!r} is {info}; give the model real inputs and outputs")
        name = info.name
        while name in ports:
            name += f"#{position}"
        ports[name] = info.named(name, info.open_axes)
    return list(ports.values())
