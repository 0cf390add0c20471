"""Runs TFLite and ONNX models on CPUs and OpenCL GPUs, with kernels generated at load time."""

from typing import TYPE_CHECKING

from ulna.core import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    Quantization,
    TensorInfo,
    UnsupportedError,
    limits,
)
from ulna.core.forks import importing_on_use
from ulna.core.garbage import making_lasting_objects

with making_lasting_objects():
    from ulna.core.placement import FallbackWarning
    from ulna.core.pool import MemoryPool
    from ulna.runtime.api import load, optimize, read, support
    from ulna.runtime.network import Network
    from ulna.store.tuning import Tuning

if TYPE_CHECKING:
    from ulna.graph import Graph
    from ulna.optimizer import Plan
    from ulna.substitution import stand_in

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "Error",
    "FallbackWarning",
    "Graph",
    "InputError",
    "MemoryPool",
    "ModelError",
    "Network",
    "Plan",
    "Quantization",
    "TensorInfo",
    "Tuning",
    "UnsupportedError",
    "limits",
    "load",
    "optimize",
    "read",
    "stand_in",
    "support",
]


_MODULES = ("armnn", "layers", "litert", "onnx_backend", "onnxruntime", "ray")
__getattr__ = importing_on_use(
    __name__, Graph="graph", Plan="optimizer", stand_in="substitution", **{name: name for name in _MODULES}
)
