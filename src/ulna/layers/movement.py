"""Layers that move values by their position alone."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar, get_args

import numpy as np

from ulna.core import (
    Array,
    ModelError,
    Quantization,
    Shape,
    TensorInfo,
    ceil_divide,
    frozen,
    normalize_axis,
    require,
)
from ulna.core.sizes import agree, as_size, equal, known, shapes_agree
from ulna.graph import Layer, Movement, Order, Types
from ulna.graph.layer import as_tuple
from ulna.layers.checks import broadcast, require_alike, require_countable, require_per_tensor
from ulna.layers.window import Pairs

T = TypeVar("T")
PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def inverse(order: Order) -> Order:
    """The transpose that undoes `order`."""
    return tuple(order.index(axis) for axis in range(len(order)))


def before_transpose(order: Order, by_axis: Sequence[T]) -> tuple[T, ...]:
    """Parameters for each axis after `Transpose(order)`, rearranged for the axes before it."""
    return tuple(by_axis[axis] for axis in inverse(order))


@frozen
class Reshape(Movement):
    """The same values in another shape. One size may be -1, for whatever is left."""

    shape: Shape

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        shape = self._holding(x.shape)
        require(
            list(self.shape).count(-1) <= 1 and agree(math.prod(shape), x.size),
            f"{x} cannot take the shape {list(self.shape)}",
        )
        return x.with_shape(*shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self._holding(x.shape))

    def _holding(self, old: Shape) -> Shape:
        """Where both shapes are empty, what is left follows from the sizes that are not zero."""
        count = math.prod(size for size in old if size != 0 or 0 not in self.shape)
        known = math.prod(size for size in self.shape if size != 0 and size >= 0)
        return tuple(count // known if size == -1 else size for size in self.shape)


@frozen
class Transpose(Movement):
    """Axis i of the output is axis `order[i]` of the input."""

    order: Order

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            sorted(self.order) == list(range(x.rank)), f"{list(self.order)} does not reorder the axes of {x}"
        )
        quantization = x.quantization
        if quantization and quantization.axis is not None:
            axis = list(self.order).index(quantization.axis)
            quantization = Quantization(quantization.scales, quantization.zero_points, axis)
        return TensorInfo([x.shape[axis] for axis in self.order], x.dtype, quantization)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)


class Stretch(NamedTuple):
    """`count` indices of one axis, `step` apart. Unlike a `range`, it can hold open sizes."""

    start: int
    count: int  # type: ignore[assignment]
    step: int = 1

    @classmethod
    def of(cls, extent: int, part: slice) -> "Stretch":
        """What Python's slice takes."""
        step = 1 if part.step is None else int(part.step)
        first, last = (0, extent) if step > 0 else (extent - 1, -1)

        def edge(index: int | None, default: int) -> int:
            if index is None:
                return default
            low, high = (first, last) if step > 0 else (last, first)
            index = as_size(index) + extent if index < 0 else as_size(index)
            return low if not index >= low else index if index <= high else high

        start, stop = edge(part.start, first), edge(part.stop, last)
        length = stop - start if step > 0 else start - stop
        count = ceil_divide(length, abs(step)) if length >= 0 else 0
        return cls(0 if count == 0 else start, count, 1 if count in (0, 1) else step)

    def lies_within(self, extent: int) -> bool:
        last = self.start + (self.count - 1) * self.step
        low, high = (self.start, last) if self.step > 0 else (last, self.start)
        return (low >= 0 and high < extent) or not self.count


@frozen
class Slice(Movement):
    """On each axis, `sizes` elements from `starts`, `steps` apart. A size of -1 takes all that are left."""

    starts: Shape
    sizes: Shape
    steps: Shape = ()

    @classmethod
    def of(cls, shape: Shape, *slices: slice) -> "Slice":
        """What Python's slices take of the leading axes of that shape."""
        require(len(slices) <= len(shape), f"{len(slices)} axes are sliced in a shape of {list(shape)}")
        require(all(part.step != 0 for part in slices), "a step is 0")
        whole = (slice(None),) * (len(shape) - len(slices))
        taken = list(map(Stretch.of, shape, slices + whole))
        return cls(*(tuple(own[field] for own in taken) for field in range(3)))

    def stretches(self, shape: Shape) -> list[Stretch]:
        steps = self.steps or (1,) * len(shape)
        require(
            len(self.starts) == len(self.sizes) == len(steps) == len(shape) and all(steps),
            f"{self} needs a start, a size and a step other than 0 for each axis of {list(shape)}",
        )
        return [
            Stretch(start, _steps_left(start, extent, step) if size < 0 and equal(size, -1) else size, step)
            for start, size, step, extent in zip(self.starts, self.sizes, steps, shape, strict=True)
        ]

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        stretches = self.stretches(x.shape)
        if not all(
            own.count >= 0 and own.lies_within(size) for own, size in zip(stretches, x.shape, strict=True)
        ):
            raise ModelError(f"{self} reaches outside {x}")
        return x.with_shape(*(own.count for own in stretches))

    def evaluate(self, x: Array) -> Array:
        parts = (
            slice(start, stop if (stop := start + count * step) >= 0 else None, step) if count else slice(0)
            for start, count, step in self.stretches(x.shape)
        )
        return x[*parts, ...]

    def transposed(self, order: Order) -> Layer | None:
        return Slice(
            before_transpose(order, self.starts),
            before_transpose(order, self.sizes),
            self.steps and before_transpose(order, self.steps),
        )


def _steps_left(start: int, extent: int, step: int) -> int:
    length = extent - start if step > 0 else start + 1
    return ceil_divide(length, abs(step)) if length >= 0 else 0


@frozen
class Splitter(Movement):
    """Gives several views of a tensor, each with an origin and a shape. They may overlap or leave gaps."""

    origins: tuple[Shape, ...]
    shapes: tuple[Shape, ...]

    @classmethod
    def along(cls, shape: Shape, axis: int, sizes: Sequence[int]) -> "Splitter":
        """Cuts one axis of that shape into consecutive parts."""
        axis = normalize_axis(axis, len(shape))
        require(agree(sum(sizes), shape[axis]), f"parts of {list(sizes)} do not add up to {shape[axis]}")
        shapes = [(*shape[:axis], as_size(size), *shape[axis + 1 :]) for size in sizes]
        return cls(Concat(axis).places(shapes), tuple(shapes))

    @property
    def slices(self) -> list[Slice]:
        return list(map(Slice, self.origins, self.shapes))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, ...]:
        require(len(self.origins) == len(self.shapes) > 0, "each view needs an origin and a shape")
        return tuple(part.infer(x) for part in self.slices)

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        return tuple(part.evaluate(x) for part in self.slices)

    def transposed(self, order: Order) -> Layer | None:
        return Splitter(
            *(tuple(before_transpose(order, row) for row in rows) for rows in (self.origins, self.shapes))
        )


@frozen
class Concat(Movement):
    """Joins tensors along `axis`, or else puts each at its own origin. They must fill the output exactly."""

    axis: int = -1
    origins: tuple[Shape, ...] = ()

    def places(self, shapes: Sequence[Shape]) -> tuple[Shape, ...]:
        """The origin of each input."""
        if self.origins:
            return self.origins
        rank = len(shapes[0])
        axis = normalize_axis(self.axis, rank)
        starts = accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
        return tuple(tuple(start * (i == axis) for i in range(rank)) for start in starts)

    def infer(self, x: TensorInfo, *others: TensorInfo) -> TensorInfo:
        parts = (x, *others)
        require_alike(*parts)
        listed = ", ".join(map(str, parts[:8]))
        require(
            len({part.rank for part in parts} | set(map(len, self.origins))) == 1,
            f"the ranks differ: {listed}",
        )
        for part in parts:
            require_per_tensor(part)
        starts = self.places([part.shape for part in parts])
        require(
            len(starts) == len(parts) and all(at >= 0 for start in starts for at in start),
            "each input needs an origin within the output",
        )
        ends = [
            tuple(map(operator.add, start, part.shape)) for start, part in zip(starts, parts, strict=True)
        ]
        along = None if self.origins else self.axis % x.rank
        by_axis = enumerate(zip(*ends, strict=True))
        output = x.with_shape(
            *(edges[-1] if axis == along else reduce(_further, edges) for axis, edges in by_axis)
        )
        if self.origins:
            require(not _overlap(starts, ends), f"the inputs overlap at the origins {list(self.origins)}")
        require(agree(sum(part.size for part in parts), output.size), f"{listed} do not fit together")
        return output

    def evaluate(self, *parts: Array) -> Array:
        shapes = [part.shape for part in parts]
        starts = self.places(shapes)
        output = np.empty(np.add(starts, shapes).max(axis=0).astype(int), np.result_type(*parts))
        for start, part in zip(starts, parts, strict=True):
            output[tuple(slice(at, at + size) for at, size in zip(start, part.shape, strict=True))] = part
        return output

    def transposed(self, order: Order) -> Layer | None:
        if self.origins:
            return Concat(origins=tuple(before_transpose(order, origin) for origin in self.origins))
        return Concat(order[self.axis])


def _further(x: int, y: int) -> int:
    """Of two parts' ends on one axis. Where that is not plain, they most likely end together."""
    return x if known(y, x) else y if known(x, y) or agree(x, y) else max(x, y)


def _overlap(starts: Sequence[Shape], ends: Sequence[Shape]) -> bool:
    """Whether any two boxes share an element. An axis on which they are all alike parts none."""
    axes = [
        axis
        for axis in range(len(ends[0]))
        if len({(x[axis], y[axis]) for x, y in zip(starts, ends, strict=True)}) > 1
    ]
    low, high = (
        np.array([[box[axis] for axis in axes] for box in edges], np.int64) for edges in (starts, ends)
    )
    shared = (np.maximum(low[:, None], low) < np.minimum(high[:, None], high)).all(axis=2)
    return bool(np.triu(shared, 1).any()) and all(map(operator.lt, starts[0], ends[0]))


@frozen
class Pad(Layer):
    """Adds (before, after) elements to each axis. `value` is the real value that "constant" fills with."""

    widths: Pairs
    mode: PadMode = "constant"
    value: float = 0

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        modes = get_args(PadMode)
        require(self.mode in modes, f"the mode is {self.mode!r}, not one of {modes}")
        require(
            len(self.widths) == x.rank
            and all(len(pair) == 2 and pair[0] >= 0 <= pair[1] for pair in self.widths),
            f"the widths are {list(self.widths)}; {x} needs {x.rank} pairs that are not negative",
        )
        for axis, (size, pair) in enumerate(zip(x.shape, self.widths, strict=True)):
            if self.mode != "constant" and tuple(pair) != (0, 0):
                require(size or not any(pair), f"axis {axis} of {x} has no edge to repeat")
                require_countable(size, f"values on axis {axis}")
        return x.with_shape(*(size + sum(pair) for size, pair in zip(x.shape, self.widths, strict=True)))

    def evaluate(self, x: Array) -> Array:
        if not x.ndim:
            return x
        if self.mode == "constant":
            return np.pad(x, self.widths, constant_values=np.array(self.value).astype(x.dtype))
        return np.pad(x, self.widths, self.mode)

    def transposed(self, order: Order) -> Layer | None:
        return replace(self, widths=before_transpose(order, self.widths))


@frozen
class Broadcast(Movement):
    """Repeats axes of size 1, and adds leading axes, to reach `shape`."""

    shape: Shape

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_per_tensor(x)
        output = x.with_shape(*self.shape)
        require(
            shapes_agree(broadcast(x.shape, output.shape), output.shape),
            f"{x} does not broadcast to {list(self.shape)}",
        )
        return output

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)


@frozen
class ChannelsFirst(Layer):
    """Applies a channels-last layer to NCHW data. Only the first input and the outputs change layout."""

    layer: Layer

    @property
    def kind(self) -> str:
        return self.layer.kind

    @property
    def converts(self) -> bool:
        return self.layer.converts

    @staticmethod
    def to_last(rank: int) -> Transpose:
        return Transpose((0, *range(2, rank), 1))

    @staticmethod
    def to_first(rank: int) -> Transpose:
        return Transpose((0, rank - 1, *range(1, rank - 1)))

    def infer(self, x: TensorInfo, *others: TensorInfo) -> tuple[TensorInfo, ...]:
        require(x.rank >= 2, f"the input is {x}; it needs a batch axis and channels")
        outputs = self.layer.infer(self.to_last(x.rank).infer(x), *others)
        return tuple(self.to_first(y.rank).infer(y) for y in as_tuple(outputs))

    def inner_types(self, types: Types) -> Types:
        """As `layer` sees them."""
        x, *outputs = (self.to_last(info.rank).infer(info) for info in (types.inputs[0], *types.outputs))
        return Types((x, *types.inputs[1:]), tuple(outputs), types.rounding)

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        x = self.to_last(inputs[0].ndim).evaluate(inputs[0])
        outputs = self.layer.evaluate_stored(self.inner_types(types), [x, *inputs[1:]])
        return [self.to_first(y.ndim).evaluate(y) for y in outputs]


def inner_layer(layer: Layer) -> Layer:
    """What a `ChannelsFirst` applies. Any other layer is itself."""
    return layer.layer if isinstance(layer, ChannelsFirst) else layer
