"""The tile that multiplies rounded rows by codes. Each span is summed in integers, and then scaled."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import Dot, InstructionSet, TileSums
from ulna.backends.cpu.kernels.compressed.rounding import code_dots, takes_signed_codes
from ulna.kernels.codes import CodePanels
from ulna.loops import F32, I32, U8, Pointer, Register, Variable, join

_UNROLLED_CODES = 32
"""The products of so many 4-bit codes fit the 16-bit sums of a `SaturatingDot`."""
_LANE_WORDS = 4
_PREFETCH_BYTES = 8192

Loader = Callable[[int, int], Register]


def prefetch(codes: Pointer, count: int) -> None:
    """Asks for as many words, some way ahead. One core alone does not have enough reads under way."""
    for offset in range(0, count, 64 // codes.element.bytes):
        codes.prefetch(offset + _PREFETCH_BYTES // codes.element.bytes)


class _BroadcastSums:
    """As `TileSums`, where each word of x is loaded into every lane."""

    def __init__(self, isa: InstructionSet, dot: Dot, initial: Sequence[Sequence[Register]]) -> None:
        self._isa, self._dot = isa, dot
        self._sums = [list(map(Variable, row)) for row in zip(*initial, strict=True)]

    def add(self, rows: Sequence[Pointer], words: int, weights: Loader) -> None:
        dot, pinned, halves = self._dot, self._isa.pinned, dict[Variable, Register]()
        for word in range(words):
            columns = [weights(word, vector) for vector in range(len(self._sums[0]))]
            for row, sums in zip(rows, self._sums, strict=True):
                x = row.load(word).splat(self._isa.lanes)
                for total, codes in zip(sums, columns, strict=True):
                    # Where one operand has no sign, that is the codes.
                    operands = (codes, x) if dot.x == U8 else (x, codes)
                    if dot.saturating:
                        products = dot.saturating.multiply(*operands)
                        halves[total] = pinned(halves[total] + products if word else products)
                    else:
                        total.value = pinned(dot.accumulate(total.value, *operands))
        for total, narrow in halves.items():
            assert dot.saturating
            total.value += dot.saturating.widen(narrow)

    def totals(self) -> list[Register]:
        return [join([total.value for total in row]) for row in self._sums]


class IntegerTiles:
    def __init__(self, frame: CpuFrame, panels: CodePanels) -> None:
        self.frame, self.k, self.isa, self.panels = frame, frame.k, frame.isa, panels
        self.dots, self.vectors = code_dots(frame.isa, panels.bits), panels.width // frame.isa.lanes
        self.signed = takes_signed_codes(self.dots[0], panels.bits)
        self.spans, self.depth = frame.inputs[0].shape[-2], frame.inputs[4].shape[-1]
        self.span = self.depth // self.spans

    @property
    def tallest(self) -> int:
        """A row takes a register for each vector of integer sums, and if there are 32, one for each of floats."""
        return 6 if self.isa.registers >= 32 and not self.isa.tile else 4

    def multiply(self, panel: Register, first: Register, height: int) -> list[Register]:
        """The sums of so many rows from the `first`."""
        k, panels, lanes, vectors = self.k, self.panels, self.isa.lanes, range(self.vectors)
        dot = self.dots[-1 if height > 1 else 0]
        totals = _Totals(self.frame, height, self.vectors)
        with k.loop(self.spans) as span:
            terms = [self.frame.input(0) + ((first + i) * self.spans + span) * 2 for i in range(height)]

            def offset(row: Pointer) -> Register:
                return row.reinterpret(I32).load(1).splat(lanes)

            # Sums in 16 bits leave no registers for offsets to wait in.
            starts = not (panels.has_zero_points or dot.saturating)
            initial = [offset(row) if starts else k.literal(0, I32, lanes) for row in terms]
            sums = self._span_sums(dot, panel, span, first, initial)
            block = span // (panels.primitive.block // self.span)
            scales = [panels.scales(panel, block, v * lanes, lanes) for v in vectors]
            zeros = [panels.zero_points(panel, block, v * lanes, lanes, self.signed) for v in vectors]
            for i, row in enumerate(terms):
                scale = row.load()
                for v in vectors:
                    whole, zero = sums[i].part(v * lanes, lanes), zeros[v]
                    steps = (whole + offset(row) if zero is None and not starts else whole).cast(F32) * scale
                    totals.add(
                        i, v, steps if zero is None else zero.multiply_add(row.load(1), steps), scales[v]
                    )
        return totals.rows()

    def _span_sums(
        self, dot: Dot, panel: Register, span: Register, first: Register, initial: Sequence[Register]
    ) -> list[Register]:
        panels, tile = self.panels, None if dot.saturating else dot.tile or self.isa.tile
        starts = [initial] * self.vectors
        sums = tile(dot, starts) if tile else _BroadcastSums(self.isa, dot, starts)
        unrolled = math.gcd(self.span, _UNROLLED_CODES)
        words = _LANE_WORDS if tile else unrolled // dot.depth
        with self.k.loop(self.span, step=unrolled) as at:
            levels = self.frame.input(4) + (first * self.depth + span * self.span + at)
            line = panels.place(panel, span * (self.span // panels.fields) + at // panels.fields)
            prefetch(panels.codes + line, unrolled // panels.fields * panels.width)
            codes = self._codes(dot, self.k.index(line))
            for start in range(0, unrolled // dot.depth, words):
                rows = [(levels + i * self.depth).reinterpret(I32) + start for i in range(len(initial))]
                sums.add(rows, words, _arranged(codes, start, dot, tile, self.isa.lanes))
        return sums.totals()

    def _codes(self, dot: Dot, line: Register) -> Loader:
        """For each word of x from that line on, and each vector: the codes that it meets, in a byte or two each."""
        panels, lanes, each = self.panels, self.isa.lanes, self.panels.fields // dot.depth
        mask = panels.repeated(2**panels.bits - 1, dot.weights.bits)

        @cache
        def stored(word: int, vector: int) -> Register:
            return panels.load(line + word * panels.width + vector * lanes, lanes, self.signed)

        def codes(word: int, vector: int) -> Register:
            return (stored(word // each, vector) >> word % each * panels.bits & mask).reinterpret(I32)

        return codes


def _arranged(codes: Loader, start: int, dot: Dot, tile: type[TileSums] | None, lanes: int) -> Loader:
    """The words from `start` on, shuffled as the tile would have had constant weights packed."""
    size = lanes * dot.depth
    places = np.arange(_LANE_WORDS * size).reshape(_LANE_WORDS, lanes, dot.depth)

    def load(word: int, vector: int) -> Register:
        if not tile:
            return codes(start + word, vector)
        picks = tile.arrange(places)[word].ravel()
        sources = range(picks.min() // size, picks.max() // size + 1)
        parts = (codes(start + source, vector).reinterpret(dot.weights) for source in sources)
        return next(parts).shuffle((picks - sources[0] * size).tolist(), *parts).reinterpret(I32)

    return load


class _Totals:
    """A tile's float sums. Where registers are few they are in memory, since a span touches each only once."""

    def __init__(self, frame: CpuFrame, height: int, vectors: int) -> None:
        self._height, self._vectors, self._lanes = height, vectors, frame.isa.lanes
        count, zero = height * vectors, frame.k.literal(0, F32, frame.isa.lanes)
        self._memory = frame.k.array(F32, count * self._lanes) if 2 * count >= frame.isa.registers else None
        self._variables = [] if self._memory else [Variable(zero) for _ in range(count)]
        for place in range(count):
            self._set(place, zero)

    def _get(self, place: int) -> Register:
        return (
            self._memory.load(place * self._lanes, self._lanes)
            if self._memory
            else self._variables[place].value
        )

    def _set(self, place: int, value: Register) -> None:
        if self._memory:
            self._memory.store(place * self._lanes, value)
        else:
            self._variables[place].value = value

    def add(self, row: int, vector: int, steps: Register, scales: Register) -> None:
        place = row * self._vectors + vector
        self._set(place, steps.multiply_add(scales, self._get(place)))

    def rows(self) -> list[Register]:
        firsts = range(0, self._height * self._vectors, self._vectors)
        return [join([self._get(first + vector) for vector in range(self._vectors)]) for first in firsts]
