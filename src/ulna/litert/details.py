"""What LiteRT tells of a file's tensors. It reads them with no importer, so that a warm start stays short."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.core.files import ModelFile
from ulna.core.packages import add_numpy_types
from ulna.importers.flatbuffer import Schema, Table

# In the order of their codes, as NumPy holds them.
_TYPES = """
    float32 float16 int32 uint8 int64 bytes bool int16 complex64 int8 float64 complex128 uint64 object
    object uint32 uint16 int8 bfloat16 int8 uint8 float8_e4m3fn float8_e5m2
"""
_SCHEMA = Schema(
    {
        "Model": "_ _ subgraphs:[Subgraph] _ _ _ _ signatures:[Signature]",
        "Subgraph": "tensors:[Tensor] inputs:[int] outputs:[int] operators:[Operator]",
        "Operator": "_ inputs:[int] outputs:[int]",
        "Signature": "inputs:[Alias] outputs:[Alias] key:string _ subgraph:uint",
        "Alias": "name:string tensor:uint",
        "Tensor": "shape:[int] type:Type _ name:string quantization:Quantization is_variable:bool _ "
        "shape_signature:[int]",
        "Quantization": "_ _ scales:[float] zero_points:[long] _ _ axis:int",
    },
    enums={"Type": _TYPES.split()},
)


def model_table(file: ModelFile) -> Table:
    if bytes(file.data[4:8]) != b"TFL3":
        raise ValueError(f"{file.name} is not a TFLite model")
    return _SCHEMA.root("Model", file.data, file.name)


def dtype_of(tensor: Table) -> np.dtype[Any]:
    if tensor.type not in np.sctypeDict:
        add_numpy_types()
    return np.dtype(tensor.type)


def details_of(tensor: Table, index: int, shape: Sequence[int]) -> dict[str, Any]:
    """`shape` is the one that it has now."""
    stored = tensor.quantization
    scales, zero_points = (stored.scales, stored.zero_points) if stored and stored.scales.size else ([], [])
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(
            tensor.shape_signature if tensor.shape_signature.size else shape, np.int32
        ),
        "dtype": dtype_of(tensor).type,
        "quantization": (float(scales[0]), int(sum(zero_points[:1]))) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zero_points, np.int32),
            "quantized_dimension": stored.axis if len(scales) else 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def aliases(side: Sequence[Table]) -> dict[str, int]:
    """A signature's inputs or outputs. LiteRT sorts them by name."""
    return dict(sorted((alias.name, alias.tensor) for alias in side))
