"""The same names as `onnxruntime_pybind11_state`."""

from ulna.onnxruntime.capi.onnxruntime_pybind11_state import *
