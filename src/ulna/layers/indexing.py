"""Layers that read or write at positions that are data. A negative index counts from the end."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeVar, get_args

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo, frozen, normalize_axis, require
from ulna.core.sizes import maximum, shapes_agree
from ulna.graph import Layer, Movement, Order
from ulna.layers.checks import (
    require_alike,
    require_countable,
    require_indices,
    require_numbers,
    require_per_tensor,
)

T = TypeVar("T")

Update = Literal["replace", "add", "subtract", "multiply", "maximum", "minimum"]
UPDATES = get_args(Update)


class Lookup(Movement):
    """Takes `x` and indices into it."""

    def moved(self, inputs: Sequence[T]) -> Sequence[T]:
        return inputs[:1]


@frozen
class Gather(Lookup):
    """Replaces `axis` by the shape of the indices. The first `batch_dims` axes of both inputs pair up."""

    axis: int = 0
    batch_dims: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        axis = normalize_axis(self.axis, x.rank)
        _require_batches(x, indices, self.batch_dims, min(axis, indices.rank))
        return x.with_shape(*self.gathered(x.shape, indices.shape))

    def gathered(self, x: Shape, indices: Shape) -> Shape:
        axis = self.axis % len(x)
        return (*x[:axis], *indices[self.batch_dims :], *x[axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        axis, indices = self.axis % x.ndim, _checked(indices, x.shape[self.axis])
        taken = np.empty(self.gathered(x.shape, indices.shape), x.dtype)
        for batch in np.ndindex(x.shape[: self.batch_dims] if taken.size else 0):
            taken[batch] = x[batch].take(indices[batch], axis - self.batch_dims)
        return taken


@frozen
class GatherElements(Lookup):
    """Each output is the element of `x` at its own position, but with its index in place of `axis`."""

    axis: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _require_elements(x, indices, self.axis)
        return x.with_shape(*indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x[_elements(x.shape, indices, self.axis)]

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, axis=order[self.axis])


@frozen
class GatherNd(Lookup):
    """The last axis of the indices holds coordinates on the axes of `x` that follow the `batch_dims`."""

    batch_dims: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        return x.with_shape(*_addressed(x, indices, self.batch_dims))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return _rows(x, self.batch_dims + indices.shape[-1])[_row_numbers(x.shape, indices, self.batch_dims)]


@frozen
class ScatterNd(Layer):
    """A copy of `x` with updates where `GatherNd` would read. They apply in order, so the last one wins."""

    reduction: Update = "replace"

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        _require_updates(x, updates, _addressed(x, indices, 0), self.reduction)
        require_countable(maximum(math.prod(x.shape[: indices.shape[-1]]), indices.size), "places to update")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        rows = _rows(x, indices.shape[-1])
        return _updated(rows, _row_numbers(x.shape, indices, 0), updates, self.reduction).reshape(x.shape)


@frozen
class ScatterElements(Layer):
    """A copy of `x` with updates where `GatherElements` would read. They apply in order."""

    axis: int = 0
    reduction: Update = "replace"

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        _require_elements(x, indices, self.axis)
        _require_updates(x, updates, indices.shape, self.reduction)
        require_countable(maximum(x.size, indices.size), "places to update")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        positions = np.ravel_multi_index(_elements(x.shape, indices, self.axis), x.shape)
        return _updated(x.ravel(), np.asarray(positions), updates, self.reduction).reshape(x.shape)


@frozen
class OneHot(Layer):
    """Adds an axis of `depth` that is `on` at each index and `off` elsewhere. Any index is valid.

    With `wrap`, a negative index counts from the end.
    """

    depth: int
    axis: int = -1
    wrap: bool = False

    def infer(self, indices: TensorInfo, off: TensorInfo, on: TensorInfo) -> TensorInfo:
        require_indices(indices)
        require_alike(off, on)
        require(off.shape == on.shape == (), f"off is {off} and on is {on}; each needs to be a scalar")
        require_countable(self.depth, "classes")
        axis = normalize_axis(self.axis, indices.rank + 1)
        return off.with_shape(*indices.shape[:axis], self.depth, *indices.shape[axis:])

    def evaluate(self, indices: Array, off: Array, on: Array) -> Array:
        indices = indices.astype(np.int64)[..., None]
        if self.wrap:
            indices = np.where(indices < 0, indices + self.depth, indices)
        return np.moveaxis(np.where(indices == np.arange(self.depth), on, off), -1, self.axis)


@frozen
class NonZero(Layer):
    """The coordinates of the elements that are not zero, a row to each and then zeros; and their count."""

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        require_countable(x.size, "elements")
        return TensorInfo((x.size, x.rank), np.int64), TensorInfo((), np.int32)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        found = np.argwhere(x)
        return np.pad(found, ((0, x.size - len(found)), (0, 0))), np.array(len(found))


def _require_batches(x: TensorInfo, indices: TensorInfo, count: int, most: int) -> None:
    require_per_tensor(x)
    require_indices(indices)
    require(
        0 <= count <= most and shapes_agree(x.shape[:count], indices.shape[:count]),
        f"{x} and indices of {indices} do not share {count} batch axes",
    )


def _require_elements(x: TensorInfo, indices: TensorInfo, axis: int) -> None:
    require_per_tensor(x)
    require_indices(indices)
    axis = normalize_axis(axis, x.rank)
    require(
        x.rank == indices.rank and all(indices.shape[i] <= x.shape[i] for i in range(x.rank) if i != axis),
        f"indices of {indices} need the rank of {x}, and may be larger on axis {axis} alone",
    )


def _require_updates(x: TensorInfo, updates: TensorInfo, shape: Shape, reduction: Update) -> None:
    require(reduction in UPDATES, f"the reduction is {reduction!r}, not one of {UPDATES}")
    require_alike(x, updates)
    if reduction == "subtract":
        require_numbers(x)
    require(
        shapes_agree(updates.shape, shape), f"the updates are {updates}; the indices ask for {list(shape)}"
    )


def _addressed(x: TensorInfo, indices: TensorInfo, batch_dims: int) -> Shape:
    """The shape of all that these rows of coordinates refer to."""
    _require_batches(x, indices, batch_dims, indices.rank - 1)
    depth = batch_dims + indices.shape[-1]
    require(depth <= x.rank, f"indices of {indices} have more coordinates than {x} has axes")
    return (*indices.shape[:-1], *x.shape[depth:])


def _checked(indices: Array, size: int) -> Array:
    """The indices, all counted from the start."""
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise InputError(f"the index {indices[outside].flat[0]} is outside an axis of size {size}")
    return np.asarray(indices.astype(np.int64) % max(size, 1))


def _elements(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = _checked(indices, shape[axis])
    return tuple(coordinates)


def _rows(x: Array, depth: int) -> Array:
    """`x` with its first `depth` axes as one."""
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])


def _row_numbers(shape: Shape, indices: Array, batch_dims: int) -> Array:
    coordinates: list[Array] = [*np.indices(indices.shape[:-1], sparse=True)[:batch_dims]]
    coordinates += map(_checked, np.moveaxis(indices, -1, 0), shape[batch_dims:])
    numbers = np.zeros(indices.shape[:-1], np.int64)
    for coordinate, size in zip(coordinates, shape, strict=False):
        numbers = numbers * size + coordinate
    return np.asarray(numbers)


def _updated(rows: Array, numbers: Array, updates: Array, reduction: Update) -> Array:
    rows, updates = rows.copy(), updates.reshape(numbers.size, *rows.shape[1:])
    if reduction == "replace":
        rows[numbers.ravel()] = updates
    else:
        getattr(np, reduction).at(rows, numbers.ravel(), updates)
    return rows
