"""The modules of ONNX Runtime's native library, from which programs take its errors."""

from ulna.onnxruntime.capi import _pybind_state, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_pybind11_state"]
