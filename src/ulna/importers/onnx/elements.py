"""The types of a tensor's elements, and the ways that the file stores them."""

from importlib import import_module
from typing import Any

import numpy as np

from ulna.core import Array, ModelError, TensorInfo, is_float
from ulna.importers.onnx.protos import protos

_CODES = protos.TensorProto
_PLAIN: dict[int, tuple[type, str]] = {
    _CODES.FLOAT: (np.float32, "float_data"),
    _CODES.DOUBLE: (np.float64, "double_data"),
    _CODES.FLOAT16: (np.float16, ""),
    _CODES.BOOL: (np.bool_, ""),
    _CODES.INT8: (np.int8, ""),
    _CODES.INT16: (np.int16, ""),
    _CODES.INT32: (np.int32, "int32_data"),
    _CODES.INT64: (np.int64, "int64_data"),
    _CODES.UINT8: (np.uint8, ""),
    _CODES.UINT16: (np.uint16, ""),
    _CODES.UINT32: (np.uint32, ""),
    _CODES.UINT64: (np.uint64, "uint64_data"),
}
"""NumPy's own types, each with the field that may list its values as they are. The rest need the `onnx` package."""


def element_type(code: int) -> np.dtype[Any]:
    """The NumPy type for one of `TensorProto`'s."""
    if code in _PLAIN:
        return np.dtype(_PLAIN[code][0])
    from onnx import helper

    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"there is no element type {code}")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    types: Any = np if dtype.isbuiltin == 1 else import_module("ml_dtypes")
    if is_float(dtype):
        most = float(types.finfo(dtype).max)
        return -most, most
    return types.iinfo(dtype).min, types.iinfo(dtype).max


def elements(proto: protos.TensorProto, info: TensorInfo, data: bytes | memoryview | None) -> Array:
    """`data` has its bytes, if they lie outside the message."""
    data = proto.raw_data if data is None and proto.HasField("raw_data") else data
    if proto.data_type in _PLAIN and not proto.HasField("segment"):
        if data is not None:
            return np.frombuffer(data, info.dtype).reshape(info.shape)
        if field := _PLAIN[proto.data_type][1]:
            return np.array(getattr(proto, field), info.dtype).reshape(info.shape)
    from onnx import numpy_helper

    if data is not None and not proto.HasField("raw_data"):
        proto = protos.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(data))
    return numpy_helper.to_array(proto)
