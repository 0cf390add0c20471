"""One pass of a fast Fourier transform."""

from dataclasses import field

import numpy as np

from ulna.core import frozen
from ulna.graph import Node
from ulna.primitives.operations import Primitive

WIDE = np.dtype(np.uint64)
"""Holds a number between the passes of a float32 transform. The kernel chooses how to use its 64 bits."""


@frozen
class Butterflies(Primitive):
    """From [rows, parts, radix, columns] to [bins, 2, columns]. With one part, the numbers are real.

    For each row and column, it multiplies the `radix` numbers by their twiddle factors, and takes their Fourier
    transform. Result `i` goes to the bin `row + done * i`. It computes with about twice the bits of float32.
    """

    twiddles: bytes = field(repr=False)
    """complex128 of [rows, radix]."""
    done: int
    """The length of the transforms that earlier passes have made."""
    inverse: bool = False
    mirrored: bool = False
    """Whether both sides hold only the first half of the bins, of which a real signal's others are the conjugates."""

    def operations(self, node: Node) -> int:
        return 3 * node.inputs[0].shape[2].bit_length() * node.output.info.size
