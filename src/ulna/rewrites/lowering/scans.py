"""Builds a `Scan`, sweep by sweep."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from numpy.typing import DTypeLike

from ulna.core import Shape, TensorInfo
from ulna.graph import Value
from ulna.loops import BOOL
from ulna.primitives import Expression, Scan, Sweep, axes_of, literal
from ulna.rewrites.rewriter import Rewriter

_ALWAYS = literal(True, BOOL)


class ScanBuilder:
    """Sweeps run once for each `row` until `repeat` is called, and from then on at each `step`."""

    def __init__(self, r: Rewriter, rows: int, steps: int) -> None:
        self._r, self._scan = r, Scan(rows, steps)
        self.rows, self.row, self.step = rows, self._scan.row, self._scan.step
        self._own: list[Value] = []
        self._start: list[Sweep] = []
        self._body: list[Sweep] = []
        self._sweeps = self._start
        self._until: Expression | None = None

    def tensor(self, shape: Shape, dtype: DTypeLike) -> Value:
        """Memory that the sweeps write and read. It starts as garbage."""
        self._own.append(Value(TensorInfo(shape, dtype)))
        return self._own[-1]

    def varies(self, x: Expression) -> bool:
        """Whether `x` has a meaning only within the scan."""
        return bool(x.axes & {self.row, self.step}) or any(part.data in self._own for part in x.find("load"))

    def assign(
        self,
        shape: Shape,
        assignments: Callable[..., Mapping[Expression, Expression | float]],
        when: Callable[..., Expression] = lambda *at: _ALWAYS,
    ) -> None:
        """Adds a `Sweep`. At each index, `assignments(*indices)` maps loads of the scan's tensors to values."""
        if 0 not in shape:
            pairs = assignments(*axes_of(shape))
            values = tuple(target.like(value) for target, value in pairs.items())
            self._sweeps.append(Sweep(shape, tuple(pairs), values, when(*axes_of(shape))))

    def repeat(self, until: Expression | None = None) -> None:
        self._sweeps, self._until = self._body, until

    def finish(self, *wanted: Value) -> list[Value]:
        """Adds the scan to the graph, and gives what these of its tensors hold at the end."""
        until = [] if self._until is None else [self._until]
        expressions = [
            x for sweep in self._start + self._body for x in (*sweep.targets, *sweep.values, sweep.when)
        ]
        loaded = dict.fromkeys(part.data for x in expressions + until for part in x.find("load"))
        inputs = [x for x in loaded if x not in self._own]
        positions = {x: position for position, x in enumerate(inputs + self._own)}

        def by_position(*expressions: Expression) -> tuple[Expression, ...]:
            def rule(x: Expression) -> Expression | None:
                return x.emit("tensor", x.args, x.type, positions[x.data]) if x.op == "load" else None

            return tuple(x.rewrite(rule) for x in expressions)

        start, body = (
            tuple(
                Sweep(s.shape, by_position(*s.targets), by_position(*s.values), *by_position(s.when))
                for s in sweeps
            )
            for sweeps in (self._start, self._body)
        )
        scan = replace(self._scan, start=start, body=body, until=next(iter(by_position(*until)), None))
        outputs = self._r.primitive(scan, inputs, *(x.info for x in self._own))
        return [outputs[self._own.index(x)] for x in wanted]
