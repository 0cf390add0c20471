"""Resizing as LiteRT and Arm NN do it."""

import numpy as np

from ulna.core import Shape, reserve_table
from ulna.graph import Graph, Value
from ulna.layers import Gather, Resize


def coordinates_of(aligned: bool, centered: bool) -> str:
    """`Resize`'s name for their two flags: aligned corners, and half-pixel centers."""
    return "align_corners" if aligned else "half_pixel" if centered else "asymmetric"


def resize_nearest(
    graph: Graph, x: Value, sizes: Shape, aligned: bool, centered: bool, axes: Shape = (1, 2)
) -> Value:
    """A nearest-neighbor resize that finds positions in float32, as TFLite and Arm NN do.

    That can put a pixel on the other side of an exact boundary.
    """
    coordinates = coordinates_of(aligned, centered)
    layer = Resize(sizes, "nearest", coordinates, "round_up" if aligned or centered else "floor", axes)
    layer.infer(x.info)
    sources = {}
    for axis, new in zip(axes, sizes, strict=True):
        old = x.shape[axis]
        scale = np.float32((old - 1) / (new - 1) if aligned and new > 1 else old / max(new, 1))
        reserve_table(new)
        positions = (np.arange(new, dtype=np.float32) + 0.5 * centered) * scale
        sources[axis] = np.minimum(positions.astype(np.float64) + 0.5 * aligned, old - 1).astype(np.int32)
    if all(np.array_equal(own.sources[0], sources[axis]) for axis, own in layer.taps(x.shape).items()):
        return graph.add(layer, x)
    for axis in axes:
        x = graph.add(Gather(axis), x, sources[axis])
    return x
