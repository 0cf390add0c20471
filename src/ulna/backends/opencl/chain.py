"""Many small kernels in one launch, where launching each would take longer than running it.

The kernels become functions of one kernel, which is launched with all their work-groups. Each work-group takes
the next ticket, which says what it is to do, and waits until all the tickets of earlier functions are done.
Those were taken by work-groups that are already running, so it cannot wait for ever, however few fit the device.
OpenCL does not promise that work-groups see each other's memory, so the instruction set has to.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ulna.backends.base import Workload
from ulna.backends.opencl.frame import barrier, work_item
from ulna.backends.opencl.target import Target
from ulna.core import ceil_divide, round_up
from ulna.loops import I32, U8, U32, U64, Kernel, Type, Value
from ulna.primitives import Attention, Convolve, Multiply, Primitive

COUNTER_BYTES = 512
"""The tickets that are taken and those that are done, far enough apart not to contend. A launch leaves zeros."""
_DONE = COUNTER_BYTES // 8
_LINE_BYTES = 128
_RESIDENT = 2
"""How many of a chain's work-groups a compute unit runs at once."""
# What a launch costs the host, and what a compute unit loads, in its cycles.
_LAUNCH_CYCLES, _BYTES_A_CYCLE = 14_000, 12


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
    return ceil_divide(groups, max(1, ceil_divide(groups, _RESIDENT * target.units)))


def targets(workloads: Sequence[Workload], target: Target) -> list[Target]:
    """For each workload: that of a chain if it is short, in a part that would otherwise wait for the host."""
    cycles = [_cycles(workload, target) for workload in workloads] if target.isa.chains else []
    if len(cycles) < 2 or sum(cycles) > len(cycles) * _LAUNCH_CYCLES / 2:
        return [target] * len(workloads)
    return [target.in_chain() if 0 < own < 2 * _LAUNCH_CYCLES else target for own in cycles]


def _cycles(workload: Workload, target: Target) -> float:
    node, rate = workload.node, 64
    assert isinstance(node.layer, Primitive)
    if isinstance(node.layer, Convolve | Multiply | Attention):
        rate = target.multiplier(Type.of(node.inputs[1].dtype)).rate
    if not any(x.info.size for x in node.outputs):
        return 0
    moved = sum(x.info.nbytes for x in node.inputs + node.outputs)
    return max(node.layer.operations(node) / rate, moved / _BYTES_A_CYCLE) / target.units


def chain(members: Sequence[Member], buffers: int, size: int, local_words: int) -> Kernel:
    """It takes the buffers, and then the counters."""
    k = Kernel()
    pointers, counters = [k.buffer(U8) for _ in range(buffers)], k.buffer(I32)
    local = k.array(U32, max(local_words, 1), "local")
    shared = k.array(I32, 1, "local")
    item = work_item(k, "local")
    *firsts, total = accumulate((member.tickets for member in members), initial=0)
    with k.when(item.equal(0)):
        shared.store(0, k.intrinsic("atomic_inc", [counters.address], I32))
    barrier(k)
    ticket = shared.load().cast(item.type)

    def own(numbers: Sequence[int]) -> Value:
        """The one for this ticket's member."""
        found = k.index(numbers[0])
        for first, number in zip(firsts[1:], numbers[1:], strict=True):
            found = (ticket >= first).select(number, found)
        return found

    first = own(firsts)
    # The wait is spent bringing in a share of the weights.
    share = own(
        [round_up(ceil_divide(len(member.weights), member.tickets), _LINE_BYTES) for member in members]
    )
    start = own([member.weights.start for member in members]) + (ticket - first) * share
    stop = (start + share).minimum(own([member.weights.stop for member in members]))
    with k.loop(stop, start + item * _LINE_BYTES, size * _LINE_BYTES) as offset:
        k.intrinsic("warm", [(pointers[0] + offset).address], I32)
    with k.when(item.equal(0)):
        k.intrinsic("await_count", [(counters + _DONE).address, first], I32)
    barrier(k, "global")

    def dispatch(low: int, high: int) -> None:
        if high - low > 1:
            with k.when(ticket < firsts[(middle := (low + high) // 2)]):
                dispatch(low, middle)
            with k.otherwise():
                dispatch(middle, high)
            return
        member = members[low]
        places = [
            x for at, offset in member.arguments for x in (pointers[at].address, k.literal(offset, U64))
        ]
        if member.tickets == member.groups:
            k.effect("invoke", (ticket - firsts[low], local.address, *places), data=member.function)
            return
        with k.loop(member.groups, ticket - firsts[low], member.tickets) as group:
            k.effect("invoke", (group, local.address, *places), data=member.function)
            barrier(k)

    dispatch(0, len(members))
    barrier(k, "global")
    with (
        k.when(item.equal(0)),
        k.when(k.intrinsic("publish", [(counters + _DONE).address], I32).equal(total - 1)),
    ):
        counters.store(0, 0)
        counters.store(_DONE, 0)
    return k
