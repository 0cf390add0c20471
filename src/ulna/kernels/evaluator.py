"""Writes the instructions of an expression, with vectors along one axis."""

import operator
from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce

from ulna.core.sizes import is_open
from ulna.kernels.frame import Frame
from ulna.loops import BOOL, F32, I32, I64, INDEX, Number, Pointer, Register
from ulna.primitives import Axis, Expression
from ulna.primitives.expression import identity, saturate

COMBINE: dict[str, Callable[[Register, Register], Register]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": lambda x, y: x | y if x.type == BOOL else x.maximum(y),
    "min": lambda x, y: x & y if x.type == BOOL else x.minimum(y),
}
_MOST_UNROLLED = 9


def fold(function: str, x: Register) -> Register:
    """The sum, product, max or min of a vector's lanes."""
    combine, left_over = COMBINE[function], []
    while x.lanes > 1:
        half = x.lanes // 2
        left_over += [x.part(x.lanes - 1)] * (x.lanes % 2)
        x = combine(x.part(0, half), x.part(half, half))
    return reduce(combine, left_over, x)


def lanes_within(extent: int, most: int) -> int:
    """The widest vector that an axis fills. An open one takes the widest of all, and ends with a part of one."""
    return most if is_open(extent) else min(most, 1 << extent.bit_length() - 1)


def is_contiguous(expression: Expression, axis: Axis) -> bool:
    """Whether the reads that depend on the axis all take neighboring elements along it."""
    for read in expression.find("read"):
        terms, _ = read.args[0].linear()
        if any(axis in term.axes and (term, times) != (axis, 1) for term, times in terms.items()):
            return False
    return True


class Evaluator:
    """Knows where some axes stand, and what has been computed there. `bind` gives one that knows another."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.k = frame, frame.k
        self.lanes = 1
        self.count: Register | None = None
        """At the end of an open axis, how many of the lanes exist. The others repeat the first, so they read safely."""
        self._vector: Axis | None = None
        self._indices: dict[Axis, Register] = {}
        self._values: dict[Expression, Register] = {}
        self._unrolled = 1

    def bind(self, axis: Axis, index: Register, lanes: int = 1, count: Register | None = None) -> "Evaluator":
        """With more than one lane, what depends on this axis becomes a vector from `index` on."""
        inner = copy(self)
        inner._indices, inner._values = {**self._indices, axis: index}, dict(self._values)
        if lanes > 1:
            inner.lanes, inner._vector, inner.count = lanes, axis, count
        return inner

    def vectors(self, axis: Axis, lanes: int) -> Iterator["Evaluator"]:
        """Within a loop over the axis's whole vectors, and then for what is left over."""
        extent = self.k.index(axis.extent)
        whole = extent - extent % lanes
        with self.k.loop(whole, step=lanes) as index:
            yield self.bind(axis, index, lanes)
        if not is_open(axis.extent):
            if rest := axis.extent % lanes:
                yield self.bind(axis, whole, rest)
        elif lanes > 1:
            with self.k.when(whole < extent):
                yield self.bind(axis, whole, lanes, extent - whole)

    def index(self, axis: Axis) -> Register:
        """Where an axis stands, in the first lane."""
        return self._indices[axis]

    def padded(self, x: Register, lanes: int, filler: Number) -> Register:
        """One of its vectors with that many lanes, and the filler in those that do not exist."""
        if self.count is None and x.lanes == lanes:
            return x
        exists = self.k.lane_numbers(lanes) < (x.lanes if self.count is None else self.count)
        return exists.select(x.widened(lanes), filler)

    def store(self, pointer: Pointer, offset: Expression, x: Register) -> None:
        start, stride = self.strided(offset)
        pointer.store(start, x.splat(self.lanes), stride, self.count)

    def provide(self, expression: Expression, value: Register) -> None:
        self._values[expression] = value

    def hoist(self, expression: Expression) -> None:
        """Computes here, ahead of a loop, whatever depends only on the axes that are bound."""
        seen, pending = set(), [expression]
        while pending:
            part = pending.pop()
            if part in seen or not part.args:
                continue
            seen.add(part)
            if part.axes <= self._indices.keys() and not (part.type == INDEX and self._vector in part.axes):
                self(part)
            else:
                pending += part.args

    def __call__(self, expression: Expression) -> Register:
        """A long chain of fused layers is too deep for recursion, so plain arithmetic keeps its own stack."""
        pending = [expression]
        while pending:
            part = pending.pop()
            if part in self._values:
                continue
            if special := getattr(self, f"_{part.op}", None):
                self._values[part] = special(part)
            elif missing := [arg for arg in part.args if arg not in self._values]:
                pending += part, *reversed(missing)
            else:
                self._values[part] = self._arithmetic(part)
        return self._values[expression]

    def strided(self, offset: Expression) -> tuple[Register, int]:
        """An offset as its first lane and a stride, or else as a vector of all its lanes."""
        terms, constant = offset.linear()
        stride = terms.get(self._vector, 0) if self._vector is not None else 0
        if any(term is not self._vector and self._vector in term.axes for term in terms):
            return self(offset), 1
        parts = (
            (self._indices[term] if term.op == "axis" else self(term)) * times
            for term, times in terms.items()
        )
        return sum(parts, self.k.index(constant)), stride

    def _arithmetic(self, part: Expression) -> Register:
        args = [self._values[arg] for arg in part.args]
        if part.op == "select":
            return args[0].select(*args[1:])
        if part.op == "cast":
            return args[0].cast(part.type)
        return args[0].apply(part.op, *args[1:], type=part.type)

    def _literal(self, part: Expression) -> Register:
        return self.k.literal(part.data, part.type)

    _size = _literal

    def _axis(self, part: Expression) -> Register:
        index = self._indices[part]
        return (
            index + self.padded(self.k.lane_numbers(self.lanes), self.lanes, 0)
            if part is self._vector
            else index
        )

    def _read(self, part: Expression) -> Register:
        start, stride = self.strided(part.args[0])
        if stride == 0 and start.known is not None:
            return self.frame.element(part.data, start.known)
        tensor = self.frame.tensor(part.data)
        return tensor.load(start) if stride == 0 else tensor.load(start, self.lanes, stride, self.count)

    def _function(self, part: Expression) -> Register:
        quicker = self.frame.functions.get(part.data)
        return quicker(self(part.args[1])) if quicker else self(part.args[0])

    def _checked(self, part: Expression) -> Register:
        index = self(part.args[0])
        index = index if index.type in (I32, INDEX) else index.cast(I64)
        outside = (index < 0) | (index >= part.data)
        with self.k.when(fold("max", outside)):
            self.frame.fault()
        return outside.select(0, index).cast(INDEX)

    def _quantize(self, part: Expression) -> Register:
        (steps, zero_point), (low, high, tame) = map(self, part.args), part.data
        assert steps.type == F32
        if part.type.bits > 8:
            bounds = (bound - zero_point.known for bound in (low, high))
            return (saturate(steps, *bounds).round_to_integer() + zero_point).cast(part.type)
        steps = steps if tame else saturate(steps, -512, 512)
        result = self.frame.to_bytes(steps.round_to_integer(), zero_point, part.type)
        result = result.maximum(low) if low > part.type.limits[0] else result
        return result.minimum(high) if high < part.type.limits[1] else result

    def _reduce(self, part: Expression) -> Register:
        (axis, term), combine = part.args, COMBINE[part.data]
        self.hoist(term)
        if self._vector in part.axes or not is_contiguous(term, axis):
            lanes, step = self.lanes if self._vector in part.axes else 1, 1
        else:
            lanes = step = lanes_within(axis.extent, self.frame.lanes(term.type))
        if step == 1 and not is_open(axis.extent) and self._unrolled * axis.extent <= _MOST_UNROLLED:
            copies = [self.bind(axis, self.k.index(index)) for index in range(axis.extent)]
            for inner in copies:
                inner._unrolled *= axis.extent
            return reduce(combine, (inner(term) for inner in copies))
        start = identity(part.data, part.type)
        total = self.k.variable(self.k.literal(start, part.type, lanes))
        if step == 1:
            with self.k.loop(axis.extent) as index:
                total.value = combine(total.value, self.bind(axis, index)(term))
            return total.value
        rest = []
        for inner in self._without_vector().vectors(axis, step):
            terms = inner(term).splat(inner.lanes)
            if inner.lanes < step:
                rest.append(fold(part.data, terms))
            else:
                total.value = combine(total.value, inner.padded(terms, step, start))
        return reduce(combine, rest, fold(part.data, total.value))

    def _without_vector(self) -> "Evaluator":
        scalar = copy(self)
        scalar.lanes, scalar._vector, scalar.count = 1, None, None
        return scalar
