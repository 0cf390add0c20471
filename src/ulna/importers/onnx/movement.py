"""Operators that make constants, read shapes, or move values by their position."""

import math
from itertools import starmap
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import TensorInfo, ceil_divide, normalize_axis, require
from ulna.core.sizes import agree, equal
from ulna.importers.onnx.call import Call, Item, Table, choose
from ulna.importers.onnx.elements import element_type
from ulna.importers.onnx.model import Floats, Ints, Strings
from ulna.importers.onnx.tensor import Tensor, concat, decide, integers, sizes_of
from ulna.layers.checks import broadcast

_PADDINGS: dict[str, Any] = {name: name for name in ("constant", "reflect", "edge", "wrap")}


def identity(call: Call, x: Item) -> Item:
    return x


def constant(
    call: Call,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Tensor:
    forms = {
        None: (value, sparse_value),
        np.int64: (value_int, value_ints),
        np.float32: (value_float, value_floats),
        np.object_: (value_string, value_strings),
    }
    given = [call.constant(x, dtype) for dtype, pair in forms.items() for x in pair if x is not None]
    require(len(given) == 1, f"it has {len(given)} values; it needs one")
    return given[0]


def constant_of_shape(call: Call, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    return call.constant(np.float32(0) if value is None else value).reshape().broadcast(*sizes_of(shape))


def eye_like(call: Call, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    ones = (x.arange(rows, np.int64).unsqueeze(1) + k).binary("equal", x.arange(columns, np.int64))
    return ones.cast(element_type(dtype) if dtype else x.dtype)


def shape_of(call: Call, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return call.constant(x.shape[start:end], np.int64)


def element_count(call: Call, x: Tensor) -> Tensor:
    return call.constant(x.size, np.int64)


def reshape(call: Call, x: Tensor, shape: Tensor | Ints, *, allowzero: int = 0) -> Tensor:
    def copied(axis: int, size: int) -> int:
        """A size of 0 stands for the input's own. Where they are one formula, that needs no guard."""
        own = x.shape[axis : axis + 1]
        return own[0] if not allowzero and own != (size,) and equal(size, 0) else size

    return x.reshape(*starmap(copied, enumerate(sizes_of(shape))))


def flatten(call: Call, x: Tensor, *, axis: int = 1) -> Tensor:
    require(abs(axis) <= x.rank, f"axis {axis} is outside {x}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(call: Call, x: Tensor, axes: Tensor | Ints | None = None) -> Tensor:
    dropped = [x.axis(axis) for axis in integers(axes)] or [
        i for i, size in enumerate(x.shape) if equal(size, 1)
    ]
    require(
        all(agree(x.shape[axis], 1) for axis in dropped), f"the axes {dropped} of {x} are not all of size 1"
    )
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


def unsqueeze(call: Call, x: Tensor, axes: Tensor | Ints) -> Tensor:
    rank, sizes = x.rank + len(integers(axes)), iter(x.shape)
    added = {normalize_axis(axis, rank) for axis in integers(axes)}
    require(len(added) == rank - x.rank, f"the axes {list(integers(axes))} repeat")
    return x.reshape(*[1 if axis in added else next(sizes) for axis in range(rank)])


def transpose(call: Call, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.transpose(*(reversed(range(x.rank)) if perm is None else perm))


def expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(*broadcast(x.shape, TensorInfo(sizes_of(shape), np.uint8).shape))


def tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return x.apply(layers.Tile(sizes_of(repeats)))


def concatenate(call: Call, *parts: Tensor, axis: int) -> Tensor:
    return concat(parts, axis)


def split(
    call: Call, x: Tensor, split: Tensor | Ints | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    require(num_outputs in (0, call.outputs), f"it has {call.outputs} outputs, not {num_outputs}")
    extent = x.shape[x.axis(axis)]
    each = ceil_divide(extent, call.outputs)
    return x.split(
        axis, sizes_of(split) or [min(each, max(extent - i * each, 0)) for i in range(call.outputs)]
    )


def pad(
    call: Call,
    x: Tensor,
    pads: Tensor | Ints,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    decide(pads, axes)
    amounts, widths = sizes_of(pads), [(0, 0)] * x.rank
    padded = integers(axes) if axes is not None else range(x.rank)
    for axis, before, after in zip(padded, amounts[: len(padded)], amounts[len(padded) :], strict=True):
        widths[x.axis(axis)] = before, after
    kept = [slice(-before if before < 0 else 0, after if after < 0 else None) for before, after in widths]
    grown = tuple((0 if before < 0 else before, 0 if after < 0 else after) for before, after in widths)
    if all(width == (0, 0) for width in grown):
        return x[*kept]
    if mode != "constant":
        return x[*kept].apply(layers.Pad(grown, choose("mode", mode, _PADDINGS)))
    fill = x.like(0 if value is None or (isinstance(value, Tensor) and not value.size) else value).reshape()
    return x.pad(grown, fill)[*kept]


def unfold(call: Call, x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    return x.frames(dim, size, step).move_axis(x.axis(dim) + 1, -1)


def depth_to_space(call: Call, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return x.apply(layers.ChannelsFirst(layers.DepthToSpace(blocksize, _channel_major(mode))))


def space_to_depth(call: Call, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return x.apply(layers.ChannelsFirst(layers.SpaceToDepth(blocksize, _channel_major(mode))))


def _channel_major(mode: str) -> bool:
    return choose("mode", mode, {"DCR": False, "CRD": True})


def triangle(call: Call, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = x.arange(columns, np.int64) - x.arange(rows, np.int64).unsqueeze(1)
    edge = 0 if k is None else k.reshape()
    return x.where(diagonals >= edge if upper else diagonals <= edge, 0)


OPERATORS: Table = {
    "Identity": identity,
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "EyeLike": eye_like,
    "Shape": shape_of,
    "Size": element_count,
    "Reshape": reshape,
    "Flatten": flatten,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
    "Transpose": transpose,
    "Expand": expand,
    "Tile": tile,
    "Concat": concatenate,
    "Split": split,
    "Pad": pad,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "Trilu": triangle,
    "com.microsoft.ExpandDims": unsqueeze,
    "com.microsoft.Pad": pad,
    "com.microsoft.Trilu": triangle,
    "com.microsoft.UnfoldTensor": unfold,
}
