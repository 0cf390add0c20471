"""Parses a model without copying its weights, which the protobuf library would do twice."""

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from ulna.core import ModelError
from ulna.core.files import ModelFile
from ulna.importers.onnx.protos import protos
from ulna.importers.protobuf import split_field


def parse(file: ModelFile) -> tuple[protos.ModelProto, list[memoryview | None]]:
    """The model, whose graph's initializers have no `raw_data`, and a view of that for each of them."""
    model, contents = protos.ModelProto(), []
    try:
        rest, graphs = split_field(file.data, protos.ModelProto.GRAPH_FIELD_NUMBER)
        model.MergeFromString(rest)
        for graph in graphs:
            rest, initializers = split_field(graph, protos.GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            for initializer in initializers:
                rest, data = split_field(initializer, protos.TensorProto.RAW_DATA_FIELD_NUMBER)
                model.graph.initializer.add().MergeFromString(rest)
                contents.append(data[-1] if data else None)
    except (DecodeError, LookupError):
        raise ModelError(f"{file.name} starts as an ONNX model, but is damaged or cut short") from None
    return model, contents
