"""The primitive for work that has an order: recurrences, running sums, scatters and selections."""

import math

from ulna.core import Shape, frozen
from ulna.graph import Node
from ulna.loops import INDEX
from ulna.primitives.expression import Axis, Expression, axis
from ulna.primitives.operations import Primitive
from ulna.primitives.view import View


@frozen
class Sweep:
    """Assigns `values` to `targets` for each index of `axes_of(shape)`, in any order or all at once.

    So no index may read what another writes. An index computes all its values before it stores any.
    `when` must not vary along the last axis, and the targets must be linear in it.
    """

    shape: Shape
    targets: tuple[Expression, ...]
    values: tuple[Expression, ...]
    when: Expression

    @property
    def operations(self) -> int:
        parts = {part for value in self.values for part in value.walk() if part.args and part.type != INDEX}
        inner = (math.prod(own.extent for own in part.axes if _is_reduced(own)) for part in parts)
        return math.prod(self.shape) * (1 + sum(inner))


def _is_reduced(own: Axis) -> bool:
    return isinstance(own.data[0], str)


@frozen
class Scan(Primitive):
    """For each of `rows` by itself: runs the `start` sweeps, and then the `body` for each of `steps`.

    A row ends early once `until` holds before a step; only a sweep after the body's first may change that.
    Expressions name an element as `tensor`, with a position among the node's inputs and then its outputs.
    Sweeps read back what earlier ones wrote, so some outputs are only working memory.
    """

    rows: int
    steps: int
    start: tuple[Sweep, ...] = ()
    body: tuple[Sweep, ...] = ()
    until: Expression | None = None

    @property
    def row(self) -> Axis:
        return axis(("scan", "row"), self.rows)

    @property
    def step(self) -> Axis:
        return axis(("scan", "step"), self.steps)

    def accepts(self, position: int, view: View) -> bool:
        return True

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows

    def operations(self, node: Node) -> int:
        start, body = (sum(sweep.operations for sweep in sweeps) for sweeps in (self.start, self.body))
        return self.rows * (start + self.steps * body)
