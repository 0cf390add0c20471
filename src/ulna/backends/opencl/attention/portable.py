"""Attention in plain OpenCL C 1.2, for any size of head.

A work-item has a few rows, and some of the columns of their results. Its neighbors read the same keys and values at
the same time, so the caches do the sharing. If rows are few, a team divides the keys.
"""

import math
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from itertools import product
from typing import NamedTuple

from ulna.backends.opencl import team
from ulna.backends.opencl.attention.softmax import LOWEST, Extents, finished, largest, matrices
from ulna.backends.opencl.edges import within
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.functions import LOG2_E, exp2
from ulna.backends.opencl.target import COMPILING, Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, common_divisor, round_up
from ulna.kernels.evaluator import fold
from ulna.kernels.frame import unravel
from ulna.kernels.scores import HIDDEN, Scores
from ulna.loops import F32, Pointer, Register, Variable, join

_LANES = 8

Places = Sequence[tuple[Register, Register]]
"""Indices, each with whether it exists."""


class Share(NamedTuple):
    """The schedule: what a work-item takes, of the keys in each trip, and how many divide the keys."""

    work_group: int
    rows: int
    keys: int
    columns: int
    members: int


def _extents(sizes: Extents, share: Share) -> tuple[int, int, int]:
    return sizes.matrices, ceil_divide(sizes.columns, share.columns), ceil_divide(sizes.rows, share.rows)


def attention(frame: OpenclFrame) -> None:
    k, share, sizes, scores = frame.k, frame.schedule, Extents.of(frame.node), Scores(frame)
    extents, lanes = _extents(sizes, share), common_divisor(sizes.columns, share.columns, _LANES)
    own = team.Team(
        frame, math.prod(extents), share.work_group, share.members, share.work_group // share.members
    )
    number, part, block = unravel(own.task, extents)
    queries, keys, values, results = matrices(frame, number)
    rows = [within(block * share.rows + i, sizes.rows, extents[2] * share.rows) for i in range(share.rows)]
    firsts = (part * share.columns + first for first in range(0, share.columns, lanes))
    columns = [within(first, sizes.columns, extents[1] * share.columns, lanes) for first in firsts]
    tops, weights = ([k.variable(k.literal(start, F32)) for _ in rows] for start in (LOWEST, 0))
    sums = [[k.variable(k.literal(0, F32, lanes)) for _ in columns] for _ in rows]
    step = share.members * share.keys
    with k.loop(sizes.keys, step=step) as start:
        first, covered = start + own.member * share.keys, round_up(sizes.keys, step)
        taken = [within(first + j, sizes.keys, covered - (share.keys - 1 - j)) for j in range(share.keys)]
        with k.when(_has_weight(scores, number, rows, tops, taken)) if scores.may_hide else nullcontext():
            products = _products(
                [queries.row(i) for i, _ in rows], [keys.row(j) for j, _ in taken], sizes.depth
            )
            shares = []
            for (row, _), found, top, weight, totals in zip(rows, products, tops, weights, sums, strict=True):
                each = (scores.at(number, row, key, found.part(j)) for j, (key, _) in enumerate(taken))
                x = join(
                    [exists.select(score, -math.inf) for score, (_, exists) in zip(each, taken, strict=True)]
                )
                before, top.value = top.value, largest(top.value, x)
                shares.append(exp2((x - top.value) * LOG2_E))
                correction = exp2((before - top.value) * LOG2_E)
                weight.value = weight.value.multiply_add(correction, fold("sum", shares[-1]))
                for total in totals:
                    total.value *= correction
            for j, (key, exists) in enumerate(taken):
                with k.when(exists):
                    for at, (column, _) in enumerate(columns):
                        value = values.row(key).load(column, lanes).cast(F32)
                        for totals, own_shares in zip(sums, shares, strict=True):
                            totals[at].value = value.multiply_add(own_shares.part(j), totals[at].value)
    for (row, has_row), top, weight, totals in zip(rows, tops, weights, sums, strict=True):
        correction = exp2((top.value - own.total("max", top.value)) * LOG2_E)
        whole = own.total("sum", weight.value * correction)
        for total, (column, has_column) in zip(totals, columns, strict=True):
            mean = finished(frame, own.total("sum", total.value * correction), whole)
            with k.when(own.has_task & own.member.equal(0) & has_row & has_column):
                results.row(row).store(column, mean)


def _has_weight(
    scores: Scores, number: Register, rows: Places, tops: Sequence[Variable], keys: Places
) -> Register:
    """False if the mask puts all those keys far below each row's largest score so far."""
    hidden = (
        scores.bias(number, row, key) - top.value.minimum(0) <= HIDDEN
        for (row, _), top in zip(rows, tops, strict=True)
        for key, _ in keys
    )
    return ~reduce(operator.and_, hidden)


def _products(queries: list[Pointer], keys: list[Pointer], depth: int) -> list[Register]:
    """For each query, a lane for each key."""
    k, lanes = queries[0].kernel, common_divisor(depth, 16 // keys[0].element.bytes)
    sums = [k.variable(k.literal(0, F32, len(keys))) for _ in queries]
    with k.loop(depth, step=lanes) as step:
        loaded = [key.load(step, lanes).cast(F32) for key in keys]
        for query, total in zip(queries, sums, strict=True):
            x = query.load(step, lanes).cast(F32)
            for lane in range(lanes):
                total.value = join([key.part(lane) for key in loaded]).multiply_add(x.part(lane), total.value)
    return [total.value for total in sums]


def schedules(workload: Workload, target: Target) -> list[Share]:
    """The likely best first. Work-items that divide a row's columns each compute its scores again."""
    sizes = Extents.of(workload.node).typical

    def registers(share: Share) -> int:
        return share.rows * (share.columns + share.keys + 8) + 4 * share.keys + 20

    def cost(share: Share) -> float:
        loads = (share.keys * (sizes.depth + share.columns) + share.rows * sizes.depth) / 4
        trip = share.rows * (share.keys * (sizes.depth + share.columns + 12) + share.columns) + 4 * loads
        meeting = 6 * share.rows * (share.columns + 16) * math.log2(share.members)
        work = ceil_divide(sizes.keys, share.keys * share.members) * trip + meeting
        items = round_up(math.prod(_extents(sizes, share)) * share.members, share.work_group)
        if not target.is_gpu:
            return work * items + COMPILING * share.members * share.rows * share.keys * share.columns
        return work * max(ceil_divide(items, share.work_group * target.units) * share.work_group, 384)

    widths = {min(width, sizes.columns) for width in (8, 16, 32, 64)}
    every = (
        Share(size, rows, keys, columns, members)
        for size, rows, keys, columns in product(target.work_groups, (1, 2, 4), (4, 8), sorted(widths))
        for members in team.sizes(target, size)
        if rows <= sizes.rows and (members - 1) * keys < sizes.keys
    )
    return sorted((share for share in every if registers(share) <= target.registers), key=cost)
