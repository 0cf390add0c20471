"""Operators that the standard has retired, and the rest of those that are ONNX Runtime's own."""

from tests.importers.onnx.building import BLOCK, CONTRIB, F32, I32, IMAGE, fixed, node, real, weights, whole

RETIRED = [
    node("Affine", BLOCK, opset=7, alpha=2.0, beta=0.5),
    node("Scale", BLOCK, opset=7, scale=3.0),
    node("ImageScaler", IMAGE, opset=8, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
    *(node(name, BLOCK, opset=7, alpha=2.0, beta=0.5) for name in ("ScaledTanh", "ParametricSoftplus")),
    node("ThresholdedRelu", BLOCK, opset=7, alpha=0.2),
    node("Crop", IMAGE, opset=7, border=[1, 2, 3, 0]),
    node("Crop", IMAGE, opset=7, border=[1, 2, 0, 0], scale=[3, 4]),
    node("DynamicSlice", BLOCK, fixed([1]), fixed([-1]), fixed([2]), opset=9),
    node("MeanVarianceNormalization", IMAGE, opset=7, across_channels=1, normalize_variance=0),
]
MICROSOFT = [
    node(name, *inputs, domain=CONTRIB, **attributes)
    for name, inputs, attributes in (
        ("FusedConv", (IMAGE, weights(4, 4, 1, 1), weights(4), -IMAGE), {"activation": "Relu"}),
        ("FusedConv", (IMAGE, weights(3, 4, 2, 2)), {"activation": "Clip", "activation_params": [-0.5, 1.0]}),
        (
            "FusedGemm",
            (real(3, 5), weights(5, 7)),
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        ),
        ("TransposeMatMul", (BLOCK, real(4, 2)), {"transA": 1}),
        ("CDist", (real(3, 5), real(4, 5)), {"metric": "euclidean"}),
        ("ExpandDims", (BLOCK, fixed(-1, I32)), {}),
        ("GatherND", (BLOCK, whole(2, 2, high=3)), {}),
        ("Pad", (real(2, 3), fixed([1, 0, 0, 2])), {}),
        ("Range", (fixed(2), fixed(7)), {}),
        ("Trilu", (BLOCK,), {}),
        ("UnfoldTensor", (IMAGE,), {"dim": 2, "size": 3, "step": 2}),
        *(
            (
                "CropAndResize",
                (IMAGE, F32([[0.1, 0.2, 0.8, 0.7], [-0.3, 0.4, 0.9, 1.3]]), I32([1, 0]), fixed([3, 4], I32)),
                {"mode": mode, "extrapolation_value": 7.0},
            )
            for mode in ("bilinear", "nearest")
        ),
    )
]
CASES = RETIRED + MICROSOFT
