"""Elementwise operators, reductions, products and normalizations."""

import numpy as np
from onnx import TensorProto

from tests.importers.onnx.building import (
    BLOCK,
    CONTRIB,
    F32,
    I32,
    IMAGE,
    fixed,
    node,
    real,
    weights,
    whole,
)

ELEMENTWISE = [
    node("Sub", real(3, 1, 5), real(4, 1), opset=7),
    node("Div", whole(9, low=-20, high=20), whole(9, low=1, high=5)),
    node("Mod", whole(9, low=-20, high=20), fixed(-3)),
    node("Mod", real(9) * 9, real(9, low=1, high=2), fmod=1),
    node("Mod", F32([1e9, -3e12, 5e7]), F32([7, 0.3, -1.1]), fmod=1),
    node("Pow", real(9), fixed(3, F32)),
    node("Pow", real(9, low=0.1), fixed([[0.5]], F32)),
    node("Pow", real(9, low=0.1), whole(9)),
    node("Pow", whole(9, high=9, dtype=I32), np.float32([0, 1, 2, 3, 4, 0.5, 1.5, 2.5, 3])),
    node("Clip", BLOCK, opset=7, min=-0.25, max=0.5),
    node("Clip", BLOCK, None, fixed(0.5, F32), opset=11),
    node("Clip", BLOCK, F32(0.5), F32(-0.5), opset=13),
    node("Clip", F32([np.inf, -np.inf, 1]), fixed(0, F32)),
    node("Clip", F32([np.inf, -np.inf, 1]), None, F32(0)),
    node("Clip", np.int64([2**62 + 1, -5]), np.int64(0)),
    node("Clip", real(9, dtype=np.float64), fixed(0.0)),
    node("Mean", BLOCK, real(5), real(4, 1), opset=8),
    node("PRelu", IMAGE, weights(4, 1, 1), opset=9),
    node("IsInf", F32([1, np.inf, -np.inf, np.nan]), detect_positive=0),
    node("Cast", real(9) * 100, to=TensorProto.INT32),
    node("Cast", whole(9), to=TensorProto.BOOL),
    node("Mul", real(9, dtype=np.float64), weights(9, dtype=np.float64)),
    node("Dropout", BLOCK, opset=10, ratio=0.5),
    node("Gelu", BLOCK * 3, approximate="tanh"),
    *(node(name, BLOCK * 3) for name in ("Selu", "Celu", "Mish", "Softsign", "HardSwish", "ThresholdedRelu")),
    node("BiasGelu", BLOCK, weights(5), domain=CONTRIB),
    node("FastGelu", BLOCK, domain=CONTRIB),
    node("QuickGelu", BLOCK, domain=CONTRIB),
]
REDUCTIONS = [
    node("ReduceSum", BLOCK, opset=11, axes=[-1, 0], keepdims=0),
    node("ReduceSum", BLOCK, opset=13, noop_with_empty_axes=1),
    node("ReduceMean", real(3, 0), fixed([1])),
    node("ReduceMax", whole(3, 4, low=-9, dtype=I32), opset=13),
    *(node(f"Reduce{name}", BLOCK, fixed([1])) for name in ("Mean", "Prod", "Min", "L1", "L2", "LogSumExp")),
    node("ArgMax", whole(3, 9, dtype=I32), axis=1, select_last_index=1, keepdims=0),
    node("TopK", BLOCK, opset=9, outputs=2, k=2, axis=1),
    node("TopK", BLOCK, fixed([3]), outputs=2, largest=0),
    node("CumSum", BLOCK, fixed(-2), exclusive=1, reverse=1),
    node("CumSum", BLOCK, np.int64(-1)),
    *(
        node(name, BLOCK, opset=opset, axis=1)
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
    ),
]
PRODUCTS = [
    node("MatMul", BLOCK, weights(5, 7)),
    node("MatMul", real(5), real(2, 5, 3)),
    node("MatMul", real(2, 1, 3, 5), real(4, 5, 2)),
    node("MatMul", BLOCK, real(5)),
    node("Gemm", real(3, 5), weights(7, 5), weights(1, 7), opset=7, transB=1),
    node("Gemm", real(5, 3), real(5, 7), real(3, 1), transA=1, alpha=0.5, beta=2.0),
    node("FusedMatMul", BLOCK, real(3, 2, 5), domain=CONTRIB, transB=1, alpha=0.25),
    node("Einsum", real(2, 3, 4, 5), real(2, 6, 4, 5), equation="bqhd,bkhd->bhqk"),
    node("Einsum", real(2, 1, 3, 4), real(1, 5, 4, 2), equation="...ij,...jk"),
    node("Einsum", real(3, 4, 3), equation="iji->j"),
    node("Einsum", real(3, 4), real(4, 5), real(5, 3), equation="ab,bc,ca->"),
    node("Einsum", real(3), real(4), equation="j,i"),
]
NORMALIZATIONS = [
    node("BatchNormalization", IMAGE, weights(4), weights(4), weights(4), weights(4, low=0.1), opset=7),
    node("BatchNormalization", real(3, 4), real(4), real(4), real(4), real(4, low=0.1), epsilon=0.1),
    node("InstanceNormalization", BLOCK, weights(4), weights(4)),
    node("GroupNormalization", IMAGE, weights(4), weights(4), num_groups=2),
    node("LayerNormalization", BLOCK, weights(4, 5), weights(4, 5), axis=1, outputs=3),
    node("RMSNormalization", BLOCK, weights(5), opset=23),
    node("LpNormalization", BLOCK, axis=1, p=1),
    node("MeanVarianceNormalization", BLOCK, axes=[1, 2]),
    node("LRN", IMAGE, size=3, alpha=0.5),
    node("SkipLayerNormalization", BLOCK, real(3, 4, 5), weights(5), weights(5), weights(5), domain=CONTRIB),
    node("SkipSimplifiedLayerNormalization", BLOCK, real(3, 4, 5), weights(5), domain=CONTRIB, epsilon=0.01),
    node(
        "EmbedLayerNormalization",
        *(
            whole(2, 3, dtype=I32),
            whole(2, 3, high=2, dtype=I32),
            weights(4, 6),
            weights(5, 6),
            weights(2, 6),
        ),
        *(weights(6), weights(6), I32([[1, 1, 0], [1, 1, 1]])),
        domain=CONTRIB,
        outputs=2,
    ),
]
CASES = ELEMENTWISE + REDUCTIONS + PRODUCTS + NORMALIZATIONS
