"""A model as an object file and a C header, which run with no Python and no runtime.

The object holds the kernels that `cpu` would generate, and the packed weights. It is position-independent and its one
global symbol is NAME_run, so several models can share a program. Quantized layers give the same bytes on every target,
and float layers differ only in rounding.
"""

from ulna.tools.export.exporter import Exported, export

__all__ = ["Exported", "export"]
