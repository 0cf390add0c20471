"""The constants of a `MultiplyCodes`, packed so that the lanes of a vector are neighboring outputs.

Packing only moves whole words, so it is one copy of the file's bytes, and it serves any number of rows.
"""

import numpy as np

from ulna.core import Array, ceil_divide
from ulna.kernels.frame import Frame
from ulna.loops import F32, I8, I32, INDEX, U8, U16, U32, Index, Pointer, Register
from ulna.primitives import MultiplyCodes

_MOST_SELECTED = 16
"""Among so few levels, choosing bit by bit is faster than a load for each lane."""


class CodePanels:
    """A panel is `width` outputs. It has a line of as many elements for each word of codes, and for each block."""

    def __init__(
        self, frame: Frame, width: int, converts_halves: bool = True, by_bytes: bool = False
    ) -> None:
        """`by_bytes` makes each 8-bit code a word, which a processor widens as it loads."""
        assert isinstance(frame.node.layer, MultiplyCodes)
        self.primitive, self.width = frame.node.layer, width
        codes, scales, zeros = (np.asarray(x.constant) for x in frame.node.inputs[1:4])
        (self.columns, self.blocks), self.bits = scales.shape, self.primitive.bits
        self.word = U8 if by_bytes and self.bits == 8 else U32
        self.count, self.fields = ceil_divide(self.columns, width), self.word.bits // self.bits
        self.block_words = self.primitive.block // self.fields
        self.words = self.blocks * self.block_words
        codes = codes if codes.strides[1] == 1 else np.ascontiguousarray(codes)
        self.codes = frame.constant(self._packed(codes.view(self.word.dtype)))
        self._scales = frame.constant(self._packed(_narrowed(scales, converts_halves)))
        levels = np.array(self.primitive.levels, np.float32)
        self._levels = frame.constant(levels) if len(levels) > _MOST_SELECTED else None
        self._zeros: Pointer | None = None
        if zeros.size:
            is_byte = zeros.dtype in (np.uint8, np.int8)
            self._zeros = frame.constant(self._packed(zeros if is_byte else zeros.astype(np.float32)))

    def _packed(self, rows: Array) -> Array:
        """Usually a view, which the backend copies straight to where the kernel reads it."""
        if extra := -len(rows) % self.width:
            rows = np.pad(rows, ((0, extra), (0, 0)))
        return rows.reshape(self.count, self.width, -1).swapaxes(1, 2)

    @property
    def has_zero_points(self) -> bool:
        return self._zeros is not None

    def place(self, panel: Index, word: Index) -> Index:
        """Of a line in `codes`."""
        return (panel * self.words + word) * self.width

    def load(self, place: Index, lanes: int, signed: bool) -> Register:
        """Words whose codes are in two's complement if `signed`, and else count from 0. Each keeps its order."""
        words, signs = self.codes.load(place, lanes), self.repeated(2 ** (self.bits - 1), self.bits)
        return words if signed == self.primitive.signed else words ^ signs

    def repeated(self, value: int, bits: int) -> int:
        """A word with the value in each field of so many bits."""
        return sum(value << shift for shift in range(0, self.word.bits, bits))

    def scales(self, panel: Index, block: Index, first: Index, lanes: int) -> Register:
        stored = self._scales.load((panel * self.blocks + block) * self.width + first, lanes)
        return (stored.cast(U32) << 16).reinterpret(F32) if stored.type == U16 else stored.cast(F32)

    def zero_points(
        self, panel: Index, block: Index, first: Index, lanes: int, signed: bool
    ) -> Register | None:
        """For the codes as `load` gives them. None if all are the middle of their range."""
        if self._zeros is None:
            return None
        stored = self._zeros.load((panel * self.blocks + block) * self.width + first, lanes)
        zeros = (stored if stored.type.is_float else stored.cast(I32)).cast(F32)
        shift = (self.primitive.signed - signed) * 2 ** (self.bits - 1)
        return zeros + shift if shift else zeros

    def steps(self, words: Register, field: Register | int, zeros: Register | None) -> Register:
        """One code of each signed word, less its zero point, as a float."""
        if self.word == U8:
            codes = words.reinterpret(I8).cast(I32)
        else:
            rise = 32 - self.bits - field * self.bits
            raised = words << (rise.cast(U32) if isinstance(rise, Register) else rise)
            codes = raised.reinterpret(I32) >> 32 - self.bits
        values = self._looked_up(codes) if self.primitive.levels else codes.cast(F32)
        return values if zeros is None else values - zeros

    def _looked_up(self, codes: Register) -> Register:
        if self._levels:
            return self._levels.load((codes & 2**self.bits - 1).cast(INDEX))
        values = [codes.kernel.literal(level, F32, codes.lanes) for level in self.primitive.levels]
        for bit in range(self.bits):
            is_clear = (codes & 1 << bit).equal(0)
            values = [is_clear.select(*values[at : at + 2]) for at in range(0, len(values), 2)]
        return values[0]


def _narrowed(scales: Array, converts_halves: bool) -> Array:
    """As bfloat16, in uint16, or as float16, if either holds them exactly. They are a fifth of what a token reads."""
    wide = np.ascontiguousarray(scales, np.float32)
    if not np.bitwise_or.reduce(wide.view(np.uint32), axis=None) & 0xFFFF:
        return wide.view(np.uint16)[:, 1::2]
    with np.errstate(all="ignore"):
        fits = converts_halves and all(np.array_equal(x, x.astype(np.float16)) for x in (wide[:1], wide))
    return wide.astype(np.float16) if fits else wide
