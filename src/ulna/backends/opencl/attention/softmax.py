"""What both kernels of attention share: their sizes, and the steps of the online softmax."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ulna.core.sizes import hints, is_open
from ulna.graph import Node
from ulna.kernels.frame import Frame, flat_offset
from ulna.loops import F32, Pointer, Register
from ulna.primitives import Attention

LOWEST = float(np.finfo(np.float32).min)
"""What a row's largest score starts as. It is finite, so that a masked score less it is not NaN."""


class Extents(NamedTuple):
    matrices: int
    rows: int
    keys: int
    depth: int
    columns: int

    @classmethod
    def of(cls, node: Node) -> "Extents":
        assert isinstance(node.layer, Attention)
        *batch, rows, keys = node.layer.scores
        return cls(math.prod(batch), rows, keys, node.inputs[1].shape[-1], node.inputs[2].shape[-1])

    @property
    def typical(self) -> "Extents":
        return Extents(*hints(self))


class HeadMatrix(NamedTuple):
    start: Pointer
    stride: int

    def row(self, index: Register) -> Pointer:
        return self.start + index * self.stride


def matrices(frame: Frame, number: Register) -> list[HeadMatrix]:
    """The queries, keys, values and results that have that number."""
    pairs = zip(
        [*map(frame.input, range(3)), frame.output()], [*frame.inputs[:3], *frame.outputs], strict=True
    )
    return [
        HeadMatrix(pointer + flat_offset(view, number, slice(-2)), view.strides[-2])
        for pointer, view in pairs
    ]


def largest(*scores: Register) -> Register:
    """The maximum over all lanes. It ignores a NaN, which still reaches the sums through its own weight."""
    lanes = [x.part(lane) for x in scores for lane in range(x.lanes)]
    return reduce(lambda x, y: x.kernel.intrinsic("fmax", [x, y], F32), lanes)


def finished(frame: Frame, sums: Register, weight: Register) -> Register:
    """The weighted mean, as it is stored. float16 is too coarse to show the rounding of a reciprocal."""
    assert isinstance(frame.node.layer, Attention)
    type = frame.output().element
    mean = sums / weight if type == F32 else sums * (1 / weight)
    if frame.node.layer.guarded:
        mean = (weight > 0).select(mean, 0)
    elif is_open(keys := frame.node.layer.scores[-1]):
        mean = (frame.k.index(keys) > 0).select(mean, 0)
    return mean.cast(type)
