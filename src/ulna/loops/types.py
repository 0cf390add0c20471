"""The types of a lane."""

from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    kind: str
    """NumPy's letters f, i, u and b; x for an index; p for a pointer."""
    bits: int

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}"

    @staticmethod
    def of(dtype: np.dtype[Any]) -> "Type":
        return Type(dtype.kind, dtype.itemsize * 8)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{'i' if self.kind == 'x' else self.kind}{self.bytes}")

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.kind in "ix"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def hold(self, number: float) -> float:
        """The number as this type stores it."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(self.dtype.type(number))
        if self.kind == "b":
            return bool(number)
        low = self.limits[0]
        return (int(number) - low) % (1 << self.bits) + low


BOOL = Type("b", 8)
F16 = Type("f", 16)
"""For storage: it is loaded, stored, selected and cast, and has no arithmetic."""
F32, F64 = Type("f", 32), Type("f", 64)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
INDEX = Type("x", 64)
"""As wide as suits the device, with at least 32 bits. It never overflows, and only divides when not negative."""
POINTER = Type("p", 64)

STORABLE = (BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64)
