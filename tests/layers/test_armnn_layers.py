"""Each of Arm NN's layers and variants has its cases, and its row in the manual."""

import re
from pathlib import Path

import pytest

from tests.layers.case import REAL
from tests.layers.cases import CASES
from ulna import layers

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/armnn.md"
NAMES = """
    Input Output Constant MemCopy MemImport Debug PreCompiled Convolution2d DepthwiseConvolution2d
    TransposeConvolution2d FullyConnected Pooling2d Mean ArgMinMax Softmax Activation Prelu Abs Rsqrt Floor Addition
    Subtraction Multiplication Division Maximum Minimum Equal Greater BatchNormalization InstanceNormalization
    L2Normalization Normalization Concat Merger Splitter Stack Reshape Permute Pad Slice StridedSlice Gather
    SpaceToDepth DepthToSpace SpaceToBatchNd BatchToSpaceNd Resize ResizeBilinear Quantize Dequantize FakeQuantization
    ConvertFp16ToFp32 ConvertFp32ToFp16 Lstm DetectionPostProcess BatchMatMul BroadcastTo Cast ChannelShuffle
    Comparison Convolution3d ElementwiseBinary ElementwiseUnary Fill GatherNd LogicalBinary LogSoftmax Pooling3d QLstm
    QuantizedLstm Rank Reduce ReverseV2 ScatterNd Shape Tile Transpose UnidirectionalSequenceLstm Fused Map Unmap Merge
    Switch StandIn
"""
# A layer's kind, and the fields that make it the variant. The support matrix covers the kinds themselves.
VARIANTS = [
    *((kind, {"ceil": ceil}) for kind in ("MaxPool", "AveragePool", "L2Pool") for ceil in (False, True)),
    *(("AveragePool", {"count_padding": counted}) for counted in (False, True)),
    *(("LocalResponseNormalization", {"within": within}) for within in (False, True)),
    *(
        ("Resize", {"mode": mode, "coordinates": coordinates})
        for mode in ("linear", "nearest")
        for coordinates in ("asymmetric", "align_corners", "half_pixel")
    ),
    *(("Pad", {"mode": mode}) for mode in ("constant", "reflect", "symmetric")),
    *(("Lstm", {field: True}) for field in ("peephole", "projection", "normalized")),
    *(("Lstm", fields) for fields in ({"derived": "input"}, {"cell_clip": 0.8}, {"projection_clip": 0.3})),
    *(("DetectionPostProcess", {"regular": regular}) for regular in (False, True)),
    ("Convolution", {"groups": 19}),
    ("Concat", {"origins": ((0, 0), (0, 3), (2, 0), (2, 3))}),
    ("Splitter", {"origins": ((0, 1, 2, 0), (1, 0, 1, 3))}),
]
SPATIAL = """
    Convolution TransposeConvolution MaxPool AveragePool L2Pool BatchNormalization InstanceNormalization L2Normalization
    LocalResponseNormalization Resize SpaceToDepth DepthToSpace SpaceToBatch BatchToSpace
"""


def table():
    section = PAGE.read_text().partition("## Layers")[2].partition("\n## ")[0]
    same = re.findall(r"\w+", section.partition(":")[2].partition(".")[0])
    others = [row.split(" | ") for row in re.findall(r"^\| (.*) \|$", section, re.MULTILINE)[2:]]
    return [(name, f"`{name}`") for name in same] + others


def test_the_manual_maps_every_name():
    assert sorted(name for names, _ in table() for name in names.split(", ")) == sorted(NAMES.split())


def test_the_manual_maps_them_to_layers_that_exist():
    named = {name for _, text in table() for name in re.findall(r"`([A-Z]\w+)[`(]", text)}
    assert named <= set(layers.__all__)


@pytest.mark.parametrize(("kind", "fields"), VARIANTS, ids=str)
def test_a_variant_has_cases_in_every_type(kind, fields):
    found = (case for case in CASES if case.layer.kind == kind and fields.items() <= vars(case.layer).items())
    assert {case.type for case in found} >= set(REAL)


@pytest.mark.parametrize("kind", SPATIAL.split())
def test_a_spatial_layer_has_cases_with_the_channels_first(kind):
    found = (
        case for case in CASES if case.layer.kind == kind and isinstance(case.layer, layers.ChannelsFirst)
    )
    assert {case.type for case in found} >= set(REAL)
