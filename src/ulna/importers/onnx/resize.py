"""Resize, and the Upsample that came before it."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from ulna import layers
from ulna.core import ModelError, Shape, is_float, require
from ulna.core.sizes import equal
from ulna.importers.onnx.call import Call, Continue, Table, choose, support
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.interpolation import MODES, spaced, taps_at, total, within
from ulna.importers.onnx.model import Floats, Ints
from ulna.importers.onnx.tensor import Tensor, decide, integers, size_of, sizes_of
from ulna.layers.resize import COORDINATES

_COORDINATES = {name: name for name in COORDINATES} | {"tf_half_pixel_for_nn": "half_pixel_centers"}
_NEAREST = {
    "round_prefer_floor": "round_down",
    "round_prefer_ceil": "round_up",
    "floor": "floor",
    "ceil": "ceil",
}


def resize(
    call: Call,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor | Continue:
    if call.opset < 11:
        return upsample(call, x, () if roi is None else roi, mode=mode)
    axes = tuple(map(x.axis, axes or range(x.rank)))
    extents = [x.shape[axis] for axis in axes]
    options = choose("mode", mode, MODES), choose("nearest_mode", nearest_mode, _NEAREST), cubic_coeff_a

    def to_sizes(x: Tensor, new: Shape, ratios: Floats = (), roi: Tensor | None = None) -> Tensor:
        if coordinate_transformation_mode == "tf_crop_and_resize":
            support(not antialias and not exclude_outside, "it both crops and reweights its kernel")
            if roi is None:
                raise ModelError("it has no region to crop")
            return _cropped(x, dict(zip(axes, new, strict=True)), roi, options, extrapolation_value)
        layer = partial(
            layers.Resize,
            mode=options[0],
            coordinates=choose("coordinate transformation", coordinate_transformation_mode, _COORDINATES),
            nearest=options[1],
            cubic=cubic_coeff_a,
            antialias=bool(antialias),
            exclude_outside=bool(exclude_outside),
        )
        if ratios:
            # ONNX Runtime copies what keeps its size, whatever the scale: all of it, or with antialias each axis.
            kept = list(map(equal, extents, new))
            ratios = tuple(
                1 if (own if antialias else all(kept)) else ratio
                for own, ratio in zip(kept, ratios, strict=True)
            )
        return _resized(x, layer, axes, new, ratios)

    if sizes is not None and sizes.size:
        call.require_all_used(scales is None or not scales.size, "it has both scales and sizes")
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if not (policy := choose("aspect ratio policy", keep_aspect_ratio_policy, policies)):
            return to_sizes(x, sizes_of(sizes), roi=roi)
        old = list(map(int, extents))
        ratio = policy(Fraction(*pair) for pair in zip(integers(sizes), old, strict=True))
        return to_sizes(
            x, tuple(int(ratio * size + Fraction(1, 2)) for size in old), (float(ratio),) * len(old), roi
        )
    if scales is None or not scales.size:
        raise ModelError("it has neither scales nor sizes")
    return _by_scales(x, extents, scales, to_sizes, *([] if roi is None else [roi]))


def _by_scales(
    x: Tensor,
    extents: Sequence[int],
    scales: Tensor | Floats,
    to_sizes: Callable[..., Tensor],
    *others: Tensor,
) -> Continue:
    """Calls `to_sizes(x, sizes, scales, *others)`. Where float32 makes a size no plain formula, the graph pauses."""
    ratios = tuple(
        np.asarray(scales.array if isinstance(scales, Tensor) else scales, np.float32).ravel().tolist()
    )
    require(all(0 <= ratio < math.inf for ratio in ratios), f"the scales {list(ratios)} must be positive")
    sizes = [
        x.constant(extent, np.int64)
        if ratio == 1
        else (x.constant(extent, np.float32) * ratio).cast(np.int64)
        for extent, ratio in zip(extents, ratios, strict=True)
    ]

    def resized(call: Call, x: Tensor, *kept: Tensor) -> Tensor:
        decide(*kept[: len(sizes)])
        return to_sizes(x, tuple(map(size_of, kept[: len(sizes)])), ratios, *kept[len(sizes) :])

    return Continue(kept=(x, *sizes, *others), then=resized)


def upsample(call: Call, x: Tensor, scales: Tensor | Floats, *, mode: str = "nearest") -> Continue:
    """Upsample, and Resize in opset 10, where the nearest pixel is the one above on an axis that shrinks."""
    layer = partial(layers.Resize, mode=choose("mode", mode, MODES), coordinates="asymmetric")

    def to_sizes(x: Tensor, new: Shape, ratios: Floats) -> Tensor:
        if all(map(equal, new, x.shape)):
            return x
        for nearest, shrinks in (("ceil", True), ("floor", False)):
            axes = [axis for axis, ratio in enumerate(ratios) if (ratio < 1) == shrinks]
            sizes, scales = [new[axis] for axis in axes], [ratios[axis] for axis in axes]
            x = _resized(x, partial(layer, nearest=nearest), axes, sizes, scales)
        return x

    return _by_scales(x, x.shape, scales, to_sizes)


def _resized(
    x: Tensor,
    layer: partial[layers.Resize],
    axes: Sequence[int],
    sizes: Sequence[int],
    ratios: Sequence[float] = (),
) -> Tensor:
    """Without `ratios` the layer takes those of the sizes, which are exact."""
    new, stated = dict(zip(axes, sizes, strict=True)), dict(zip(axes, ratios, strict=bool(ratios)))

    def is_kept(axis: int) -> bool:
        """An open axis that is resampled to its own size comes out the same, unless the coordinates shift it."""
        matters = layer.keywords["coordinates"] == "half_pixel_centers" or axis < x.rank - 2
        return equal(new[axis], x.shape[axis]) if matters else new[axis] == x.shape[axis]

    changed = [axis for axis in axes if stated.get(axis, 1) != 1 or not is_kept(axis)]
    if not changed:
        return x
    if x.size == 0 or 0 in sizes or not all(x.shape[axis] for axis in changed):
        return x.full(new.get(axis, size) for axis, size in enumerate(x.shape))

    def along(*axes: int) -> layers.Resize:
        scales = tuple(stated[axis] for axis in axes if stated)
        return layer(tuple(new[axis] for axis in axes), axes=axes, scales=scales)

    resizing = along(*changed)
    if resizing.mode == "nearest" or is_float(x.dtype):
        return x.apply(resizing)
    if not resizing.antialias:
        return widened(x).apply(resizing).cast(x.dtype)
    # ONNX Runtime then treats pixels as Pillow does: it rounds them after each axis, from the last one.
    for axis in sorted(changed, reverse=True):
        x = (widened(x).apply(along(axis)) + 0.5).cast(x.dtype)
    return x


def _cropped(
    x: Tensor, sizes: dict[int, int], roi: Tensor, options: tuple[str, str, float], fill: float
) -> Tensor:
    y, inside = widened(x), x.constant(True)
    roi = roi.cast(y.dtype).reshape(2, len(sizes))
    for number, (axis, size) in enumerate(sizes.items()):
        positions, last = spaced(roi[:1, number], roi[1:, number], size, x.shape[axis]), x.shape[axis] - 1
        taps = within(taps_at(positions, *options), last + 1, "border")
        y = total(y.gather(pixel, axis) * weight.along(axis, x.rank) for pixel, weight in taps)
        inside = inside & ((positions >= 0) & (positions <= last)).along(axis, x.rank)
    return y.where(inside, fill).cast(x.dtype)


OPERATORS: Table = {"Resize": resize, "Upsample": upsample}
