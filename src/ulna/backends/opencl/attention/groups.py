"""Attention by `wgmma`. The tensor cores read the keys and values from local memory, once for four warps."""

from itertools import product

from ulna.backends.opencl.attention.warps import CHUNK, SIDE, WORDS, QueryBlock, Tiles
from ulna.backends.opencl.frame import OpenclFrame, barrier
from ulna.backends.opencl.isa.hopper import WarpGroup
from ulna.loops import Pointer, Register, join

PANEL = 64
"""Keys and values lie in panels of this many elements, each with swizzled rows."""
_CHUNKS = PANEL // CHUNK
_ROW_WORDS = _CHUNKS * WORDS


class GroupBlock(QueryBlock):
    """A block of attention on warp-group instructions.

    Each warp has one fragment of rows, so that several groups fit a compute unit and hide each other's latency.
    """

    def __init__(self, frame: OpenclFrame) -> None:
        super().__init__(frame)
        assert isinstance(self.isa.wide_multiplier, WarpGroup)
        self.group = self.isa.wide_multiplier
        self.memory = self.group.aligned(self.memory)

    def await_block(self) -> None:
        self.isa.await_copies(self.k, 0)
        self.group.publish(self.k)
        barrier(self.k)

    def place(self, row: Register, chunk: Register, width: int) -> Register:
        return (chunk // _CHUNKS * self.blocks.keys + row) * _ROW_WORDS + (
            chunk % _CHUNKS ^ row % _CHUNKS
        ) * WORDS

    def products(self, keys: Pointer, count: int) -> Tiles:
        (queries,), found = self.operands, None
        with self.group.batch(self.k):
            for step, left in enumerate(queries):
                panel, depth = divmod(step * SIDE, PANEL)
                right = keys + (panel * self.blocks.keys * _ROW_WORDS + depth // CHUNK * WORDS)
                found = self.group.multiply(count // 2 if found is None else found, left, right, turned=False)
        assert found is not None
        return [_tiles(self.group.wait([found], 0))]

    def add_values(self, sums: Tiles, weights: list[list[Register]], values: Pointer) -> Tiles:
        (tiles,) = sums
        panels = self.group.settled([join(tiles[at : at + _CHUNKS]) for at in range(0, len(tiles), _CHUNKS)])
        with self.group.batch(self.k):
            for (step, (left,)), panel in product(enumerate(weights), range(len(panels))):
                right = values + (panel * self.blocks.keys + step * SIDE) * _ROW_WORDS
                panels[panel] = self.group.multiply(panels[panel], left, right, turned=True)
        return [_tiles(self.group.wait(panels, 0))]


def _tiles(panels: list[Register]) -> list[Register]:
    return [x.part(first, 4) for x in panels for first in range(0, x.lanes, 4)]
