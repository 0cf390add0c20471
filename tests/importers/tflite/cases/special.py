"""Detection, audio, custom and random operators, and those of StableHLO."""

import numpy as np

from tests.importers.tflite.builder import constant, fed, fixed, out, x
from tests.importers.tflite.case import CUBE, FLOAT, INDEX, NUMBERS, bias, cases, weights

CORNERS = np.random.default_rng(0).uniform(0, 0.5, (19, 4)) + np.array([0, 0, 0.5, 0.5])
SUPPRESSION = [fed(CORNERS, FLOAT), x(19, low=0, high=1), fixed(12), fed(0.45, FLOAT), fed(0.2, FLOAT)]
SPECIAL = [
    *cases("NON_MAX_SUPPRESSION_V4", FLOAT, SUPPRESSION, [INDEX, INDEX]),
    *cases("NON_MAX_SUPPRESSION_V5", FLOAT, [*SUPPRESSION, fixed(0, FLOAT)], [INDEX, out(), INDEX]),
    *cases("NON_MAX_SUPPRESSION_V5", FLOAT, [*SUPPRESSION, fixed(0.4, FLOAT)], [INDEX, out(), INDEX]),
    *(
        case
        for types, regular in (("float32 uint8", False), (FLOAT, True))
        for case in cases(
            "TFLite_Detection_PostProcess",
            types,
            [x(1, 19, 4), x(1, 19, 4, low=0, high=1), constant(19, 4, low=0.1, high=0.6)],
            [out(FLOAT)] * 4,
            max_detections=3,
            max_classes_per_detection=1,
            detections_per_class=2,
            num_classes=3,
            use_regular_nms=regular,
            nms_score_threshold=0.1,
            nms_iou_threshold=0.4,
            y_scale=10.0,
            x_scale=9.0,
            h_scale=5.0,
            w_scale=4.0,
        )
    ),
    *cases("AudioSpectrogram", FLOAT, [x(50, 2)], window_size=13, stride=5, magnitude_squared=False),
    *cases(
        "Mfcc",
        FLOAT,
        [x(2, 3, 65, low=0), fixed([16000])],
        filterbank_channel_count=11,
        dct_coefficient_count=7,
        lower_frequency_limit=120,
        upper_frequency_limit=7000,
    ),
    *(
        case
        for padding, shape in ((1, (1, 6, 9, 5)), (2, (1, 7, 10, 5)))
        for case in cases(
            "Convolution2DTransposeBias",
            FLOAT,
            [x(1, 3, 3, 3), weights(5, 3, 4, 3), bias(5)],
            out(shape=shape),
            np.int32([padding, 3, 2]).tobytes(),
            kernels="AUTO",
        )
    ),
]

SEEDS = {"options": "Random", "seed": -7, "seed2": 2**33 - 5}
RANDOM = [
    *cases("RANDOM_UNIFORM", FLOAT, [fixed([3, 7])], **SEEDS),
    *cases("RANDOM_STANDARD_NORMAL", FLOAT, [fixed([3, 7])], **SEEDS),
    *cases("MULTINOMIAL", FLOAT, [x(3, 7, low=-1, high=1), fixed(5)], out("int64"), **SEEDS),
]

STARTS = fed([[[0, 2], [9, 1], [1, -4]], [[2, 0], [1, 1], [0, 3]]])
STABLEHLO = [
    *cases("DILATE", NUMBERS, [CUBE, fixed([2, 1, 3]), x()]),
    *cases(
        "STABLEHLO_PAD",
        NUMBERS,
        [CUBE, constant()],
        options="StablehloPad",
        edgePaddingLow=[1, -2, 0],
        edgePaddingHigh=[-1, 3, 0],
        interiorPadding=[0, 1, 2],
    ),
    *cases(
        "STABLEHLO_GATHER",
        NUMBERS,
        [CUBE, STARTS],
        out(shape=(2, 2, 3, 3)),
        "StablehloGather",
        offsetDims=[1, 3],
        collapsedSliceDims=[0],
        startIndexMap=[2, 0],
        indexVectorDim=2,
        sliceSizes=[1, 2, 3],
    ),
]
