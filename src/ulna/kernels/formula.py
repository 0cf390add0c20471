"""A fusing primitive's expression, tied to the strides of its tensors. Products use it as their epilogue."""

import math
from collections.abc import Sequence
from functools import cached_property

from ulna.core.sizes import hint
from ulna.kernels.evaluator import Evaluator
from ulna.kernels.frame import Frame, unravel
from ulna.loops import F32, I32, INDEX, Index, Register, zipped
from ulna.primitives import Axis, Expression, Fusing, Rows, View, axes_of, literal
from ulna.primitives.expression import axis, sums


class Formula:
    """`value` goes to `address` in the output, for each index of `axes`.

    Loads have become reads of one flat offset. Neighboring axes are merged wherever every offset allows,
    so most formulas need no division. With `keep_last`, the last axis stays by itself, even of extent 1.
    The axes of a row, in `Rows`, are not among `axes` but in `along`.
    """

    def __init__(self, frame: Frame, keep_last: bool = False) -> None:
        node, self.frame = frame.node, frame
        assert isinstance(node.layer, Fusing)
        axes, along = (
            list(axes_of(node.output.shape)),
            node.layer.along if isinstance(node.layer, Rows) else (),
        )
        self.value, self.address = with_reads(frame), flat_index(frame.outputs[0], axes)
        last = [axes.pop()] if keep_last else []
        self.axes = self._merged([own for own in axes if own.op == "axis" and own not in along]) + last
        self.along = self._merged(list(along))

    def _merged(self, axes: list[Axis]) -> list[Axis]:
        for position in reversed(range(len(axes) - 1)):
            self._merge(axes, position)
        return axes

    def _merge(self, axes: list[Axis], position: int) -> None:
        outer, inner = axes[position : position + 2]
        offsets, elsewhere = uses(self.value, self.address)
        if elsewhere & {outer, inner} or any(
            o.get(outer, 0) != o.get(inner, 0) * inner.extent for o in offsets
        ):
            return
        merged = axis(inner.data[0], outer.extent * inner.extent)
        replacements = {outer: literal(0, INDEX), inner: merged}
        self.value, self.address = (x.substitute(replacements) for x in (self.value, self.address))
        axes[position : position + 2] = [merged]

    def at(self, flat: Register, axes: Sequence[Axis]) -> Evaluator:
        """An evaluator that is `flat` places along those axes, taken together."""
        evaluator = Evaluator(self.frame)
        for own, index in zip(axes, unravel(flat, [own.extent for own in axes]), strict=True):
            evaluator = evaluator.bind(own, index)
        return evaluator

    def store(self, evaluator: Evaluator) -> None:
        evaluator.store(self.frame.output(), self.address, evaluator(self.value))


class Epilogue:
    """Finishes a product's sums and stores them. Rows are all the axes but the last, taken together."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._exact = frame.node.inputs[0].dtype.kind != "f"
        self.rows = math.prod(frame.node.output.shape[:-1])

    @cached_property
    def _formula(self) -> Formula:
        return Formula(self._frame, keep_last=True)

    @property
    def length(self) -> int:
        """How many operations an element takes, without those on indices."""
        layer = self._frame.node.layer
        assert isinstance(layer, Fusing)
        return sum(1 for part in layer.expression.walk() if part.args and part.type != INDEX)

    def store(self, row: Index, column: Index, total: Register, count: Register | None = None) -> None:
        """`total` holds neighboring columns, from `column` on. They must all exist, or else the first `count`.

        Integer sums may come as floats, if those hold them exactly.
        """
        self._formula.store(self._evaluator(row, column, total, count))

    def finish(self, row: Index, column: Register, total: Register) -> list[tuple[Register, Register]]:
        """What `store` would store: vectors, each with its offset in an output with dense rows."""
        formula, evaluator = self._formula, self._evaluator(row, column, total)
        value, last = formula.value, formula.axes[-1]
        parts = [
            evaluator(x).splat(total.lanes) for x in (value.args if value.op in ("zip", "deal") else [value])
        ]

        def offset(place: Register) -> Register:
            return evaluator.bind(last, place).strided(formula.address)[0]

        if value.op != "deal":
            return [(zipped(parts), offset(column * len(parts)))]
        width = self._frame.node.output.shape[-1] // value.data
        columns = (column + lane for lane in range(total.lanes))
        return [
            (parts[0].part(lane), offset(at % width * value.data + at // width))
            for lane, at in enumerate(columns)
        ]

    def _evaluator(
        self, row: Index, column: Index, total: Register, count: Register | None = None
    ) -> Evaluator:
        formula, k = self._formula, total.kernel
        *leading, last = formula.axes
        evaluator = formula.at(k.index(row), leading).bind(last, k.index(column), total.lanes, count)
        evaluator.provide(sums(total.type), total)
        if total.type == F32 and self._exact:
            evaluator.provide(sums(I32).cast(F32), total)
            evaluator.provide(sums(I32), total.cast(I32))
        return evaluator

    def prefetch(self, first_row: Index, rows: int, column: Index, columns: int, least_bytes: int) -> None:
        """Asks for the lines that `store` will touch in those rows, in tensors of at least that size."""
        formula, frame = self._formula, self._formula.frame
        *leading, last = formula.axes
        places = [(read.args[0], read.data) for read in formula.value.find("read")]
        wanted = [
            (offset, frame.tensor(position))
            for offset, position in [*places, (formula.address, len(frame.inputs))]
            if hint((frame.inputs + frame.outputs)[position].buffer.nbytes) >= least_bytes
            and (terms := offset.linear()[0]).get(last) == 1
            and all(term.op == "axis" for term in terms)
        ]
        for row in range(rows) if wanted else ():
            evaluator = formula.at(frame.k.index(first_row) + row, leading).bind(last, frame.k.index(column))
            for offset, pointer in wanted:
                for extra in range(0, columns, 64 // pointer.element.bytes):
                    pointer.prefetch(evaluator.strided(offset)[0] + extra)


def with_reads(frame: Frame) -> Expression:
    """The primitive's expression, with each load as a read of one flat offset."""
    node, primitive = frame.node, frame.node.layer
    assert isinstance(primitive, Fusing)

    def read(part: Expression) -> Expression | None:
        if part.op != "load":
            return None
        position = node.inputs.index(part.data, primitive.operands)
        return part.emit("read", (flat_index(frame.inputs[position], part.args),), part.type, position)

    return primitive.expression.rewrite(read)


def uses(value: Expression, *addresses: Expression) -> tuple[list[dict[Expression, int]], set[Axis]]:
    """The terms of every offset, and the axes that are also used in some other way."""
    offsets = [address.linear()[0] for address in addresses]
    elsewhere, seen, pending = set(), set(), [value]
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if part.op == "read":
            offsets.append(part.args[0].linear()[0])
            pending += (term for term in offsets[-1] if term.op != "axis")
        elif part.op == "axis":
            elsewhere.add(part)
        else:
            pending += part.args[part.op == "reduce" :]
    return offsets, elsewhere


def flat_index(view: View, indices: Sequence[Expression]) -> Expression:
    return sum(
        (index * stride for index, stride in zip(indices, view.strides, strict=True)), literal(0, INDEX)
    )
