"""Gives tensors their places in an arena, by lifetime."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate

from ulna.backends.parts import Workload
from ulna.core import limits, round_up
from ulna.core.sizes import hint, hints, is_open, known, maximum
from ulna.primitives import Buffer


def plan_arena(workloads: Sequence[Workload], alignment: int, repeated: Iterable[range]) -> int:
    """Sets each arena buffer's place, and gives the arena's size. A workload's buffers never overlap.

    A buffer that is used both within a `repeated` stretch and outside it lives throughout the stretch.
    """
    uses = [[view.buffer for view in x.inputs + x.outputs] for x in workloads]
    for stretch in repeated:
        outside = {buffer for at, own in enumerate(uses) if at not in stretch for buffer in own}
        lasting = [buffer for at in stretch for buffer in uses[at] if buffer in outside]
        uses[stretch[0]] += lasting
        uses[stretch[-1]] += lasting
    return place_buffers(uses, alignment)


def place_buffers(uses: Iterable[Iterable[Buffer]], alignment: int) -> int:
    """Likewise, given the buffers of each step in turn. A buffer lives from its first step to its last."""
    touched = [dict.fromkeys(buffer for buffer in step if buffer.kind == "arena") for step in uses]
    last_use = {buffer: step for step, buffers in enumerate(touched) for buffer in buffers}
    fixed, slots, placed = _Gaps(alignment), _Slots(alignment), set()
    for step, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in placed:
                placed.add(buffer)
                (slots if is_open(buffer.nbytes) else fixed).take(buffer)
        for buffer in buffers:
            if last_use[buffer] == step:
                (slots if is_open(buffer.nbytes) else fixed).give_back(buffer)
    size = slots.place_from(fixed.size)
    limits.check("arena_bytes", size, "the model's working memory in bytes")
    return size


class _Slots:
    """For buffers of open sizes. A slot holds one at a time, and in each run is as large as the largest of them."""

    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._sizes: list[list[int]] = []
        """For each slot, the sizes that may be its largest."""
        self._free: list[int] = []
        self._homes: dict[Buffer, int] = {}

    def take(self, buffer: Buffer) -> None:
        """Best is a slot that is sure to be large enough, and else the one that typically comes nearest."""

        def misfit(slot: int) -> tuple[bool, int]:
            sizes = self._sizes[slot]
            return not any(known(buffer.nbytes, x) for x in sizes), abs(
                max(hints(sizes)) - hint(buffer.nbytes)
            )

        if not self._free:
            self._free.append(len(self._sizes))
            self._sizes.append([buffer.nbytes])
        self._homes[buffer] = slot = min(self._free, key=misfit)
        self._free.remove(slot)
        if misfit(slot)[0]:
            self._sizes[slot] = [
                *(x for x in self._sizes[slot] if not known(x, buffer.nbytes)),
                buffer.nbytes,
            ]

    def give_back(self, buffer: Buffer) -> None:
        self._free.append(self._homes[buffer])

    def place_from(self, start: int) -> int:
        """Sets the buffers' places, and gives the end of the last slot."""
        sizes = (round_up(reduce(maximum, own), self._alignment) for own in self._sizes)
        edges = list(accumulate(sizes, initial=start))
        for buffer, slot in self._homes.items():
            buffer.place = edges[slot]
        return edges[-1]


class _Gaps:
    """For buffers of fixed sizes."""

    def __init__(self, alignment: int) -> None:
        self.size, self._alignment = 0, alignment
        self._gaps: list[tuple[int, int]] = []

    def _size_of(self, buffer: Buffer) -> int:
        return round_up(max(buffer.nbytes, 1), self._alignment)

    def take(self, buffer: Buffer) -> None:
        buffer.place = self._find(self._size_of(buffer))

    def _find(self, size: int) -> int:
        """From the smallest gap that fits, or else by growing."""
        fitting = [(end - start, at) for at, (start, end) in enumerate(self._gaps) if end - start >= size]
        if not fitting:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
            self.size = start + size
            return start
        at = min(fitting)[1]
        start, end = self._gaps[at]
        self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give_back(self, buffer: Buffer) -> None:
        start, end = buffer.place, buffer.place + self._size_of(buffer)
        at = bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, end))
