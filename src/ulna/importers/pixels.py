"""The pixel scaling that a model's metadata states. It needs no importer, so a warm start stays short."""

from collections.abc import Iterator, Sequence
from typing import Any

from ulna.core import InputError, ModelError
from ulna.core.files import ModelFile
from ulna.core.pixels import USUAL_SCALINGS, PixelScaling
from ulna.importers import format_of
from ulna.importers.flatbuffer import Schema
from ulna.importers.protobuf import field_contents

# The way from a TFLite model to its metadata, which is a FlatBuffer of its own within one of the buffers.
_TFLITE = Schema(
    {
        "Model": "_ _ subgraphs:[Subgraph] _ buffers:[Buffer] _ metadata:[Entry]",
        "Subgraph": "tensors:[Tensor] inputs:[int]",
        "Tensor": "_ _ _ name:string",
        "Buffer": "data:[ubyte] offset:ulong size:ulong",
        "Entry": "name:string buffer:uint",
        "ModelMetadata": "_ _ _ subgraphs:[SubgraphMetadata]",
        "SubgraphMetadata": "_ _ inputs:[TensorMetadata]",
        "TensorMetadata": "_ _ _ _ process_units:[ProcessUnit]",
        "ProcessUnit": "options:ProcessUnitOptions",
        "Normalization": "mean:[float] std:[float]",
    },
    unions={"ProcessUnitOptions": {1: "Normalization"}},
)

_METADATA_PROPS, _KEY, _VALUE = 14, 1, 2
"""The numbers of fields in ONNX's ModelProto and StringStringEntryProto."""
_NOMINAL_RANGES = {
    b"nominalrange_0_255": USUAL_SCALINGS["0..255"],
    b"normalized_0_1": USUAL_SCALINGS["0..1"],
    b"normalized_1_1": USUAL_SCALINGS["-1..1"],
    b"nominalrange_16_235": PixelScaling.onto(16, 235),
}


def scalings_in_metadata(file: ModelFile, inputs: Sequence[str]) -> dict[str, PixelScaling]:
    """The pixel scaling that the file's metadata gives, for each of these inputs that has one."""
    try:
        match format_of(file):
            case "tflite":
                return {name: scaling for name, scaling in _of_tflite(file) if name in inputs}
            case "onnx" if scaling := _of_onnx(file):
                return dict.fromkeys(inputs, scaling)
    except (InputError, LookupError, ModelError) as error:
        raise ModelError(f"the metadata in {file.name} is damaged: {error}") from None
    return {}


def _of_tflite(file: ModelFile) -> Iterator[tuple[str, PixelScaling]]:
    """Each input's NormalizationOptions. The metadata lists subgraphs and inputs in the model's own order."""
    model = _TFLITE.root("Model", file.data, file.name)
    for buffer in (model.buffers[x.buffer] for x in model.metadata if x.name == "TFLITE_METADATA"):
        data: Any = (
            file.data[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
        )
        metadata = _TFLITE.root("ModelMetadata", data, "it")
        for subgraph, described in zip(model.subgraphs, metadata.subgraphs, strict=False):
            for index, tensor in zip(subgraph.inputs, described.inputs, strict=False):
                for options in (unit.options for unit in tensor.process_units):
                    if options and options.kind == "Normalization":
                        yield subgraph.tensors[index].name, PixelScaling(options.mean, options.std)


def _of_onnx(file: ModelFile) -> PixelScaling | None:
    """The standard's image properties, whose keys and values ignore case."""

    def text(entry: memoryview, number: int) -> bytes:
        return b"".join(field_contents(entry, number)[-1:]).lower()

    entries = field_contents(file.data, _METADATA_PROPS)
    properties = {text(entry, _KEY): text(entry, _VALUE) for entry in entries}
    scaling = _NOMINAL_RANGES.get(properties.get(b"image.nominalpixelrange", b""))
    is_bgr = properties.get(b"image.bitmappixelformat", b"").startswith(b"bgr")
    return scaling.blue_first() if scaling and is_bgr else scaling
