"""From records to a graph: the wiring is checked, and each layer goes to its translator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ulna.core import Error, ModelError, Shapes, TensorInfo, require
from ulna.core.sizes import equal
from ulna.graph import Graph, Value
from ulna.importers.armnn import branches, elementwise, movement, products, recurrent, reductions
from ulna.importers.armnn.operation import Operation
from ulna.importers.armnn.records import Declared, Record, Slot
from ulna.importers.order import running_order
from ulna.importers.walk import Operator, Scope, declare_inputs, walk_model

_FAMILIES = (branches, elementwise, movement, products, recurrent, reductions)
LAYERS = {kind: translator for family in _FAMILIES for kind, translator in family.LAYERS.items()}


def translate(records: Sequence[Record], shapes: Shapes, exact: bool = False, infer: bool = False) -> Graph:
    """The graph's inputs and outputs are in the order of their records.

    `exact` is for hand-built networks. `infer` lets a slot go without a TensorInfo.
    """
    records = [record.numbered(position) for position, record in enumerate(records)]
    _check_wiring(records, infer)
    sources = {at: {slot.layer for slot in record.inputs if slot} for at, record in enumerate(records)}
    order = running_order(sources, [record.name for record in records])
    inputs, outputs = (_ports(records, kind) for kind in ("Input", "Output"))
    require(order, "the network has no layers")
    require(outputs, f"{records[order[-1]]}: its output slots lead nowhere, since there is no output layer")
    scope = Scope(Graph(), {})
    values = declare_inputs(scope.graph, list(inputs.values()), shapes)
    scope.tensors.update(zip((Slot(position, 0) for position in inputs), values, strict=True))
    resized = not all(
        x.rank == info.rank and all(map(equal, x.shape, info.shape))
        for x, info in zip(values, inputs.values(), strict=True)
    )
    read = {slot for record in records for slot in record.inputs}
    records = [_binding_outputs(record, position, read, resized) for position, record in enumerate(records)]
    records = branches.with_predicates(records, order)

    def run(position: int, scope: Scope) -> None:
        op = Operation(scope, records[position], exact, resized)
        results = LAYERS[op.record.kind](op)
        op.give(position, [results] if isinstance(results, Value) else results)

    operators = [
        Operator(
            record.name, record.kind, record.inputs, partial(run, position), _REFUSALS.get(record.kind, "")
        )
        for position in order
        if (record := records[position]).kind not in ("Input", "Output")
    ]
    return walk_model(scope, operators, [(records[at].inputs[0], info) for at, info in outputs.items()])


def declared_ports(records: Sequence[Record], kind: str) -> list[TensorInfo]:
    records = [record.numbered(position) for position, record in enumerate(records)]
    _check_wiring(records, False)
    return list(_ports(records, kind).values())


_REFUSALS = {"StandIn": "it only holds the place of an operator that Arm NN lacked; load the original model"}


def _check_wiring(records: Sequence[Record], infer: bool) -> None:
    for record in records:
        if record.kind in ("Input", "Output"):
            slots = (0, 1) if record.kind == "Input" else (1, 0)
            require((len(record.inputs), len(record.outputs)) == slots, f"{record}: it has the wrong slots")
        for number, slot in enumerate(record.inputs):
            if slot is None:
                raise ModelError(
                    f"{record}: input slot {number} is not connected; connect an output slot to it"
                )
            source = records[slot.layer]
            require(slot.number < len(source.outputs), f"{record}: {source} has no output slot {slot.number}")
            require(
                infer or source.outputs[slot.number],
                f"{source}: output slot {slot.number} has no TensorInfo; give it one with SetTensorInfo",
            )


def _ports(records: Sequence[Record], kind: str) -> Mapping[int, TensorInfo]:
    """Inputs or outputs by position. A name that is taken gets the binding id."""
    ports: dict[int, TensorInfo] = {}
    names, bindings = set(), set()
    for position, record in enumerate(records):
        if record.kind != kind:
            continue
        require(record.binding not in bindings, f"{record}: another {kind} has the id {record.binding}")
        name = record.name
        while name in names:
            name += f"#{record.binding}"
        names.add(name)
        bindings.add(record.binding)
        declared = declared_port(records, position)
        try:
            require(declared or kind == "Output", "it has no TensorInfo; give it one with SetTensorInfo")
            # An output's stands only until the graph has its own, so it may be missing.
            known = declared and (kind == "Input" or declared.shape is not None)
            ports[position] = declared.info(name) if declared and known else TensorInfo((), name=name)
        except Error as error:
            source = record.inputs[0] if record.inputs else None
            raise type(error)(f"{records[source.layer] if source else record}: {error}") from None
    return ports


def declared_port(records: Sequence[Record], position: int) -> Declared | None:
    """The TensorInfo of the input or output layer at that position."""
    slot = records[position].inputs[0] if records[position].inputs else Slot(position, 0)
    return slot and records[slot.layer].outputs[slot.number]


def _binding_outputs(record: Record, position: int, read: set[Slot | None], resized: bool) -> Record:
    """Without the TensorInfos of spare outputs, or the shapes that resizing has put out of date."""
    outputs = [
        x if len(record.outputs) == 1 or Slot(position, number) in read else None
        for number, x in enumerate(record.outputs)
    ]
    if resized:
        outputs = [x and replace(x, shape=None) for x in outputs]
    if record.kind == "Softmax":  # Arm NN overrules any other quantization here.
        outputs = [
            replace(x, scales=(1 / 256,), offset=0) if x and x.type == "QAsymmU8" else x for x in outputs
        ]
    return replace(record, outputs=outputs)
