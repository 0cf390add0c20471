"""Slices, whose starts may be known only at run time. With a known size, that is a gather."""

from dataclasses import replace

import numpy as np

from ulna.core import ceil_divide, frozen, require
from ulna.core.sizes import equal, maximum
from ulna.graph import Value
from ulna.graph.nodes import producer
from ulna.importers.builder import elements, is_decided
from ulna.importers.indices import Entry, Masks
from ulna.importers.tflite.indexing import unwrapped
from ulna.importers.tflite.operation import Operation, Translator, require_integers
from ulna.importers.walk import Undecided
from ulna.layers import Binary, Broadcast, Clip, Concat, Gather, Reshape, ScatterNd, Slice, Stack


@frozen
class _Varying:
    """One element of a tensor that is known only at run time, plus a constant."""

    tensor: Value
    position: int
    offset: int

    def __add__(self, more: int) -> "_Varying":
        return replace(self, offset=self.offset + more)

    def value(self, op: Operation) -> Value:
        """The number as an int64 scalar of the graph."""
        element = op.cast(op.index(op.reshape(self.tensor, -1), self.position), np.int64)
        return op.binary("add", element, self.offset) if self.offset != 0 else element


def _number(op: Operation, x: Value, position: int) -> int | _Varying:
    """Follows one element back through the packing and adding that converters build positions with."""
    offset = 0
    while not x.info.is_open and (node := producer(op.scope.graph, x)):
        if isinstance(node.layer, Reshape):
            x = node.inputs[0]
        elif isinstance(node.layer, Concat) and x.rank == 1:
            for x in node.inputs:
                if position < x.info.size:
                    break
                position -= x.info.size
        elif node.layer == Binary("add") and x.rank <= 1:
            x, term = sorted(node.inputs, key=is_decided)
            if not is_decided(term):
                return _Varying(node.output, position, offset)
            offset += elements(term)[position % term.info.size]
            position %= x.info.size
        else:
            break
    return offset + elements(x)[position] if is_decided(x) else _Varying(x, position, offset)


def _numbers(op: Operation, position: int, count: int) -> list[int | _Varying]:
    require_integers(op[position], count)
    return [_number(op, op[position], index) for index in range(count)]


def _distance(first: object, last: object) -> int | None:
    """The difference between two varying numbers, if it is always the same."""
    if isinstance(first, _Varying) and isinstance(last, _Varying):
        distance = last.offset - first.offset
        return distance if first + distance == last else None
    return None


def _taken(op: Operation, x: Value, axis: int, start: _Varying, count: int, step: int, wrap: bool) -> Value:
    """`count` positions from the start, `step` apart."""
    require(count <= x.shape[axis], f"it takes {count} elements from axis {axis} of {x.info}")
    positions = op.binary("add", start.value(op), op.binary("multiply", op.arange(maximum(count, 0)), step))
    return op.add(Gather(axis), x, positions if wrap else unwrapped(op, positions, x.shape[axis]))


def _slice(op: Operation) -> Value:
    x, starts, sizes = op[0], [], op.sizes(2, op[0].rank)
    for axis, (start, size) in enumerate(zip(_numbers(op, 1, x.rank), sizes, strict=True)):
        if isinstance(start, _Varying):
            if equal(size, -1):
                raise Undecided(op[1])
            x, start = _taken(op, x, axis, start, size, 1, wrap=False), 0
        starts.append(start)
    layer = Slice(tuple(starts), sizes)
    return x if layer.infer(x.info) == x.info else op.add(layer, x)


def _strided_slice(op: Operation) -> Value:
    options, x, strides = op.options("StridedSlice"), op[0], op.integers(3)
    begins, ends = (_numbers(op, position, len(strides)) for position in (1, 2))
    if options.offset:  # The ends count from the begins.
        ends = [begin + size for begin, size in zip(begins, op.sizes(2), strict=True)]
    masks = Masks(
        options.begin_mask,
        options.end_mask,
        options.ellipsis_mask,
        options.new_axis_mask,
        options.shrink_mask,
    )
    index: list[Entry] = []
    for entry in masks.index(x.shape, begins, ends, strides):
        axis = len(index) - index.count(None)
        if isinstance(entry, _Varying):
            x, entry = _taken(op, x, axis, entry, 1, 1, wrap=True), 0
        elif isinstance(entry, slice):
            if (distance := _distance(entry.start, entry.stop)) is not None:
                count = ceil_divide(distance if entry.step > 0 else -distance, abs(entry.step))
                x, entry = _taken(op, x, axis, entry.start, count, entry.step, wrap=True), slice(None)
            elif deciders := [
                op[i] for i, at in ((1, entry.start), (2, entry.stop)) if isinstance(at, _Varying)
            ]:
                raise Undecided(*deciders)
        index.append(entry)
    return op.index(x, tuple(index))


def _update_slice(op: Operation) -> Value:
    """Starts are clamped so that the update fits. The axes that it fills at the end move as whole rows."""
    x, update = op[0], op[1]
    require_integers(op[2], x.rank)
    require(update.rank == x.rank, f"the update {update.info} does not fit {x.info}")
    room = [size - own for size, own in zip(x.shape, update.shape, strict=True)]
    require(all(spare >= 0 for spare in room), f"the update {update.info} does not fit {x.info}")
    axes = max((axis + 1 for axis, spare in enumerate(room) if spare != 0), default=0)
    if not axes:
        return update
    starts = op.index(op.cast(op.reshape(op[2], -1), np.int64), np.s_[:axes])
    starts = op.binary("minimum", op.add(Clip(0), starts), room[:axes])
    grid = update.shape[:axes]
    lines = (op.reshape(op.arange(size), size, *[1] * (axes - 1 - axis)) for axis, size in enumerate(grid))
    positions = op.binary("add", starts, op.add(Stack(-1), *(op.add(Broadcast(grid), x) for x in lines)))
    return op.add(ScatterNd(), x, positions, update)


def with_item(head: Operation, tail: Operation, join: Operation) -> Value | None:
    """x[:i], an item and x[i + 1:] as one scatter, whose shapes do not depend on i. None for other slices."""
    x, item, options = head[0], join[1], join.options("Concatenation")
    if options.axis or options.activation != "none" or join.is_complex(1) or not x.rank:
        return None
    (index, *sizes), (after, *starts) = _numbers(head, 2, x.rank), _numbers(tail, 1, x.rank)
    if not (
        isinstance(index, _Varying)
        and after == index + 1
        and {*starts, *_numbers(head, 1, x.rank)} == {0}
        and {*sizes, *_numbers(tail, 2, x.rank)} == {-1}
        and item.info == x.info.with_shape(1, *x.shape[1:])
    ):
        return None
    at = join.reshape(index.value(join), 1, 1)
    return join.add(ScatterNd(), x, unwrapped(join, at, x.shape[0]), item)


OPERATORS: dict[str, Translator] = {
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
