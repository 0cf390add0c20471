"""Resizing as LiteRT and Arm NN do it."""

import numpy as np

from ulna.core import Shape
from ulna.core.sizes import is_open, maximum, minimum
from ulna.graph import Value
from ulna.importers.builder import Builder
from ulna.layers import Gather, Resize, Unary


def coordinates_of(aligned: bool, centered: bool) -> str:
    """`Resize`'s name for their two flags: aligned corners, and half-pixel centers."""
    return "align_corners" if aligned else "half_pixel" if centered else "asymmetric"


def resize_nearest(
    op: Builder, x: Value, sizes: Shape, aligned: bool, centered: bool, axes: Shape = (1, 2)
) -> Value:
    """A nearest-neighbor resize that finds positions in float32, as TFLite and Arm NN do.

    That can put a pixel on the other side of an exact boundary.
    """
    coordinates = coordinates_of(aligned, centered)
    layer = Resize(sizes, "nearest", coordinates, "round_up" if aligned or centered else "floor", axes)
    layer.infer(x.info)
    pairs = [(x.shape[axis], new) for axis, new in zip(axes, sizes, strict=True)]
    if not aligned and all(new in [old << bits for bits in range(8)] for old, new in pairs):
        return op.add(layer, x)  # Float32 holds such scales exactly.
    sources = {axis: _sources(op, *pair, aligned, centered) for axis, pair in zip(axes, pairs, strict=True)}
    if not is_open(*x.shape, *sizes) and all(
        np.array_equal(own.sources[0], np.asarray(sources[axis].constant))
        for axis, own in layer.taps(x.shape).items()
    ):
        return op.add(layer, x)
    for axis in axes:
        x = op.add(Gather(axis), x, sources[axis])
    return x


def _sources(op: Builder, old: int, new: int, aligned: bool, centered: bool) -> Value:
    """The input that each output along an axis reads."""
    # With one output there are no corners to align, and the whole axis is one step.
    margin = minimum(maximum(new - 1, 0), 1) * aligned
    scale = op.binary("divide", op.numbers(old - margin, np.float32), maximum(new - margin, 1))
    positions = op.binary("multiply", op.binary("add", op.arange(new, np.float32), 0.5 * centered), scale)
    below = op.add(Unary("floor"), positions)
    sources = op.cast(below, np.int32)
    if aligned:
        rounds_up = op.binary("greater_equal", op.binary("subtract", positions, below), 0.5)
        sources = op.binary("add", sources, op.cast(rounds_up, np.int32))
    return op.binary("minimum", sources, old - 1)
