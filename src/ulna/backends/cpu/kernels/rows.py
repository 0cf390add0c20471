"""The kernel of `Rows`, for rows along the last axis. The lanes of a vector share a row, which stays in the cache."""

import math
from collections.abc import Iterator, Sequence

from ulna.backends.cpu.frame import CpuFrame
from ulna.core import round_up
from ulna.core.sizes import hint
from ulna.graph import Node
from ulna.kernels.evaluator import COMBINE, Evaluator, fold, lanes_within
from ulna.kernels.formula import Formula
from ulna.kernels.passes import Total, passes
from ulna.loops import F32, INDEX, Pointer
from ulna.primitives import Axis, Expression, Rows, axes_of
from ulna.primitives.expression import identity

# A shorter row fills no vector, and a longer one leaves the cache.
_LEAST_LENGTH, _MOST_LENGTH = 8, 1 << 16
_WORTH_KEEPING = 6
"""How many operations a value must take, for a later pass to load it rather than compute it again."""


def suits(node: Node) -> bool:
    """Other reductions are left to `Compute`, whose vectors run across the rows."""
    assert isinstance(node.layer, Rows)
    along = node.layer.along
    return along == axes_of(node.output.shape)[-1:] and _LEAST_LENGTH <= hint(along[0].extent) <= _MOST_LENGTH


def rows(frame: CpuFrame) -> None:
    formula = Formula(frame)
    totals, formula.value = passes(formula.value)
    with frame.tasks(math.prod(own.extent for own in formula.axes)) as task:
        row = _Row(frame, formula.at(task, formula.axes), *formula.along)
        for number, total in enumerate(totals):
            row.add_up(total, [*(own.term for own in totals[number + 1 :]), formula.value])
        for evaluator in row.vectors(formula.value):
            formula.store(evaluator)


class _Row:
    def __init__(self, frame: CpuFrame, evaluator: Evaluator, along: Axis) -> None:
        self.frame, self.k, self.evaluator, self.along = frame, frame.k, evaluator, along
        self.lanes = lanes_within(along.extent, frame.lanes(F32))
        self.kept: dict[Expression, Pointer] = {}

    def vectors(self, wanted: Expression) -> Iterator[Evaluator]:
        """For each vector of the row, with what earlier passes have kept."""
        self.evaluator.hoist(wanted)
        for evaluator in self.evaluator.vectors(self.along, self.lanes):
            for part, memory in self.kept.items():
                evaluator.provide(part, memory.load(evaluator.index(self.along), evaluator.lanes))
            yield evaluator

    def add_up(self, total: Total, later: Sequence[Expression]) -> None:
        k, start = self.k, identity(total.function, total.term.type)
        running = k.variable(k.literal(start, total.term.type, self.lanes))
        length = round_up(self.along.extent, self.lanes)
        shared = {part: self.frame.scratch(F32, length) for part in self._costly(total.term, later)}
        for evaluator in self.vectors(total.term):
            terms = evaluator.padded(evaluator(total.term).splat(evaluator.lanes), self.lanes, start)
            running.value = COMBINE[total.function](running.value, terms)
            for part, memory in shared.items():
                memory.store(evaluator.index(self.along), evaluator(part).splat(evaluator.lanes))
        self.kept |= shared
        self.evaluator.provide(total.name, fold(total.function, running.value))

    def _costly(self, term: Expression, later: Sequence[Expression]) -> list[Expression]:
        """The last value of this pass that a later one needs too, if it is worth keeping, as an exponential is."""
        needed = {part for own in later for part in own.walk()}
        known = {part for own in self.kept for part in own.walk()}
        varying = [
            own for own in term.walk() if self.along in own.axes and own.type != INDEX and own not in known
        ]
        shared = [part for part in varying if part in needed and part.type == F32 and part.axes <= term.axes]
        return [part for part in shared[-1:] if len({*part.walk()} & {*varying}) > _WORTH_KEEPING]
