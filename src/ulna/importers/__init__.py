"""Model files to graphs. Each format is a package with a `read` and a `declared_inputs` like those here."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from ulna.core import InputError, ModelError, Shapes, TensorInfo, frozen
from ulna.core.budget import one_budget
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.core.packages import importing
from ulna.core.selection import Selection
from ulna.graph import Graph
from ulna.importers import foreign


@frozen
class Original:
    """The `source` of an imported graph."""

    file: ModelFile
    selection: Selection

    def __call__(self, shapes: Shapes) -> Graph:
        return read(self.file, shapes, self.selection)


@one_budget()
@delaying_forks()
def read(file: ModelFile, shapes: Shapes | None = None, selection: Selection | None = None) -> Graph:
    """Imports a model for these input shapes, or else for the file's own."""
    selection = selection or Selection()
    graph: Graph = _format(file, selection).read(file, shapes or {}, selection)
    graph.source = Original(file, selection)
    return graph


@one_budget()
@delaying_forks()
def declared_inputs(file: ModelFile, selection: Selection) -> Sequence[TensorInfo]:
    """A model's inputs as its file gives them. It translates nothing."""
    return _format(file, selection).declared_inputs(file, selection)


@one_budget()
@delaying_forks()
def computed_tensors(file: ModelFile, selection: Selection) -> Sequence[str]:
    """The names of the tensors that its operators write, in running order. Arm NN's format has none."""
    package = _format(file, selection)
    return package.computed_tensors(file, selection) if hasattr(package, "computed_tensors") else []


@one_budget()
@delaying_forks()
def described(file: ModelFile, part: str) -> Mapping[str, Any]:
    """Its "metadata", "provenance", "signatures" or "optional_inputs", which are empty if its format has none."""
    package = _format(file, Selection())
    return getattr(package, part)(file) if hasattr(package, part) else {}


def _format(file: ModelFile, selection: Selection) -> Any:
    kind = format_of(file)
    if selection.signature is not None and kind != "tflite":
        raise InputError(f"{file.name} is not a TFLite model, so it has no signatures; leave signature out")
    return _package(kind)


def _package(kind: str) -> Any:
    with importing("onnx", "reading an ONNX model") if kind == "onnx" else nullcontext():
        return import_module(f"ulna.importers.{kind}")


@one_budget()
def read_companions(file: ModelFile) -> None:
    """Reads the files that a model keeps weights in, as `read` does, and translates nothing."""
    if not file.complete and (kind := format_of(file)) != "armnn":
        _package(kind).Model(file)


def format_of(file: ModelFile) -> str:
    start = bytes(file.data[:8])
    if start[4:] == b"TFL3":
        return "tflite"
    if kind := foreign.describe(file.data):
        raise ModelError(f"{file.name} {kind}")
    # Arm NN's serializer leaves out the identifier. It writes the root table first, or just after its layout.
    if start[4:] == b"ARMN" or int.from_bytes(start[:4], "little") in range(4, 25, 4):
        return "armnn"
    if start[:1] == b"\x08":  # A ModelProto opens with its ir_version.
        return "onnx"
    raise ModelError(f"{file.name} is not a TFLite, ONNX, Arm NN or .ulna model: it starts with {start!r}")
