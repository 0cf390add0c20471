"""The few operations that compiled backends implement, and the expressions and views that they work with.

`Compute` is a tensor expression with reductions, and covers elementwise layers, copies, gathers and
pools. `Convolve`, `Depthwise` and `Multiply` are the tuned products, and take any expression as their
epilogue. `Rows` is an expression with totals along rows, as a norm or a softmax has, and `Attention` is two products
with a softmax between them. `Scan` is one kernel that loops over serial steps, so a recurrence of any length compiles
in the same time.
`Butterflies` is one pass of a Fourier transform. `MultiplyCodes` is a product whose weights stay compressed.
"""

from ulna.primitives.butterflies import Butterflies
from ulna.primitives.compressed import MultiplyCodes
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
from ulna.primitives.rows import Attention, Rows
from ulna.primitives.scan import Scan, Sweep
from ulna.primitives.scatter import ScatterRows
from ulna.primitives.view import Buffer, View

__all__ = [
    "Attention",
    "Axis",
    "Buffer",
    "Butterflies",
    "Compute",
    "Convolve",
    "ConvolveColors",
    "Depthwise",
    "Expression",
    "Fusing",
    "Multiply",
    "MultiplyCodes",
    "Primitive",
    "Rows",
    "Scan",
    "ScatterRows",
    "Sweep",
    "View",
    "axes_of",
    "element",
    "literal",
    "load",
    "reduction",
]
