"""The import hook. It needs only the standard library, so that it can be installed before NumPy is imported."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NoReturn

ONNX_RUNTIME_VERSION, LITERT_VERSION = "1.32.0", "2.4.1"
"""The releases whose behavior Ulna follows. Programs compare these with the least that they need."""

_MODULES = {
    "onnxruntime": "ulna.onnxruntime",
    "onnxruntime.capi": "ulna.onnxruntime.capi",
    "onnxruntime.capi._pybind_state": "ulna.onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state": "ulna.onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "ulna.onnxruntime",
    "tflite_runtime.interpreter": "ulna.litert",
    "ai_edge_litert.interpreter": "ulna.litert",
    "pyarmnn": "ulna.armnn",
}
_PARENTS = {"tflite_runtime": "2.14.0", "ai_edge_litert": LITERT_VERSION}
"""With their versions. They are empty, since the real ones load their engine, but keep the real one's other modules."""
_DISTRIBUTIONS = {"onnxruntime": ONNX_RUNTIME_VERSION, **_PARENTS}


class UlnaFinder:
    """A finder for `sys.meta_path`, and the loader of what it finds."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES and name not in _PARENTS:
            return None
        spec = ModuleSpec(name, self, is_package=name in _PARENTS)  # type: ignore[arg-type]
        if name in _PARENTS and (real := PathFinder.find_spec(name)):
            spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (name := module.__name__) in _PARENTS:
            vars(module)["__version__"] = _PARENTS[name]
        else:  # An import gives whatever is in `sys.modules` once this returns.
            sys.modules[name] = import_module(_MODULES[name])

    def find_distributions(self, context: object = None) -> list[object]:
        """For `importlib.metadata.version`, by which some programs ask whether an engine is installed."""
        from importlib.metadata import Distribution

        name = str(getattr(context, "name", "")).lower().replace("-", "_")

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: {name}\nVersion: {_DISTRIBUTIONS[name]}\n" if filename == "METADATA" else None

            def locate_file(self, path: object) -> NoReturn:
                raise FileNotFoundError(f"Ulna stands in for {name}, and has none of its files")

        return [StandIn()] if name in _DISTRIBUTIONS else []

    def invalidate_caches(self) -> None:
        pass


def install() -> None:
    """Forgets the engines that are already imported, although whoever imported them keeps them."""
    # By name, since under `ulna exec` this file has already been run by its path.
    if not any(type(finder).__name__ == UlnaFinder.__name__ for finder in sys.meta_path):
        for name in (*_MODULES, *_PARENTS):
            sys.modules.pop(name, None)
        sys.meta_path.insert(0, UlnaFinder())
