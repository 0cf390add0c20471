"""A large product by work-groups that stay on their compute units, and whose warps have different roles.

Four warps are the *producer*, which only fills the ring, and runs ahead from one block into the next. The other eight
multiply. They are either one *consumer* of large blocks, or two that take turns on the tensor cores, so that the
epilogue of one block overlaps the products of the next. Nothing waits at a barrier: each stage has a signal that it is
full, and one that it is free.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ulna.backends.opencl.frame import OpenclFrame, barrier
from ulna.backends.opencl.isa.hopper import WarpGroup
from ulna.backends.opencl.isa.specialization import PRODUCER_ITEMS, SIGNAL_WORDS, WORK_GROUP
from ulna.backends.opencl.product.kernel import Block, Mend, WideSums
from ulna.backends.opencl.product.operands import Rows, Weights
from ulna.backends.opencl.product.ring import Ring, Stage
from ulna.backends.opencl.product.tiles import Tiling
from ulna.core.sizes import minimum
from ulna.loops import Pointer, Register


class Persistent:
    def __init__(self, frame: OpenclFrame, tiling: Tiling, weights: Weights) -> None:
        assert isinstance(tiling.multiplier, WarpGroup)
        self.frame, self.k, self.tiling, self.weights = frame, frame.k, tiling, weights
        self.multiplier, self.roles = tiling.multiplier, tiling.multiplier.specialization
        self.blocks, self.units = math.prod(tiling.blocks), frame.target.units
        self.group, self.item = frame.groups(minimum(self.blocks, self.units), WORK_GROUP)
        self.ring = self.multiplier.aligned(frame.local(self.multiplier.word, tiling.local_words))
        self._signals = self.ring + tiling.ring_words

    def compute(self, rows: Callable[[Block], Rows], mend: Mend) -> None:
        k, roles, tile = self.k, self.roles, self.tiling.tile
        with k.when(self.item < tile.stages):
            roles.set_up(self._full(self.item), PRODUCER_ITEMS + 1)
            roles.set_up(self._free(self.item), tile.down)
            roles.set_up(self._turn(self.item), tile.down)
        barrier(k)
        with roles.producer(self.item), self._blocks(k.index(0), 1, self.item) as (block, place):
            self._produce(block, place, rows(block))
        with roles.consumers(self.item):
            item, size = self.item - PRODUCER_ITEMS, self.tiling.work_group
            consumer = roles.uniform(item // size) if tile.consumers > 1 else k.index(0)
            with self._blocks(consumer, tile.consumers, item % size) as (block, place):
                block.begin(self.weights.of_block(block.batch, block.column_block))
                self._consume(block, place)
                block.finish(mend)

    def _full(self, step: Register) -> Pointer:
        """A step counts the trips of all the work-group's blocks."""
        return self._signals + step % self.tiling.stages * SIGNAL_WORDS

    def _free(self, step: Register) -> Pointer:
        return self._full(step) + self.tiling.stages * SIGNAL_WORDS

    def _turn(self, consumer: Register) -> Pointer:
        return self._signals + (consumer + 2 * self.tiling.stages) * SIGNAL_WORDS

    @contextmanager
    def _blocks(self, first: Register, every: int, item: Register) -> Iterator[tuple[Block, Register]]:
        """Of the work-group's, each with its place among them."""
        count = (self.k.index(self.blocks) - self.group + (self.units - 1)) // self.units
        with self.k.loop(count, first, every) as place:
            yield Block(self.frame, self.tiling, self.group + place * self.units, item), place

    def _produce(self, block: Block, place: Register, rows: Rows) -> None:
        k, roles, tiling = self.k, self.roles, self.tiling
        weights = self.weights.of_block(block.batch, block.column_block)
        ring = Ring(self.frame, tiling, self.ring, self.item, block.row, rows, weights)
        words = tiling.steps * math.prod(tiling.slots) * self.multiplier.words
        assert weights.packed
        with k.loop(tiling.trips) as trip:
            step = place * tiling.trips + trip
            stage, full = ring.stage(step), self._full(step)
            roles.wait(self._free(step), step // tiling.stages - 1)
            with k.when(self.item.equal(0)):
                roles.copy_in_bulk(stage.weights, weights.packed + trip * words, words, full)
            ring.copy_rows(stage.rows, trip)
            roles.arrive_after_copies(full)

    def _consume(self, block: Block, place: Register) -> None:
        """A stage is free once the next one's products have started and its own have ended. Each warp says so."""
        k, roles, tiling = self.k, self.roles, self.tiling
        sums, leads = WideSums(block, self.multiplier), block.lane.equal(0)
        first, takes_turns = place * tiling.trips, tiling.tile.consumers > 1
        # This also keeps it from asking for a stage's phase before the earlier ones are complete.
        if takes_turns:
            roles.wait(self._turn(place % 2), (place + 1) // 2 - 1)
        with k.loop(tiling.trips) as trip:
            step = first + trip
            roles.wait(self._full(step), step // tiling.stages)
            self.multiplier.publish(k)
            with sums.adding(Stage.of(tiling, self.ring, step), unfinished=1):
                if takes_turns:
                    with k.when(leads & trip.equal(tiling.trips - 1)):
                        roles.arrive(self._turn((place + 1) % 2))
            with k.when(leads & (trip > 0)):
                roles.arrive(self._free(step - 1))
        sums.hand_back()
        with k.when(leads):
            roles.arrive(self._free(first + (tiling.trips - 1)))
