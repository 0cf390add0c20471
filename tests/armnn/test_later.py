"""What the last PyArmNN and the last schema have beyond 20.08."""

import numpy as np
import pytest

import ulna
import ulna.armnn as ann
from tests.armnn import writer
from tests.armnn.cases import CASES, CPP_ONLY
from tests.armnn.later import LATER
from tests.armnn.networks import DTYPES, assert_agree, build, f32, flags, join, output_ids, run
from ulna.importers.armnn.schema import DESCRIPTORS
from ulna.importers.armnn.translation import LAYERS


def check(name, arrays, outputs):
    """An integer LSTM's cell has the errors of two gates' tables, so it may be two steps from NumPy's."""
    case = LATER[name]
    wanted = case.expected(*arrays)
    wanted = wanted if len(case.outputs) > 1 else [wanted]
    wanted = [
        np.reshape(y, x.shape).astype(DTYPES[x.type]) for x, y in zip(case.outputs, wanted, strict=True)
    ]
    outputs = [x.astype(bool) if y.dtype == bool else x for x, y in zip(outputs, wanted, strict=True)]
    assert_agree(outputs, wanted, steps=2 * (case.kind == "QuantizedLstm"))


@pytest.mark.parametrize("name", LATER)
def test_a_hand_built_layer(name):
    built = build(ann, name, LATER[name])
    check(name, built.arrays, run(ann, built.network, built.feed, output_ids(LATER[name]))[1])


@pytest.mark.parametrize("name", [name for name, case in LATER.items() if case.kind in DESCRIPTORS])
def test_a_file(name):
    built = build(ann, name, LATER[name])
    network = ann.IDeserializer().CreateNetworkFromBinary(writer.write(writer.describe(built.network)))
    check(name, built.arrays, run(ann, network, built.feed, output_ids(LATER[name]))[1])


DEPRECATED = {
    "Abs": "unary Abs",
    "Rsqrt": "unary Rsqrt",
    "Equal": "Equal",
    "Greater": "Greater",
    "Merger": "Concat",
    "ResizeBilinear": "Bilinear AlignCorners NCHW",
}


@pytest.mark.parametrize("kind", DEPRECATED)
def test_a_deprecated_layer_is_like_its_successor(kind):
    built = build(ann, kind, CASES[DEPRECATED[kind]])
    root = writer.describe(built.network)
    root["layers"][0]["layer"] = list(DESCRIPTORS).index(kind) + 1, root["layers"][0]["layer"][1]
    network = ann.IDeserializer().CreateNetworkFromBinary(writer.write(root))
    assert_agree(
        run(ann, network, built.feed, [20])[1], run(ann, built.network, built.feed, [20])[1], steps=0
    )


def test_every_layer_has_a_translator_and_a_case():
    methods = {name[3:-5] for name in dir(ann.INetwork) if name.startswith("Add")}
    kinds = (methods | DESCRIPTORS.keys()) - {"Input", "Output", "StandIn"}
    assert kinds == LAYERS.keys()
    assert kinds <= {
        *(case.kind for case in (*CASES.values(), *LATER.values())),
        *DEPRECATED,
        *CPP_ONLY,
        "Constant",
    }


def test_weights_marked_as_constant_are_in_the_new_depthwise_layout():
    """[1, 3, 3, 3] fits both layouts."""
    built = build(ann, "either", LATER["Depthwise with constant weights"])
    x, weights = built.arrays
    descriptor, network = ann.DepthwiseConvolution2dDescriptor(), ann.INetwork()
    descriptor.m_DataLayout = ann.DataLayout_NHWC
    marked = ann.TensorInfo(ann.TensorShape(weights.shape), ann.DataType_Float32, 0.0, 0, True)
    layer = network.AddDepthwiseConvolution2dLayer(
        descriptor, ann.ConstTensor(marked, weights), None, "marked"
    )
    join(ann, network.AddInputLayer(10), layer, f32(*x.shape))
    join(ann, layer, network.AddOutputLayer(20), f32(1, 2, 2, 3))
    assert_agree(run(ann, network, built.feed, [20])[1], run(ann, built.network, built.feed, [20])[1])


@pytest.mark.parametrize(("predicate", "wanted"), [(True, 1.0), (False, 1.5)])
def test_merge_gives_the_side_that_switch_chose(predicate, wanted):
    network = ann.INetwork()
    switch, floor, merge = network.AddSwitchLayer(), network.AddFloorLayer(), network.AddMergeLayer()
    join(ann, network.AddInputLayer(0), switch, f32(1))
    join(ann, network.AddInputLayer(1), switch, flags(1), input=1)
    join(ann, switch, floor, f32(1), output=1)
    join(ann, floor, merge, f32(1))
    join(ann, switch, merge, f32(1), input=1)
    join(ann, merge, network.AddOutputLayer(0), f32(1))
    assert run(ann, network, {0: np.float32([1.5]), 1: np.array([predicate])}, [0])[1] == [wanted]


def test_a_name_may_follow_the_descriptor():
    network, descriptor = ann.INetwork(), ann.FullyConnectedDescriptor()
    layer = network.AddFullyConnectedLayer(descriptor, "dense")
    assert (layer.GetName(), layer.GetNumInputSlots()) == ("dense", descriptor.GetNumInputs()) == ("dense", 2)
    assert network.AddGatherLayer("gather").GetName() == "gather"


def test_the_later_forms_of_the_options():
    group = ann.BackendOptions(ann.BackendId("CpuAcc"))
    group.AddOption(ann.BackendOption("NumberOfThreads", 2))
    options = ann.OptimizerOptions(
        True, False, False, ann.ShapeInferenceMethod_InferAndValidate, True, [group], True
    )
    group.AddOption(ann.BackendOption("FastMathEnabled", True))
    assert (options.m_shapeInferenceMethod, options.m_ImportEnabled, options.m_ExportEnabled) == (
        1,
        True,
        True,
    )
    assert [x.GetName() for x in options.m_ModelOptions[0]] == ["NumberOfThreads"]
    assert [x.GetName() for x in ann.BackendOptions(group)] == ["NumberOfThreads", "FastMathEnabled"]
    with pytest.raises(TypeError, match="m_ModelOptions"):
        options.m_ModelOptions = ["text"]
    properties = ann.INetworkProperties(True, ann.MemorySource_Malloc, ann.MemorySource_Undefined, True)
    assert (properties.m_AsyncEnabled, properties.m_InputSource, properties.m_ProfilingEnabled) == (
        True,
        1,
        True,
    )


def test_shapes_are_inferred_only_on_request():
    built = build(ann, "Floor", CASES["Floor"])
    built.layer.GetOutputSlot(0)._info = None
    with pytest.raises(RuntimeError, match=r"layer 'Floor' .* output slot 0 has no TensorInfo"):
        run(ann, built.network, built.feed, [20])
    options = ann.OptimizerOptions()
    options.m_shapeInferenceMethod = ann.ShapeInferenceMethod_InferAndValidate
    assert_agree(run(ann, built.network, built.feed, [20], options=options)[1], [np.floor(built.feed[10])])


def test_a_file_may_leave_sizes_open_and_override_a_shape():
    root = writer.describe(build(ann, "Add", LATER["Add"]).network)
    add, x, _, _ = (holder["layer"][1]["base"] for holder in root["layers"])
    x["outputs"][0]["info"]["specified"] = [False, True]
    add["outputs"][0]["info"]["dimensionality"] = 0
    add["inputs"][1] |= {"overridden": True, "info": {"sizes": [1, 3], "type": "Float32"}}
    with ulna.load(writer.write(root), backends="reference") as network:
        assert network.inputs[0].open_axes == (0,)
        feed = {"in0": np.ones((5, 3), np.float32), "in1": np.float32([1, 2, 3])}
        assert network.run(feed)["out0"].tolist() == [[2, 3, 4]] * 5
