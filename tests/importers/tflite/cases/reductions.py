"""Pools, reductions, normalizations and resizing."""

from tests.importers.tflite.builder import QUANTIZED, fixed, out, x
from tests.importers.tflite.case import (
    BYTES,
    FLOAT,
    IMAGE,
    NUMBERS,
    PLAIN,
    PROBABILITIES,
    REAL,
    RELU,
    RELU6,
    STRIDES,
    UNIT_RANGE,
    VALID,
    WIDE,
    cases,
    saturating,
)

PIXELS = x(2, 7, 9, 3, low=0, high=255, quantization=())
WINDOW = {"filterHeight": 3, "filterWidth": 2, **STRIDES}
SAMPLINGS = ({}, {"alignCorners": True}, {"halfPixelCenters": True})
REDUCTIONS = [
    *cases("AVERAGE_POOL_2D", REAL, [IMAGE], None, "Pool2D", 1, fusedActivationFunction=RELU, **WINDOW),
    *cases("MAX_POOL_2D", REAL, [IMAGE], None, "Pool2D", padding=VALID, **WINDOW),
    *cases("AVERAGE_POOL_2D", "uint8", [PIXELS], out(quantization=()), "Pool2D", 1, **WINDOW),
    *cases("MAX_POOL_2D", "uint8", [IMAGE], WIDE, "Pool2D", fusedActivationFunction=RELU6, **WINDOW),
    *cases("L2_POOL_2D", FLOAT, [IMAGE], None, "Pool2D", **WINDOW),
    *cases("MEAN", NUMBERS, [IMAGE, fixed([1, -2])], out(low=-1, high=2), "Reducer", 1, keepDims=True),
    *cases("SUM", NUMBERS, [IMAGE, fixed([-1, 0, 3])], WIDE, "Reducer", 1),
    *cases("REDUCE_PROD", f"{PLAIN} int8", [x(2, 3, 5, low=-2, high=2), fixed(1)], WIDE, "Reducer", 1),
    *cases("REDUCE_MAX", NUMBERS, [IMAGE, fixed([2])], None, "Reducer", keepDims=True),
    *cases("REDUCE_MIN", NUMBERS, [IMAGE, fixed([0, 1, 2, 3])], None, "Reducer"),
    *cases("REDUCE_ANY", "bool", [IMAGE, fixed([0])], None, "Reducer"),
    *cases("REDUCE_ALL", "bool", [IMAGE, fixed([3])], None, "Reducer"),
    *saturating("SOFTMAX", PROBABILITIES, [x(2, 3, 7)], options="Softmax", beta=0.7),
    *saturating("LOG_SOFTMAX", {"uint8": (2**-4, 255), "int8": (2**-4, 127)}, [x(3, 7)]),
    *saturating(
        "L2_NORMALIZATION", {type: UNIT_RANGE[type] for type in QUANTIZED[:2]}, [IMAGE], options="L2Norm"
    ),
    *cases(
        "LOCAL_RESPONSE_NORMALIZATION",
        FLOAT,
        [x(1, 2, 3, 9)],
        None,
        "LocalResponseNormalization",
        kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES",  # The reference kernel drops the last neighbor.
        radius=2,
        bias=2,
        alpha=0.3,
        beta=0.7,
    ),
    *cases("CUMSUM", PLAIN, [IMAGE, fixed(-2)], None, "Cumsum", exclusive=True, reverse=True),
    *cases("CUMSUM", FLOAT, [IMAGE, fixed(1)], None, "Cumsum"),
    *(
        case
        for fields in SAMPLINGS
        for case in cases(
            "RESIZE_BILINEAR", BYTES, [IMAGE, fixed([12, 5])], None, "ResizeBilinear", 2, **fields
        )
    ),
    *(
        case
        for fields in (*SAMPLINGS, SAMPLINGS[1] | SAMPLINGS[2])
        for case in cases(
            "RESIZE_NEAREST_NEIGHBOR", REAL, [IMAGE, fixed([13, 4])], None, "ResizeNearestNeighbor", **fields
        )
    ),
    *cases(
        "RESIZE_NEAREST_NEIGHBOR", FLOAT, [x(1, 26, 14, 1), fixed([22, 46])], None, "ResizeNearestNeighbor"
    ),
    *cases("RESIZE_BILINEAR", "uint8", [PIXELS, fixed([14, 3])], out(quantization=()), "ResizeBilinear", 1),
    # LiteRT holds positions in 10 bits, which 16-bit values would show unless the ratios are exact.
    *cases("RESIZE_BILINEAR", "int16", [IMAGE, fixed([16, 4])], None, "ResizeBilinear", 1, **SAMPLINGS[2]),
]
