"""Arm NN's networks. A file or a hand-built `INetwork` becomes records, and `translate` makes those a graph."""

from ulna.core import Shapes, TensorInfo
from ulna.core.files import ModelFile
from ulna.core.selection import Selection
from ulna.graph import Graph
from ulna.graph.cutting import with_outputs
from ulna.importers.armnn.file import read_records
from ulna.importers.armnn.translation import declared_ports, translate


def read(file: ModelFile, shapes: Shapes, selection: Selection) -> Graph:
    graph = translate(read_records(file), shapes)
    return with_outputs(graph, selection.outputs) if selection.outputs else graph


def declared_inputs(file: ModelFile, selection: Selection) -> list[TensorInfo]:
    return declared_ports(read_records(file), "Input")
