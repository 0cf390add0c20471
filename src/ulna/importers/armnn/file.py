"""The records of a `.armnn` file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ulna.core import Error, ModelError, UnsupportedError, limits, require
from ulna.core.files import ModelFile
from ulna.importers.armnn.records import Constant, Declared, Record, Slot
from ulna.importers.armnn.schema import DESCRIPTORS, MEMBERS, PARAMETERS, SCHEMA
from ulna.importers.flatbuffer import Table

_UNSPECIFIED, _SCALAR = 0, 2


def read_records(file: ModelFile) -> list[Record]:
    """The inputs come first and the outputs last, each in the order that the file lists them."""
    schema = replace(SCHEMA, closed=()) if file.is_embedded else SCHEMA
    root = schema.root("Network", file.data, file.name)
    versions = root.versions or SCHEMA.defaults("Versions")
    if not file.is_embedded:
        _require_known_schemes(versions, file.name)
    limits.check("layers", len(root.layers), "the number of layers")
    layers = [_known(holder.layer, number) for number, holder in enumerate(root.layers)]

    def ports(kind: str, ids: list[int]) -> list[Table]:
        """Early files list their layers' indices, and later ones their binding ids."""
        bound = [layer for layer in layers if _kind(layer) == kind]
        found = {layer.bound.binding if versions.bindings else _base(layer).index: layer for layer in bound}
        require(
            len(found) == len(bound) and sorted(found) == sorted(ids),
            f"{file.name} is damaged: it lists the {kind.lower()}s {ids[:8]}, but has {list(found)[:8]}",
        )
        return [found[number] for number in ids]

    inner = [layer for layer in layers if _kind(layer) not in ("Input", "Output")]
    layers = [*ports("Input", root.inputs.tolist()), *inner, *ports("Output", root.outputs.tolist())]
    positions = {_base(layer).index: position for position, layer in enumerate(layers)}
    require(len(positions) == len(layers), f"{file.name} is damaged: two of its layers have one index")
    records = [_record(layer, positions, not versions.weights_layout) for layer in layers]
    if not file.is_embedded:
        for layer, record in zip(layers, records, strict=True):
            _require_only_shapes_overridden(layer, record, records)
    return records


def _require_known_schemes(versions: Table, name: str) -> None:
    for scheme in SCHEMA.layout(versions.kind):
        if (version := getattr(versions, scheme)) > 1:
            raise UnsupportedError(
                f"{name} has version {version} of the scheme for {scheme.replace('_', ' ')}; Ulna knows 0 and 1"
            )


def _require_only_shapes_overridden(layer: Table, record: Record, records: Sequence[Record]) -> None:
    """An input slot may have a TensorInfo of its own, which Arm NN's parsers use to broadcast."""
    for slot in _base(layer).inputs:
        if slot.index not in record.overrides or not (source := record.inputs[slot.index]):
            continue
        own = _declared(slot.info)
        for given in filter(None, records[source.layer].outputs[source.number : source.number + 1]):
            if (own.dtype, own.quantization) != (given.dtype, given.quantization):
                raise UnsupportedError(
                    f"{record}: input slot {slot.index} overrides the type or the quantization of its tensor; "
                    "Ulna takes only another shape"
                )


def _kind(layer: Table) -> str:
    return layer.kind.removesuffix("Layer")


def _known(layer: Table | None, number: int) -> Table:
    if layer is None:
        raise ModelError(f"the file is damaged: its layer number {number} is empty")
    if _kind(layer) not in DESCRIPTORS:
        tag = layer.kind.split()[-1]
        raise UnsupportedError(f"layer number {number} is of kind {tag}; Ulna knows 1 to {len(DESCRIPTORS)}")
    require(_base(layer), f"the file is damaged: its layer number {number} ({_kind(layer)}) has no slots")
    return layer


def _base(layer: Table) -> Any:
    return layer.bound and layer.bound.base if _kind(layer) in ("Input", "Output") else layer.base


def _record(layer: Table, positions: Mapping[int, int], old_layout: bool) -> Record:
    kind, base = _kind(layer), _base(layer)
    record = Record(kind, base.name, [], [], old_layout=old_layout)
    try:
        inputs, outputs = _in_order(base.inputs), _in_order(base.outputs)
        return replace(
            record,
            inputs=[_source(slot.connection, positions) for slot in inputs],
            outputs=[slot.info and _declared(slot.info) for slot in outputs],
            options=_options(layer),
            constants=_constants(layer),
            binding=layer.bound.binding if kind in ("Input", "Output") else 0,
            overrides={x.index: tuple(x.info.sizes.tolist()) for x in inputs if x.overridden and x.info},
        )
    except Error as error:
        raise type(error)(f"{record}: {error}") from None


def _in_order(slots: list[Table]) -> list[Table]:
    slots = sorted(slots, key=lambda slot: slot.index)
    require(all(slot.index == i for i, slot in enumerate(slots)), "its slots are not numbered from 0")
    return slots


def _source(connection: int, positions: Mapping[int, int]) -> Slot | None:
    if connection < 0:
        return None
    number, index = divmod(connection, 1 << 32)
    require(
        index in positions, f"it is connected to the layer of index {index}, which the file does not have"
    )
    return Slot(positions[index], number)


def _declared(info: Table) -> Declared:
    sizes, specified = info.sizes.tolist(), info.specified.tolist()
    shape = tuple(
        size if known else None for size, known in zip(sizes, specified or [True] * len(sizes), strict=False)
    )
    shapes = {_UNSPECIFIED: None, _SCALAR: ()}
    declared = Declared(info.type, shapes.get(info.dimensionality, shape), (info.scale,), info.offset)
    return (
        replace(declared, scales=tuple(info.scales.tolist()), axis=info.axis)
        if info.scales.size
        else declared
    )


def _options(layer: Table) -> Any:
    """Views are tables within tables here, and plain lists in a record."""
    kind = _kind(layer)
    if not DESCRIPTORS[kind]:
        return None
    options = layer.options or SCHEMA.defaults(kind)
    if kind not in ("Concat", "Merger", "Splitter"):
        return options
    views, sizes = (options.views, options.sizes) if kind == "Splitter" else (options, [])
    origins = views.origins if views else []
    return SimpleNamespace(origins=[row.data for row in origins], sizes=[row.data for row in sizes])


def _constants(layer: Table) -> dict[str, Constant]:
    kind = _kind(layer)
    holder, names = (
        (layer.parameters, PARAMETERS[kind]) if kind in PARAMETERS else (layer, MEMBERS.get(kind, []))
    )
    return {name: _constant(name, table) for name in names if (table := holder and getattr(holder, name))}


def _constant(name: str, table: Table) -> Constant:
    known = table.contents and table.contents.kind in SCHEMA.tables
    require(table.info and known, f"its {name} tensor has no type or no data")
    declared, data = _declared(table.info), table.contents.data
    # Scales are checked later: old depthwise weights have theirs on an axis that their layout lacks.
    info = replace(declared, scales=(1.0,), offset=0).info()
    require(data.nbytes == info.nbytes, f"its {name} tensor is {info}, but has {data.nbytes:,} bytes")
    array = data.view(np.uint8) != 0 if info.dtype == np.bool_ else data.view(info.dtype)
    return Constant(declared, array.reshape(info.shape))
