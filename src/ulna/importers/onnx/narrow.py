"""Hands initializers of 2 or 4 bits to the operators that dequantize them as they lie in the file.

As a tensor, such an initializer would take a byte for each value, and a type of `ml_dtypes`, which is slow to import.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ulna.core import Array, Shape
from ulna.importers.onnx.elements import element_type
from ulna.importers.onnx.model import Body, FileNode, Narrow

_ZERO_POINTS = {
    "DequantizeLinear": 2,
    "com.microsoft.DequantizeLinear": 2,
    "com.microsoft.GatherBlockQuantized": 3,
}
"""Their position among the inputs of each such operator."""
_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "int8": 8, "uint8": 8, "float8": 8}


class Packing(NamedTuple):
    """The tensor that a run of bytes holds. The other fields are those of `Decompress`."""

    shape: Shape
    bits: int
    signed: bool
    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, array: Array, in_blocks: bool) -> "Packing | None":
        """Bytes with no blocks are not packed, since they may be part of an 8-bit layer."""
        kind = array.dtype.name.partition("_")[0]
        if not (bits := _BITS.get(kind)) or (bits == 8 and not in_blocks):
            return None
        levels = _levels(array.dtype, bits) if kind.startswith("float") else ()
        return cls(array.shape, bits, kind.startswith("int"), levels)

    @classmethod
    def of_initializer(cls, x: Narrow) -> "Packing":
        levels = _levels(element_type(x.data_type), x.bits) if x.is_float else ()
        return cls(x.shape, x.bits, x.signed, levels)


def _levels(dtype: np.dtype[Any], bits: int) -> tuple[float, ...]:
    return tuple(np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32).tolist())


def with_packed_weights(body: Body, outer: Mapping[str, Narrow] = {}) -> Body:
    """Those operators read the bytes, and get their `Packing` as an attribute. `outer` is from the graphs round it."""
    narrow = {name: x for name, x in outer.items() if name not in body.defined}
    narrow |= {name: x for name, x in body.constants.items() if isinstance(x, Narrow)}
    if not narrow:
        return body
    added: dict[str, Array] = {}

    def rewritten(step: FileNode) -> FileNode:
        inputs, attributes = list(step.inputs), dict(step.attributes)
        attributes |= {
            name: with_packed_weights(x, narrow) for name, x in attributes.items() if isinstance(x, Body)
        }
        if (at := _ZERO_POINTS.get(step.kind)) and inputs and (codes := narrow.get(inputs[0])):
            inputs[0] += "\0bytes"
            added[inputs[0]] = codes.data
            attributes["packing"] = Packing.of_initializer(codes)
            if at < len(inputs) and (zeros := narrow.get(inputs[at])) and not zeros.is_float:
                inputs[at] += "\0levels"
                added[inputs[at]] = zeros.levels
        return replace(step, inputs=tuple(inputs), attributes=attributes)

    steps = list(map(rewritten, body.steps))
    return replace(body, constants={**body.constants, **added}, steps=steps)
