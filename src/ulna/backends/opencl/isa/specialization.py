"""Hopper's means to give the warps of a work-group different roles, and to let them signal each other.

A *signal* is an `mbarrier`: eight bytes of local memory that count arrivals. Each time that the expected number have
come, it completes a phase and starts over.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ulna.core import frozen
from ulna.loops import I32, Kernel, Pointer, Register

COVER = "//sm_90a "
"""Hides an instruction from the driver's first compile. See `hopper`."""
PRODUCER_ITEMS, CONSUMER_ITEMS = 128, 256
WORK_GROUP = PRODUCER_ITEMS + CONSUMER_ITEMS
SIGNAL_WORDS = 2
# For each work-item. They add up to what the launch has, which is an equal share of a compute unit's.
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 72, 216


@frozen
class Specialization:
    @contextmanager
    def producer(self, item: Register) -> Iterator[None]:
        """For the first `PRODUCER_ITEMS`, which give up registers. `consumers` must follow at once."""
        k = item.kernel
        with k.when(self.uniform(item) < PRODUCER_ITEMS):
            covered(k, f"setmaxnreg.dec.sync.aligned.u32 {_PRODUCER_REGISTERS}")
            yield
            covered(k, "cp.async.wait_all")

    @contextmanager
    def consumers(self, item: Register) -> Iterator[None]:
        with item.kernel.otherwise():
            covered(item.kernel, f"setmaxnreg.inc.sync.aligned.u32 {_CONSUMER_REGISTERS}")
            yield

    def uniform(self, x: Register) -> Register:
        """That of the warp's first work-item. The compiler then keeps what follows from it in shared registers."""
        return x.kernel.effect("assembly", (x,), x.type, 1, "shfl.sync.idx.b32 %0, %1, 0, 31, -1;")

    def set_up(self, signal: Pointer, arrivals: int) -> None:
        """By one work-item, before a barrier."""
        text = f"mbarrier.init.shared::cta.b64 [%0], {arrivals}; fence.mbarrier_init.release.cluster"
        covered(signal.kernel, text, signal.address)

    def arrive(self, signal: Pointer) -> None:
        covered(signal.kernel, "mbarrier.arrive.shared::cta.b64 _, [%0]", signal.address)

    def arrive_after_copies(self, signal: Pointer) -> None:
        """Once this work-item's `InstructionSet.copy`s so far are done. It goes on meanwhile."""
        covered(signal.kernel, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0]", signal.address)

    def copy_in_bulk(self, target: Pointer, source: Pointer, words: int, signal: Pointer) -> None:
        """One work-item has the copy engine fill local memory. That is one arrival, which counts when it is done."""
        text = (
            f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], {4 * words}; "
            f"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], {4 * words}, [%2]"
        )
        covered(signal.kernel, text, target.address, source.address, signal.address)

    def wait(self, signal: Pointer, phase: Register) -> None:
        """Until it has completed the phase with that number, which must be its present one or the one before.

        Phase -1 counts as complete from the start.
        """
        k = signal.kernel
        text = "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        args = signal.address, phase & 1
        with k.loop(None):
            k.leave_if(k.effect("assembly", args, I32, 1, COVER + text).not_equal(0))


def covered(k: Kernel, text: str, *args: Register) -> None:
    """Writes an instruction that has no result, behind `COVER`."""
    k.effect("assembly", args, data=f"{COVER}{text};")
