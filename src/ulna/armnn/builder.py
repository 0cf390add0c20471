"""What an `INetwork` holds, and how it becomes a model for `ulna.load`."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ulna
from ulna.armnn import descriptors, lstm, views
from ulna.armnn.conventions import Descriptor, Proxy, instance, runtime_errors, signed, text
from ulna.armnn.slots import IConnectableLayer, add_layer, record_of
from ulna.armnn.tensors import ConstTensor, TensorInfo, constant, described
from ulna.core import frozen, limits
from ulna.graph import Graph
from ulna.graph.ports import final_outputs_of, inputs_of
from ulna.importers.armnn.records import Record
from ulna.importers.armnn.translation import declared_port, translate
from ulna.runtime.source import Model

Name = str | None
Weights = ConstTensor | Name

_DESCRIPTOR_TYPES = {**vars(descriptors), **vars(lstm), **vars(views)}


@frozen
class Binding:
    """An input or an output. `port` is its name in the graph, which unlike its own is never shared."""

    id: int
    name: str
    port: str
    info: TensorInfo


@frozen
class Bound:
    """A model, and its inputs and outputs by Arm NN's ids."""

    graph: Graph
    model: Model
    """What to load: a file's bytes where they will do, since those start warm from the cache."""
    inputs: list[Binding]
    outputs: list[Binding]


def bind(records: list[Record], graph: Graph, model: Model) -> Bound:
    """`graph` is the translation of the records."""

    def bindings(kind: str, infos: Sequence[ulna.TensorInfo]) -> list[Binding]:
        positions = (at for at, record in enumerate(records) if record.kind == kind)
        return [
            Binding(records[at].binding, records[at].name, x.name, described(x, declared_port(records, at)))
            for at, x in zip(positions, infos, strict=True)
        ]

    return Bound(
        graph, model, bindings("Input", inputs_of(graph)), bindings("Output", final_outputs_of(graph))
    )


class Builder(Proxy):
    def __init__(self) -> None:
        self._layers: list[IConnectableLayer] = []
        self._parsed: Bound | None = None

    def _bound(self, infer: bool) -> Bound:
        if self._parsed:
            return self._parsed
        records = list(map(record_of, self._layers))
        graph = translate(records, {}, exact=True, infer=infer)
        return bind(records, graph, graph)

    def _add(
        self,
        kind: str,
        name: Name,
        descriptor: Descriptor | None = None,
        inputs: int = 1,
        outputs: int = 1,
        **tensors: ConstTensor,
    ) -> IConnectableLayer:
        if self._parsed:
            raise RuntimeError("a parsed network takes no more layers, since its own cannot be connected to")
        if expected := _DESCRIPTOR_TYPES.get(f"{kind}Descriptor"):
            descriptor = copy.deepcopy(instance(descriptor, f"the descriptor for Add{kind}Layer", expected))
        with runtime_errors():
            limits.check("layers", max(inputs, outputs), f"the number of a {kind} layer's slots")
        copies = {key: constant(x, f"the {key} tensor for Add{kind}Layer") for key, x in tensors.items()}
        constants = {key: x for key, x in copies.items() if x}
        name = "" if name is None else text(name, "the layer's name")
        record = Record(kind, name, [None] * inputs, [None] * outputs, constants=constants)
        return add_layer(self._layers, record, descriptor)

    def _add_port(self, kind: str, binding: int, name: Name) -> IConnectableLayer:
        binding = signed(binding, "the binding id")
        for other in self._layers:
            if (other._record.kind, other._record.binding) == (kind, binding):
                raise RuntimeError(f"{other} already has the binding id {binding}; give each {kind} its own")
        layer = self._add(kind, name, inputs=int(kind == "Output"), outputs=int(kind == "Input"))
        layer._record = replace(layer._record, binding=binding)
        return layer

    def _add_product(
        self, kind: str, descriptor: Any, weights: Weights, biases: ConstTensor | None, name: Name
    ) -> IConnectableLayer:
        """Takes (descriptor, weights, biases, name), or as later releases do, (descriptor, name)."""
        instance(descriptor, f"the descriptor for Add{kind}Layer", _DESCRIPTOR_TYPES[f"{kind}Descriptor"])
        if biases is None and (weights is None or (isinstance(weights, str) and name is None)):
            return self._add(kind, weights or name, descriptor, descriptor.GetNumInputs())
        tensors = {"weights": instance(weights, "the weights tensor", ConstTensor)}
        if biases is not None:
            tensors["biases"] = biases
        elif descriptor.m_BiasEnabled:
            raise RuntimeError(
                f"layer {name or ''!r} ({kind}): m_BiasEnabled is set, but it is given no biases"
            )
        layer = self._add(kind, name, descriptor, 1, 1, **tensors)
        # The releases with the new depthwise layout soon required weights to be marked as constant.
        layer._record = replace(layer._record, old_layout=not tensors["weights"].GetInfo().IsConstant())
        return layer
