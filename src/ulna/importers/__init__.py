"""Model files to graphs. Each format is a package with a `read` and a `declared_inputs` like those here."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ulna.core import InputError, ModelError, TensorInfo
from ulna.core.budget import one_budget
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.graph import Graph, Shapes
from ulna.importers import foreign


@dataclass(frozen=True)
class Original:
    """The `source` of an imported graph."""

    file: ModelFile
    signature: str | None

    def __call__(self, shapes: Shapes) -> Graph:
        return read(self.file, shapes, self.signature)


@one_budget()
@delaying_forks()
def read(file: ModelFile, shapes: Shapes | None = None, signature: str | None = None) -> Graph:
    """Imports a model for these input shapes, or else for the file's own."""
    graph: Graph = _format(file, signature).read(file, shapes or {}, signature)
    graph.source = Original(file, signature)
    return graph


@one_budget()
@delaying_forks()
def declared_inputs(file: ModelFile, signature: str | None) -> Sequence[TensorInfo]:
    """A model's inputs as its file gives them. It translates nothing."""
    return _format(file, signature).declared_inputs(file, signature)


def _format(file: ModelFile, signature: str | None) -> Any:
    kind = format_of(file)
    if signature is not None and kind != "tflite":
        raise InputError(f"{file.name} is not a TFLite model, so it has no signatures; leave signature out")
    return import_module(f"ulna.importers.{kind}")


@one_budget()
def read_companions(file: ModelFile) -> None:
    """Reads the files that a model keeps weights in, as `read` does, and translates nothing."""
    if not file.complete and (kind := format_of(file)) != "armnn":
        import_module(f"ulna.importers.{kind}.model").Model(file)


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
