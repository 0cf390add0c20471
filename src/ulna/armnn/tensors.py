"""Shapes, types and buffers."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

import ulna
from ulna.armnn import enumerations
from ulna.armnn.conventions import (
    Proxy,
    borrow,
    flag,
    instance,
    member,
    members,
    real,
    signed,
    sizes,
    unsigned,
    wrong_type,
)
from ulna.core import Array
from ulna.importers.armnn.records import DTYPES, Constant, Declared

_MOST_AXES = 5


class _Numbers(Proxy):
    """A short list, made from a tuple."""

    def __init__(self, numbers: tuple[int, ...]) -> None:
        self._numbers = sizes(numbers, f"the argument of {type(self).__name__}")
        if len(self._numbers) > _MOST_AXES:
            raise RuntimeError(
                f"{numbers} has {len(numbers)} axes; Arm NN's tensors have at most {_MOST_AXES}"
            )

    def _index(self, i: int) -> int:
        if unsigned(i, "the index") >= len(self):
            raise ValueError(f"index {i} is outside a {type(self).__name__} of {len(self)} axes")
        return i

    def __getitem__(self, i: int) -> int:
        return self._numbers[self._index(i)]

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __eq__(self, other: object) -> bool:
        return self._numbers == other._numbers if isinstance(other, type(self)) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__}({tuple(self)})"


class TensorShape(_Numbers):
    """The size of each axis."""

    def __init__(self, numDimensions: tuple[int, ...]) -> None:
        super().__init__(numDimensions)
        if not self._numbers:
            raise RuntimeError("a TensorShape needs one or more axes; a scalar's is (1,)")

    def GetNumDimensions(self) -> int:
        return len(self)

    def GetNumElements(self) -> int:
        return math.prod(self) if self._numbers else 0

    def __setitem__(self, i: int, val: int) -> None:
        self._numbers[self._index(i)] = unsigned(val, "a size")

    def __str__(self) -> str:
        shape = ", ".join(map(str, self))
        return (
            f"TensorShape{{Shape({shape}), NumDimensions: {len(self)}, NumElements: {self.GetNumElements()}}}"
        )


def shape_of(numbers: Sequence[int]) -> TensorShape:
    """A `TensorShape` of any rank. With no axes, it is a shape that has not been set."""
    return borrow(TensorShape, _numbers=list(numbers))


class PermutationVector(_Numbers):
    """For Permute, where each axis goes; for Transpose, where it comes from."""

    def __init__(self, dimMappings: tuple[int, ...]) -> None:
        super().__init__(dimMappings)
        if sorted(self) != list(range(len(self))):
            raise RuntimeError(f"{dimMappings} is no permutation; it needs each of 0 to {len(self) - 1} once")

    def GetSize(self) -> int:
        return len(self)

    def IsInverse(self, other: "PermutationVector") -> bool:
        instance(other, "the other vector", PermutationVector)
        return len(self) == len(other) and all(self[source] == axis for axis, source in enumerate(other))


class TensorInfo(Proxy):
    """Takes nothing, another TensorInfo, or (shape, data type[, scale[, offset[, is constant]]])."""

    def __init__(self, *args: Any) -> None:
        self._shape, self._type, self._constant = shape_of(()), enumerations.DataType_Float32, False
        self._scale, self._offset = 0.0 if args else 1.0, 0
        if len(args) == 1:
            vars(self).update(copy.deepcopy(vars(instance(args[0], "a lone argument", TensorInfo))))
            return
        setters: Any = (
            self.SetShape,
            self.SetDataType,
            self.SetQuantizationScale,
            self.SetQuantizationOffset,
            self.SetConstant,
        )
        if len(args) > len(setters):
            raise TypeError(f"TensorInfo was given {len(args)} arguments; it takes at most {len(setters)}")
        for setter, value in zip(setters, args, strict=False):
            setter(value)

    def GetShape(self) -> TensorShape:
        return self._shape

    def SetShape(self, newShape: TensorShape) -> None:
        self._shape = shape_of(instance(newShape, "the shape", TensorShape)._numbers)

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        self._type = signed(type, "the data type")

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale = real(scale, "the scale")

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = signed(offset, "the offset")

    def IsConstant(self) -> bool:
        return self._constant

    def SetConstant(self, IsConstant: bool = True) -> None:
        self._constant = flag(IsConstant, "IsConstant")

    def GetNumDimensions(self) -> int:
        return len(self._shape)

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        dtype = DTYPES.get(self._type_name.replace("BFloat", "Float"))
        return self.GetNumElements() * dtype.itemsize if dtype else 0

    def IsQuantized(self) -> bool:
        return self._type_name.startswith("Q")

    def IsTypeSpaceMatch(self, other: "TensorInfo") -> bool:
        same_type = self._type == instance(other, "the other TensorInfo", TensorInfo)._type
        return same_type and (
            not self.IsQuantized() or (self._scale, self._offset) == (other._scale, other._offset)
        )

    @property
    def _type_name(self) -> str:
        return members("DataType").get(self._type, "")

    def __copy__(self) -> "TensorInfo":
        twin = borrow(TensorInfo, **vars(self))
        twin._shape = shape_of(self._shape._numbers)
        return twin

    def __str__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"{'IsConstant: 1, ' * self._constant}"
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )

    __repr__ = __str__


def declared(info: TensorInfo) -> Declared:
    type_name = member("DataType", info._type, "a TensorInfo's data type")
    return Declared(type_name, tuple(info._shape) or None, (info._scale,), info._offset)


def described(info: ulna.TensorInfo, stated: Declared | None = None) -> TensorInfo:
    """One of a graph's inputs or outputs. `stated` tells apart what Ulna does not, such as the two int8 types."""
    type_name = (
        stated.type if stated else next((name for name, own in DTYPES.items() if own == info.dtype), None)
    )
    if type_name is None:
        raise RuntimeError(
            f"{info.name!r} is {info}, a type that Arm NN lacks; run this model with ulna.load"
        )
    scale, offset = (stated.scales[0], stated.offset) if stated else (0.0, 0)
    if info.quantization:
        scale, offset = info.quantization.scales[0], info.quantization.zero_points[0]
    return TensorInfo(
        shape_of(info.shape or (1,)), getattr(enumerations, f"DataType_{type_name}"), scale, offset
    )


class _Buffer(Proxy):
    def __init__(self, info: TensorInfo, memory: Array | None) -> None:
        self._info, self._memory = info.__copy__(), memory

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def get_memory_area(self) -> Array | None:
        """The array that holds the values. Copies of the tensor share it."""
        return self._memory

    def __copy__(self) -> Self:
        return borrow(type(self), _info=self._info.__copy__(), _memory=self._memory)

    def __str__(self) -> str:
        return (
            f"{type(self).__name__}{{DataType: {self.GetDataType()}, NumBytes: {self.GetNumBytes()}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )

    __repr__ = __str__


def _dtype(info: TensorInfo) -> np.dtype[Any]:
    if info._type_name not in DTYPES:
        raise ValueError(f"the data type is {info.GetDataType()}; a tensor takes one of {', '.join(DTYPES)}")
    return DTYPES[info._type_name]


class Tensor(_Buffer):
    """A flat buffer for an output. Takes nothing, a TensorInfo, or another Tensor."""

    def __init__(self, *args: Any) -> None:
        match args:
            case ():
                super().__init__(TensorInfo(), None)
            case (TensorInfo() as info, *_):
                super().__init__(info, np.zeros(info.GetNumElements(), _dtype(info)))
            case (Tensor() as other, *_):
                super().__init__(other._info, other._memory)
            case _:
                raise ValueError("a Tensor is made from a TensorInfo, from another Tensor or from nothing")


class ConstTensor(_Buffer):
    """Read-only values. Takes nothing, a TensorInfo and an array, or another tensor."""

    def __init__(self, *args: Any) -> None:
        match args:
            case ():
                super().__init__(TensorInfo(), None)
            case (TensorInfo() as info, data, *_):
                super().__init__(info, _read_only(info, data))
            case (_Buffer() as other, *_):
                super().__init__(other._info, other._memory)
            case _:
                raise ValueError(
                    "a ConstTensor is made from a TensorInfo and an array, from another tensor or from nothing"
                )


def _read_only(info: TensorInfo, data: Any) -> Array:
    if not isinstance(data, np.ndarray):
        raise wrong_type(data, "a ConstTensor's data", "a NumPy array")
    dtype = _dtype(info)
    if data.dtype != dtype and not (data.dtype == np.uint8 and dtype.kind == "b"):
        raise TypeError(f"the array is {data.dtype}, but a {info._type_name} tensor takes {dtype}")
    if data.size != info.GetNumElements():
        raise ValueError(
            f"the array {list(data.shape)} has {data.nbytes} bytes, "
            f"but the TensorInfo's shape {list(info.GetShape())} takes {info.GetNumBytes()}"
        )
    view = np.asarray(data, order="C").view()
    view.flags.writeable = False
    return view


def constant(tensor: ConstTensor, what: str) -> Constant | None:
    """A layer's own copy. An empty tensor counts as none, which `Optimize` reports."""
    memory, stated = instance(tensor, what, ConstTensor)._memory, declared(tensor._info)
    if memory is None:
        return None
    if memory.size != tensor.GetNumElements():
        raise RuntimeError(f"{what} has {memory.size} values, but its shape is now {list(tensor.GetShape())}")
    return Constant(stated, memory.astype(stated.dtype).reshape(tuple(tensor.GetShape())))
