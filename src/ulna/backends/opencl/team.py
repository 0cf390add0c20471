"""Work-items that share a piece of work, and combine what each has found."""

from functools import reduce

from ulna.backends.opencl.frame import Bands, OpenclFrame, barrier
from ulna.backends.opencl.target import Target
from ulna.core import ceil_divide
from ulna.kernels.evaluator import COMBINE
from ulna.loops import U32, Register, join

# How many members' values one meeting in local memory combines, and how many words of each.
_RADIX, _WORDS = 8, 8


def sizes(target: Target, work_group: int) -> list[int]:
    """The numbers of members that a team can have."""
    fits = work_group * _WORDS * U32.bytes <= target.limits.local_bytes
    return [1 << bit for bit in range(work_group.bit_length() if fits else 1)]


class Team:
    """Work-items that share a task and reduce across it. It is used in place of `Frame.tasks`.

    Neighboring work-items have `side` different tasks, and then come their next members.

    A work-item that is left over repeats the last task, since all must reach each barrier, and it must store nothing.
    """

    def __init__(self, frame: OpenclFrame, tasks: int, work_group: int, members: int, side: int) -> None:
        self._k, self._isa, self._members, self._side = frame.k, frame.target.isa, members, side
        each = work_group // members
        group, self._item = frame.groups(ceil_divide(tasks, each), work_group, Bands(tasks, each))
        self.member = self._item // side % members
        task = group * each + self._item // (members * side) * side + self._item % side
        self.task, self.has_task = task.minimum(task.like(tasks) - 1), task < tasks
        self._warp = self._isa.warp if work_group >= self._isa.warp else 1
        if members > 1 and members * side > self._warp:
            self._memory = frame.local(U32, work_group * _WORDS)

    def total(self, function: str, x: Register) -> Register:
        """The members' values combined, lane by lane. Each member gets the same bits."""
        combine, stride, end = COMBINE[function], self._side, self._side * self._members
        while stride < min(end, self._warp):
            x = combine(x, self._isa.exchange(x.reinterpret(U32), stride).reinterpret(x.type))
            stride *= 2
        while stride < end:
            count = min(end // stride, _RADIX)
            lanes = _WORDS * U32.bits // x.type.bits
            parts = (x.part(first, min(lanes, x.lanes - first)) for first in range(0, x.lanes, lanes))
            x = join([reduce(combine, self._gathered(part, stride, count)) for part in parts])
            stride *= count
        return x

    def _gathered(self, x: Register, stride: int, count: int) -> list[Register]:
        item, words = self._item, x.reinterpret(U32)
        barrier(self._k)
        self._memory.store(item * words.lanes, words)
        barrier(self._k)
        first = self._memory + (item - item // stride % count * stride) * words.lanes
        return [
            first.load(other * stride * words.lanes, words.lanes).reinterpret(x.type)
            for other in range(count)
        ]
