"""Gathers are `Compute`s. Most scatters are `Scan`s, since their updates apply in order."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo, arithmetic_type
from ulna.core.sizes import is_nothing, is_open, minimum
from ulna.graph import Node, Value
from ulna.layers import (
    Broadcast,
    Gather,
    GatherElements,
    GatherNd,
    NonZero,
    OneHot,
    ScatterElements,
    ScatterNd,
    Slice,
)
from ulna.layers.checks import is_real
from ulna.layers.functions import ON_BOOLS
from ulna.loops import BOOL, I32, I64, INDEX
from ulna.primitives import Expression, ScatterRows, literal, load
from ulna.rewrites.lowering import functions
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.storage import Indices, among, look_up, real, restored, stored
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.rewriter import Rewriter

# Past this, a table of every row's source would take longer to make than it saves.
_MOST_LISTED_ROWS = 1 << 24


def _is_within(indices: Value, size: int) -> bool:
    """Whether they are known to be valid at load time."""
    known = indices.constant
    return known is not None and bool(known.size) and -size <= int(known.min()) <= int(known.max()) < size


def _position(indices: Value, at: Sequence[Expression | int], size: int) -> Expression:
    """An index from the data, counted from the start and checked."""
    index = load(indices, at)
    if _is_within(indices, size) and np.min(np.asarray(indices.constant)) >= 0:
        return index.cast(INDEX)
    if size < minimum(indices.info.size, 1):
        is_nothing(size)  # Every index is then wrong, and a variant of its own reads nothing.
    if index.type.is_signed:
        index = index.cast(I64 if index.type == I64 or size >= 2**31 else I32)
        index = (index < 0).select(index + size, index)
    return index.checked(size)


def _taken(x: Value, at: Indices, info: TensorInfo) -> Expression:
    element = restored(load(x, at), x.info, info)
    for check in (part for index in at for part in index.find("checked")):
        # The load alone would lose the check on an axis that has one element, or that is broadcast.
        element = (check >= 0).select(element, element)
    return element


@expansions.on(Gather)
def _evenly_spaced(r: Rewriter, layer: Gather, node: Node) -> Value | None:
    """Constant indices that a slice can take need no kernel."""
    x, indices = node.inputs
    axis = layer.axis % x.rank
    if layer.batch_dims or not _is_within(indices, x.shape[axis]):
        return None
    taken, size = np.ravel(np.asarray(indices.constant)).astype(np.int64), x.shape[axis]
    if not is_open(size):
        taken = taken % size
    elif taken.min() < 0 <= taken.max():
        return None
    first, step = int(taken[0]), int(taken[1] - taken[0]) if taken.size > 1 else 1
    if not step or (np.diff(taken) != step).any():
        return None
    starts, sizes, steps = [0] * x.rank, list(x.shape), [1] * x.rank
    starts[axis], sizes[axis], steps[axis] = first + size * (first < 0), taken.size, step
    part = Slice(tuple(starts), tuple(sizes), tuple(steps))
    return r.reshape(r.add(part, x, like=node.output.info), *node.output.shape)


@lowerings.on(Gather)
def _gather(r: Rewriter, layer: Gather, node: Node) -> Value:
    (x, indices), info = node.inputs, node.output.info
    axis = layer.axis % x.rank
    after = axis + indices.rank - layer.batch_dims

    def element(*at: Expression) -> Expression:
        position = _position(indices, [*at[: layer.batch_dims], *at[axis:after]], x.shape[axis])
        return _taken(x, [*at[:axis], position, *at[after:]], info)

    return r.compute(info, element)


def _element_at(x: Value, indices: Value, axis: int, at: Indices) -> list[Expression]:
    axis %= x.rank
    return [*at[:axis], _position(indices, at, x.shape[axis]), *at[axis + 1 :]]


@lowerings.on(GatherElements)
def _gather_elements(r: Rewriter, layer: GatherElements, node: Node) -> Value:
    (x, indices), info = node.inputs, node.output.info
    return r.compute(info, lambda *at: _taken(x, _element_at(x, indices, layer.axis, at), info))


def _coordinates(indices: Value, at: Indices, sizes: Shape) -> list[Expression]:
    return [_position(indices, [*at, number], sizes[number]) for number in range(indices.shape[-1])]


@lowerings.on(GatherNd)
def _gather_nd(r: Rewriter, layer: GatherNd, node: Node) -> Value:
    (x, indices), info, batches = node.inputs, node.output.info, layer.batch_dims

    def element(*at: Expression) -> Expression:
        coordinates = _coordinates(indices, at[: indices.rank - 1], x.shape[batches:])
        return _taken(x, [*at[:batches], *coordinates, *at[indices.rank - 1 :]], info)

    return r.compute(info, element)


@lowerings.on(ScatterNd, ScatterElements)
def _scatter(r: Rewriter, layer: ScatterNd | ScatterElements, node: Node) -> Value:
    """`x` is taken as rows, and each update as a row with the number of the one that it goes to."""
    x, indices, updates = node.inputs
    if isinstance(layer, ScatterElements) and (result := _scattered_rows(r, layer, node)):
        return result
    by_element = isinstance(layer, ScatterElements)
    depth, places = (x.rank, indices.shape) if by_element else (indices.shape[-1], indices.shape[:-1])
    count, rows, width = math.prod(places), math.prod(x.shape[:depth]), math.prod(x.shape[depth:])

    def row_number(*at: Expression) -> Expression:
        if isinstance(layer, ScatterElements):
            coordinates = _element_at(x, indices, layer.axis, at)
        else:
            coordinates = _coordinates(indices, at, x.shape)
        number = literal(0, INDEX)
        for coordinate, size in zip(coordinates, x.shape, strict=False):
            number = number * size + coordinate
        return number.cast(I32)

    # Updates that combine do so as real values, and are rounded once.
    like = (
        Value(x.info.with_type(arithmetic_type(x.dtype, updates.dtype)))
        if layer.reduction != "replace" and is_real(x.info)
        else node.output
    )
    old = r.reshape(converted(r, x, like), rows, width)
    new = r.reshape(converted(r, updates, like), count, width)
    if count == 0:
        result = old
    elif layer.reduction == "replace" and (sources := _last_writers(layer, node, depth)) is not None:
        result = _replaced(r, old, sources, new)
    else:
        numbers = r.reshape(r.compute(TensorInfo(places, np.int32), row_number), count)
        result = _updated(r, old, numbers, new, layer.reduction)
    return converted(r, r.reshape(result, *x.shape), node.output)


def _scattered_rows(r: Rewriter, layer: ScatterElements, node: Node) -> Value | None:
    """If it replaces whole rows of each matrix, as for a cache of keys, where each row repeats one index."""
    (x, indices, updates), info = node.inputs, node.output.info
    repeating = r.producer(indices, Broadcast)
    if not repeating or (layer.reduction, layer.axis % x.rank) != ("replace", x.rank - 2):
        return None
    column, (*batch, count, width) = repeating[1].inputs[0], indices.shape
    if column.shape[-1:] != (1,) or (*batch, x.shape[-2], width) != x.shape or is_open(width) or count == 0:
        return None
    places = r.add(Broadcast((*batch, count)), r.reshape(column, *column.shape[:-1]))
    old, new = (converted(r, own, node.output) for own in (x, updates))
    return r.primitive(ScatterRows(), [old, places, new], info)[0]


def _last_writers(layer: ScatterNd | ScatterElements, node: Node, depth: int) -> Array | None:
    """For constant indices, the update that ends up in each row, or -1."""
    x, indices, updates = node.inputs
    places = updates.shape[: updates.rank - (x.rank - depth)]
    rows = math.prod(places), math.prod(x.shape[:depth])
    if indices.constant is None or is_open(*rows) or max(rows) > _MOST_LISTED_ROWS:
        return None
    numbers = np.arange(math.prod(places), dtype=np.int32).reshape(places)
    try:
        return layer.evaluate(np.full(x.shape[:depth], -1, np.int32), indices.constant, numbers).ravel()
    except InputError:
        return None  # The kernel reports it, at each run.


def _replaced(r: Rewriter, old: Value, sources: Array, new: Value) -> Value:
    """Exporters assign to a slice element by element, so rows that stay neighbors are first joined."""
    follows = np.where(sources[:-1] < 0, sources[1:] < 0, sources[1:] == sources[:-1] + 1)
    starts = np.flatnonzero(np.r_[True, ~follows])
    joined = int(np.gcd.reduce([*starts, *np.maximum(sources[starts], 0), len(sources), new.shape[0]]))
    old, new = (r.reshape(x, x.shape[0] // joined, x.shape[1] * joined) for x in (old, new))

    def element(row: Expression, column: Expression) -> Expression:
        source = look_up(sources[::joined] // joined, row)
        return (source < 0).select(load(old, [row, column]), load(new, [source.maximum(0), column]))

    return r.compute(old.info, element)


def _updated(r: Rewriter, old: Value, numbers: Value, new: Value, reduction: str) -> Value:
    scan = ScanBuilder(r, 1, numbers.info.size)
    rows = scan.tensor(old.shape, old.dtype)
    scan.assign(old.shape, lambda *at: {load(rows, at): load(old, at)})
    scan.repeat()

    def update(column: Expression) -> dict[Expression, Expression]:
        place, value = load(rows, [load(numbers, [scan.step]), column]), load(new, [scan.step, column])
        if reduction != "replace":
            value = functions.BINARY[ON_BOOLS[reduction] if value.type == BOOL else reduction](place, value)
        return {place: value}

    scan.assign(old.shape[1:], update)
    return r.relabel(scan.finish(rows)[0], old.info)


@lowerings.on(OneHot)
def _one_hot(r: Rewriter, layer: OneHot, node: Node) -> Value:
    (indices, off, on), info = node.inputs, node.output.info
    axis = layer.axis % info.rank

    def element(*at: Expression) -> Expression:
        index = load(indices, [*at[:axis], *at[axis + 1 :]]).cast(I64)
        index = (index < 0).select(index + layer.depth, index) if layer.wrap else index
        hot = index.clamp(-1, layer.depth).cast(I32).equal(at[axis].cast(I32))
        return hot.select(stored(real(on, []), info), stored(real(off, []), info))

    return r.compute(info, element)


def compacted(r: Rewriter, size: int, wanted: Callable[[Expression], Expression]) -> tuple[Value, Value]:
    """The indices below `size` that are `wanted`, in order and followed by -1; and their count."""
    scan = ScanBuilder(r, 1, size)
    found, count = scan.tensor((size,), np.int32), scan.tensor((), np.int32)
    so_far = load(count, [])
    scan.assign((size,), lambda index: {load(found, [index]): -1})
    scan.assign((), lambda: {so_far: 0})
    scan.repeat()
    if size != 0:
        hit = wanted(scan.step)
        scan.assign((), lambda: {load(found, [so_far]): scan.step.cast(I32), so_far: so_far + 1}, lambda: hit)
    found, count = scan.finish(found, count)
    return found, count


@lowerings.on(NonZero)
def _non_zero(r: Rewriter, layer: NonZero, node: Node) -> list[Value]:
    x = node.inputs[0]
    flags = r.reshape(r.compute(x.info.with_type(np.bool_), lambda *at: real(x, at).cast(BOOL)), x.info.size)
    found, count = compacted(r, x.info.size, lambda index: load(flags, [index]))
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]

    def coordinate(row: Expression, axis: Expression) -> Expression:
        return (load(found, [row]).maximum(0) // among(strides, axis, I32) % among(x.shape, axis, I32)).cast(
            I64
        )

    return [r.compute(node.output.info, coordinate), count]
