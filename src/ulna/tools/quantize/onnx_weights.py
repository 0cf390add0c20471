"""Compresses the weights within an ONNX model, which can then be imported for any sizes, as the float one could."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ulna.core import Array
from ulna.core.files import ModelFile
from ulna.importers.onnx.model import Body, FileNode, Model, external_tensors
from ulna.tools.quantize.blocks import Rounded, Rounder

_CONTRIB = "com.microsoft"
_LEAST_EXTERNAL_BYTES = 1 << 10


def write_compressed(file: ModelFile, rounder: Rounder, path: Path) -> None:
    """Writes the model there, with its weights in a file beside it."""
    source, model = Model(file), onnx.ModelProto()
    model.CopyFrom(source.proto)
    contents = {x.name: data for x, data in zip(model.graph.initializer, source.contents, strict=True)}
    _Rewriter(model, rounder).graph(model.graph, source.body, {})
    _drop_unread(model.graph)
    for tensor in model.graph.initializer:
        if (data := contents.get(tensor.name)) is not None:
            tensor.raw_data = bytes(data)
    for tensor in list(external_tensors([model])):
        tensor.raw_data = bytes(source.external_data(tensor) or b"")
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    if all(entry.domain != _CONTRIB for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    onnx.save(
        model,
        path,
        "protobuf",
        save_as_external_data=True,
        location="weights",
        size_threshold=_LEAST_EXTERNAL_BYTES,
    )


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Itself and all those within it."""
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


def _drop_unread(main: onnx.GraphProto) -> None:
    """Takes out the float weights, and the nodes that only passed them on."""
    while True:
        graphs, dropped = list(_graphs(main)), 0
        read = {name for graph in graphs for node in graph.node for name in node.input}
        read |= {x.name for graph in graphs for x in graph.output}
        for graph in graphs:
            unread = {x.name for x in graph.initializer} - read
            passing = (node for node in graph.node if node.op_type in ("Constant", "Identity", "Transpose"))
            unread |= {node.output[0] for node in passing if len(node.output) == 1} - read
            for entries in graph.initializer, graph.input, graph.node:
                for at in reversed(range(len(entries))):
                    names = entries[at].output if entries is graph.node else [entries[at].name]
                    if unread.intersection(names):
                        del entries[at]
                        dropped += 1
        if not dropped:
            return


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, rounder: Rounder) -> None:
        self._main, self._rounder = model.graph, rounder
        graphs = list(_graphs(model.graph))
        taken = {x.name for graph in graphs for x in (*graph.input, *graph.initializer)}
        taken |= {name for graph in graphs for node in graph.node for name in node.output}
        self._names = (name for number in count() if (name := f"compressed_{number}") not in taken)
        self._stored: dict[int, list[str]] = {}

    def graph(self, graph: onnx.GraphProto, body: Body, outer: Mapping[str, Array | None]) -> None:
        """`outer` has what the graphs round it define, with the values of their constants."""
        own = {name: x for name, x in body.constants.items() if isinstance(x, np.ndarray)}
        constants, needed = ChainMap(dict.fromkeys(body.defined) | own, dict(outer)), set(body.steps)
        for step in body.steps:
            if (passed := _passed_on(step, constants)) is not None:
                constants[step.outputs[0]] = passed
        nodes = []
        for node, step in zip(graph.node, body.nodes, strict=True):
            for attribute in (x for x in node.attribute if x.HasField("g")):
                self.graph(attribute.g, step.attributes[attribute.name], constants)
            nodes += (step in needed and self._replacement(node, step, constants)) or [node]
        del graph.node[:]
        graph.node.extend(nodes)

    def _constant(self, array: Array) -> str:
        """All lie in the main graph, where any branch can read them."""
        self._main.initializer.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def _parts(self, found: Rounded) -> list[str]:
        if id(found) not in self._stored:
            arrays = found.codes.reshape(*found.scales.shape, -1), found.scales
            self._stored[id(found)] = list(map(self._constant, arrays))
        return self._stored[id(found)]

    def _replacement(
        self, node: onnx.NodeProto, step: FileNode, constants: Mapping[str, Array | None]
    ) -> list[onnx.NodeProto]:
        nodes, given, rounder = list[onnx.NodeProto](), step.attributes, self._rounder

        def add(kind: str, *inputs: str, **attributes: Any) -> str:
            domain, _, operator = kind.rpartition(".")
            nodes.append(
                helper.make_node(operator, inputs, [next(self._names)], step.name, None, domain, **attributes)
            )
            return str(nodes[-1].output[0])

        def scaled(x: str, factor: float) -> str:
            return x if factor == 1 else add("Mul", x, self._constant(np.array(factor, dtype)))

        is_table = step.kind == "Gather" and not given.get("axis")
        if len(step.inputs) < 2 or (weights := constants.get(step.inputs[not is_table])) is None:
            return []
        dtype, encoding = weights.dtype, {"bits": rounder.bits, "block_size": rounder.block}
        if step.kind == "Conv" and (filters := rounder.filters(step.name, weights)):
            node.input[1] = add(f"{_CONTRIB}.DequantizeLinear", *map(self._constant, filters), axis=0)
            return [*nodes, node]
        if is_table and (found := rounder.matrix(step.name, weights)):
            (codes, scales), shape = self._parts(found), self._constant(np.array(found.codes.shape))
            rows = add(
                f"{_CONTRIB}.GatherBlockQuantized",
                add("Reshape", codes, shape),
                step.inputs[1],
                scales,
                **encoding,
            )
            if weights.shape[1] % rounder.block:
                add("Gather", rows, self._constant(np.arange(weights.shape[1])), axis=-1)
        elif step.kind in ("MatMul", "Gemm") and not given.get("transA"):
            if not (
                found := rounder.matrix(step.name, matrix := weights if given.get("transB") else weights.T)
            ):
                return []
            sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "accuracy_level": 4}
            y = add(f"{_CONTRIB}.MatMulNBits", step.inputs[0], *self._parts(found), **sizes, **encoding)
            y = scaled(y, given.get("alpha", 1))
            if any(step.inputs[2:]) and given.get("beta", 1):
                add("Add", y, scaled(step.inputs[2], given.get("beta", 1)))
        if nodes:
            nodes[-1].output[0] = node.output[0]
        return nodes


def _passed_on(step: FileNode, constants: Mapping[str, Array | None]) -> Array | None:
    """The constant that a node gives, if it holds one or only shows one in another order."""
    if step.kind == "Constant":
        return step.attributes.get("value")
    if step.kind not in ("Identity", "Transpose") or (source := constants.get(step.inputs[0])) is None:
        return None
    return source if step.kind == "Identity" else source.transpose(step.attributes.get("perm"))
