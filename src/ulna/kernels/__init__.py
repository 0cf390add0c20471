"""Kernels in `loops` that serve both `cpu` and `opencl`."""

from collections.abc import Callable

from ulna.kernels.butterflies import butterflies
from ulna.kernels.compute import compute
from ulna.kernels.frame import Frame
from ulna.kernels.scan import scan
from ulna.kernels.scatter import scatter_rows
from ulna.primitives import Butterflies, Compute, Primitive, Scan, ScatterRows

__all__ = ["SHARED", "Frame"]

SHARED: dict[type[Primitive], Callable[[Frame], None]] = {
    Compute: compute,
    Scan: scan,
    ScatterRows: scatter_rows,
    Butterflies: butterflies,
}
"""What writes each primitive's kernel, unless the backend has its own."""
