"""The kernel of `Butterflies`. A core computes in float64. A GPU's is slow or absent, so it uses pairs of float32."""

import cmath
import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Generic, Protocol, TypeVar

import numpy as np

from ulna.core import Array, ceil_divide, frozen
from ulna.core.sizes import is_open
from ulna.kernels.evaluator import lanes_within
from ulna.kernels.frame import Frame, unravel
from ulna.loops import BOOL, F32, F64, U64, Index, Pointer, Register, join
from ulna.loops.pairs import FloatPair
from ulna.primitives import Butterflies

_TASK_VECTORS = 32

Real = TypeVar("Real", Register, FloatPair)
Count = Register | None
"""How many of a vector's lanes exist, at the end of an open axis."""


@frozen
class _Complex(Generic[Real]):
    real: Real
    imaginary: Real

    def __add__(self, other: "_Complex[Real]") -> "_Complex[Real]":
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: "_Complex[Real]") -> "_Complex[Real]":
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def times(self, real: Real | float, imaginary: Real | float) -> "_Complex[Real]":
        return _Complex(
            self.real * real - self.imaginary * imaginary, self.real * imaginary + self.imaginary * real
        )

    def scaled(self, factor: float) -> "_Complex[Real]":
        return _Complex(self.real * factor, self.imaginary * factor)

    def times_i(self) -> "_Complex[Real]":
        return _Complex(-self.imaginary, self.real)


def _inverse_transform(x: Sequence[_Complex[Real]]) -> list[_Complex[Real]]:
    """Not scaled. The forward transform has the same results, in the opposite order after the first."""
    size = len(x)
    if size % 2:
        return _odd_inverse_transform(x)
    even, odd = _inverse_transform(x[::2]), _inverse_transform(x[1::2])
    for i in range(1, size // 2):
        root = cmath.exp(2j * math.pi * i / size)
        odd[i] = odd[i].times_i() if 4 * i == size else odd[i].times(root.real, root.imag)
    pairs = list(zip(even, odd, strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


def _odd_inverse_transform(x: Sequence[_Complex[Real]]) -> list[_Complex[Real]]:
    """Opposite samples share a cosine and, but for its sign, a sine. So do opposite results."""
    size, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    results = [reduce(add, sums, x[0])] * size
    for i in half:
        angles = [2 * math.pi * (i * j % size) / size for j in half]
        cosines = reduce(add, map(_Complex.scaled, sums, map(math.cos, angles)), x[0])
        sines = reduce(add, map(_Complex.scaled, differences, map(math.sin, angles))).times_i()
        results[i], results[-i] = cosines + sines, cosines - sines
    return results


class _Format(Protocol[Real]):
    """How numbers are held, in registers and as `WIDE` elements."""

    def pack(self, numbers: Array) -> Array: ...

    def unpack(self, stored: Register) -> Real: ...

    def store(self, target: Pointer, offset: Index, x: Real, negate: Register, count: Count) -> None: ...


class _Doubles:
    def pack(self, numbers: Array) -> Array:
        return numbers

    def unpack(self, stored: Register) -> Register:
        return stored.reinterpret(F64) if stored.type == U64 else stored.cast(F64)

    def store(self, target: Pointer, offset: Index, x: Register, negate: Register, count: Count) -> None:
        x = negate.select(-x, x)
        # Adding zero clears the sign of a zero, which would turn a phase of pi into -pi.
        x = x.reinterpret(U64) if target.element == U64 else (x + 0).cast(target.element)
        target.store(offset, x, count=count)


class _Pairs:
    def pack(self, numbers: Array) -> Array:
        high = numbers.astype(np.float32)
        return np.stack([high, (numbers - high).astype(np.float32)], -1).view(np.uint64)

    def unpack(self, stored: Register) -> FloatPair:
        if stored.type == F32:
            return FloatPair(stored, stored.like(0))
        both = stored.reinterpret(F32)
        return FloatPair(both.part(0), both.part(1))

    def store(self, target: Pointer, offset: Index, x: FloatPair, negate: Register, count: Count) -> None:
        high, low = (negate.select(-part, part) for part in (x.high, x.low))
        stored = join([high, low]).reinterpret(U64) if target.element == U64 else high + low + 0
        target.store(offset, stored, count=count)


def butterflies(frame: Frame) -> None:
    if frame.whole_rows:
        _write(frame, _Doubles(), frame.lanes(F64) // 2, _TASK_VECTORS)
    elif frame.node.output.dtype == np.float64:
        _write(frame, _Doubles(), 1, 1)
    else:
        _write(frame, _Pairs(), 1, 1)


def _write(frame: Frame, format: _Format[Real], lanes: int, vectors: int) -> None:
    """A task is that many vectors of one row. A fixed row's last vector overlaps the one before."""
    primitive, k, (rows, parts, radix, columns) = frame.node.layer, frame.k, frame.node.inputs[0].shape
    assert isinstance(primitive, Butterflies)
    twiddles, length = np.frombuffer(primitive.twiddles, complex).reshape(rows, radix), primitive.done * radix
    lanes = lanes_within(columns, lanes)
    run, never, stride = lanes * vectors, k.literal(False, BOOL), k.index(columns)
    with frame.tasks(rows * ceil_divide(columns, run)) as task:
        row, piece = unravel(task, (rows, ceil_divide(columns, run)))
        factors = {}
        if turned := [j for j in range(radix) if (twiddles[:, j] != 1).any()]:
            table = frame.constant(format.pack(twiddles.view(np.float64))) + row * (2 * radix)
            factors = {j: [format.unpack(table.load(2 * j + part)) for part in range(2)] for j in turned}
        with k.loop(vectors * lanes, step=lanes) as step:
            k.leave_if(piece * run + step >= columns)
            column, count = piece * run + step, None
            if not is_open(columns):
                column = column.minimum(columns - lanes)
            elif lanes > 1:
                count = (columns - column).minimum(lanes)
            source, x = frame.input(0) + (row * (parts * radix * columns) + column), []
            for j in range(radix):
                real = source.load(stride * j, lanes, count=count)
                imaginary = (
                    source.load(stride * (radix + j), lanes, count=count) if parts == 2 else real.like(0)
                )
                sample = _Complex(format.unpack(real), format.unpack(imaginary))
                x.append(sample.times(*factors[j]) if j in factors else sample)
            results = _inverse_transform(x)
            # In the first pass over a real signal, the second half would only repeat the first.
            for i in range(radix // 2 + 1 if primitive.mirrored and primitive.done == 1 else radix):
                y, bin = results[i if primitive.inverse else -i], row + primitive.done * i
                reflected = (bin * 2 > length) & primitive.mirrored
                target = frame.output() + (reflected.select(length - bin, bin) * (2 * columns) + column)
                format.store(target, 0, y.real, never, count)
                format.store(target, columns, y.imaginary, reflected, count)
