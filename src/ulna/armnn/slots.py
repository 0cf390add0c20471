"""A hand-built layer, and the slots that join it to others."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

from ulna.armnn.conventions import Borrowed, Descriptor, borrow, instance, unsigned
from ulna.armnn.tensors import TensorInfo, declared
from ulna.importers.armnn.records import Record, Slot

T = TypeVar("T")

_guids = count(1)


class IInputSlot(Borrowed):
    """Takes one output slot's tensor."""

    _layer: "IConnectableLayer"
    _number: int
    _source: "IOutputSlot | None" = None

    def GetConnection(self) -> "IOutputSlot | None":
        return self._source


class IOutputSlot(Borrowed):
    """Gives its tensor to any number of input slots."""

    _layer: "IConnectableLayer"
    _number: int
    _connections: list[IInputSlot]
    _info: TensorInfo | None = None

    def Connect(self, destination: IInputSlot) -> int:
        """Gives the connection's index."""
        where = (
            f"{instance(destination, 'the destination', IInputSlot)._layer}: input slot {destination._number}"
        )
        if destination._source is not None:
            raise RuntimeError(
                f"{where} is already connected to {destination._source._layer}; disconnect that first"
            )
        if destination._layer._siblings is not self._layer._siblings:
            raise RuntimeError(f"{where} cannot be connected to {self._layer}, which is in another INetwork")
        destination._source = self
        self._connections.append(destination)
        return len(self) - 1

    def Disconnect(self, slot: IInputSlot) -> None:
        if instance(slot, "the slot", IInputSlot)._source is self:
            slot._source = None
            self._connections.remove(slot)

    def GetNumConnections(self) -> int:
        return len(self)

    def GetConnection(self, index: int) -> IInputSlot:
        return _item(self._connections, index, f"{self._layer}: output slot {self._number}", "connection")

    def SetTensorInfo(self, tensorInfo: TensorInfo) -> None:
        self._info = copy.copy(instance(tensorInfo, "the tensor info", TensorInfo))

    def GetTensorInfo(self) -> TensorInfo:
        return self._info or TensorInfo()

    def IsTensorInfoSet(self) -> bool:
        return self._info is not None

    def CalculateIndexOnOwner(self) -> int:
        return self._number

    def GetOwningLayerGuid(self) -> int:
        return self._layer.GetGuid()

    def __getitem__(self, index: int) -> IInputSlot:
        try:
            return self.GetConnection(index)
        except RuntimeError as error:
            raise ValueError(str(error)) from None

    def __iter__(self) -> Iterator[IInputSlot]:
        return iter(list(self._connections))

    def __len__(self) -> int:
        return len(self._connections)


class IConnectableLayer(Borrowed):
    """What each of INetwork's `Add...Layer` methods gives."""

    _siblings: list["IConnectableLayer"]
    """All the layers of its network."""
    _record: Record
    """All that is settled once it is added."""
    _descriptor: Descriptor | None
    _position: int
    _guid: int
    _inputs: list[IInputSlot]
    _outputs: list[IOutputSlot]

    def GetName(self) -> str:
        return self._record.name

    def GetGuid(self) -> int:
        return self._guid

    def GetNumInputSlots(self) -> int:
        return len(self._inputs)

    def GetNumOutputSlots(self) -> int:
        return len(self._outputs)

    def GetInputSlot(self, index: int) -> IInputSlot:
        return _item(self._inputs, index, str(self), "input slot")

    def GetOutputSlot(self, index: int) -> IOutputSlot:
        return _item(self._outputs, index, str(self), "output slot")

    def __str__(self) -> str:
        return str(self._record.numbered(self._position))


def _item(items: Sequence[T], index: int, owner: str, noun: str) -> T:
    if unsigned(index, "the index") >= len(items):
        raise RuntimeError(f"{owner} has no {noun} {index}; it has {len(items)}")
    return items[index]


def add_layer(
    layers: list[IConnectableLayer], record: Record, descriptor: Descriptor | None
) -> IConnectableLayer:
    """Adds a layer, with a slot for each of the record's inputs and outputs."""
    layer = borrow(
        IConnectableLayer, _siblings=layers, _record=record, _descriptor=descriptor, _guid=next(_guids)
    )
    layer._position = len(layers)
    layer._inputs = [borrow(IInputSlot, _layer=layer, _number=i) for i in range(len(record.inputs))]
    layer._outputs = [
        borrow(IOutputSlot, _layer=layer, _number=i, _connections=[]) for i in range(len(record.outputs))
    ]
    layers.append(layer)
    return layer


def record_of(layer: IConnectableLayer) -> Record:
    """The layer as it is wired now."""
    sources = (slot._source for slot in layer._inputs)
    try:
        return replace(
            layer._record,
            inputs=[None if x is None else Slot(x._layer._position, x._number) for x in sources],
            outputs=[declared(slot._info) if slot._info else None for slot in layer._outputs],
            options=layer._descriptor and layer._descriptor._options(),
        )
    except RuntimeError as error:
        raise RuntimeError(f"{layer}: {error}") from None
