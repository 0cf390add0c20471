"""Convolutions and matrix products. The common ones reach the tuned primitives, and the rest a `Compute`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ulna.core import Array, Shape, TensorInfo, arithmetic_type
from ulna.graph import Node, Value
from ulna.layers import (
    Broadcast,
    Concat,
    Convolution,
    FullyConnected,
    MatrixProduct,
    Pad,
    Reshape,
    Slice,
    Transpose,
    TransposeConvolution,
)
from ulna.layers.checks import is_real
from ulna.layers.compressed import Compressed
from ulna.layers.product import Product
from ulna.layers.window import Window
from ulna.loops import F32, F64, I32, Type
from ulna.primitives import Convolve, Depthwise, Expression, Multiply, axes_of, element, load, reduction
from ulna.primitives.expression import sums
from ulna.rewrites.lowering.compressed import has_plain_levels, multiply_codes, with_codes
from ulna.rewrites.lowering.elementwise import converted
from ulna.rewrites.lowering.output_stage import constant_bias, finish, with_bias
from ulna.rewrites.lowering.reduction import last_index, window_pixel
from ulna.rewrites.lowering.storage import Indices, centered, dequantized, look_up, real
from ulna.rewrites.lowering.tables import expansions, lowerings
from ulna.rewrites.rewriter import Rewriter

_MOST_UNROLLED_TAPS = 36

Factor = Callable[[Value, Indices], Expression]


def _by_definition(
    r: Rewriter,
    layer: Product,
    node: Node,
    extents: Shape,
    term: Callable[[Factor, Indices, Indices], Expression],
) -> Value:
    """Sums `term(factor, output indices, summed indices)` for each element by itself."""
    type = Type.of(np.dtype(layer.sums_type(node.types())))

    def exact(x: Value, indices: Indices) -> Expression:
        return centered(element(x, indices), x.info, indices[-x.rank :]).cast(type)

    def inexact(x: Value, indices: Indices) -> Expression:
        value = dequantized(element(x, indices), x.info, indices[-x.rank :])
        return value.cast(F64) if _in_float64(layer, node) else value

    factor = exact if layer.output_stage(node.types()) else inexact
    return _finished(
        r, layer, node, lambda at: reduction("sum", extents, lambda *inner: term(factor, at, inner))
    )


def _finished(r: Rewriter, layer: Product, node: Node, total: Callable[[Indices], Expression]) -> Value:
    """The output, given each element's sum."""
    return r.compute(
        node.output.info, lambda *at: finish(layer, node, with_bias(layer, node, total(at)), r.rounding)
    )


def _in_float64(layer: Product, node: Node) -> bool:
    """The tuned primitives sum in float32, so such a product follows its definition."""
    operands = arithmetic_type(*(x.dtype for x in node.inputs))
    return operands == np.float64 and not layer.output_stage(node.types())


def _rearranged(r: Rewriter, weights: Value, layer: Transpose | Reshape) -> Value:
    """Compressed weights stay so, if their blocks allow that."""
    if (found := Compressed.of(weights)) and (moved := found.rearranged(layer)):
        return r.add(moved.layer, *moved.parts, like=weights.info)
    return r.add(layer, weights)


def _as_float(r: Rewriter, x: Value, dtype: np.dtype[np.generic]) -> Value:
    return x if x.dtype.kind == "f" else converted(r, x, Value(TensorInfo((), dtype)))


def _levels(
    r: Rewriter, layer: Product, node: Node, dtype: np.dtype[np.generic]
) -> tuple[Value, Expression | None]:
    """The weights for a product of such floats, and any scales that wait for its sums so that they can stay bytes."""
    weights, quantization = node.inputs[1], node.inputs[1].info.quantization
    if not (quantization and has_plain_levels(layer, weights)):
        return _as_float(r, weights, dtype), None
    scales = look_up(np.array(quantization.scales, np.float32), axes_of(node.output.shape)[-1])
    return r.constant(quantization.levels(np.asarray(weights.constant))), scales


def _convolve(r: Rewriter, layer: Product, node: Node, window: Window, groups: int) -> Value | None:
    """The tuned primitives, if the weights are constant and the types are floats or 8-bit integers."""
    (x, weights), bias = node.inputs[:2], constant_bias(layer, node)
    stage = layer.output_stage(node.types())
    if weights.constant is None or bias is None or not is_real(x.info) or x.info.is_empty:
        return None
    if _in_float64(layer, node) or (stage and not x.dtype.itemsize == weights.dtype.itemsize == 1):
        return None
    depthwise = groups > 1 and weights.shape[-1] == 1 and math.prod(window.size[:-2]) == 1
    if (depthwise and _is_too_wide(window, x.shape)) or math.prod(window.size[:-2]) > _MOST_UNROLLED_TAPS:
        return None
    total, scaled = sums(I32 if stage else F32), False
    if not stage:
        x = _as_float(r, x, np.dtype(np.float32))
        weights, scales = _levels(r, layer, node, x.dtype)
        if scales is not None:
            total = total.multiply_add(scales, look_up(bias, axes_of(node.output.shape)[-1]))
            bias, scaled = np.zeros_like(bias), True
    assert weights.constant is not None
    filters, outputs = weights.constant, weights.shape[0]
    if window.rank == 3:
        x, filters, window = _unfold_depth(r, x, filters, window, groups)
    if math.prod(window.size) == 1 and not window.pads:
        if math.prod(window.stride) > 1:
            x = r.add(Slice.of(x.shape, *(slice(None, None, step) for step in _leading(x, window.stride))), x)
        filters, window = filters.reshape(outputs, -1), Window()
    if depthwise and outputs > groups:
        repeated = r.add(Broadcast((*x.shape, outputs // groups)), r.reshape(x, *x.shape, 1))
        x, groups = r.reshape(repeated, *x.shape[:-1], outputs), outputs
    primitive = (Depthwise if depthwise else Convolve)(
        finish(layer, node, total, r.rounding), window, groups, scaled=scaled
    )
    if stage:
        primitive = replace(
            primitive, zero_point=stage.x.zero_point, weights_zero_points=stage.weights.zero_points
        )
    return r.fusing(
        primitive, [x, r.constant(filters), r.constant(bias.astype(total.type.dtype))], node.output.info
    )


def _is_too_wide(window: Window, shape: Shape) -> bool:
    """A depthwise kernel unrolls the taps along a line, once for each way that they meet the padding."""
    lines = math.prod(window.padded(shape[1:-1])[:-1])
    return lines != 1 and window.size[-1] * min(window.dilation[-1], 4) > _MOST_UNROLLED_TAPS


def _leading(x: Value, spatial: Sequence[int]) -> list[int]:
    return [1] * (x.rank - 1 - len(spatial)) + list(spatial)


def _unfold_depth(
    r: Rewriter, x: Value, filters: Array, window: Window, groups: int
) -> tuple[Value, Array, Window]:
    """Stacks the planes that a 3-D window sees into channels, which leaves a 2-D convolution of each plane."""
    planes = window.positions(x.shape[1:-1])[0]
    x = r.add(Pad(((0, 0), window.padding[0], (0, 0), (0, 0), (0, 0))), x)
    x = r.reshape(x, *x.shape[:-1], groups, -1)
    sizes, steps = (-1, planes, -1, -1, -1, -1), (1, window.stride[0], 1, 1, 1, 1)
    starts = ((0, tap * window.dilation[0], 0, 0, 0, 0) for tap in range(window.size[0]))
    x = r.add(Concat(-1), *(r.add(Slice(start, sizes, steps), x) for start in starts))
    filters = np.moveaxis(filters, 1, 3).reshape(len(filters), *window.size[1:], -1)
    flat = Window(window.size[1:], window.stride[1:], window.dilation[1:], window.padding[1:])
    return r.reshape(x, *x.shape[:-2], -1), filters, flat


@lowerings.on(Convolution)
def _convolution(r: Rewriter, layer: Convolution, node: Node) -> Value:
    window = layer.window(*node.types().inputs[:2])
    # Float16 stays a `Convolve`, which tensor cores can take.
    node = with_codes(r, layer, node, _is_pointwise(layer, window) and node.inputs[0].dtype == np.float32)
    x, weights = node.inputs[:2]
    if window.rank <= 3 and (output := _convolve(r, layer, node, window, layer.groups)):
        return output
    if _has_codes(layer, node) and (layer.groups == 1 or weights.shape[-1] > 1):
        return _by_windows(r, layer, node, window)
    weight = _weights_by_tap(r, weights)

    def term(factor: Factor, at: Indices, inner: Indices) -> Expression:
        pixel, inside = window_pixel(window, x.shape[1:-1], at[1:-1], inner[:-1])
        channel = _first_channel(layer.groups, weights, at[-1]) + inner[-1]
        return inside.select(factor(x, [at[0], *pixel, channel]), 0) * weight(factor, at[-1], inner)

    return _by_definition(r, layer, node, weights.shape[1:], term)


def _is_pointwise(layer: Convolution, window: Window) -> bool:
    return math.prod((layer.groups, *window.size, *window.stride)) == 1 and not window.pads


def _has_codes(layer: Product, node: Node) -> bool:
    """Whether it has compressed weights, and sums in float32."""
    return bool(node.inputs[1].deferred) and not (_in_float64(layer, node) or node.inputs[0].info.is_empty)


def _weights_by_tap(r: Rewriter, weights: Value) -> Callable[[Factor, Expression, Indices], Expression]:
    """Compressed ones are decoded with the outputs last, since vectors run along those."""
    if not weights.deferred:
        return lambda factor, output, tap: factor(weights, [output, *tap])
    by_tap = _rearranged(r, weights, Transpose((*range(1, weights.rank), 0)))
    return lambda factor, output, tap: factor(by_tap, [*tap, output])


def _by_windows(r: Rewriter, layer: Convolution, node: Node, window: Window) -> Value:
    """`Convolve` packs its weights at load. So for compressed ones, what each window sees is copied into a row."""
    (x, weights, *bias), groups, info = node.inputs, layer.groups, node.output.info
    (outputs, *size), places = weights.shape, info.shape[:-1]

    def seen(group: Expression, *at: Expression) -> Expression:
        (image, *position), (*tap, channel) = at[: len(places)], at[len(places) :]
        pixel, inside = window_pixel(window, x.shape[1:-1], position, tap)
        return inside.select(real(x, [image, *pixel, group * size[-1] + channel]), 0)

    depth = math.prod(size)
    windows = TensorInfo((groups, *places, *size), np.float32)
    rows = x if _is_pointwise(layer, window) else r.compute(windows, seen)
    if groups == 1:
        matrix = _rearranged(r, weights, Reshape((outputs, depth)))
        return r.add(
            FullyConnected(bounds=layer.bounds), r.reshape(rows, *places, depth), matrix, *bias, like=info
        )
    matrices = r.add(Transpose((0, 2, 1)), r.reshape(weights, groups, outputs // groups, depth))
    products = r.add(MatrixProduct(), r.reshape(rows, groups, math.prod(places), depth), matrices)
    total = r.reshape(r.add(Transpose((1, 0, 2)), products), *info.shape)
    return _finished(r, layer, node, lambda at: load(total, at))


def _first_channel(groups: int, weights: Value, output: Expression) -> Expression:
    """The first input channel of an output channel's group."""
    return output // (weights.shape[0] // groups) * weights.shape[-1] if groups > 1 else output.like(0)


@lowerings.on(TransposeConvolution)
def _transpose_convolution(r: Rewriter, layer: TransposeConvolution, node: Node) -> Value:
    x, weights = node.inputs[:2]
    window = layer.window(weights.info)
    if _has_codes(layer, node) and layer.groups == 1:
        return _by_taps(r, layer, node, window)

    def term(factor: Factor, at: Indices, inner: Indices) -> Expression:
        pixel, hits = zip(
            *(_source(x, window, axis, at, inner[axis]) for axis in range(window.rank)), strict=True
        )
        channel = _first_channel(layer.groups, weights, at[-1]) + inner[-1]
        product = factor(x, [at[0], *pixel, channel]) * factor(weights, [at[-1], *inner])
        return reduce(Expression.__and__, hits).select(product, 0)

    return _by_definition(r, layer, node, weights.shape[1:], term)


def _source(
    x: Value, window: Window, axis: int, at: Indices, tap: Expression
) -> tuple[Expression, Expression]:
    """On a spatial axis, the pixel nearest to that from which a tap reaches an output, and whether it does."""
    extent, step = x.shape[1 + axis], window.stride[axis]
    place = at[1 + axis] + window.padding[axis][0] - tap * window.dilation[axis]
    pixel = (place.maximum(0) // step).minimum(last_index(extent))
    return pixel, (pixel * step).equal(place) & (extent > 0)


def _by_taps(r: Rewriter, layer: TransposeConvolution, node: Node, window: Window) -> Value:
    """For compressed weights, each pixel is multiplied by every tap, and each output sums those that reach it."""
    x, weights = node.inputs[:2]
    by_tap = _rearranged(r, weights, Transpose((*range(1, 1 + window.rank), 0, weights.rank - 1)))
    matrix = _rearranged(r, by_tap, Reshape((-1, weights.shape[-1])))
    products = r.add(FullyConnected(), x, matrix, like=x.info.with_type(np.float32))
    products = r.reshape(products, *x.shape[:-1], *window.size, weights.shape[0])

    def total(at: Indices, pixel: Indices = (), taps: Indices = ()) -> Expression:
        """One axis within another. With one condition for them all, PoCL's compiler can abort on AVX-512."""
        if len(taps) == window.rank:
            return load(products, [at[0], *pixel, *taps, at[-1]])

        def term(tap: Expression) -> Expression:
            own, hits = _source(x, window, len(taps), at, tap)
            return hits.select(total(at, [*pixel, own], [*taps, tap]), 0)

        return reduction("sum", [window.size[len(taps)]], term)

    return _finished(r, layer, node, total)


@lowerings.on(FullyConnected)
def _fully_connected(r: Rewriter, layer: FullyConnected, node: Node) -> Value:
    node = with_codes(r, layer, node, is_matrix=True)
    if output := _convolve(r, layer, node, Window(), 1) or multiply_codes(r, layer, node):
        return output
    x, weights, *bias = node.inputs
    rows, turn = r.reshape(x, 1, *x.shape), Transpose((1, 0))
    # Codes are decoded fastest in the order that they lie in.
    is_turned = (found := Compressed.of(weights)) and found.layer.order
    columns = _rearranged(r, weights, turn) if is_turned else r.add(turn, weights)
    general = replace(
        node,
        inputs=(rows, columns, *bias),
        outputs=(Value(node.output.info.with_shape(1, *node.output.shape)),),
    )
    return r.reshape(_matrix_product(r, MatrixProduct(bounds=layer.bounds), general), *node.output.shape)


@expansions.on(MatrixProduct)
def _as_fully_connected(r: Rewriter, layer: MatrixProduct, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    if not weights.is_fixed or weights.rank != 2:
        return None
    filters = _rearranged(r, weights, Transpose((1, 0)))
    return r.add(FullyConnected(bounds=layer.bounds), x, filters, *bias, like=node.output.info)


@lowerings.on(MatrixProduct)
def _matrix_product(r: Rewriter, layer: MatrixProduct, node: Node) -> Value:
    node = with_codes(r, layer, node)
    (x, y), info = node.inputs[:2], node.output.info
    if is_real(x.info) and not (
        x.info.is_empty or layer.output_stage(node.types()) or _in_float64(layer, node)
    ):
        x, batch = _as_float(r, x, np.dtype(np.float32)), info.shape[:-2]
        y, scales = _levels(r, layer, node, np.dtype(np.float32))
        total = sums(F32) if scales is None else sums(F32) * scales
        operands = [
            z if z.shape[:-2] == batch else r.add(Broadcast((*batch, *z.shape[-2:])), z) for z in (x, y)
        ]
        result = finish(layer, node, with_bias(layer, node, total), r.rounding)
        return r.fusing(Multiply(result), operands, info)

    def term(factor: Factor, at: Indices, inner: Indices) -> Expression:
        return factor(x, [*at[:-1], *inner]) * factor(y, [*at[:-2], *inner, at[-1]])

    return _by_definition(r, layer, node, x.shape[-1:], term)
