"""The kernel of `ScatterRows`."""

import math

from ulna.kernels.frame import Frame, flat_offset
from ulna.loops import I64, INDEX


def scatter_rows(frame: Frame) -> None:
    """A task has some columns of one matrix, and takes its rows in order, so the last of two for one place wins.

    The output may be a cache that outlasts the run, so nothing is written once the run has failed.
    """
    k, (_, places, rows), (output,) = frame.k, frame.inputs, frame.outputs
    *batch, count, width = rows.shape
    lanes = math.gcd(width, frame.lanes(frame.output().element))
    run, height = width if frame.whole_rows else lanes, output.shape[-2]
    with frame.tasks(math.prod(batch) * (width // run)) as task, k.when(~frame.has_faulted()):
        number, first = task // (width // run), task % (width // run) * run
        own_places = frame.input(1) + flat_offset(places, number, slice(-1))
        source = frame.input(2) + (flat_offset(rows, number, slice(-2)) + first)
        target = frame.output() + (flat_offset(output, number, slice(-2)) + first)
        with k.loop(count) as row:
            place, end = own_places.load(row * places.strides[-1]).cast(I64), k.index(height).cast(I64)
            with k.when((place < -end) | (place >= end)):
                frame.fault()
            with k.otherwise():
                line = target + (place < 0).select(place + end, place).cast(INDEX) * output.strides[-2]
                with k.loop(run, step=lanes) as column:
                    line.store(column, source.load(row * rows.strides[-2] + column, lanes))
