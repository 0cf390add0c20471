"""MediaPipe's custom operators. The older ones keep their options as a C structure of integers."""

import math
from collections.abc import Sequence

import numpy as np

from ulna.core import UNBOUNDED, TensorInfo, UnsupportedError, limits, require, reserve_table
from ulna.core.sizes import agree
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.tflite.operation import Operation, Translator, bounds
from ulna.importers.tflite.products import transposed_to
from ulna.importers.tflite.schema import SCHEMA
from ulna.importers.tflite.tensors import entry
from ulna.layers import (
    ArgMinMax,
    Clip,
    Concat,
    FullyConnected,
    Gather,
    Pad,
    Pool,
    Reduce,
    Select,
    Stack,
    Transpose,
    Unary,
)


def _structure(op: Operation, count: int) -> tuple[bool, list[int]]:
    """Whether the padding is "same", and the integers that follow it."""
    data = op.custom_bytes
    require(len(data) >= 4 * (count + 1), f"its options have {len(data)} bytes, not {4 * (count + 1)}")
    padding, *numbers = np.frombuffer(data, "<i4", count + 1).tolist()
    require(padding in (1, 2), f"its padding is {padding}, not 1 (same) or 2 (valid)")
    return padding == 1, numbers


def _transposed_convolution(op: Operation) -> Value:
    (same, (stride_w, stride_h)), x, weights = _structure(op, 2), op[0], op[1]
    require_rank(x, 4)
    require_rank(weights, 4)
    stride = (stride_h, stride_w)
    axes = zip(x.shape[1:3], weights.shape[1:3], stride, strict=True)
    extents = [count * step if same else (count - 1) * step + size for count, size, step in axes]
    layer = transposed_to(extents, x, weights, stride, (1, 1), "same" if same else "valid", UNBOUNDED)
    return op.add(layer, x, weights, op[2])


def _pool(op: Operation) -> Pool:
    same, (stride_w, stride_h, width, height, activation) = _structure(op, 5)
    clamp = bounds(entry(SCHEMA.enums["Activation"], activation, "activation"))
    return Pool("max", (height, width), (stride_h, stride_w), "same" if same else "valid", bounds=clamp)


def _pool_with_positions(op: Operation) -> Sequence[Value]:
    """A position is the number of the tap in its window plus a tenth, as a float."""
    layer, x = _pool(op), op[0]
    pooled, window = op.add(layer, x), layer.window(x.shape)
    limits.check("unrolling", math.prod(window.size), "the size of its window")
    padded = op.add(Pad(((0, 0), *window.padding, (0, 0)), value=-math.inf), x) if window.pads else x
    taps = []
    for tap in window.taps():
        axes = zip(tap, pooled.shape[1:3], window.stride, strict=True)
        taps.append(op.index(padded, (slice(None), *(slice(i, i + n * step, step) for i, n, step in axes))))
    positions = op.add(ArgMinMax("max", 0), op.add(Stack(), *taps))
    return pooled, op.binary("add", op.cast(positions, np.float32), 0.1)


def _unpool(op: Operation) -> Value:
    layer, x = _pool(op), op[0]
    require_rank(x, 4)
    if layer.size != layer.stride:
        raise UnsupportedError(
            f"its window is {layer.size}, but its stride is {layer.stride}; they need to match"
        )
    batch, rows, columns, channels = x.shape
    _, (_, _, width, height, _) = _structure(op, 5)
    output = x.info.with_shape(batch, rows * height, columns * width, channels)
    spread = (batch, rows, 1, columns, 1, channels)
    reserve_table(height, width)
    taps = np.arange(height * width).reshape(height, 1, width, 1)
    chosen = op.binary("equal", op.reshape(op.cast(op[1], np.int32), *spread), taps)
    return op.reshape(op.add(Select(), chosen, op.reshape(x, *spread), np.float32(0)), *output.shape)


def _sample(op: Operation, image: Value, points: Value) -> Value:
    """Interpolates [batch, height, width, channels] at [batch, rows, columns, (x, y)], with zeros outside."""
    require_rank(image, 4)
    require(
        points.rank == 4 and agree(points.shape[3], 2), f"the points are {points.info}, not images of pairs"
    )
    batch, height, width, channels = image.shape
    # With a border of zeros, every point reads four pixels that exist.
    bordered = op.add(Pad(((0, 0), (1, 2), (1, 2), (0, 0))), image)
    pixels = op.reshape(bordered, batch, (height + 3) * (width + 3), channels)
    points = op.binary("minimum", op.add(Clip(-1), points), (width, height))
    corner = op.add(Unary("floor"), points)
    fractions = op.reshape(op.binary("subtract", points, corner), *points.shape[:3], 1, 2)
    x, y = (op.index(op.cast(corner, np.int32), (..., axis)) for axis in (0, 1))
    first = op.binary("add", op.binary("multiply", y, width + 3), x)

    def blend(one: Value, other: Value, axis: int) -> Value:
        change = op.binary("multiply", op.binary("subtract", other, one), op.index(fractions, (..., axis)))
        return op.binary("add", one, change)

    def row(number: int) -> Value:
        places = (op.binary("add", first, (number + 1) * (width + 3) + column) for column in (1, 2))
        left, right = (op.add(Gather(1, batch_dims=1), pixels, place) for place in places)
        return blend(left, right, 0)

    return blend(row(0), row(1), 1)


def _require_second_version(op: Operation) -> None:
    if (version := op.subgraph.model.table.codes[op.table.code].version) != 2:
        raise UnsupportedError(f"it is of version {version}; Ulna takes version 2")


def _transformed(op: Operation, points: Value, matrix: Value) -> Value:
    """Points of (x, y) under the affine part of a 4x4 matrix."""
    matrix = op.reshape(matrix, 4, 4)
    return op.add(FullyConnected(), points, op.index(matrix, np.s_[:2, :2]), op.index(matrix, np.s_[:2, 3]))


def _transform_image(op: Operation) -> Value:
    _require_second_version(op)
    options, image = op.custom_options(output_height=0, output_width=0, mode="bilinear"), op[0]
    require_rank(image, 4)
    if options["mode"] != "bilinear":
        raise UnsupportedError(f"its mode is {options['mode']!r}, not 'bilinear'")
    grid = TensorInfo((1, options["output_height"], options["output_width"], 2))
    reserve_table(*grid.shape)
    centers = np.indices(grid.shape[1:3], np.float32)[::-1].transpose(1, 2, 0)[None] + 0.5
    points = op.binary("subtract", _transformed(op, op.constant(centers), op[1]), 0.5)
    within = op.binary("minimum", op.add(Clip(0), points), [size - 1 for size in image.shape[2:0:-1]])
    inside = op.add(Reduce("min", (3,), keep_axes=True), op.binary("equal", points, within))
    return op.add(Select(), inside, _sample(op, image, points), np.float32(0))


def _transform_landmarks(op: Operation) -> Value:
    _require_second_version(op)
    op.custom_options()
    require_rank(op[0], 3)
    plane, depth = op.index(op[0], np.s_[..., :2]), op.index(op[0], np.s_[..., 2:])
    moved = _transformed(op, plane, op[1])
    return moved if depth.info.is_empty else op.add(Concat(-1), moved, depth)


def _landmarks_to_matrix(op: Operation) -> Value:
    """The matrix from a crop's pixels to the box round some landmarks, turned so that two lie level."""
    _require_second_version(op)
    options = op.custom_options(
        subset_idxs=[],
        left_rotation_idx=0,
        right_rotation_idx=0,
        target_rotation_radians=0.0,
        output_height=0,
        output_width=0,
        scale_x=0.0,
        scale_y=0.0,
    )
    crop = np.array([options["output_width"], options["output_height"]], float)
    subset = options["subset_idxs"]
    require(crop.min() > 0, f"its crop is {crop.tolist()}; it needs pixels")
    require(subset and all(isinstance(i, int) for i in subset), "it needs the numbers of some landmarks")
    points = op.index(op.reshape(op[0], -1, 3), np.s_[:, :2])
    left, right = (op.add(Gather(), points, options[f"{side}_rotation_idx"]) for side in ("left", "right"))
    line = op.binary("subtract", right, left)
    slope = op.binary("atan2", op.index(line, 1), op.index(line, 0))
    angle = op.binary("subtract", slope, options["target_rotation_radians"])
    cosine, sine = op.add(Unary("cos"), angle), op.add(Unary("sin"), angle)
    level = op.binary(
        "add", *(op.binary("multiply", *p) for p in ((cosine, np.eye(2)), (sine, [[0, 1], [-1, 0]])))
    )
    rotation = op.add(Transpose((1, 0)), level)
    leveled = op.add(FullyConnected(), op.add(Gather(), points, subset), level)
    low, high = (op.add(Reduce(function, (0,)), leveled) for function in ("min", "max"))
    scales = op.binary(
        "multiply", op.binary("subtract", high, low), [options["scale_x"], options["scale_y"]] / crop
    )
    center = op.binary("multiply", op.binary("add", low, high), 0.5)
    origin = op.add(
        FullyConnected(), op.binary("subtract", center, op.binary("multiply", scales, crop / 2)), rotation
    )
    top = op.add(
        Concat(1),
        op.binary("multiply", rotation, scales),
        np.zeros((2, 1), np.float32),
        op.reshape(origin, 2, 1),
    )
    return op.reshape(op.add(Concat(0), top, np.eye(4, dtype=np.float32)[2:]), 1, 4, 4)


OPERATORS: dict[str, Translator] = {
    "Convolution2DTransposeBias": _transposed_convolution,
    "Landmarks2TransformMatrix": _landmarks_to_matrix,
    "MaxPoolingWithArgmax2D": _pool_with_positions,
    "MaxUnpooling2D": _unpool,
    "Resampler": lambda op: _sample(op, op[0], op[1]),
    "TransformLandmarks": _transform_landmarks,
    "TransformTensorBilinear": _transform_image,
}
