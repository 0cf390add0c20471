"""Attention in one kernel, with an online softmax: it goes through the keys once, and stores no scores.

For each row it keeps the largest score so far, the sum of the weights and the weighted sum of the values, all in
float32, and scales the sums down when a larger score comes. `portable` runs on any device, and `warps` on tensor cores.
"""

from ulna.backends.base import Workload
from ulna.backends.opencl.attention import portable, warps
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.target import Target


def attention(frame: OpenclFrame) -> None:
    (warps if isinstance(frame.schedule, warps.Blocks) else portable).attention(frame)


def schedules(workload: Workload, target: Target) -> list[warps.Blocks] | list[portable.Share]:
    return warps.schedules(workload, target) or portable.schedules(workload, target)
