"""The kernel of `Compute`. A chain runs few work-items at once, so there each has several loads on their way."""

from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import OpenclFrame
from ulna.core import ceil_divide
from ulna.kernels import SHARED
from ulna.kernels.formula import Formula
from ulna.primitives import Compute

_MOST_VECTORS, _MOST_PARTS = 8, 400
"""For a work-item, and of all their expressions together."""


def compute(frame: OpenclFrame) -> None:
    lanes = frame.lanes(frame.output().element)
    vectors = frame.node.output.info.size // lanes
    count = _vectors_for_each(frame, vectors, lanes) if frame.target.chained else 1
    if count == 1:
        SHARED[Compute](frame)
        return
    formula, size = Formula(frame), frame.schedule.work_group
    *outer, last = formula.axes
    groups, in_row = ceil_divide(vectors, count * size), last.extent // lanes
    (group, item), finished = frame.groups(groups, size), []
    for own in range(count):
        covered = ((groups - 1) * count + own + 1) * size
        task, exists = within((group * count + own) * size + item, vectors, covered)
        at = formula.at(task // in_row, outer).bind(last, task % in_row * lanes, lanes)
        finished.append((at(formula.value).splat(lanes), *at.strided(formula.address), exists))
    for value, offset, stride, exists in finished:
        with frame.k.when(exists):
            frame.output().store(offset, value, stride)


def _vectors_for_each(frame: OpenclFrame, vectors: int, lanes: int) -> int:
    """So that a compute unit takes as few work-groups as it can, all of them equally full."""
    formula, share = Formula(frame), ceil_divide(vectors, frame.target.units * frame.schedule.work_group)
    if share < 2 or formula.axes[-1].extent % lanes or formula.value.find("reduce"):
        return 1
    most = min(_MOST_VECTORS, ceil_divide(_MOST_PARTS, sum(1 for _ in formula.value.walk())))
    return ceil_divide(share, ceil_divide(share, most))
