"""Compresses the weights within a TFLite model, which can then be imported for any sizes, as the float one could."""

from pathlib import Path
from typing import Any

import numpy as np

from ulna.core import Array
from ulna.core.files import ModelFile
from ulna.importers.flatbuffer import Table
from ulna.importers.tflite.model import Model, Subgraph, options_of
from ulna.importers.tflite.schema import BUILTINS, SCHEMA
from ulna.layers import codes as packing
from ulna.tools.quantize.blocks import Rounder
from ulna.tools.quantize.flatbuffers import Record, packed, unpacked


def write_compressed(file: ModelFile, rounder: Rounder, path: Path) -> None:
    source = Model(file)
    model = unpacked(SCHEMA, source.table) | {"metadata": [], "external_files": [], "external_buffers": []}
    model["buffers"] = [{"kind": "Buffer"}]
    buffers: dict[tuple[int, int], int] = {}
    for subgraph, record in zip(source.subgraphs, model["subgraphs"], strict=True):
        for tensor in _Rewriter(model, subgraph, record, rounder).tensors_in_use():
            # Tensors that share their bytes go on sharing them.
            if (data := tensor["data"]).size and (key := (data.ctypes.data, data.size)) not in buffers:
                buffers[key] = len(model["buffers"])
                model["buffers"].append({"kind": "Buffer", "data": data})
            tensor["buffer"] = buffers[key] if data.size else 0
    path.write_bytes(packed(SCHEMA, model, b"TFL3"))


class _Rewriter:
    """Of one subgraph. While it works, a tensor has its bytes as "data"."""

    def __init__(self, model: Record, source: Subgraph, record: Record, rounder: Rounder) -> None:
        self._model, self._source, self._record, self._rounder = model, source, record, rounder
        self._tensors: list[Record] = record["tensors"]
        self._widened = {
            int(x.outputs[0]): int(x.inputs[0])
            for x in source.operators
            if source.model.kind(x) == "DEQUANTIZE"
        }
        self._weights: dict[int, Array] = {}
        self._stored: dict[int, int] = {}
        for tensor, table in zip(self._tensors, source.table.tensors, strict=True):
            tensor |= {"data": source.model.data(table), "buffer": 0, "external_buffer": 0}
        for operator, table in zip(record["operators"], source.operators, strict=True):
            custom = source.model.stored(table.custom_options, table.custom_offset, table.custom_size)
            operator |= {"custom_options": custom, "custom_offset": 0, "custom_size": 0}
            if len(table.inputs) > 1:
                operator |= self._changes(table)

    def tensors_in_use(self) -> list[Record]:
        """It first drops the operators that only widened weights."""
        record = self._record
        read = {*record["outputs"], *(index for x in record["operators"] for index in x["inputs"])}
        unread = self._widened.keys() - read
        record["operators"] = [x for x in record["operators"] if unread.isdisjoint(x["outputs"])]
        read = {*record["outputs"], *(index for x in record["operators"] for index in x["inputs"])} - {-1}
        details = (self._tensors[index]["quantization"] for index in read)
        blocks = [x["details"] for x in details if x and x.get("details")]
        read |= {x[part] for x in blocks for part in ("scales", "zero_points")} - {-1}
        return [self._tensors[index] for index in sorted(read)]

    def _changes(self, operator: Table) -> Record:
        source, (x, y, *rest) = self._source, operator.inputs.tolist()
        kind, name = source.model.kind(operator), source.name(operator)
        if kind == "GATHER" and not (options := options_of(operator, "Gather")).axis | options.batch_dims:
            kind, x, y = "EMBEDDING_LOOKUP", y, x
        if (weights := self._floats(y)) is None or source.info(int(operator.outputs[0])).dtype != np.float32:
            return {}
        changes: Record = {}
        if kind == "BATCH_MATMUL" and not (options := options_of(operator, "BatchMatMul")).transpose_x:
            kind, weights = "FULLY_CONNECTED", weights if options.transpose_y else weights.T
            changes["options"] = {"kind": "FullyConnected", "keep_dims": True}
        if kind == "CONV_2D" and (filters := self._rounder.filters(name, weights)):
            return {"inputs": [x, self._tensor(filters[0], "int8", scales=filters[1]), *rest]}
        if kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP") and (index := self._blocks(name, weights)):
            self._model["codes"].append({"kind": "Code", "builtin": BUILTINS.index(kind)})
            return changes | {"code": len(self._model["codes"]) - 1, "inputs": [x, index, *rest]}
        return {}

    def _floats(self, index: int) -> Array | None:
        index = self._widened.get(index, index)
        if index < 0 or index in self._source.written or self._source.info(index).dtype.kind != "f":
            return None
        if index not in self._weights:  # Layers that share one array get one result.
            self._weights[index] = self._source.array(index).astype(np.float32, copy=False)
        return self._weights[index]

    def _blocks(self, name: str, weights: Array) -> int | None:
        """TFLite's codes are signed, and nothing lies between their rows."""
        bits = self._rounder.bits
        if not (found := self._rounder.matrix(name, weights)):
            return None
        if id(found) not in self._stored:
            levels = packing.unpacked(found.codes, bits)[:, : weights.shape[1]] ^ 2 ** (bits - 1)
            blocks = {"kind": "Blockwise", "zero_points": -1, "block": self._rounder.block}
            blocks["scales"] = self._tensor(found.scales, "float32")
            codes = packing.packed(levels.ravel(), bits)
            self._stored[id(found)] = index = self._tensor(codes, f"int{bits}", details=blocks)
            self._tensors[index]["shape"] = weights.shape
        return self._stored[id(found)]

    def _tensor(self, array: Array, type: str, **quantization: Any) -> int:
        tensor = {"kind": "Tensor", "shape": array.shape, "type": type, "data": array.ravel().view(np.uint8)}
        self._tensors.append(tensor | {"quantization": {"kind": "Quantization", **quantization}})
        return len(self._tensors) - 1
