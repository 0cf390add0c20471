"""Data types, quantization, `TensorInfo`, open sizes, errors and limits."""

from typing import TYPE_CHECKING

from ulna.core.errors import DeviceError, Error, InputError, ModelError, Refusal, UnsupportedError, require
from ulna.core.forks import importing_on_use
from ulna.core.limits import limits
from ulna.core.multiples import ceil_divide, common_divisor, round_up
from ulna.core.quantization import UNBOUNDED, Bounds, Quantization, Rounding
from ulna.core.records import frozen
from ulna.core.tensor import TensorInfo
from ulna.core.types import ENTROPY, Array, Shape, Shapes, arithmetic_type, is_float, normalize_axis

if TYPE_CHECKING:
    from ulna.core.budget import reserve_table
else:
    __getattr__ = importing_on_use(__name__, reserve_table="budget")

__all__ = [
    "ENTROPY",
    "UNBOUNDED",
    "Array",
    "Bounds",
    "DeviceError",
    "Error",
    "InputError",
    "ModelError",
    "Quantization",
    "Refusal",
    "Rounding",
    "Shape",
    "Shapes",
    "TensorInfo",
    "UnsupportedError",
    "arithmetic_type",
    "ceil_divide",
    "common_divisor",
    "frozen",
    "is_float",
    "limits",
    "normalize_axis",
    "require",
    "reserve_table",
    "round_up",
]
