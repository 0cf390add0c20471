"""Many small kernels in one launch, where launching each would take longer than running it.

The kernels become functions of one kernel, whose work-groups stay until all are done. Again and again, each takes
the next ticket, which says what it is to do, and waits until all the tickets of earlier functions are done.
Those were taken by work-groups that are already running, so it cannot wait for ever, however few fit the device.
There is one work-group for each compute unit: two that shared one would hold up a whole step while another stood idle.
OpenCL does not promise that work-groups see each other's memory, so the instruction set has to.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ulna.backends.opencl.frame import barrier, work_item
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Part, Workload
from ulna.core import Array, ceil_divide
from ulna.graph.sizes import sizes_in
from ulna.kernels.weights import is_hybrid
from ulna.loops import I32, U8, U32, U64, Kernel, Pointer, Register, Type
from ulna.primitives import Attention, Convolve, Multiply, Primitive

COUNTER_BYTES = 512
"""The tickets that are taken and those that are done, far enough apart not to contend. A launch leaves zeros."""
_DONE, _STEPPING = 64, 32
_LINE_BYTES = 128
# What a launch costs the host, and what a compute unit loads, in its cycles.
LAUNCH_CYCLES, _BYTES_A_CYCLE = 14_000, 12


class Member(NamedTuple):
    function: str
    groups: int
    tickets: int
    """How many of the chain's work-groups share its own."""
    arguments: Sequence[tuple[int, int]]
    """For each, the number of the chain's buffer and an offset. The first buffer holds all the weights."""
    weights: range
    """The bytes of that buffer that it reads."""


def tickets(groups: int, target: Target) -> int:
    """A ticket costs more than a short work-group does, so a member has no more than can run at once."""
    return ceil_divide(groups, max(1, ceil_divide(groups, target.units)))


def targets(part: Part, target: Target) -> list[Target]:
    """For each workload: that of a chain if it is short, in a part that would otherwise wait for the host.

    With open sizes there is no knowing that it is short, and a long kernel is slower in a chain.
    """
    workloads, may_chain = part.workloads, target.isa.chains and not has_open_sizes(part)
    each = [cycles(workload, target) for workload in workloads] if may_chain else []
    if len(each) < 2 or sum(each) > len(each) * LAUNCH_CYCLES / 2:
        return [target] * len(workloads)
    return [target.in_chain() if 0 < own < 2 * LAUNCH_CYCLES else target for own in each]


def has_open_sizes(part: Part) -> bool:
    return any(
        sizes_in((node.layer, *(x.shape for x in node.inputs + node.outputs))) for node in part.graph.nodes
    )


def cycles(workload: Workload, target: Target) -> float:
    """Roughly the least time that it can take."""
    node, rate = workload.node, 64
    assert isinstance(node.layer, Primitive)
    if isinstance(node.layer, Convolve | Multiply | Attention):
        rate = target.multiplier(Type.of(node.inputs[0 if is_hybrid(node) else 1].dtype)).rate
    if not any(x.info.size for x in node.outputs):
        return 0
    moved = sum(x.info.nbytes for x in node.inputs + node.outputs)
    return max(node.layer.operations(node) / rate, moved / _BYTES_A_CYCLE) / target.units


def stepping() -> Array:
    """Counters with which each work-group takes just one ticket, so that members can be launched and timed in turn."""
    counters = np.zeros(COUNTER_BYTES // 4, np.int32)
    counters[_STEPPING] = 1
    return counters


def chain(members: Sequence[Member], buffers: int, groups: int, size: int, local_words: int) -> Kernel:
    """For a launch of so many work-groups of that size. It takes the buffers, and then the counters."""
    k = Kernel()
    pointers, counters = [k.buffer(U8) for _ in range(buffers)], k.buffer(I32)
    local, drawn = k.array(U32, max(local_words, 1), "local"), k.array(I32, 1, "local")
    item, is_stepping = work_item(k, "local"), counters.load(_STEPPING).not_equal(0)
    *firsts, total = accumulate((member.tickets for member in members), initial=0)

    def run(number: int, share: Register) -> None:
        member, following = members[number], members[(number + 1) % len(members)].weights
        # The wait is spent bringing in a share of the next member's weights.
        start = (share * size + item) * _LINE_BYTES + following.start
        if following:
            with k.loop(following.stop, start, member.tickets * size * _LINE_BYTES) as offset:
                k.intrinsic("warm", [(pointers[0] + offset).address], I32)
        with k.when(item.equal(0)):
            k.intrinsic("await_count", [(counters + _DONE).address, k.index(firsts[number])], I32)
        barrier(k, "global")
        places = [
            x for at, offset in member.arguments for x in (pointers[at].address, k.literal(offset, U64))
        ]
        if member.tickets == member.groups:
            k.effect("invoke", (share, local.address, *places), data=member.function)
            return
        with k.loop(member.groups, share, member.tickets) as group:
            k.effect("invoke", (group, local.address, *places), data=member.function)
            barrier(k)

    def dispatch(ticket: Register, low: int, high: int) -> None:
        if high - low == 1:
            run(low, ticket - firsts[low])
            return
        with k.when(ticket < firsts[(middle := (low + high) // 2)]):
            dispatch(ticket, low, middle)
        with k.otherwise():
            dispatch(ticket, middle, high)

    def count(function: str, counter: Pointer, last: Register | int) -> Register:
        before = k.intrinsic(function, [counter.address], I32)
        with k.when(before.equal(last)):
            counter.store(0, 0)
        return before

    def draw() -> None:
        """Unless it is stepping, each work-group draws one ticket too many."""
        with k.when(item.equal(size - 1)):
            drawn.store(
                0,
                count("atomic_inc", counters, is_stepping.select(k.literal(total, I32), total + groups) - 1),
            )

    draw()
    barrier(k)
    with k.loop(None):
        ticket = drawn.load().cast(item.type)
        k.leave_if(ticket >= total)
        dispatch(ticket, 0, len(members))
        barrier(k, "global")
        with k.when(item.equal(0)):
            count("publish", counters + _DONE, total - 1)
        k.leave_if(is_stepping)
        draw()
        barrier(k)
    return k
