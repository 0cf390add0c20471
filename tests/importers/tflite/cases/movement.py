"""Operators that move values, by position or by index."""

from tests.importers.tflite.builder import constant, fed, fixed, out, x
from tests.importers.tflite.case import (
    ANY,
    BYTES,
    CUBE,
    FLOAT,
    IMAGE,
    INDEX,
    NUMBERS,
    PLAIN,
    REAL,
    WIDE,
    cases,
    weights,
)

WIDTHS = fixed([[1, 0], [2, 1], [0, 3]])
SHAPES = [
    *cases("RESHAPE", ANY, [CUBE, fixed([5, -1, 2])]),
    *cases("RESHAPE", FLOAT, [CUBE], None, "Reshape", newShape=[-1, 6]),
    *cases("RESHAPE", FLOAT, [x(2, 0, 3), fixed([0, -1])]),
    *cases("SQUEEZE", ANY, [x(1, 3, 1, 5, 1)], None, "Squeeze", squeezeDims=[0, -1]),
    *cases("SQUEEZE", FLOAT, [x(1, 3, 1, 5, 1)], None, "Squeeze"),
    *cases("EXPAND_DIMS", ANY, [CUBE, fixed(-2)]),
    *cases("TRANSPOSE", ANY, [CUBE, fixed([2, 0, -2])]),
    *cases("CONCATENATION", ANY, [CUBE, x(3, 1, 5), constant(3, 2, 5)], None, "Concatenation", axis=-2),
    *cases("CONCATENATION", "uint8", [CUBE, x(3, 4, 2, high=9)], WIDE, "Concatenation", 1, axis=2),
    *cases("PACK", NUMBERS, [CUBE] * 3, None, "Pack", valuesCount=3, axis=-2),
    *cases("UNPACK", f"{REAL} int32 bool", [CUBE], [out()] * 4, "Unpack", num=4, axis=-2),
    *cases("SPLIT", NUMBERS, [fixed(-2), CUBE], [out()] * 2, "Split", numSplits=2),
    *cases("SPLIT_V", NUMBERS, [CUBE, fixed([1, -1, 2]), fixed(2)], [out()] * 3, "SplitV", numSplits=3),
    *cases("PAD", NUMBERS, [CUBE, WIDTHS]),
    *cases("PAD", "uint8", [CUBE, WIDTHS], WIDE),
    *cases("PADV2", NUMBERS, [CUBE, WIDTHS, constant(1)]),
    *cases("PADV2", BYTES, [CUBE, WIDTHS, x()]),
    *cases("MIRROR_PAD", NUMBERS, [CUBE, WIDTHS], None, "MirrorPad"),
    *cases("MIRROR_PAD", FLOAT, [CUBE, WIDTHS], None, "MirrorPad", mode=1),
    *cases("REVERSE_V2", ANY, [CUBE, fixed([1, -1])]),
    *cases("TILE", ANY, [CUBE, fixed([2, 1, 3])]),
    *cases("BROADCAST_TO", ANY, [x(3, 1), fixed([2, 3, 5])], version=2),
    *cases("BROADCAST_ARGS", "int32", [fixed([3, 1]), fixed([2, 1, 5])]),
    *cases("FILL", f"{PLAIN} int8 int16 bool", [fixed([3, 5]), x()]),
    *cases("ZEROS_LIKE", PLAIN, [CUBE]),
    *cases("SHAPE", "float32 int8", [CUBE], out("int64"), "Shape", outType=4),
    *cases("RANK", FLOAT, [CUBE], INDEX),
    *cases("RANGE", "int32", [fixed(9), fixed(-2), fixed(-3)]),
    *cases("RANGE", "int64", [fixed(bound, "int64") for bound in (2**40, 2**40 + 7, 2)]),
    *cases("RANGE", FLOAT, [fixed(0.1, FLOAT), fixed(2, FLOAT), fixed(0.3, FLOAT)]),
    *cases("SPACE_TO_DEPTH", f"{BYTES} int32 int64", [x(2, 6, 9, 5)], None, "SpaceToDepth", blockSize=3),
    *cases("DEPTH_TO_SPACE", f"{BYTES} int32 int64", [x(2, 3, 5, 12)], None, "DepthToSpace", blockSize=2),
    *cases("SPACE_TO_BATCH_ND", NUMBERS, [IMAGE, fixed([2, 3]), fixed([[1, 0], [2, 1]])]),
    *cases("SPACE_TO_BATCH_ND", FLOAT, [x(1, 15, 7), fixed([3]), fixed([[0, 0]])]),
    *cases("BATCH_TO_SPACE_ND", NUMBERS, [x(12, 3, 2, 5), fixed([2, 3]), fixed([[1, 0], [2, 1]])]),
]


def strided(types, begin, end, strides, start=fixed, **masks):
    return cases(
        "STRIDED_SLICE",
        types,
        [x(5, 4, 7), start(begin), fixed(end), fixed(strides)],
        None,
        "StridedSlice",
        **masks,
    )


SEGMENTS = [x(5, 3), fed([2, 0, -1, 2, 0]), fixed(4)]
INDEXING = [
    *cases("SLICE", ANY, [CUBE, fixed([1, 0, 2]), fixed([2, -1, 3])]),
    *cases("SLICE", BYTES, [CUBE, fed([1, 0, 2]), fixed([2, 4, 1])]),
    *strided(ANY, [1, -1, 0], [9, -9, 5], [2, -1, 3]),
    *strided(FLOAT, [1, 2, 3], [2, 3, 4], [1, 1, -2], beginMask=1, endMask=4, shrinkAxisMask=2),
    *strided(FLOAT, [0, 0, -1], [0, 0, 0], [1, 1, 1], newAxisMask=1, ellipsisMask=2, shrinkAxisMask=4),
    *strided(FLOAT, [1, 0, 1], [3, 0, 3], [1, 1, 1], newAxisMask=2),
    *strided(FLOAT, [1, 1, 2], [2, 3, 4], [1, 1, 1], offset=True),
    *strided(FLOAT, [1, 1, 2], [2, 3, 4], [1, 1, 2], fed, offset=True),
    *strided(BYTES, [-2, 0, 0], [-1, 0, 0], [1, 1, 1], fed, beginMask=6, endMask=6, shrinkAxisMask=1),
    *cases("DYNAMIC_UPDATE_SLICE", f"{PLAIN} int8 bool", [CUBE, x(2, 3, 5), fed([7, -1, 1])]),
    *cases("DYNAMIC_UPDATE_SLICE", FLOAT, [CUBE, x(3, 1, 2), fed([0, 2, 1])]),
    *cases("GATHER", ANY, [CUBE, fed([[3, 0], [1, 1]])], None, "Gather", axis=-2),
    *cases(
        "GATHER", FLOAT, [CUBE, fed([[3, 0], [1, 1], [4, 2]], "int64")], None, "Gather", axis=2, batchDims=-1
    ),
    *cases("GATHER_ND", ANY, [CUBE, fed([[[2, 3]], [[0, 1]]])]),
    *cases("EMBEDDING_LOOKUP", "float32 int8 hybrid", [fed([4, 0, 4]), weights(5, 7)], out(FLOAT)),
    *cases("EMBEDDING_LOOKUP", "hybrid uint8", [fed([4, 0, 4]), weights(5, 7, axis=0)]),
    *cases("SCATTER_ND", f"{PLAIN} bool", [fed([[2, 1], [0, 3], [2, 1]]), x(3, 5), fixed([3, 4, 5])]),
    *cases("SPARSE_TO_DENSE", PLAIN, [fed([[0, 3], [2, 1]]), fixed([3, 5]), x(2), x()]),
    *cases("SPARSE_TO_DENSE", FLOAT, [fed([1, 3]), fixed([5]), x(), x()]),
    *cases("SEGMENT_SUM", "float32 int32", [x(5, 3), fixed([0, 0, 1, 2, 2])]),
    *(
        case
        for kind in ("SUM", "PROD", "MAX", "MIN")
        for case in cases(f"UNSORTED_SEGMENT_{kind}", "float32 int32", SEGMENTS)
    ),
    *cases("ARG_MAX", f"{BYTES} int32 bool", [CUBE, fixed(-1)], INDEX, "ArgMax", outputType=2),
    *cases("ARG_MIN", f"{BYTES} int32", [CUBE, fixed([1])], out("int64"), "ArgMin", outputType=4),
    *cases("TOPK_V2", NUMBERS, [x(2, 3, 9), fixed(4)], [out(), INDEX]),
    *cases(
        "ONE_HOT", f"{PLAIN} bool", [fed([[0, 4, -1], [2, 9, 1]]), fixed(5), x(), x()], None, "OneHot", axis=1
    ),
    *cases(
        "REVERSE_SEQUENCE", f"{PLAIN} uint8 int16", [CUBE, fed([5, 0, 3])], None, "ReverseSequence", seqDim=2
    ),
    *cases("MATRIX_DIAG", PLAIN, [x(2, 3)]),
    *cases("MATRIX_SET_DIAG", f"{PLAIN} int8", [CUBE, x(3, 4)]),
    *cases("MATRIX_SET_DIAG", FLOAT, [x(5, 3), x(3)]),
]
DATA_DEPENDENT = [
    *cases("WHERE", "bool int32", [CUBE], out("int64")),
    *cases("UNIQUE", "int32 int64 int8", [x(11)], [out(), INDEX], "Unique"),
    *cases("RESHAPE", FLOAT, [CUBE, fed([5, -1, 2])]),
    *strided(FLOAT, [1, 1, 2], [2, 3, 4], [1, 1, 1], fed),
]
