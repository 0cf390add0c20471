"""Kernels in `loops` that serve both `cpu` and `opencl`."""

from collections.abc import Callable

from ulna.kernels.butterflies import butterflies
from ulna.kernels.compute import compute
from ulna.kernels.frame import Frame
from ulna.kernels.scan import scan
from ulna.primitives import Butterflies, Compute, Primitive, Scan

__all__ = ["SHARED", "Frame"]

SHARED: dict[type[Primitive], Callable[[Frame], None]] = {
    Compute: compute,
    Scan: scan,
    Butterflies: butterflies,
}
"""What writes each primitive's kernel, unless the backend has its own."""
