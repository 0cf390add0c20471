"""Matrices of weights that have a scale for each block, or fewer than 8 bits, and stay so."""

from typing import NamedTuple

import numpy as np

from ulna.core import ceil_divide, is_float, require
from ulna.graph import Value
from ulna.importers.compressed import Codes, checking_weights, looked_up
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.tensors import decode, stored_bytes
from ulna.layers import CompressedProduct, Decompress

_BITS = {"int2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}


class Weights(NamedTuple):
    layer: Decompress
    parts: list[Value]

    def times(self, op: Operation, x: Value) -> Value:
        layer = self.layer
        require(
            x.shape[-1:] == (layer.depth,), f"the input {x.info} does not fit rows of {layer.depth} weights"
        )
        return op.add(
            CompressedProduct(bits=layer.bits, block=layer.block, signed=layer.signed), x, *self.parts
        )

    def rows(self, op: Operation, indices: Value) -> Value:
        return looked_up(op.scope.graph, self.layer, self.parts, indices)


@checking_weights()
def compressed_input(op: Operation, position: int) -> Weights | None:
    """That input, if it is such a matrix and the operator gives floats."""
    subgraph, indices = op.subgraph, op.subgraph.operands(op.table)
    if position >= len(indices) or indices[position] < 0 or indices[position] in subgraph.written:
        return None
    tensor, info = subgraph.tensor(indices[position]), subgraph.info(indices[position])
    bits = _BITS.get(tensor.type)
    if not bits or tensor.sparsity or info.rank != 2 or not info.size or not is_float(op.declared().dtype):
        return None
    (rows, depth), quantization = info.shape, info.quantization

    def parameter(index: int) -> np.ndarray:
        own, described = subgraph.tensor(index), subgraph.info(index)
        return decode(own, described, subgraph.model.data(own))

    if blocks := tensor.quantization and tensor.quantization.details:
        *heights, block = blocks.block_shape.tolist() or [1, blocks.block]
        if heights != [1] or block < 1:
            return None
        parts = [subgraph.info(blocks.scales).dequantize(parameter(blocks.scales)).astype(np.float32)]
        parts += [parameter(blocks.zero_points)] if blocks.zero_points >= 0 else []
        for part, what in zip(parts, ("scales", "zero points"), strict=False):
            problem = f"{part.size} {what} do not fit blocks of {[1, block]} in the shape {list(info.shape)}"
            require(part.size == rows * ceil_divide(depth, block), problem)
        parts = [part.reshape(rows, -1) for part in parts]
    elif quantization and not quantization.axis and bits < 8:
        numbers = (np.array(x, np.float32) for x in (quantization.scales, quantization.zero_points))
        block, parts = depth, [np.broadcast_to(np.reshape(x, (-1, 1)), (rows, 1)) for x in numbers]
    else:
        return None
    data, size, signed = subgraph.model.data(tensor), stored_bytes(tensor, info.size), info.dtype == np.int8
    require(size <= data.size, f"the tensor {info.name!r} is {info}, but has only {data.size:,} bytes")
    scales, zeros = parts[0], parts[1] if len(parts) > 1 else np.zeros(parts[0].shape, np.uint8)
    arrays = [
        Codes(data[:size], info.shape, bits, signed).rows,
        scales,
        *[zeros] * bool(zeros.any() or not signed),
    ]
    return Weights(Decompress(depth, bits=bits, block=block, signed=signed), list(map(op.constant, arrays)))
