"""Operators that sample an image on a grid, in regions, or at offsets from a window."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import mul

import numpy as np

from ulna import layers
from ulna.core import require
from ulna.core.sizes import agree, maximum, shapes_agree
from ulna.importers.onnx.call import Call, Continue, Table, choose
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.interpolation import MODES, Taps, spaced, tap_coordinates, taps_at, total, within
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor, concat, size_of, sizes_of
from ulna.importers.onnx.windows import Geometry


def _samples(x: Tensor, images: Tensor, axes: Sequence[Taps]) -> Iterator[Tensor]:
    """Each combination of taps, weighted, as [*positions, channels]. `images` index the batch."""
    pixels = x.move_axis(1, -1).reshape(x.shape[0] * math.prod(x.shape[2:]), x.shape[1])
    for combination in itertools.product(*axes):
        index = images
        for (pixel, _), extent in zip(combination, x.shape[2:], strict=True):
            index = index * extent + pixel
        weight = reduce(mul, (weight for _, weight in combination)).unsqueeze(-1)
        # A tap outside the image reads a pixel at its edge, which may be NaN or infinite.
        yield (pixels.gather(index) * weight).where(weight.binary("not_equal", 0), 0)


def affine_grid(call: Call, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    """The standard defines this by a function, but one that squeezes a batch of one away."""
    batch, _, *extents = sizes_of(size)
    rank = len(extents)
    require(
        shapes_agree(theta.shape, (batch, rank, rank + 1)), f"{theta} does not transform images of {extents}"
    )
    columns = widened(theta).reshape(batch, *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, extent in enumerate(extents):
        offsets = grid.arange(extent, grid.dtype) * 2 - (extent - 1)
        line = offsets / maximum(extent - 1 if align_corners else extent, 1)
        grid = grid + columns[..., rank - 1 - axis] * line.along(axis, rank + 1)
    return grid.cast(theta.dtype)


def grid_sample(
    call: Call,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    require(
        x.rank == grid.rank and agree(grid.shape[-1] + 2, x.rank) and x.rank <= 6,
        f"the grid {grid} does not fit {x}",
    )
    padding = choose("padding_mode", padding_mode, {name: name for name in ("zeros", "border", "reflection")})
    image, axes = widened(x), []
    for number, extent in enumerate(x.shape[2:]):
        across = grid[..., -1 - number].cast(image.dtype) + 1
        positions = across * (across.like(extent - 1) * 0.5) if align_corners else (across * extent - 1) * 0.5
        taps = taps_at(positions, choose("mode", mode, MODES))
        axes.append(within(taps, extent, padding, bool(align_corners)))
    images = x.arange(x.shape[0]).along(0, x.rank - 1)
    return total(_samples(image, images, axes)).move_axis(-1, 1).cast(x.dtype)


def region_align(
    call: Call,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Continue:
    """Every bin gets as many samples as the largest needs, and those that it does not need weigh nothing."""
    shifts = {"": call.opset >= 16, "half_pixel": True, "output_half_pixel": False}
    shifted = choose("coordinate transformation", coordinate_transformation_mode, shifts)
    averaged, bins = choose("mode", mode, {"avg": True, "max": False}), (output_height, output_width)
    corners = (widened(regions) * spatial_scale - 0.5 * shifted).reshape(regions.shape[0], 2, 2)[..., ::-1]
    starts, spans = corners[:, 0], corners[:, 1] - corners[:, 0]
    steps = (spans if shifted else spans.binary("maximum", 1)) / bins
    counts = steps.full(steps.shape, sampling_ratio) if sampling_ratio > 0 else steps.unary("ceil")
    most = x.constant(sampling_ratio) if sampling_ratio > 0 else counts.reduce("max", 0, 1).cast(np.int64)

    def pooled(
        call: Call, x: Tensor, images: Tensor, starts: Tensor, steps: Tensor, counts: Tensor, most: Tensor
    ) -> Tensor:
        axes, samples = [], size_of(most)
        for axis, extent in enumerate(x.shape[2:]):
            start, step, count = (z[:, axis].along(0, 3) for z in (starts, steps, counts))
            sample = start.arange(samples, start.dtype)
            # For a maximum, a sample that is not needed repeats the last one instead.
            taken = sample if averaged else sample.binary("minimum", count - 1)
            positions = (
                start + step * step.arange(bins[axis], step.dtype).unsqueeze(1) + (taken + 0.5) * step / count
            )
            kept = (positions >= -1) & (positions <= extent) & (taken < count) & (count > 0)
            shape = (images.size, *((bins[0], samples, 1, 1), (1, 1, bins[1], samples))[axis])
            taps = within(taps_at(positions.clip(0, extent - 1), "linear"), extent, "border")
            axes.append([(at.reshape(*shape), weight.where(kept, 0).reshape(*shape)) for at, weight in taps])
        terms = _samples(widened(x), images.cast(np.int32).along(0, 5), axes)
        if averaged:
            area = (counts[:, 0] * counts[:, 1]).binary("maximum", 1).along(0, 4)
            y = total(terms).reduce("sum", 2, 4, keep=False) / area
        else:
            y = reduce(lambda a, b: a.binary("maximum", b), terms).reduce("max", 2, 4, keep=False)
        return y.move_axis(-1, 1).cast(x.dtype)

    return Continue(kept=(x, images, starts, steps, counts, most.binary("maximum", 1)), then=pooled)


def region_max_pool(
    call: Call, x: Tensor, regions: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Continue:
    """Every bin reads as many pixels as the largest has, and repeats its last one to make them up."""
    scaled = widened(regions)[:, 1:].reshape(regions.shape[0], 2, 2) * spatial_scale
    corners = (scaled.unary("abs") + 0.5).unary("floor") * scaled.unary("sign")
    edges = []
    for axis, (bins, extent) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        first, last = corners[:, :1, 1 - axis], corners[:, 1:, 1 - axis]
        marks = (last - first + 1).binary("maximum", 1) / bins * first.arange(bins + 1, first.dtype)
        sides = marks[:, :-1].unary("floor"), marks[:, 1:].unary("ceil")
        edges += [(side + first).clip(0, extent).cast(np.int32) for side in sides]
    spans = concat([edges[1] - edges[0], edges[3] - edges[2]], 1)

    def pooled(call: Call, x: Tensor, images: Tensor, most: Tensor, *edges: Tensor) -> Tensor:
        top, bottom, left, right = edges
        rows, columns = (
            (start.unsqueeze(2) + x.arange(size_of(most)))
            .binary("minimum", (end - 1).unsqueeze(2))
            .clip(0, math.inf)
            for start, end in ((top, bottom), (left, right))
        )
        taps = [
            [(rows.reshape(*rows.shape, 1, 1), x.like(1))],
            [(columns.reshape(images.size, 1, 1, *columns.shape[1:]), x.like(1))],
        ]
        y = next(_samples(x, images.along(0, 5), taps)).reduce("max", 2, 4, keep=False)
        filled = (top < bottom).unsqueeze(2) & (left < right).unsqueeze(1)
        return y.where(filled.unsqueeze(3), 0).move_axis(-1, 1)

    most = spans.reduce("max", 0, 1).binary("maximum", 1)
    return Continue(kept=(x, regions[:, 0].cast(np.int32), most, *edges), then=pooled)


def crop_and_resize(
    call: Call,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    size: Tensor,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    kernel = choose("mode", mode, {"bilinear": "linear", "nearest": "nearest"})
    axes = []
    inside = x.constant(True)
    for axis, (count, extent) in enumerate(zip(sizes_of(size), x.shape[2:], strict=True)):
        start, end = (regions[:, corner].unsqueeze(1) for corner in (axis, axis + 2))
        positions = spaced(start, end, count, extent).unsqueeze(2 - axis)
        inside = inside & (positions >= 0) & (positions <= extent - 1)
        axes.append(within(taps_at(positions, kernel, "round_up"), extent, "border"))
    y = total(_samples(x, images.cast(np.int32).along(0, 3), axes))
    return y.where(inside.unsqueeze(3), extrapolation_value).move_axis(-1, 1)


def deformable_convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    geometry: Geometry,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    """Samples each tap's pixels, and then sums over the taps with a convolution of one dimension."""
    window, (batch, channels), extents = geometry.over(x, weights.shape[2:]), x.shape[:2], x.shape[2:]
    places, taps = window.positions(extents), math.prod(window.size)
    offsets = offsets.reshape(batch * offset_group, taps, window.rank, math.prod(places))
    axes = []
    for axis, (extent, regular) in enumerate(zip(extents, tap_coordinates(x, window, extents), strict=True)):
        positions = offsets[:, :, axis] + regular.cast(offsets.dtype)
        axes.append(within(taps_at(positions, "linear"), extent, "zeros"))
    planes = x.reshape(batch * offset_group, channels // offset_group, *extents)
    seen = total(_samples(planes, x.arange(planes.shape[0]).along(0, 3), axes))
    seen = seen if mask is None else seen * mask.reshape(*seen.shape[:-1], 1)
    seen = seen.transpose(0, 3, 2, 1).reshape(batch, channels, math.prod(places) * taps)
    layer = layers.ChannelsFirst(layers.Convolution(stride=taps, groups=group))
    y = seen.apply(layer, weights.flatten(2).move_axis(1, -1), bias)
    return y.reshape(batch, weights.shape[0], *places)


OPERATORS: Table = {
    "AffineGrid": affine_grid,
    "GridSample": grid_sample,
    "RoiAlign": region_align,
    "MaxRoiPool": region_max_pool,
    "com.microsoft.CropAndResize": crop_and_resize,
    "DeformConv": deformable_convolution,
    "com.microsoft.GridSample": grid_sample,
}
