"""The kernel of `Compute`: loops over the output, with vectors along the last axis."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ulna.core import ceil_divide
from ulna.core.sizes import hint, is_open, known, minimum
from ulna.kernels.evaluator import Evaluator, is_contiguous, lanes_within
from ulna.kernels.formula import Formula, uses
from ulna.kernels.frame import Frame
from ulna.loops import BOOL, INDEX, Index, Register, zipped
from ulna.primitives import Axis
from ulna.primitives.expression import axis

# A core's task is about this many elements: enough to hide its set-up, and few enough to share out.
_TASK_ELEMENTS = 2048
_MOST_INTERLEAVED = 4
SQUARE = 8


def compute(frame: Frame) -> None:
    formula = Formula(frame)
    *outer, last = formula.axes or [axis(0, 1)]
    if frame.whole_rows and (across := _read_along(formula, outer, last)) is not None:
        _transpose(formula, [own for own in outer if own is not across], across, last)
        return
    store, lanes = formula.store, _lanes(formula, last)
    if frame.whole_rows and outer and _interleaves(formula, outer[-1], last):
        store, last = partial(_store_interleaved, formula, last), outer.pop()
        lanes = _lanes(formula, last)
    if not frame.whole_rows:
        run = lanes
    elif any(last not in part.axes for part in formula.value.find("reduce")):
        run = last.extent  # What is the same for the whole row should be computed only once.
    else:
        work = math.prod(hint(part.args[0].extent) for part in formula.value.find("reduce")[:2])
        run = lanes * max(1, _TASK_ELEMENTS // (work * lanes))
    runs = 1 if run == last.extent else ceil_divide(last.extent, run)
    # Short rows are taken several to a task.
    middle = (
        [outer.pop()] if frame.whole_rows and len(outer) > 1 and hint(last.extent) * 8 <= hint(run) else []
    )
    # With nothing to store there must be no task, since what it computes ahead of its loops may divide by zero.
    looped = math.prod(own.extent for own in [*middle, *[last] * (run == last.extent)])
    with frame.tasks(math.prod(own.extent for own in outer) * runs * minimum(looped, 1)) as task:
        evaluator = formula.at(task // runs, outer)
        evaluator.hoist(formula.value)
        with frame.k.loop(math.prod(own.extent for own in middle)) as index:
            evaluator = evaluator.bind(middle[0], index) if middle else evaluator
            evaluator.hoist(formula.value)
            _run(store, evaluator, last, task % runs * run, run, lanes)


def _run(
    store: Callable[[Evaluator], None], evaluator: Evaluator, last: Axis, start: Index, run: int, lanes: int
) -> None:
    """Up to `run` elements of a row. At the row's end, a narrower vector may overlap the one before."""
    k = evaluator.k
    start, extent = k.index(start), k.index(last.extent)
    whole = extent - extent % lanes
    with k.loop(whole if known(last.extent, run) else (start + run).minimum(whole), start, lanes) as index:
        store(evaluator.bind(last, index, lanes))
    if is_open(last.extent) and last.extent % lanes != 0:
        with k.when((whole < extent) & (start + run >= extent)):
            store(evaluator.bind(last, whole, lanes, extent - whole))
    elif rest := last.extent % lanes:
        rest = 1 << (rest - 1).bit_length() if evaluator.frame.whole_rows else rest
        with k.when(start + run >= last.extent):
            store(evaluator.bind(last, k.index(last.extent - rest), rest))


def _interleaves(formula: Formula, along: Axis, last: Axis) -> bool:
    """Whether the last axis is so short, as an image's colors are, that vectors should run along the one before."""
    offsets, elsewhere = uses(formula.value)
    address = formula.address.linear()[0]
    return (
        _is_short(last.extent)
        and hint(along.extent) > _MOST_INTERLEAVED
        and (address.get(along), address.get(last)) == (last.extent, 1)
        and along not in elsewhere
        and all(_is_short(offset.get(along, 0)) for offset in offsets)
    )


def _is_short(stride: int) -> bool:
    return not is_open(stride) and abs(stride) <= _MOST_INTERLEAVED


def _store_interleaved(formula: Formula, short: Axis, evaluator: Evaluator) -> None:
    each = [evaluator.bind(short, evaluator.k.index(index)) for index in range(short.extent)]
    planes = [own(formula.value).splat(evaluator.lanes) for own in each]
    count = None if evaluator.count is None else evaluator.count * short.extent
    formula.frame.output().store(each[0].strided(formula.address)[0], zipped(planes), count=count)


def _read_along(formula: Formula, outer: Sequence[Axis], last: Axis) -> Axis | None:
    """The axis along which the inputs are dense, if it is not the output's last."""
    offsets, elsewhere = uses(formula.value)
    if hint(last.extent) < SQUARE or formula.value.find("reduce"):
        return None
    scattered = [offset for offset in offsets if not _is_short(offset.get(last, 0))]
    for own in outer:
        if (
            hint(own.extent) >= SQUARE
            and own not in elsewhere
            and any(offset.get(own) == 1 for offset in scattered)
        ):
            return own if all(offset.get(own, 0) in (0, 1) for offset in offsets) else None
    return None


def _transpose(formula: Formula, outer: Sequence[Axis], across: Axis, last: Axis) -> None:
    """A task is a band of squares. Where an open axis is shorter than their side, it goes element by element."""
    k, bands = formula.frame.k, ceil_divide(across.extent, SQUARE)
    with formula.frame.tasks(math.prod(own.extent for own in outer) * bands) as task:
        evaluator, top = formula.at(task // bands, outer), task % bands * SQUARE
        if not is_open(across.extent, last.extent):
            _squares(formula, evaluator, across, last, top)
            return
        with k.when(k.index(across.extent).minimum(last.extent) >= SQUARE):
            _squares(formula, evaluator, across, last, top)
        with (
            k.otherwise(),
            k.loop((top + SQUARE).minimum(across.extent), top) as row,
            k.loop(last.extent) as index,
        ):
            formula.store(evaluator.bind(across, row).bind(last, index))


def _squares(formula: Formula, evaluator: Evaluator, across: Axis, last: Axis, top: Register) -> None:
    """Computes each with vectors `across`, and turns it in registers. The last squares overlap the others."""
    top = top.minimum(evaluator.k.index(across.extent) - SQUARE)
    with evaluator.k.loop(last.extent, step=SQUARE) as index:
        left = index.minimum(evaluator.k.index(last.extent) - SQUARE)
        square = [
            evaluator.bind(last, left + j).bind(across, top, SQUARE)(formula.value) for j in range(SQUARE)
        ]
        for i, row in enumerate(transposed(square)):
            line = evaluator.bind(across, top + i).bind(last, left, SQUARE)
            line.store(formula.frame.output(), formula.address, row)


def transposed(square: Sequence[Register]) -> Sequence[Register]:
    """Of `SQUARE` vectors that each have as many lanes."""
    for bit in (4, 2, 1):
        # Each pair of vectors exchanges the lanes that differ from it in this bit.
        square = [
            square[i & ~bit].shuffle(
                ((lane & ~bit | i & bit) + SQUARE * bool(lane & bit) for lane in range(SQUARE)),
                square[i | bit],
            )
            for i in range(SQUARE)
        ]
    return square


def _lanes(formula: Formula, last: Axis) -> int:
    """One, if a reduction has the better use for vectors."""
    for part in formula.value.find("reduce"):
        own, term = part.args
        if (
            last in part.axes
            and hint(own.extent) >= 8
            and is_contiguous(term, own)
            and not is_contiguous(term, last)
        ):
            return 1
    varying = [
        part.type for part in formula.value.walk() if last in part.axes and part.type not in (BOOL, INDEX)
    ]
    widest = max(varying, key=lambda type: type.bits, default=formula.value.type)
    return lanes_within(last.extent, formula.frame.lanes(widest))
