"""The kernel of `Scan`: a team takes each row, and shares out each sweep in vectors."""

import math

from ulna.core import ceil_divide
from ulna.core.sizes import hint, is_open
from ulna.kernels.evaluator import Evaluator, is_contiguous, lanes_within
from ulna.kernels.formula import flat_index
from ulna.kernels.frame import Frame, unravel
from ulna.loops import BOOL, INDEX, Register
from ulna.primitives import Expression, Scan, Sweep, axes_of
from ulna.primitives.expression import axis


def scan(frame: Frame) -> None:
    primitive, k = frame.node.layer, frame.k
    assert isinstance(primitive, Scan)
    start, body = (
        [_SweepWriter(frame, sweep) for sweep in sweeps] for sweeps in (primitive.start, primitive.body)
    )
    with frame.teams(primitive.rows, max(hint(writer.vectors) for writer in start + body)) as row:
        evaluator = Evaluator(frame).bind(primitive.row, row)
        for writer in start:
            writer.write(evaluator)
        with k.loop(primitive.steps) as step:
            if primitive.until is not None:
                k.leave_if(evaluator.bind(primitive.step, step)(_with_reads(frame, primitive.until)))
            for writer in body:
                writer.write(evaluator.bind(primitive.step, step))


def _with_reads(frame: Frame, expression: Expression) -> Expression:
    def read(part: Expression) -> Expression | None:
        if part.op != "tensor":
            return None
        view = (frame.inputs + frame.outputs)[part.data]
        return part.emit("read", (flat_index(view, part.args),), part.type, part.data)

    return expression.rewrite(read)


class _SweepWriter:
    """A sweep, tied to the strides of its tensors."""

    def __init__(self, frame: Frame, sweep: Sweep) -> None:
        self.frame = frame
        *self.outer, self.last = axes_of(sweep.shape) or [axis(0, 1)]
        self.targets, self.values, (self.when,) = (
            [_with_reads(frame, x) for x in expressions]
            for expressions in (sweep.targets, sweep.values, [sweep.when])
        )
        self.lanes = self._lanes()
        self.runs = ceil_divide(self.last.extent, self.lanes)
        self.vectors = math.prod(own.extent for own in self.outer) * self.runs

    def _lanes(self) -> int:
        varying = list(
            {part: None for value in self.values for part in value.walk() if self.last in part.axes}
        )
        terms = [part.args[1] for part in varying if part.op == "reduce"]
        if not all(is_contiguous(term, self.last) for term in terms):
            return 1
        types = [part.type for part in varying + self.targets if part.type not in (BOOL, INDEX)]
        lanes = self.frame.lanes(max(types, key=lambda type: type.bits, default=BOOL))
        if terms and self.frame.whole_rows:
            # Each step of a sum waits for the one before, so a core needs many sums in flight.
            lanes *= max(1, 4 >> (len(terms) - 1).bit_length())
        return lanes_within(self.last.extent, lanes)

    def write(self, evaluator: Evaluator) -> None:
        k, extent = self.frame.k, self.last.extent
        evaluator = evaluator.bind(axis(0, 1), k.index(0))  # Nothing read here outlives the sweep.
        for value in self.values if self.vectors != 1 else ():
            evaluator.hoist(value)
        with self.frame.together(self.vectors) as number:
            *indices, run = unravel(number, [*(own.extent for own in self.outer), self.runs])
            for own, index in zip(self.outer, indices, strict=True):
                evaluator = evaluator.bind(own, index)
            wanted, start, rest = evaluator(self.when), run * self.lanes, extent % self.lanes
            is_whole = start + self.lanes <= extent
            with k.when(wanted if rest == 0 else wanted & is_whole):
                self._assign(evaluator.bind(self.last, start, self.lanes))
            if is_open(rest):
                with k.when(wanted & ~is_whole):
                    self._assign(evaluator.bind(self.last, start, self.lanes, extent - start))
            elif rest:
                with k.when(wanted & ~is_whole):
                    self._assign(evaluator.bind(self.last, k.index(extent - rest), rest))

    def _products(self, evaluator: Evaluator) -> list[Register] | None:
        """If all the values are sums of products along one axis, one loop makes them and shares their loads."""
        own, k = self.values[0].args[:1], self.frame.k
        if not all(
            (x.op, x.data, x.args[:1]) == ("reduce", "sum", own)
            and x.args[1].op in ("multiply", "dot")
            and self.last in x.axes
            for x in self.values
        ):
            return None
        totals = [k.variable(k.literal(0, x.type, evaluator.lanes)) for x in self.values]
        for x in self.values:
            evaluator.hoist(x.args[1])
        with k.loop(own[0].extent) as index:
            inner = evaluator.bind(own[0], index)
            for total, x in zip(totals, self.values, strict=True):
                left, right = map(inner, x.args[1].args)
                add = self.frame.add_dots if x.args[1].op == "dot" else Register.multiply_add
                total.value = add(left, right, total.value)
        return [total.value for total in totals]

    def _assign(self, evaluator: Evaluator) -> None:
        values = self._products(evaluator) or [
            evaluator(value).splat(evaluator.lanes) for value in self.values
        ]
        places = [evaluator.strided(target.args[0]) for target in self.targets]
        for target, (start, stride), value in zip(self.targets, places, values, strict=True):
            self.frame.tensor(target.data).store(start, value, stride, evaluator.count)
