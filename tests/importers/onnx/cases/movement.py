"""Operators that move values, by position or by index."""

import numpy as np

from tests.importers.onnx.building import (
    BLOCK,
    F32,
    I32,
    IMAGE,
    fixed,
    flags,
    node,
    real,
    whole,
)

MOVEMENT = [
    node("Reshape", BLOCK, fixed([0, -1, 2])),
    node("Reshape", real(0, 6), fixed([-1, 2, 3])),
    node("Flatten", IMAGE, axis=-1),
    node("Squeeze", real(1, 3, 1), opset=11, axes=[-1]),
    node("Squeeze", real(1, 3, 1)),
    node("Squeeze", real(1, 3, 1), fixed([0])),
    node("Split", BLOCK, fixed([3, 1]), outputs=2, axis=1),
    node("Unsqueeze", BLOCK, opset=11, axes=[-1, 0]),
    node("Unsqueeze", BLOCK, fixed([3, 1])),
    node("Expand", real(3, 1), fixed([2, 1, 4])),
    node("Tile", BLOCK, fixed([2, 1, 3])),
    node("Concat", BLOCK, real(3, 0, 5), real(3, 2, 5), axis=-2),
    node("Split", BLOCK, opset=11, outputs=2, axis=2, split=[1, 4]),
    node("Split", BLOCK, outputs=3, axis=2, num_outputs=3),
    node("Slice", BLOCK, opset=9, starts=[1, -3], ends=[100, -1], axes=[0, 2]),
    node("Slice", BLOCK, fixed([-100, 9]), fixed([-200, -(2**63)]), fixed([1, 2]), fixed([-1, -2])),
    node("Slice", BLOCK, fixed([-1]), fixed([2**63 - 1]), fixed([1]), fixed([-1])),
    node(
        "Slice",
        BLOCK,
        I32([-100, 9, 1]),
        I32([-200, 2**31 - 1, 9]),
        fixed([1, 2, 0], I32),
        fixed([-1, -2, 3], I32),
    ),
    node("Pad", BLOCK, opset=7, pads=[0, 1, 2, 1, 0, 3], value=1.5),
    node("Pad", BLOCK, fixed([0, -1, 2, 1, 2, -3]), F32(2), opset=11),
    *(
        node("Pad", BLOCK, fixed([2, -1, 1, 3]), None, fixed([1, -1]), mode=m)
        for m in ("reflect", "edge", "wrap")
    ),
    node("Pad", real(0, 3), fixed([0, 1, 0, 1]), mode="reflect"),
    *(node("DepthToSpace", real(1, 8, 3, 5), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    node("SpaceToDepth", real(1, 2, 6, 9), blocksize=3),
    node("Trilu", BLOCK, np.int64(-1), upper=0),
    node("EyeLike", real(3, 5), k=1),
    node("Range", np.int64(9), np.int64(-2), np.int64(-3)),
    node("Range", F32(0.5), F32(2), F32(0.4)),
]
INDEXING = [
    node("Gather", BLOCK, fixed(-2), axis=1),
    node("Gather", BLOCK, whole(2, 3, low=-5, high=5), axis=-1),
    node("GatherElements", BLOCK, whole(2, 6, 5, low=-4), axis=1),
    node("GatherND", BLOCK, whole(3, 2, 1), batch_dims=1),
    node("Scatter", real(3, 3), np.array([[1, 0, 2]]), real(1, 3), opset=9),
    node("ScatterElements", BLOCK, whole(3, 6, 5), real(3, 6, 5), axis=1, reduction="add"),
    node("ScatterND", BLOCK, np.array([[2, 1], [0, -1], [2, 1]]), real(3, 5), reduction="max"),
    node("OneHot", whole(2, 3, low=-4), fixed(4), F32([-1, 2]), axis=1),
    node("ReverseSequence", BLOCK, np.array([1, 4, 2]), batch_axis=0, time_axis=1),
    node("NonZero", flags(3, 5)),
    node("NonZero", np.zeros((3, 5), F32)),
    node("Compress", BLOCK, np.array([True, False, True]), axis=1),
    node("Unique", whole(20, high=7), outputs=4, sorted=0),
    node("Unique", whole(2, 9, high=2), outputs=4, axis=1),
    node("NonMaxSuppression", real(2, 30, 4, low=0), real(2, 3, 30), fixed([4]), F32([0.3]), F32([0.6])),
    node("NonMaxSuppression", real(1, 30, 4, low=0.2), real(1, 1, 30), fixed(2**63 - 1), center_point_box=1),
]
CASES = MOVEMENT + INDEXING
