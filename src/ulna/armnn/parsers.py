"""The parsers. Each reads a file with Ulna's importer, and numbers the bindings as Arm NN does."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

from ulna import importers
from ulna.armnn.builder import Binding, Bound, bind
from ulna.armnn.conventions import Field, Proxy, Struct, flag, instance, runtime_errors, text, unsigned
from ulna.armnn.network import INetwork
from ulna.armnn.tensors import described
from ulna.armnn.workloads import BindingInfo
from ulna.core import require
from ulna.core.files import ModelFile
from ulna.graph import Graph
from ulna.graph.ports import final_outputs_of, inputs_of
from ulna.importers.armnn.file import read_records
from ulna.store.files import FileName


class _Parser(Proxy):
    _format: ClassVar[str]
    _parsed: Bound | None = None

    def _read(self, source: FileName | bytes | None) -> INetwork:
        self._parsed = None
        if source is None:
            raise RuntimeError("the file name is None; give the path of a model")
        model = source if isinstance(source, bytes) else text(source, "the file name")
        with runtime_errors():
            file = ModelFile(model)
            found = importers.format_of(file)
            require(
                found == self._format,
                f"{file.name} is a .{found} model; {type(self).__name__} reads .{self._format}",
            )
            self._parsed = self._bind(file, importers.read(file))
        network = INetwork()
        network._parsed = self._parsed
        return network

    def _bind(self, file: ModelFile, graph: Graph) -> Bound:
        """Bindings are numbered by position."""
        inputs, outputs = (
            [Binding(at, x.name, x.name, described(x)) for at, x in enumerate(side)]
            for side in (inputs_of(graph), final_outputs_of(graph))
        )
        return Bound(graph, graph if file.companions else file.data, inputs, outputs)

    @property
    def _model(self) -> Bound:
        if self._parsed is None:
            raise RuntimeError(f"this {type(self).__name__} has no model; create a network with it first")
        return self._parsed


def _named(bindings: Sequence[Binding], name: str, side: str) -> BindingInfo:
    name = text(name, "the name")
    for binding in bindings:
        if binding.name == name:
            return binding.id, copy.copy(binding.info)
    raise RuntimeError(f"there is no {side} {name!r}; the model's {side}s are {[x.name for x in bindings]}")


class TfLiteParserOptions(Struct):
    """Options that have no effect: shapes are always inferred, and an operator that cannot run is an error."""

    m_StandInLayerForUnsupported = Field(flag, False)
    m_InferAndValidate = Field(flag, False)
    m_AllowExpandedDims = Field(flag, False)


class ITfLiteParser(_Parser):
    """Reads TFLite files. It shows only the subgraph that runs, since the others are its branches and loops."""

    _format = "tflite"

    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        if options is not None:
            instance(options, "the options", TfLiteParserOptions)

    def CreateNetworkFromBinaryFile(self, graphFile: FileName) -> INetwork:
        return self._read(graphFile)

    def GetSubgraphCount(self) -> int:
        return int(self._parsed is not None)

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(x.name for x in self._subgraph(subgraphId).inputs)

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(x.name for x in self._subgraph(subgraphId).outputs)

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> BindingInfo:
        return _named(self._subgraph(subgraphId).inputs, name, "input")

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> BindingInfo:
        return _named(self._subgraph(subgraphId).outputs, name, "output")

    def _subgraph(self, number: int) -> Bound:
        if unsigned(number, "the subgraph id"):
            raise RuntimeError(f"there is no subgraph {number}; the one that runs is 0")
        return self._model

    def _bind(self, file: ModelFile, graph: Graph) -> Bound:
        """A binding id is its tensor's index, above a byte for the subgraph."""
        from ulna.importers.tflite.model import Model

        main, bound = Model(file).main(None), super()._bind(file, graph)
        inputs, outputs = (
            [Binding(index << 8, x.name, x.port, x.info) for index, x in zip(indices, side, strict=False)]
            for indices, side in ((main.inputs, bound.inputs), (main.outputs, bound.outputs))
        )
        return Bound(graph, bound.model, inputs, outputs)


class IOnnxParser(_Parser):
    """An open axis has the size 1 in a binding's TensorInfo, and takes any in the tensors that are run."""

    _format = "onnx"

    def CreateNetworkFromBinaryFile(self, graphFile: FileName) -> INetwork:
        return self._read(graphFile)

    def GetNetworkInputBindingInfo(self, name: str) -> BindingInfo:
        return _named(self._model.inputs, name, "input")

    def GetNetworkOutputBindingInfo(self, name: str) -> BindingInfo:
        return _named(self._model.outputs, name, "output")


class IDeserializer(_Parser):
    """Reads `.armnn` files. As in Arm NN, `layerId` plays no part."""

    _format = "armnn"

    def CreateNetworkFromBinary(self, graphFile: FileName | bytes) -> INetwork:
        return self._read(graphFile)

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> BindingInfo:
        unsigned(layerId, "the layer id")
        return _named(self._model.inputs, name, "input")

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> BindingInfo:
        unsigned(layerId, "the layer id")
        return _named(self._model.outputs, name, "output")

    def _bind(self, file: ModelFile, graph: Graph) -> Bound:
        return bind(read_records(file), graph, file.data)


def ICaffeParser(*_: Any) -> NoReturn:
    raise RuntimeError(
        "Caffe models cannot be read; Arm NN dropped them too. "
        "Convert the model to ONNX, with caffe2onnx for example, and read that with IOnnxParser."
    )


def ITfParser(*_: Any) -> NoReturn:
    raise RuntimeError(
        "TensorFlow graphs cannot be read; Arm NN dropped them too. Convert the model to TFLite with "
        "tf.compat.v1.lite.TFLiteConverter.from_frozen_graph, and read that with ITfLiteParser."
    )
