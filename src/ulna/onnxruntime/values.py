"""`OrtValue`, and ONNX's names for the types."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.backends.opencl.presence import has_gpu
from ulna.core import Array
from ulna.core.packages import add_numpy_types

# ONNX's name for each type, and NumPy's where that differs, in the order of their numbers in `TensorProto`.
_TYPES = """
    float:float32 uint8 int8 uint16 int16 int32 int64 string:object bool float16 double:float64 uint32 uint64
    complex64 complex128 bfloat16 float8e4m3fn:float8_e4m3fn float8e4m3fnuz:float8_e4m3fnuz float8e5m2:float8_e5m2
    float8e5m2fnuz:float8_e5m2fnuz uint4 int4 float4e2m1:float4_e2m1fn float8e8m0:float8_e8m0fnu uint2 int2
"""
_ONNX_NAMES = {pair.split(":")[-1]: pair.split(":")[0] for pair in _TYPES.split()}
_NUMPY_NAMES = dict(enumerate(_ONNX_NAMES, 1))


def type_text(dtype: np.dtype[Any]) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name)})"


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """Given a NumPy type, or a number of `TensorProto`'s."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _NUMPY_NAMES:
        raise RuntimeError(f"there is no element type {element_type}")
    if _NUMPY_NAMES[element_type] not in np.sctypeDict:
        add_numpy_types()
    return np.dtype(_NUMPY_NAMES[element_type])


def array_at(address: int, shape: Sequence[int], element_type: Any, device_type: str) -> Array:
    """A view of memory that the caller owns."""
    if device_type != "cpu":
        raise RuntimeError(f"Ulna cannot reach memory on {device_type!r} by its address; bind a NumPy array")
    dtype = dtype_of(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (nbytes and not address):
        raise RuntimeError(f"there can be no tensor of {dtype} at the address {address}")
    memory = (ctypes.c_char * nbytes).from_address(address)
    return np.frombuffer(memoryview(memory) if nbytes else bytearray(), dtype).reshape(shape)


def require_device(device_type: str) -> None:
    if device_type != "cpu" and not has_gpu():
        raise RuntimeError(f"there is no GPU to be the device {device_type!r}; use 'cpu'")


class OrtValue:
    """A tensor. Whatever its device, it lies in the host's memory."""

    __slots__ = ("_array", "_device")

    def __init__(self, array: Array, device_type: str = "cpu") -> None:
        self._array, self._device = array, device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU it shares the array's memory."""
        require_device(device_type)
        return cls(np.array(numpy_obj, order="C", copy=None if device_type == "cpu" else True), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array if self._device == "cpu" else self._array.copy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        array = np.asarray(data)
        if (array.size, array.dtype) != (self._array.size, self._array.dtype):
            held = f"{self._array.dtype} {self.shape()}"
            raise RuntimeError(f"the value is {held}, so it cannot take {array.dtype} {list(array.shape)}")
        self._array[...] = array.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype)

    def element_type(self) -> int:
        return list(_ONNX_NAMES).index(self._array.dtype.name) + 1

    def device_name(self) -> str:
        return self._device

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
