"""The few operations that compiled backends implement, and the expressions and views that they work with."""

from ulna.primitives.expression import Axis, Expression, axes_of, element, literal, load, reduction
from ulna.primitives.operations import (
    Compute,
    Convolve,
    ConvolveColors,
    Depthwise,
    Fusing,
    Multiply,
    Primitive,
)
from ulna.primitives.scan import Scan, Sweep
from ulna.primitives.view import Buffer, View

__all__ = [
    "Axis",
    "Buffer",
    "Compute",
    "Convolve",
    "ConvolveColors",
    "Depthwise",
    "Expression",
    "Fusing",
    "Multiply",
    "Primitive",
    "Scan",
    "Sweep",
    "View",
    "axes_of",
    "element",
    "literal",
    "load",
    "reduction",
]
