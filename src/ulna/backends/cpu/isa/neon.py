"""AArch64: Armv8.0's NEON, the dot product of bytes (sdot), and the matrix product of bytes (smmla)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product, starmap
from typing import TypeVar

from ulna.backends.cpu.isa.base import Dot, InstructionSet, SaturatingDot, TileSums, ahead
from ulna.backends.cpu.isa.portable import PORTABLE
from ulna.core import Array, ceil_divide, round_up
from ulna.kernels.frame import with_zero_point
from ulna.loops import I8, I16, I32, I64, Pointer, Register, Type, Variable, join

_Item = TypeVar("_Item")


def _apply(instruction: str, result: Type, lanes: int, *operands: Register) -> Register:
    return operands[0].kernel.intrinsic(f"llvm.aarch64.neon.{instruction}", operands, result, lanes)


def _pinned(x: Register) -> Register:
    return x.pinned("w")


def _by_register(operation: Callable[..., Register], *operands: Register) -> Register:
    """Applies an operation on four 32-bit lanes to longer vectors."""
    firsts = range(0, operands[0].lanes, 4)
    return join([operation(*(x.part(first, 4) for x in operands)) for first in firsts])


def _zip(x: Register, y: Register) -> Register:
    return x.shuffle((lane + side for lane in range(x.lanes) for side in (0, x.lanes)), y)


def _smlal(sums: Register, x: Register, weights: Register) -> Register:
    return sums + _apply("smull.v4i32", I32, 4, x, weights)


def _add_singles(sums: Register, x: Register, weights: Register) -> Register:
    return _by_register(_smlal, sums, x.cast(I16), weights.reinterpret(I16))


def _sdot(sums: Register, x: Register, weights: Register) -> Register:
    def sdot(sums: Register, x: Register, weights: Register) -> Register:
        # Only the last operand can be a lane.
        return _apply("sdot.v4i32.v16i8", I32, 4, sums, weights.reinterpret(I8), x.reinterpret(I8))

    return _by_register(sdot, sums, x, weights)


def _multiply_bytes(x: Register, weights: Register) -> Register:
    """Each product by itself, in 16 bits."""
    halves = ([own.reinterpret(I8).part(first, 8) for own in (x, weights)] for first in (0, 8))
    return join([_apply("smull.v8i16", I16, 8, *half) for half in halves])


def _add_fours(products: Register) -> Register:
    pairs = (_apply("saddlp.v4i32.v8i16", I32, 4, products.part(first, 8)) for first in (0, 8))
    return _apply("addp.v4i32", I32, 4, *pairs)


def _interleave_bytes(parts: Sequence[Register], type: Type) -> Register:
    """Four zips make two registers."""
    first, second, third, fourth = (parts[min(place, len(parts) - 1)] for place in range(4))
    pairs = [_pinned(_zip(x, y)).reinterpret(I16) for x, y in ((first, second), (third, fourth))]
    return _zip(*pairs).reinterpret(I32)


class _Lanes(TileSums):
    """A multiply takes x from a lane, so one load serves a row for four words. The weights pass through."""

    @staticmethod
    def tallest(vectors: int) -> int:
        return 29 // (vectors + 1)

    def __init__(self, dot: Dot, initial: Sequence[Sequence[Register]]) -> None:
        self._dot, self._sums = dot, [list(map(Variable, column)) for column in initial]

    def add(self, rows: Sequence[Pointer], words: int, weights: Callable[[int, int], Register]) -> None:
        vectors = len(self._sums)
        x = [row.load(0, words).widened(4) for row in rows]
        # LLVM would give each of fewer words a register of its own.
        x = list(map(_pinned, x)) if words < 4 else x
        places = list(product(range(words), range(vectors)))
        for (word, vector), column in zip(
            places, ahead(starmap(weights, places), ceil_divide(4, len(rows))), strict=True
        ):
            self._multiply(self._sums[vector], x, word, column)

    def _multiply(self, sums: list[Variable], x: list[Register], word: int, column: Register) -> None:
        for total, row in zip(sums, x, strict=True):
            total.value = _pinned(self._dot.accumulate(total.value, row.shuffle([word] * 4), column))

    def totals(self) -> list[Register]:
        return [join([total.value for total in row]) for row in zip(*self._sums, strict=True)]


class _HalfLanes(_Lanes):
    """smlal multiplies half a register by half a word."""

    @staticmethod
    def arrange(words: Array) -> Array:
        return words.swapaxes(-1, -2).reshape(words.shape)

    def _multiply(self, sums: list[Variable], x: list[Register], word: int, column: Register) -> None:
        for half in range(2):
            weights = column.reinterpret(I16).part(4 * half, 4)
            for total, row in zip(sums, x, strict=True):
                lane = row.reinterpret(I16).shuffle([2 * word + half] * 4)
                total.value = _pinned(_smlal(total.value, weights, lane))


class _Squares(TileSums):
    """smmla multiplies two rows by two columns, two words deep. A register holds that square of sums."""

    rows = 2

    @staticmethod
    def tallest(vectors: int) -> int:
        """24 registers of sums leave one for each pair of rows, and a few for the weights to pass through."""
        return 2 * min(4, 12 // vectors)

    @staticmethod
    def arrange(words: Array) -> Array:
        """In place of two words of four columns: both words of the first two columns, then of the others."""
        whole, arranged = words.shape[-3] // 2 * 2, words.copy()
        pairs = words[..., :whole, :, :].reshape(*words.shape[:-3], -1, 2, 4, 4)
        arranged[..., :whole, :, :] = pairs.swapaxes(-3, -2).reshape(*words.shape[:-3], -1, 4, 4)
        return arranged

    def __init__(self, dot: Dot, initial: Sequence[Sequence[Register]]) -> None:
        self._height = len(initial[0])
        self._sums = [
            [Variable(square) for column in pair for square in _transposed(*column)]
            for pair in zip(*map(_in_pairs, initial), strict=True)
        ]

    def add(self, rows: Sequence[Pointer], words: int, weights: Callable[[int, int], Register]) -> None:
        for word in range(0, words, 2):
            self._add_pair(rows, word, min(2, words - word), weights)

    def _add_pair(
        self, rows: Sequence[Pointer], word: int, words: int, weights: Callable[[int, int], Register]
    ) -> None:
        def load(place: int) -> Register:
            vector, half = divmod(place, 2)
            if words == 2:
                return weights(word + half, vector)
            alone = weights(word, vector)
            return _zip(alone, alone.like(0)).part(4 * half, 4)

        x = [
            _pinned(join([row.load(word, words).widened(2) for row in pair])).reinterpret(I8)
            for pair in _in_pairs(rows)
        ]
        for place, columns in enumerate(ahead(map(load, range(len(self._sums[0]))), 2)):
            for pair, sums in zip(x, self._sums, strict=True):
                operands = sums[place].value, pair, columns.reinterpret(I8)
                sums[place].value = _pinned(_apply("smmla.v4i32.v16i8", I32, 4, *operands))

    def totals(self) -> list[Register]:
        rows: list[Register] = []
        for sums in self._sums:
            vectors = [_transposed(left.value, right.value) for left, right in _in_pairs(sums)]
            rows += map(join, zip(*vectors, strict=True))
        return rows[: self._height]


def _in_pairs(items: Sequence[_Item]) -> list[tuple[_Item, _Item]]:
    """An odd one out is paired with itself."""
    return [(items[at], items[at : at + 2][-1]) for at in range(0, len(items), 2)]


def _transposed(x: Register, y: Register) -> tuple[Register, Register]:
    """Turns four columns of two rows into two squares, and back."""
    halves = _zip(x.reinterpret(I64), y.reinterpret(I64)).reinterpret(I32)
    return halves.part(0, 4), halves.part(4, 4)


def _to_bytes(whole: Register, zero_point: Register, type: Type) -> Register:
    """Saturates int32 plus a zero point to bytes. Each narrowing fills half a register, so they go in twos."""
    lanes = round_up(whole.lanes, 4)
    if whole.op == "round_to_integer":  # LLVM would round and then convert, and one instruction does both.
        wide = _by_register(lambda x: _apply("fcvtns.v4i32.v4f32", I32, 4, x), whole.args[0].widened(lanes))
    else:
        wide = whole.widened(lanes)
    halves = [_apply("sqxtn.v4i16", I16, 4, wide.part(first, 4)) for first in range(0, lanes, 4)]
    words = [join(halves[at : at + 2]).widened(8) for at in range(0, len(halves), 2)]
    words = [with_zero_point(x, zero_point) for x in words]
    narrowing = "sqxtn.v8i8" if type.is_signed else "sqxtun.v8i8"
    return join([_apply(narrowing, type, 8, x) for x in words]).part(0, whole.lanes)


# x stands for 32-bit lanes, with one byte in each, but it is never widened beyond 16.
_SINGLES = Dot(I32, I16, _add_singles, cycles=1, latency=2, vectors=2)
_QUADS = Dot(I8, I8, _sdot, interleave=_interleave_bytes, vectors=2)
_SMALL_QUADS = Dot(
    I8,
    I8,
    lambda sums, x, weights: sums + _add_fours(_multiply_bytes(x, weights)),
    saturating=SaturatingDot(_multiply_bytes, _add_fours),
)

NEON = InstructionSet(
    "neon",
    frozenset({"neon"}),
    16,
    32,
    replace(PORTABLE.pairs, cycles=2, latency=4, tile=_HalfLanes),
    small_quads=(_SMALL_QUADS,),
    depthwise=(_SINGLES,),
    to_bytes=_to_bytes,
    cpu="generic",
    # On most cores `yield` takes no time at all, so a worker would go to sleep between one step and the next.
    pause=lambda k: k.intrinsic("llvm.aarch64.isb", [k.literal(15, I32)]),
    register_class="w",
    propagates_nan=True,
    tile=_Lanes,
    in_order=True,
    level2_bytes=256 << 10,
)
DOTPROD = replace(
    NEON,
    name="dotprod",
    needs=NEON.needs | {"dotprod"},
    quads=(_QUADS,),
    depthwise=(_QUADS, _SINGLES),
)
I8MM = replace(
    DOTPROD,
    name="i8mm",
    needs=DOTPROD.needs | {"i8mm"},
    quads=(_QUADS, replace(_QUADS, cycles=0.3, tile=_Squares)),
    level2_bytes=512 << 10,
)
