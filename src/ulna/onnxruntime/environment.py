"""The functions at the top of ONNX Runtime: what this machine offers, and settings for the whole process."""

from itertools import count
from typing import Any

import numpy as np

import ulna
from ulna.backends.opencl.presence import has_gpu
from ulna.runtime.entropy import Entropy, system_entropy
from ulna.substitution.finder import ONNX_RUNTIME_VERSION

CPU_PROVIDER = "CPUExecutionProvider"
GPU_PROVIDERS = tuple(
    f"{name}ExecutionProvider"
    for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "CoreML", "WebGpu")
)
"""Asking for any of these gives Ulna's default backends, which begin with the GPU if there is one."""

_seed: int | None = None


def get_available_providers() -> list[str]:
    """Any GPU is listed as CUDA's, since that is the name that programs look for."""
    return [GPU_PROVIDERS[0], CPU_PROVIDER] if has_gpu() else [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [*GPU_PROVIDERS, CPU_PROVIDER]


def get_device() -> str:
    return "GPU" if has_gpu() else "CPU"


def get_version_string() -> str:
    return ONNX_RUNTIME_VERSION


def get_build_info() -> str:
    return f"Ulna {ulna.__version__}, standing in for ONNX Runtime {ONNX_RUNTIME_VERSION}"


def set_seed(seed: int) -> None:
    """Makes random operators with no seed of their own repeat their draws, in the sessions that follow."""
    global _seed
    _seed = int(seed)


def session_entropy() -> Entropy:
    if _seed is None:
        return system_entropy
    runs = count(_seed << 32)
    return lambda: np.array(next(runs) % 2**63, np.int64)


def _no_effect(*arguments: Any, **keywords: Any) -> None:
    """Ulna sends no reports and loads no CUDA libraries. It logs through `logging`, and has its own pools."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _no_effect
set_default_logger_severity = set_default_logger_verbosity = _no_effect
create_and_register_allocator = set_global_thread_pool_sizes = _no_effect
