import numpy as np

from tests.layers.case import DOUBLE, EVERY, FEW, FLOAT, REAL, cases, given, known, x
from ulna.core import Quantization
from ulna.layers import (
    BatchToSpace,
    Broadcast,
    ChannelShuffle,
    Concat,
    Debug,
    DepthToSpace,
    Fill,
    Pad,
    Rank,
    Reshape,
    Reverse,
    ShapeOf,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Splitter,
    Stack,
    Tile,
    Transpose,
)

IMAGE = x(2, 4, 6, 5)
WIDTHS = ((0, 0), (1, 2), (3, 0), (0, 1))
COUNTED = given(np.arange(8).reshape(1, 1, 1, 8))
QUARTERS = ((0, 0), (0, 3), (2, 0), (2, 3))

CASES = [
    *cases("reshape", Reshape((8, -1)), IMAGE, types=EVERY),
    *cases("reshape-requantized", Reshape((8, -1)), IMAGE, types=("uint8",), stored_as="int8"),
    *cases("transpose", Transpose((2, 0, 3, 1)), IMAGE, types=EVERY),
    *cases("transpose-matrix", Transpose((1, 0)), x(37, 21), types=FEW),
    *cases("slice", Slice((1, 0, 2, 1), (1, 3, 4, 3)), IMAGE, types=EVERY),
    *cases("strided-slice", Slice((0, 3, 1, 4), (2, 2, 2, 5), (1, -2, 3, -1)), IMAGE),
    *cases("slice-empty", Slice((0, 0), (0, 3)), x(2, 3), types=FLOAT),
    *cases("splitter", Splitter.along((3, 19), 1, [4, 15]), x(3, 19)),
    *cases("splitter-views", Splitter(((0, 1, 2, 0), (1, 0, 1, 3)), ((2, 2, 3, 5), (1, 4, 2, 2))), IMAGE),
    *cases("concat", Concat(), x(3, 5), x(3, 19, low=-1, high=2), x(3, 1), types=EVERY),
    *cases("concat-first-axis", Concat(0), x(2, 7), x(0, 7), x(3, 7), types=FEW),
    *cases("concat-views", Concat(origins=QUARTERS), x(2, 3), x(2, 4), x(1, 3), x(1, 4)),
    *cases("stack", Stack(1), x(3, 7), x(3, 7), x(3, 7), types=EVERY),
    *known("stack-last", Stack(-1), given([1, 2]), given([3, 4]), gives=[[1, 3], [2, 4]]),
    *cases("pad-constant", Pad(WIDTHS, value=1), IMAGE, types=EVERY, refit=False),
    *cases("pad-reflect", Pad(WIDTHS, "reflect"), IMAGE, refit=False),
    *cases("pad-symmetric", Pad(WIDTHS, "symmetric"), IMAGE, refit=False),
    *cases("pad-edge", Pad(WIDTHS, "edge"), IMAGE, types=FEW),
    *known("pad-wrap", Pad(((2, 1),), "wrap"), given([1, 2, 3]), gives=[2, 3, 1, 2, 3, 1]),
    *cases("broadcast", Broadcast((2, 3, 19)), x(3, 1), types=EVERY),
    *cases("tile", Tile((2, 1, 3)), x(2, 3, 5), types=EVERY),
    *known("tile-known", Tile((2,)), given([1, 2]), gives=[1, 2, 1, 2]),
    *cases("tile-deep", Tile((2, 1, 1, 1, 2, 1, 2)), x(1, 2, 1, 2, 1, 2, 3), types=FLOAT),
    *cases("reverse", Reverse((1, -1)), IMAGE, types=EVERY),
    *cases("channel-shuffle", ChannelShuffle(3), x(2, 3, 21)),
    *cases("channel-shuffle-first", ChannelShuffle(2, 1), IMAGE, types=FEW),
    *known("channel-shuffle-known", ChannelShuffle(2), given(range(6)), gives=[0, 3, 1, 4, 2, 5]),
    *cases("space-to-depth", SpaceToDepth(2), IMAGE, nchw=REAL),
    *cases("space-to-depth-major", SpaceToDepth(2, True), IMAGE, types=FLOAT),
    *known(
        "space-to-depth-known",
        SpaceToDepth(2),
        given(np.arange(8).reshape(1, 2, 4, 1)),
        gives=[[[[0, 1, 4, 5], [2, 3, 6, 7]]]],
    ),
    *cases("depth-to-space", DepthToSpace(3), x(2, 2, 3, 18), nchw=REAL),
    *known("depth-to-space-known", DepthToSpace(2), COUNTED, gives=[[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]]),
    *known(
        "depth-to-space-major", DepthToSpace(2, True), COUNTED, gives=[[[[0, 4], [1, 5]], [[2, 6], [3, 7]]]]
    ),
    *cases("space-to-batch", SpaceToBatch((2, 3), ((1, 1), (0, 3))), IMAGE, nchw=REAL, refit=False),
    *known(
        "space-to-batch-known",
        SpaceToBatch((2,), ((1, 0),)),
        given([[1, 2, 3], [4, 5, 6]]),
        gives=[[0, 2], [0, 5], [1, 3], [4, 6]],
    ),
    *cases("batch-to-space", BatchToSpace((2, 3), ((1, 0), (2, 1))), x(12, 2, 3, 5), nchw=REAL),
    *known(
        "batch-to-space-known",
        BatchToSpace((2,), ((1, 0),)),
        given([[0, 2], [0, 5], [1, 3], [4, 6]]),
        gives=[[1, 2, 3], [4, 5, 6]],
    ),
    *known("shape", ShapeOf(), IMAGE, gives=[2, 4, 6, 5], types=REAL),
    *known("rank", Rank(), IMAGE, gives=4, types=REAL),
    *(
        case
        for type in EVERY + DOUBLE
        for case in known(
            "fill",
            Fill((2,), 1, type, Quantization(0.5) if type in ("uint8", "int8", "int16") else None),
            gives=[1, 1],
            types=(type,),
            refit=False,
        )
    ),
    *cases("debug", Debug("shown"), x(2, 3), types=EVERY, refit=False),
]
