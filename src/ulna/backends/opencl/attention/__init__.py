"""Attention in one kernel, with an online softmax: it goes through the keys once, and stores no scores.

For each row it keeps the largest score so far, the sum of the weights and the weighted sum of the values, all in
float32, and scales the sums down when a larger score comes. `portable` runs on any device, `warps` on
tensor cores, and `groups` on Hopper's.
"""

from ulna.backends.opencl.attention import choices, portable
from ulna.backends.opencl.attention.groups import GroupBlock
from ulna.backends.opencl.attention.warps import Blocks, QueryBlock
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Workload


def attention(frame: OpenclFrame) -> None:
    if isinstance(frame.schedule, Blocks):
        (GroupBlock if frame.schedule.wide else QueryBlock)(frame).attend_to_all()
    else:
        portable.attention(frame)


def schedules(workload: Workload, target: Target) -> list[Blocks] | list[portable.Share]:
    return choices.blocks(workload, target) or portable.schedules(workload, target)
