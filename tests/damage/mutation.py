"""Takes each format apart and puts it together again, so that a field changes and the rest stays sound."""

import hashlib
import json
import struct

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite_schema

from tests.armnn import writer
from tests.damage.changes import with_a_type_changed, with_bytes_changed, with_fields_changed
from ulna.importers.armnn.schema import SCHEMA as ARMNN_SCHEMA
from ulna.importers.flatbuffer import Table


def tflite_with_a_field_changed(data, rng):
    model = tflite_schema.ModelT.InitFromPackedBuf(data)
    for subgraph in model.subgraphs:  # Small constants are shapes, axes and indices.
        for tensor in subgraph.tensors:
            buffer = model.buffers[tensor.buffer]
            if tensor.type == tflite_schema.TensorType.INT32 and buffer.data is not None:
                buffer.data = buffer.data.view(np.int32)
    while True:
        changed = with_fields_changed(model, rng)
        for buffer in changed.buffers:
            buffer.data = None if buffer.data is None else np.asarray(buffer.data).view(np.uint8)
        try:
            builder = flatbuffers.Builder(len(data))
            builder.Finish(changed.Pack(builder), b"TFL3")
            return bytes(builder.Output())
        except (TypeError, OverflowError, struct.error):  # The field is too narrow for that value.
            continue


def onnx_with_a_field_changed(data, rng):
    model = onnx.load_from_string(data)
    for tensor in model.graph.initializer:  # Small constants are shapes, axes, indices and scales.
        if tensor.raw_data and np.prod(tensor.dims) <= 16:
            values = onnx.numpy_helper.to_array(tensor).ravel()
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))
    while True:
        try:
            return with_fields_changed(model, rng).SerializeToString()
        except ValueError:  # The field is too narrow for that value.
            continue


def armnn_with_a_field_changed(data, rng):
    root = _unpacked(ARMNN_SCHEMA.root("Network", data, "the file"))
    while True:
        try:
            return writer.write(with_fields_changed(root, rng))
        except (TypeError, OverflowError):  # The field is too narrow for that value.
            continue


def _unpacked(value, kind=""):
    """A table as the dictionaries that the writer takes."""
    if isinstance(value, list):
        return list(map(_unpacked, value))
    if kind in ARMNN_SCHEMA.enums:
        return ARMNN_SCHEMA.enums[kind].index(value)
    if not isinstance(value, Table):
        return value
    layout = {name: field.type for name, field in ARMNN_SCHEMA.layout(value.kind).items() if field.type}
    fields = {name: _unpacked(getattr(value, name), kind) for name, kind in layout.items()}
    tags = {member: tag for tag, member in ARMNN_SCHEMA.unions.get(kind, {}).items()}
    return (tags[value.kind], fields) if tags else fields


def json_with_a_field_changed(data, rng):
    change = with_fields_changed if rng.random() < 0.6 else with_a_type_changed
    return json.dumps(change(json.loads(data), rng)).encode()


def ulna_with_a_field_changed(data, rng):
    body, header = _ulna_parts(data)
    if "graph" not in json.loads(header) or rng.random() < 0.15:
        return _ulna_of(body, json_with_a_field_changed(header, rng))
    return ulna_with_its_graph_changed(data, lambda graph: json_with_a_field_changed(graph, rng))


def ulna_with_its_graph_changed(data, change):
    """The new graph goes at the end, so that every other block stays where it is."""
    body, header = _ulna_parts(data)
    offset, size = json.loads(header)["graph"]
    graph = change(data[offset : offset + size])
    return _ulna_of(
        body + graph, json.dumps(json.loads(header) | {"graph": [len(body), len(graph)]}).encode()
    )


def _ulna_parts(data):
    start = len(data) - int.from_bytes(data[24:32], "little")
    return data[:start], data[start:]


def _ulna_of(body, header):
    return sealed(body[:24] + struct.pack("<Q", len(header)) + body[32:] + header)


def ulna_with_bytes_changed(data, rng):
    changed = with_bytes_changed(data, rng)
    return sealed(changed) if rng.random() < 0.8 else changed


def sealed(data):
    """A `.ulna` file with its size and checksum made right, so that the damage gets past them."""
    fields = data[:16] + struct.pack("<Q", len(data)) + data[24:32]
    return fields + hashlib.sha256(fields + data[64:]).digest() + data[64:]
