"""For tiles that may hang over the edge of a tensor: what they read, and which of their sums are stored."""

from collections.abc import Iterable
from typing import NamedTuple

from ulna.core.sizes import known
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import Frame
from ulna.loops import BOOL, Register


class Run(NamedTuple):
    """Sums for neighboring columns. The place must exist, even if the sums are not `wanted`."""

    row: Register
    column: Register
    total: Register
    wanted: Register


def within(index: Register, extent: int, covered: int, lanes: int = 1) -> tuple[Register, Register]:
    """Clamps an index below `covered` to the extent, and gives also whether it was in bounds."""
    if known(covered, extent):
        return index, index.kernel.literal(True, BOOL)
    return index.minimum(index.like(extent) - lanes), index < extent


def store_runs(frame: Frame, runs: Iterable[Run]) -> None:
    """All are finished before any is stored, so that the loads of a residual overlap."""
    epilogue = Epilogue(frame)
    finished = [(epilogue.finish(run.row, run.column, run.total), run.wanted) for run in runs]
    for pieces, wanted in finished:
        with frame.k.when(wanted):
            for value, offset in pieces:
                frame.output().store(offset, value)
