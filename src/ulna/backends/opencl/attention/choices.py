"""The schedules of attention on tensor cores, ranked by a rough model of how long each takes."""

import math
from itertools import product

from ulna.backends.opencl.attention.groups import PANEL
from ulna.backends.opencl.attention.softmax import Extents
from ulna.backends.opencl.attention.warps import SIDE, WARP, Blocks, piece
from ulna.backends.opencl.isa.hopper import WARPS
from ulna.backends.opencl.isa.nvidia import StagedTensorCore
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, round_up
from ulna.core.sizes import is_open
from ulna.loops import F16


def blocks(workload: Workload, target: Target) -> list[Blocks]:
    """The likely best first. There are none unless the device has tensor cores, and the rows are whole words.

    Heads are held in registers, so their sizes must be fixed. A run with no keys gets a variant of its own.
    """
    sizes, most = Extents.of(workload.node), target.work_group // WARP
    if (
        not isinstance(target.multiplier(F16, staged=True), StagedTensorCore)
        or any(x.dtype != F16.dtype for x in workload.node.inputs[:3])
        or piece(workload.inputs[:3]) == 1
        or is_open(sizes.depth, sizes.columns)
        or not sizes.keys > 0
    ):
        return []
    warps = [most] if target.chained else [count for count in (4, 8, 2, 1) if count <= most]
    every = list(map(Blocks._make, product(warps, (1, 2), (64, 32, 16), (0,))))
    if target.isa.wide_multiplier and sizes.depth % PANEL == sizes.columns % PANEL == 0:
        every += (Blocks(count, 1, 64, wide=1) for count in warps if count % WARPS == 0)
    fitting = (
        own
        for own in every
        if _registers(own, sizes) <= target.registers
        and own.local_words(sizes) * 4 <= target.limits.local_bytes
    )
    return sorted(fitting, key=lambda own: _cycles(own, sizes.typical, target))


def _registers(own: Blocks, sizes: Extents) -> int:
    depth, columns = (round_up(size, SIDE) for size in (sizes.depth, sizes.columns))
    return own.fragments * (depth // 4 + columns // 2 + own.keys // 2 + own.wide * own.keys // 8 + 8) + 36


def _cycles(own: Blocks, sizes: Extents, target: Target) -> float:
    """A warp's trip is bound by its products, its exponentials, and its reads of local memory."""
    area = (round_up(sizes.depth, SIDE) + round_up(sizes.columns, SIDE)) / 128
    for_a_key = 2 * area + 2 if own.wide else own.fragments * (6 * area + 3) + 3 * area
    for_a_trip = own.fragments * sizes.columns + 60 + 10 * own.keys * area / own.warps
    each = round_up(sizes.keys, SIDE) * for_a_key + ceil_divide(sizes.keys, own.keys) * for_a_trip + 600
    groups = ceil_divide(sizes.matrices * ceil_divide(sizes.rows, own.rows), target.units)
    # The warps of one work-group wait for each other, and so overlap less than those of two.
    return each * math.hypot(groups * own.warps / 4, 1.5) * (1.1 if own.warps > 4 else 1)
