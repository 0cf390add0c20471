"""Cutting a signal into overlapping frames, as a spectrogram does."""

import numpy as np

from ulna.core import ceil_divide, reserve_table
from ulna.core.sizes import hint, known, maximum
from ulna.graph import Graph, Value
from ulna.layers import Binary, Concat, Gather, Pad, Reshape, Slice
from ulna.layers.inspection import Count

# A gather joins the kernel that reads it, but an hour of sound would need gigabytes for its table of positions.
_MOST_GATHERED, _MOST_SLICES = 1 << 22, 256


def frames(graph: Graph, x: Value, axis: int, size: int, step: int) -> Value:
    """The axis as two: the windows that fit along it, `step` apart, and the values in each."""
    count, hops = (x.shape[axis] - size) // step + 1, ceil_divide(size, step)
    if hops > _MOST_SLICES or known(count * size, _MOST_GATHERED) or x.info.is_empty:
        dtype = np.int32 if x.shape[axis] < 2**31 else np.int64
        reserve_table(hint(count), hint(size))
        starts = graph.add(Binary("multiply"), graph.add(Count(count, dtype)), dtype(step))
        positions = graph.add(
            Binary("add"), graph.add(Reshape((count, 1)), starts), graph.add(Count(size, dtype))
        )
        return graph.add(Gather(axis), x, positions)

    def part(x: Value, *ranges: slice) -> Value:
        return graph.add(Slice.of(x.shape, *[slice(None)] * axis, *ranges), x)

    # With a row for each hop, a frame is a few rows side by side.
    rows = count + hops - 1
    if (missing := maximum(rows * step - x.shape[axis], 0)) != 0:
        x = graph.add(Pad(tuple((0, missing * (each == axis)) for each in range(x.rank))), x)
    x = graph.add(Reshape((*x.shape[:axis], rows, step, *x.shape[axis + 1 :])), part(x, slice(rows * step)))
    parts = (part(x, slice(hop, hop + count), slice(size - hop * step)) for hop in range(hops))
    return graph.add(Concat(axis + 1), *parts)
