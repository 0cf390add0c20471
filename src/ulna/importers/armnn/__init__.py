"""Arm NN's networks. A file or a hand-built `INetwork` becomes records, and `translate` makes those a graph."""

from ulna.core import TensorInfo
from ulna.core.files import ModelFile
from ulna.graph import Graph, Shapes
from ulna.importers.armnn.file import read_records
from ulna.importers.armnn.translation import declared_ports, translate


def read(file: ModelFile, shapes: Shapes, signature: str | None) -> Graph:
    return translate(read_records(file), shapes)


def declared_inputs(file: ModelFile, signature: str | None) -> list[TensorInfo]:
    return declared_ports(read_records(file), "Input")
