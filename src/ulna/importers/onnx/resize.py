"""Resize, and the Upsample that came before it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from ulna import layers
from ulna.core import ModelError, is_float
from ulna.importers.onnx.call import Call, Table, choose, support
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.interpolation import MODES, spaced, taps_at, total, within
from ulna.importers.onnx.model import Floats, Ints
from ulna.importers.onnx.tensor import Tensor, integers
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
) -> Tensor:
    if call.opset < 11:
        return upsample(call, x, () if roi is None else roi, mode=mode)
    axes = tuple(map(x.axis, axes or range(x.rank)))
    extents = np.array([x.shape[axis] for axis in axes])
    if sizes is not None and sizes.size:
        call.require_all_used(scales is None or not scales.size, "it has both scales and sizes")
        new, ratios = integers(sizes), None
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if policy := choose("aspect ratio policy", keep_aspect_ratio_policy, policies):
            ratio = policy(Fraction(*pair) for pair in zip(new, extents.tolist(), strict=True))
            new = tuple(int(ratio * extent + Fraction(1, 2)) for extent in extents.tolist())
            ratios = np.full(len(axes), float(ratio))
    elif scales is not None and scales.size:
        ratios = scales.array.astype(np.float32)
        new = tuple(map(int, ratios * extents.astype(np.float32)))
    else:
        raise ModelError("it has neither scales nor sizes")
    options = choose("mode", mode, MODES), choose("nearest_mode", nearest_mode, _NEAREST), cubic_coeff_a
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
    if ratios is None:
        return _resized(x, layer, axes, new)
    # ONNX Runtime copies what keeps its size, whatever the scale: the whole tensor, or with antialias each axis.
    kept = extents == new
    return _resized(x, layer, axes, new, np.where(kept if antialias else kept.all(), 1, ratios).tolist())


def upsample(call: Call, x: Tensor, scales: Tensor | Floats, *, mode: str = "nearest") -> Tensor:
    """Upsample, and Resize in opset 10, where the nearest pixel is the one above on an axis that shrinks."""
    ratios = np.asarray(scales.array if isinstance(scales, Tensor) else scales, np.float32)
    new = (ratios * np.array(x.shape, np.float32)).astype(np.int64)
    if tuple(new) == x.shape:
        return x
    for nearest, chosen in (("ceil", ratios < 1), ("floor", ratios >= 1)):
        layer = partial(
            layers.Resize, mode=choose("mode", mode, MODES), coordinates="asymmetric", nearest=nearest
        )
        x = _resized(x, layer, np.flatnonzero(chosen).tolist(), new[chosen].tolist(), ratios[chosen].tolist())
    return x


def _resized(
    x: Tensor,
    layer: partial[layers.Resize],
    axes: Sequence[int],
    sizes: Sequence[int],
    ratios: Sequence[float] = (),
) -> Tensor:
    """Without `ratios` the layer takes those of the sizes, which are exact."""
    new, stated = dict(zip(axes, sizes, strict=True)), dict(zip(axes, ratios, strict=bool(ratios)))
    changed = [axis for axis in axes if new[axis] != x.shape[axis] or stated.get(axis, 1) != 1]
    if not changed:
        return x
    if not x.size or 0 in sizes:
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
