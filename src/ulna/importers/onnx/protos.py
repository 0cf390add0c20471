"""ONNX's protocol buffers, without the rest of the `onnx` package.

Importing that takes half a second, most of it to register `ml_dtypes`' narrow types with NumPy. Few models need more
than the messages, so this runs only the module that defines them. Both ways give the same classes.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any


def _generated() -> Any:
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not (spec and spec.loader):
        raise ImportError("reading an ONNX model needs the onnx package; pip install onnx")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    import onnx as protos
else:
    protos = _generated()

__all__ = ["protos"]
