"""NVIDIA's instructions in portable code, from the layouts in the PTX manual, so that any device can check them."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from ulna.backends.opencl.frame import barrier, work_item
from ulna.backends.opencl.isa import PORTABLE
from ulna.backends.opencl.isa.hopper import WIDE, WarpGroup
from ulna.backends.opencl.isa.nvidia import AMPERE, Nvidia, StagedTensorCore, TensorCore
from ulna.backends.opencl.isa.specialization import PRODUCER_ITEMS, Specialization
from ulna.kernels.evaluator import fold
from ulna.loops import F16, F32, I8, U32, join

WARP, REGISTERS, MOST_WORK_ITEMS = 32, 6, 256


def exchanged(words):
    """Where all the lanes of this warp have put their words, and which lane this is."""
    k, item = words.kernel, work_item(words.kernel, "local")
    if not hasattr(k, "registers"):
        k.registers = k.array(U32, MOST_WORK_ITEMS * REGISTERS, "local")
    barrier(k)
    k.registers.store(item * REGISTERS, words)
    barrier(k)
    return k.registers + item // WARP * WARP * REGISTERS, item % WARP


@dataclass(frozen=True)
class EmulatedCore(TensorCore):
    def mma(self, left, right, sums):
        k, (warp, lane) = sums.kernel, exchanged(join([left, right]))
        group, thread = lane // 4, lane % 4
        total = k.variable(sums)
        # Lane 4g + t has a quarter of the depth: of A's rows g and g + 8 in registers (0, 2) and (1, 3), and of
        # B's column g in (4, 5). It sums rows g and g + 8 with columns 2t and 2t + 1.
        with k.loop(4) as quarter:
            a = warp.load((group * 4 + quarter) * REGISTERS, 4)
            rows = [
                a.shuffle(picks).reinterpret(F16 if self.element == F16 else I8) for picks in ((0, 2), (1, 3))
            ]
            columns = [
                warp.load(((thread * 2 + column) * 4 + quarter) * REGISTERS + 4, 2).reinterpret(self.element)
                for column in range(2)
            ]
            products = [row.cast(sums.type) * column.cast(sums.type) for row in rows for column in columns]
            total.value += join([sum(x.part(lane) for lane in range(x.lanes)) for x in products])
        return total.value


@dataclass(frozen=True)
class EmulatedStagedCore(EmulatedCore, StagedTensorCore):
    def read_row(self, source):
        """Lanes 8m to 8m + 7 give the rows of matrix m, of which lane 4g + t gets word t of row g."""
        warp, lane = exchanged(source.load(0, 4))
        return join([warp.load((matrix * 8 + lane // 4) * REGISTERS + lane % 4) for matrix in range(4)])

    def read_columns(self, source):
        """Lane 4g + t gets element g of rows 2t and 2t + 1."""
        warp, lane = exchanged(source.load(0, 4))

        def element(row):
            word = warp.load((lane % 4 * 2 + row) * REGISTERS + lane // 8)
            return word >> (lane // 4 % 2 * 16).cast(U32) & 0xFFFF

        return join([element(8 * matrix) | element(8 * matrix + 1) << 16 for matrix in range(4)])

    def pack(self, pair):
        return pair.cast(F16).reinterpret(U32)


def _half(word, which):
    low, high = (word.reinterpret(F16).part(at).cast(F32) for at in range(2))
    return which.equal(0).select(low, high)


@dataclass(frozen=True)
class EmulatedWarpGroup(WarpGroup):
    def aligned(self, memory):
        return memory

    def publish(self, k):
        pass

    def start(self, sums, rows, weights, steps):
        """A chunk of a row lies at its own number, with bits 7 and on of its address flipped into bits 4 and on."""
        k, item = weights.kernel, work_item(weights.kernel, "local")
        chunks, columns, lane, results = 4 * steps, 2 * sums[0].lanes, item % WARP, []
        for initial, tile in zip(sums, rows, strict=True):
            totals = k.array(F32, initial.lanes)
            totals.store(0, initial)
            with k.loop(initial.lanes) as at, k.loop(chunks) as chunk:
                row = item // WARP % 4 * 16 + lane // 4 + at // 2 % 2 * 8
                place = row * chunks + chunk
                x = tile.load((place ^ place // 8 % chunks) * 4, 4)
                matrix = (chunk // 4 * (columns // 8) + at // 4) * 4 + chunk % 4
                y = weights.load((matrix * 8 + lane % 4 * 2 + at % 2) * 4, 4)
                products = x.reinterpret(F16).cast(F32) * y.reinterpret(F16).cast(F32)
                totals.store(at, totals.load(at) + fold("sum", products))
            results.append(totals.load(0, initial.lanes))
        return results

    def multiply(self, sums, left, right, turned):
        k, (warp, lane) = left.kernel, exchanged(left)
        sums = k.literal(0, F32, sums) if isinstance(sums, int) else sums
        totals, start = k.array(F32, sums.lanes), right.address
        totals.store(0, sums)
        # Before the swizzle, a step along the depth only moves the address within a row.
        moved = 0 if turned else (start.args[1].known or 0) % 32 if start.op == "offset" else 0
        with k.loop(sums.lanes) as at, k.loop(16) as depth:
            x = warp.load((lane // 4 * 4 + depth % 8 // 2) * REGISTERS + depth // 8 * 2 + at // 2 % 2)
            column = at // 4 * 8 + lane % 4 * 2 + at % 2
            row, element = (depth, column) if turned else (column, depth + 2 * moved)
            y = right.load(row * 32 + (element // 8 ^ row % 8) * 4 + element % 8 // 2 - moved)
            totals.store(at, totals.load(at) + _half(x, depth % 2) * _half(y, element % 2))
        return totals.load(0, sums.lanes)

    def batch(self, k):
        return nullcontext()

    def settled(self, sums):
        return list(sums)

    def wait(self, sums, unfinished):
        return list(sums)


@dataclass(frozen=True)
class EmulatedSpecialization(Specialization):
    """Work-items cannot wait for each other here, so the producer ends first. It needs a stage for every trip."""

    def producer(self, item):
        return item.kernel.when(item < PRODUCER_ITEMS)

    def consumers(self, item):
        barrier(item.kernel)
        return item.kernel.when(item >= PRODUCER_ITEMS)

    def uniform(self, x):
        return x

    def copy_in_bulk(self, target, source, words, signal):
        with target.kernel.loop(words) as at:
            target.store(at, source.load(at))

    set_up = arrive = arrive_after_copies = wait = lambda *_: None


@dataclass(frozen=True)
class Emulated(Nvidia):
    def multiplier(self, element, staged):
        real = super().multiplier(element, staged)
        return {TensorCore: EmulatedCore, StagedTensorCore: EmulatedStagedCore}.get(type(real), type(real))(
            **vars(real)
        )

    def exchange(self, x, mask):
        def one(word):
            warp, lane = exchanged(word.reinterpret(U32))
            return warp.load((lane ^ mask) * REGISTERS).reinterpret(x.type)

        return join([one(x.part(lane)) for lane in range(x.lanes)])

    def copy(self, target, source, wanted, words=4):
        target.store(0, target.kernel.literal(0, target.element, words))
        with target.kernel.when(wanted):
            target.store(0, source.reinterpret(target.element).load(0, words))

    def end_copies(self, k):
        pass

    def await_copies(self, k, unfinished):
        pass


EMULATED = replace(Emulated(**vars(AMPERE)), name="emulated", functions={}, chains=False, local_bytes=0)
_WIDE = replace(EmulatedWarpGroup(**vars(WIDE)), specialization=EmulatedSpecialization())
WIDELY_EMULATED = replace(EMULATED, wide_multiplier=_WIDE)
CHAINING = replace(PORTABLE, name="chaining", chains=True)
"""Right on a device whose work-groups share one coherent memory, as a simulator's do."""
