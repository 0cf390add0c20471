"""Parses a model without copying its weights, which the protobuf library would do twice."""

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from ulna.core import ModelError
from ulna.core.files import ModelFile
from ulna.importers.protobuf import split_field


def parse(file: ModelFile) -> tuple[onnx.ModelProto, list[memoryview | None]]:
    """The model, whose graph's initializers have no `raw_data`, and a view of that for each of them."""
    model, contents = onnx.ModelProto(), []
    try:
        rest, graphs = split_field(file.data, onnx.ModelProto.GRAPH_FIELD_NUMBER)
        model.MergeFromString(rest)
        for graph in graphs:
            rest, initializers = split_field(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            for initializer in initializers:
                rest, data = split_field(initializer, onnx.TensorProto.RAW_DATA_FIELD_NUMBER)
                model.graph.initializer.add().MergeFromString(rest)
                contents.append(data[-1] if data else None)
    except (DecodeError, LookupError):
        raise ModelError(f"{file.name} starts as an ONNX model, but is damaged or cut short") from None
    return model, contents
