"""Only inputs that decide shapes are treated as constants."""

import numpy as np
import onnx
import pytest

import ulna
from tests.importers.onnx import cases, test_quantization
from tests.importers.onnx.building import (
    BACKENDS,
    assert_same,
    fixed,
    flags,
    load,
    node,
    oracle,
    real,
    whole,
    written,
)
from ulna.runtime.tracing import Trace

F32, U8 = np.float32, np.uint8


def scale():
    return real(low=0.01, high=0.1)


def byte(*shape):
    return whole(*shape, high=256, dtype=U8)


# Each makes the same model with new values.
NOT_SHAPES = {
    "clip bounds": lambda: node("Clip", real(9), real(high=0), real(low=0)),
    "pad value": lambda: node("Pad", real(3), fixed([1, 2]), real()),
    "exponent": lambda: node("Pow", real(9, low=0.1), real()),
    "filters": lambda: node("Conv", real(1, 2, 5, 5), real(3, 2, 3, 3), real(3)),
    "matrix": lambda: node("Gemm", real(2, 5), real(5, 3), real(3)),
    "statistics": lambda: node(
        "BatchNormalization", real(2, 3, 4), real(3), real(3), real(3), real(3, low=0.1)
    ),
    "recurrence": lambda: node(
        "GRU",
        real(4, 2, 3),
        real(1, 6, 3),
        real(1, 6, 2),
        real(1, 12),
        whole(2, low=1, dtype=np.int32),
        hidden_size=2,
    ),
    "gathered index": lambda: node("Gather", real(9, 2), whole(high=9)),
    "scattered index": lambda: node("ScatterND", real(9, 2), whole(1, 1, high=9), real(1, 2)),
    "one-hot values": lambda: node("OneHot", whole(5), fixed(4), real(2)),
    "diagonal": lambda: node("Trilu", real(9, 9), whole(low=-8, high=8)),
    "condition": lambda: node("Where", flags(9), real(9), real(9)),
    "quantization": lambda: node("QuantizeLinear", real(9), scale(), byte()),
    "dequantization": lambda: node("DequantizeLinear", byte(9), scale(), byte()),
    "zero points": lambda: node("MatMulInteger", byte(2, 5), byte(5, 3), byte(), byte()),
    "all scales": lambda: node(
        "QLinearMatMul", byte(2, 5), scale(), byte(), byte(5, 3), scale(), byte(), scale() * 9, byte()
    ),
    "window": lambda: node("STFT", real(1, 20, 1), fixed(4), real(8)),
    "region": lambda: node(
        "Resize",
        real(1, 1, 5, 5),
        real(4, low=0),
        None,
        fixed([3, 3]),
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    "boxes": lambda: node(
        "RoiAlign", real(1, 2, 5, 5), real(2, 4, low=0, high=4), np.zeros(2, np.int64), sampling_ratio=2
    ),
}


@pytest.mark.parametrize("make", NOT_SHAPES.values(), ids=NOT_SHAPES)
def test_other_inputs_reach_generated_code(make):
    first, second = make(), make()
    graph = ulna.read(first.model.SerializeToString())
    assert graph.remainder is None
    assert set(graph.inputs.values()) <= {x for layer in graph.nodes for x in layer.inputs}
    with load(first, "cpu") as network:
        assert {row.backend for row in network.placement} == {"cpu"}
        for feed in (first.feed, second.feed):
            assert_same(network.run(feed), oracle(first.model, feed))


# The inputs whose values an operator's shapes depend on, by their position.
SHAPES = {
    **{name: {1} for name in ("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "ExpandDims", "Split")},
    **{f"Reduce{name}": {1} for name in ("Mean", "Prod", "Min", "L1", "L2", "LogSumExp")},
    **{name: {1} for name in ("TopK", "OneHot", "Upsample", "AffineGrid")},
    "Slice": {3, 4},
    "DynamicSlice": {3},
    "Pad": {1, 3},
    "Range": {2},
    "Resize": {1, 2, 3},  # Opset 10 has the scales first.
    "Col2Im": {1, 2},
    "CropAndResize": {3},
    "NonMaxSuppression": {2},
    "DFT": {1, 2},
    "STFT": {1, 3},
    "MelWeightMatrix": {0, 1},
    "GroupQueryAttention": {6},
}


def test_only_inputs_that_decide_shapes_become_constants():
    """Every operator's case, with its initializers made into inputs too."""
    found = {}
    for case in (*cases.CASES, *test_quantization.CASES):
        model = onnx.load_from_string(case.model.SerializeToString())
        constants = model.graph.initializer
        model.graph.input.extend(
            onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in constants
        )
        del constants[:]
        graph = ulna.read(model.SerializeToString())
        for name in graph.inputs.keys() & (graph.remainder.deciders if graph.remainder else ()):
            operator = next(node for node in model.graph.node if name in node.input)
            found.setdefault(operator.op_type, set()).add(list(operator.input).index(name))
    assert found == SHAPES


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("case", "wrong"),
    [
        (node("Gather", real(5, 2), whole(3)), [0, 5, 1]),
        (node("GatherElements", real(5), whole(2)), [-6, 0]),
        (node("GatherND", real(5, 4), whole(1, 2)), [[0, 2**40]]),
        (node("ScatterElements", real(5), whole(1), real(1)), [5]),
        (node("ScatterND", real(5, 4), whole(1, 1), real(1, 4)), [[-6]]),
        (node("CumSum", real(5, 4), np.int64(0)), 2),
        (node("DFT", real(2, 4, 1), None, np.int64(1)), -1),
        (node("Reshape", real(5, 4), np.array([2, 10])), [3, 7]),
        (node("Slice", real(5, 4), fixed([0]), fixed([2]), np.array([1])), [2]),
    ],
    ids=lambda x: "" if isinstance(x, list | int) else str(x),
)
def test_an_index_outside_its_tensor_is_an_input_error(case, wrong, backend):
    with load(case, backend) as network:
        with pytest.raises(ulna.InputError, match="tested"):
            network.run(case.feed | {list(case.feed)[1]: np.array(wrong)})
        assert_same(network.run(case.feed), oracle(case.model, case.feed))


def test_suppression_thresholds_are_read_before_the_graph_pauses():
    case = node("NonMaxSuppression", real(1, 9, 4), real(1, 1, 9), fixed(3), F32(0.5), F32(0.1))
    graph = ulna.read(case.model.SerializeToString())
    assert set(graph.inputs.values()) <= {x for layer in graph.nodes for x in layer.inputs}
    assert set(graph.inputs).isdisjoint(graph.remainder.deciders)


@pytest.mark.parametrize("backend", BACKENDS)
def test_inputs_that_decide_shapes_can_change(backend):
    case = node("Slice", real(5, 6), np.array([1]), np.array([4]), np.array([0]))
    with load(case, backend) as network:
        for feed in (case.feed, case.feed | {"x2": np.array([-1]), "x3": np.array([1])}):
            assert_same(network.run(feed), oracle(case.model, feed))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_window_that_moves_with_an_offset_compiles_once(backend, monkeypatch):
    case = written(
        """moving (float[20,3] x, int64[1] offset) => (y, places) {
            end = Add(offset, size)
            y = Slice(x, offset, end)
            first = Squeeze(offset)
            last = Squeeze(end)
            places = Range(first, last, one)
        }""",
        x=real(20, 3),
        offset=[0],
        size=fixed([4]),
        one=fixed(1),
    )
    with load(case, backend) as network:
        network.run(case.feed)
        monkeypatch.delattr(Trace, "variant")
        for offset in (3, 16, -9):
            feed = case.feed | {"offset": np.array([offset])}
            assert_same(network.run(feed), oracle(case.model, feed))
