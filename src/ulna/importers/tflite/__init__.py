"""TFLite models. `OPERATORS` has a translator for each operator that is taken, a file to a family."""

from collections import Counter
from collections.abc import Sequence

from ulna.core import Shapes, TensorInfo, UnsupportedError, require
from ulna.core.files import ModelFile
from ulna.core.selection import Selection
from ulna.core.signature import Signature
from ulna.graph import Graph
from ulna.importers.flatbuffer import Table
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
    variables,
)
from ulna.importers.tflite.model import Model, Subgraph
from ulna.importers.tflite.operation import SubgraphInstance
from ulna.importers.tflite.translation import operators
from ulna.importers.walk import Scope, declare_inputs, walk_model

_FAMILIES = (
    *(control, detection, elementwise, indexing, mediapipe, movement, products),
    *(random, recurrent, reductions, slicing, spectra, stablehlo, variables),
)
OPERATORS = {kind: translator for family in _FAMILIES for kind, translator in family.OPERATORS.items()}


def read(file: ModelFile, shapes: Shapes, selection: Selection) -> Graph:
    main, scope = Model(file).main(selection.signature), Scope(Graph(), {})
    if selection.outputs:
        main.cut(selection.outputs)
    frame = SubgraphInstance(main, OPERATORS)
    steps, ports = operators(frame), _ports(main, main.outputs)
    inputs = declare_inputs(scope.graph, _inputs(main, selection), shapes)
    constants = [(index, main.constant(index)) for index in main.outputs if index not in main.written]
    for index, value in (*zip(main.inputs, inputs, strict=True), *constants):
        scope.tensors[frame.keys(index)[0]] = value
    outputs = [(frame.keys(index)[0], info) for index, info in zip(main.outputs, ports, strict=True)]
    states = variables.declare_variables(frame, scope)
    graph = walk_model(scope, [*steps, *variables.hand_over(main.model, scope)], [*outputs, *states])
    for index in sorted(main.written):
        if len(keys := frame.keys(index)) == 1 and keys[0] in scope.tensors:
            graph.names[main.tensor(index).name] = scope[keys[0]]
    return graph


def declared_inputs(file: ModelFile, selection: Selection) -> list[TensorInfo]:
    return _inputs(Model(file).main(selection.signature), selection)


def _inputs(main: Subgraph, selection: Selection) -> list[TensorInfo]:
    ports = _ports(main, main.inputs)
    resized = zip(ports, selection.resized, strict=False)
    return [x.with_shape(*shape).named(x.name, open_axes) for x, (shape, open_axes) in resized] or ports


def computed_tensors(file: ModelFile, selection: Selection) -> list[str]:
    """It leaves out any name that several tensors have."""
    main = Model(file).main(selection.signature)
    if selection.outputs:
        main.cut(selection.outputs)
    uses = Counter(tensor.name for tensor in main.table.tensors)
    names = (main.tensor(index).name for operator in main.operators for index in operator.outputs.tolist())
    return [name for name in names if uses[name] == 1]


def metadata(file: ModelFile) -> dict[str, str | bytes]:
    return Model(file).metadata


def signatures(file: ModelFile) -> dict[str, Signature]:
    """The model's signatures by name, in the file's order."""
    model, found = Model(file), {}
    for table in model.table.signatures:
        subgraph = model.subgraph(table.subgraph)
        inputs = _aliased(subgraph, subgraph.inputs, table.inputs)
        found[table.key] = Signature(inputs, _aliased(subgraph, subgraph.outputs, table.outputs))
    return found


def _aliased(subgraph: Subgraph, indices: Sequence[int], aliases: Sequence[Table]) -> dict[str, TensorInfo]:
    """Inputs or outputs by a signature's names for them. One that it does not name keeps its own."""
    ports = _ports(subgraph, indices)
    named: dict[str, TensorInfo] = {}
    for alias in aliases:
        same = [info for index, info in zip(indices, ports, strict=True) if index == alias.tensor]
        require(same, f"a signature gives the name {alias.name!r} to a tensor that is no input or output")
        taken = {info.name for info in named.values()}
        named[alias.name] = next((info for info in same if info.name not in taken), same[0])
    taken = {info.name for info in named.values()}
    return named | {info.name: info for info in ports if info.name not in taken and info.name not in named}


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
