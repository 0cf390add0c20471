"""Attention, a few rows at a time.

The scores grow with the square of a sequence's length. This way they never leave the cache. A task packs its keys and
values once, for all its rows.
"""

import math

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.kernels.multiply import PACKING_ROWS, MatrixPanels, float_rows
from ulna.backends.cpu.kernels.tiles import divide_work
from ulna.core import ceil_divide, round_up
from ulna.kernels.evaluator import fold
from ulna.kernels.formula import Scores
from ulna.kernels.frame import flat_offset, unravel
from ulna.loops import F32, Pointer, Register
from ulna.loops.mathematics import decay
from ulna.primitives import Attention

# A panel of keys stays in the first cache for this many rows, and their scores in the second.
_LEAST_ROWS, _MOST_ROWS = 24, 96


def attention(frame: CpuFrame) -> None:
    primitive, k, (queries, keys, values) = frame.node.layer, frame.k, frame.inputs[:3]
    assert isinstance(primitive, Attention)
    *batch, rows, length = primitive.scores
    share = divide_work(rows, rows, 1, math.prod(batch), frame.threads, 2 * PACKING_ROWS)[0]
    most = min(max(frame.isa.level2_bytes // (32 * length), _LEAST_ROWS), _MOST_ROWS)
    height, pitch = ceil_divide(share, ceil_divide(share, most)), round_up(length, frame.lanes(F32))
    by_key = MatrixPanels(frame, height, keys.shape[-1], length)
    by_column = MatrixPanels(frame, height, length, values.shape[-1])
    weights, sums, scores = frame.scratch(F32, height * pitch), frame.scratch(F32, height), Scores(frame)
    extents, result = (math.prod(batch), ceil_divide(rows, share)), frame.outputs[0]
    with frame.tasks(math.prod(extents)) as task:
        number, part = unravel(task, extents)
        q, key, value = (
            frame.input(at) + flat_offset(frame.inputs[at], number, slice(-2)) for at in range(3)
        )
        output = frame.output() + flat_offset(result, number, slice(-2))
        packed_keys = by_key.pack_all(key, (keys.strides[-1], keys.strides[-2]))
        packed_values = by_column.pack_all(value, (values.strides[-2], values.strides[-1]))
        with k.loop(share, step=height) as block:
            first = (part * share).minimum(rows - share) + block.minimum(share - height)

            def keep_scores(row: Register, column: Register, products: Register) -> None:
                weights.store(row * pitch + column, scores.at(number, first + row, column, products))

            def store(row: Register, column: Register, total: Register) -> None:
                mean = total / (divisor := sums.load(row))
                mean = divisor.is_nan().select(0, mean) if primitive.guarded else mean
                output.store((first + row) * result.strides[-2] + column, mean.cast(output.element))

            x, stride = float_rows(frame, q + first * queries.strides[-2], height)
            by_key.multiply_all(x, stride, packed_keys, keep_scores)
            with k.loop(height) as row:
                sums.store(row, _exponentiate(frame, weights + row * pitch, length, pitch))
            by_column.multiply_all(weights, pitch, packed_values, store)


def _exponentiate(frame: CpuFrame, row: Pointer, length: int, pitch: int) -> Register:
    """Replaces the scores by their exponentials, less the largest, and gives the sum. A NaN reaches that."""
    k, lanes = frame.k, frame.lanes(F32)
    if length < pitch:
        row.store(length, k.literal(-math.inf, F32, pitch - length))
    tops = k.variable(k.literal(-math.inf, F32, lanes))
    with k.loop(pitch, step=lanes) as index:
        x = row.load(index, lanes)
        tops.value = (x > tops.value).select(x, tops.value)
    top, total = fold("max", tops.value), k.variable(k.literal(0, F32, lanes))
    with k.loop(pitch, step=lanes) as index:
        weights = decay(row.load(index, lanes) - top)
        row.store(index, weights)
        total.value += weights
    return fold("sum", total.value)
