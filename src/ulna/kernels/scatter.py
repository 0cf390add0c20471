"""The kernel of `ScatterRows`."""

import math

from ulna.core.types import JOURNAL_HEADER_WORDS
from ulna.kernels.frame import Frame, flat_offset
from ulna.loops import I64, INDEX, Register
from ulna.primitives import ScatterRows


def scatter_rows(frame: Frame) -> None:
    """A task has some columns of one matrix, and takes its rows in order, so the last of two for one place wins."""
    k, (places, rows), output = frame.k, frame.inputs[1:3], frame.outputs[0]
    *batch, count, width = rows.shape
    lanes = math.gcd(width, frame.lanes(frame.output().element))
    run, height = width if frame.whole_rows else lanes, output.shape[-2]
    with frame.tasks(math.prod(batch) * (width // run)) as task:
        number, first = task // (width // run), task % (width // run) * run
        own_places = frame.input(1) + flat_offset(places, number, slice(-1))
        source = frame.input(2) + (flat_offset(rows, number, slice(-2)) + first)
        matrix = flat_offset(output, number, slice(-2))
        with k.loop(count) as row:
            place, end = own_places.load(row * places.strides[-1]).cast(I64), k.index(height).cast(I64)
            with k.when((place < -end) | (place >= end)):
                frame.fault()
            with k.otherwise():
                line = matrix + (place < 0).select(place + end, place).cast(INDEX) * output.strides[-2]
                if len(frame.outputs) > 1:
                    _save(frame, number * count + row, line, first, run, lanes)
                with k.loop(run, step=lanes) as column:
                    new = source.load(row * rows.strides[-2] + column, lanes)
                    frame.output().store(line + first + column, new)


def _save(frame: Frame, entry: Register, line: Register, first: Register, run: int, lanes: int) -> None:
    """Copies `run` columns, of the output's row that starts at `line`, to that entry of the journal."""
    k, primitive, rows, element = frame.k, frame.node.layer, frame.node.inputs[2], frame.output().element
    assert isinstance(primitive, ScatterRows)
    with k.when(line + primitive.offset < primitive.old_size):
        offset = (line + primitive.offset).cast(I64) * element.bytes
        header = frame.output(1) + entry * primitive.entry_words(rows)
        with k.when(first.equal(0)):
            header.store(0, frame.input(3).load())
            header.store(1, offset)
            header.store(2, rows.shape[-1] * element.bytes)
        saved = (header + JOURNAL_HEADER_WORDS).reinterpret(element)
        with k.loop(run, step=lanes) as column:
            saved.store(first + column, frame.output().load(line + first + column, lanes))
