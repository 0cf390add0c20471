"""Elementary functions of float32 and float64 as plain arithmetic, so that they vectorize and need no library.

Each is within a few units in the last place unless it says otherwise, and gives NaN and infinity where NumPy does.
Where the type holds the true result, as it does for exp(0) or 10^5, that is the result.

Polynomials have the highest power first. Those for float32 are least-squares fits at Chebyshev nodes, weighted for
relative error. Those for float64 are Taylor series, unless they say otherwise.
"""

from ulna.loops.mathematics.activations import erf, gelu, sigmoid, tanh
from ulna.loops.mathematics.angles import atan2, cos, sin
from ulna.loops.mathematics.exponentials import decay, exp, expm1, log, log1p
from ulna.loops.mathematics.formats import ROUNDER, copy_sign
from ulna.loops.mathematics.powers import power
from ulna.loops.mathematics.quotients import quotient
from ulna.loops.mathematics.remainders import remainder

__all__ = [
    "ROUNDER",
    "atan2",
    "copy_sign",
    "cos",
    "decay",
    "erf",
    "exp",
    "expm1",
    "gelu",
    "log",
    "log1p",
    "power",
    "quotient",
    "remainder",
    "sigmoid",
    "sin",
    "tanh",
]
