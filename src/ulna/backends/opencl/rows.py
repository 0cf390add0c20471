"""The kernel of `Rows`. A team of work-items holds a row in its registers, or reads it again if it is too long."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import NamedTuple

from ulna.backends.opencl import team
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import OpenclFrame, Spread
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, common_divisor, round_up
from ulna.core.sizes import hint, hints, is_open
from ulna.graph import Node
from ulna.kernels.evaluator import COMBINE, Evaluator, fold
from ulna.kernels.formula import Formula, uses
from ulna.kernels.frame import unravel
from ulna.kernels.passes import passes
from ulna.loops import Register
from ulna.primitives import Axis, Rows, axes_of
from ulna.primitives.expression import identity

_LEAST_LONE_LENGTH = 32
"""A shorter reduction, with nothing to join, is as well done by one work-item."""
_VECTORS_A_TRIP = 4
"""Of a long row, so that several loads are on their way at once."""
_WAIT = 200


class Hold(NamedTuple):
    """The schedule. `side` is as in `Team`."""

    work_group: int
    lanes: int
    members: int
    side: int


def suits(node: Node) -> bool:
    assert isinstance(node.layer, Rows)
    along = node.layer.along
    length = hint(math.prod(own.extent for own in along))
    return along[0] in axes_of(node.output.shape) or length >= _LEAST_LONE_LENGTH


def _vector_axis(formula: Formula) -> Axis:
    """The row's own last axis, unless its elements lie apart and those of neighboring rows together."""
    offsets, last = uses(formula.value)[0], formula.along[-1]
    if formula.axes and not any(offset.get(last) == 1 for offset in offsets):
        return formula.axes[-1]
    return last


def _extents(axes: list[Axis], vector: Axis, lanes: int) -> list[int]:
    return [own.extent // (lanes if own is vector else 1) for own in axes]


def _most_held(target: Target, lanes: int) -> int:
    """Vectors for each work-item."""
    return max(1, min(8, target.registers // (4 * lanes))) if target.is_gpu else 1


def _is_held(length: int, members: int, most: int) -> bool:
    """Whether a row of that many vectors fits the team's registers."""
    return not is_open(length) and length <= most * members


def rows(frame: OpenclFrame) -> None:
    k, hold, formula = frame.k, frame.schedule, Formula(frame)
    vector, lanes, members = _vector_axis(formula), hold.lanes, hold.members
    totals, formula.value = passes(formula.value)
    extents, length = _extents(formula.axes, vector, lanes), math.prod(_extents(formula.along, vector, lanes))
    own = team.Team(frame, math.prod(extents), hold.work_group, members, hold.side)

    def bound(evaluator: Evaluator, axes: list[Axis], flat: Register) -> Evaluator:
        for each, index in zip(axes, unravel(flat, _extents(axes, vector, lanes)), strict=True):
            count = lanes if each is vector else 1
            evaluator = evaluator.bind(each, index * count, count)
        return evaluator

    def places(start: Register, count: int) -> list[tuple[Evaluator, Register]]:
        """A member's next vectors of the row, and whether each is there."""
        covered = round_up(length, count * members)
        ends = [covered - (count - 1 - at) * members for at in range(count)]
        found = (within(start + at * members + own.member, length, end) for at, end in enumerate(ends))
        return [(bound(row, formula.along, index), exists) for index, exists in found]

    def trips() -> Iterator[list[tuple[Evaluator, Register]]]:
        if held:
            yield held
            return
        count = min(_VECTORS_A_TRIP, most)
        with k.loop(length, step=count * members) as start:
            yield places(start, count)

    row, most = bound(Evaluator(frame), formula.axes, own.task), _most_held(frame.target, lanes)
    held = places(k.index(0), ceil_divide(length, members)) if _is_held(length, members, most) else []
    for name, function, term in totals:
        start = k.literal(identity(function, term.type), term.type, lanes)
        running = None if held else k.variable(start)
        for trip in trips():
            found = reduce(
                COMBINE[function], [exists.select(at(term).splat(lanes), start) for at, exists in trip]
            )
            if running:
                running.value = COMBINE[function](running.value, found)
        found = running.value if running else found
        result = own.total(function, fold(function, found) if vector in formula.along else found)
        for evaluator in row, *(at for at, _ in held):
            evaluator.provide(name, result)
    is_reduced = formula.address.axes.isdisjoint(formula.along) and formula.value.axes.isdisjoint(
        formula.along
    )
    for trip in [[(row, own.member.equal(0))]] if is_reduced else trips():
        finished = [
            (at(formula.value).splat(at.lanes), *at.strided(formula.address), exists) for at, exists in trip
        ]
        for value, offset, stride, exists in finished:
            with k.when(own.has_task & exists):
                frame.output().store(offset, value, stride)


def holds(workload: Workload, target: Target) -> list[Hold]:
    """The likely best first: wide loads, work for every compute unit, and a row that fits the registers."""
    formula = Formula(OpenclFrame(workload, target, Spread(1, 1)))
    vector = _vector_axis(formula)
    widest = common_divisor(vector.extent, 8)

    def cost(hold: Hold) -> float:
        extents = [math.prod(_extents(axes, vector, hold.lanes)) for axes in (formula.axes, formula.along)]
        tasks, length = hints(extents)
        each, groups = ceil_divide(length, hold.members), ceil_divide(tasks * hold.members, hold.work_group)
        if not target.is_gpu:
            return hold.members * (each * (4 + hold.lanes) * tasks + 1000 * length)
        together = hold.side * (hold.members if vector in formula.along else 1) * hold.lanes
        scattering = max(1, 32 / together) ** 0.75
        again = 1 if _is_held(extents[1], hold.members, _most_held(target, hold.lanes)) else 1.5
        lanes = 1 if vector in formula.along else hold.lanes
        meeting = lanes * 4 * math.log2(hold.members) + 40 * (
            hold.members * hold.side > max(target.isa.warp, hold.side)
        )
        work = each * (8 + 6 * hold.lanes) * scattering * again + meeting + 40
        if target.chained:  # A compute unit takes its work-groups in turn, and each waits for its loads.
            return (work + _WAIT) * ceil_divide(groups, target.units)
        return work * max(ceil_divide(groups, target.units) * hold.work_group, 1024) + groups

    sides = (1,) if vector in formula.along else (8, 4, 2, 16, 32)
    every = (
        Hold(size, lanes, members, min(side, size // members))
        for size, lanes, side in product(target.work_groups, sorted({widest, ceil_divide(widest, 2)}), sides)
        for members in team.sizes(target, size)
    )
    return sorted(dict.fromkeys(every), key=cost)
