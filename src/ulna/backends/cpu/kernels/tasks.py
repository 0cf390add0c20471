"""How a product is cut into tasks for threads: its rows into blocks, and each block's panels into shares."""

import math
from collections.abc import Callable
from itertools import product

from ulna.core import ceil_divide, round_up
from ulna.core.sizes import is_open, known, maximum, minimum
from ulna.core.sizes.size import evaluated
from ulna.loops import Index, Kernel, Register

MOST_ROUNDS = 4
"""How many tasks for each thread are enough for fast cores to relieve slow ones."""
_STRAGGLING = 0.2
"""Cores are uneven, so a step waits for its last task: for this much of one at each doubling of the threads."""
_LEAST_OVERHEADS = 8
"""How many times its own cost a block of open rows must hold, or else threads share its panels instead."""


def for_each_panel(
    k: Kernel, columns: int, width: int, share: Register, shares: int, panel: Callable[[Register, int], None]
) -> None:
    """Calls `panel(first column, columns)` for one of `shares` even shares of the panels. Only `shares` may be open."""
    panels, whole = ceil_divide(columns, width), columns - columns % width
    start, stop = (part * panels // shares * width for part in (share, share + 1))
    if whole:
        with k.loop(stop.minimum(whole), start, width) as column:
            panel(column, width)
    if whole < columns:
        with k.when(share.equal(k.index(shares) - 1)):
            panel(k.index(whole), columns - whole)


def block_of(number: Register, size: int, units: int) -> tuple[Register, Index]:
    """The first unit of one of the blocks that `divide_work` gives, and how many it has.

    Where open units are bound to be few, the size comes out as a number, which may exceed them.
    """
    first = number * size
    if is_open(size) or not (size == 1 or known(size, units)):
        return first, (number.kernel.index(units) - first).minimum(size)
    return first.minimum(units - size), size


def divide_work(
    units: int, most: int, panels: int, repeats: int, threads: int, overhead: float, grain: int = 1
) -> tuple[int, int]:
    """How many units, such as lines, go in a block, and into how many shares a block's panels go.

    `overhead` is a block's own cost, in units. Fixed blocks are all alike, so the last overlaps the one before.
    If `units` or `most` is open, so are the results. A block is then a multiple of `grain`, within `most` rounded up
    to one, and the last is shorter.
    """
    if is_open(units, most):
        return _divide_open_work(units, maximum(most, 1), panels, repeats, threads, overhead, grain)
    # What suits the fewest repeats also shares out more of them evenly.
    repeats = max(1, evaluated(repeats, lambda symbol: 1))

    def cost(choice: tuple[int, int]) -> float:
        size, shares = choice
        rounds = ceil_divide(repeats * ceil_divide(units, size) * shares, threads)
        return (rounds + _STRAGGLING * math.log2(threads)) * (
            (size + overhead) * ceil_divide(panels, shares) / panels + 0.03 * size
        )

    most = max(1, min(units, most))
    least_blocks = ceil_divide(units, most)
    sizes = {
        ceil_divide(units, blocks) for blocks in range(least_blocks, least_blocks + MOST_ROUNDS * threads + 8)
    }
    most_shares = min(panels, MOST_ROUNDS * threads) if threads > 1 else 1
    return min(product(sorted(sizes, reverse=True), range(1, most_shares + 1)), key=cost)


def _divide_open_work(
    units: int, most: int, panels: int, repeats: int, threads: int, overhead: float, grain: int
) -> tuple[int, int]:
    """Threads take blocks of their own if there are units enough for that, and otherwise share the panels."""
    blocks, shares = ceil_divide(units, round_up(most, grain)), 1
    if threads > 1:
        least = grain if panels == 1 else max(grain, math.ceil(_LEAST_OVERHEADS * overhead))
        rounds = minimum(repeats * units // (least * threads), MOST_ROUNDS)
        by_blocks = minimum(rounds, 1)
        blocks = maximum(blocks, by_blocks * round_up(maximum(blocks, rounds * threads // repeats), threads))
        # Each share may repeat the block's staging, so a thread gets several only if each has some panels.
        most_shares = threads * max(1, min(MOST_ROUNDS, panels // (2 * threads)))
        shares = maximum(min(panels, most_shares) * (1 - by_blocks), 1)
    return maximum(ceil_divide(units, maximum(blocks, 1) * grain), 1) * grain, shares
