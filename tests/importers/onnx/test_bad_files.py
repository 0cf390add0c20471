"""What cannot run is refused with its reason, and a damaged file gives nothing but Ulna's errors."""

import random

import onnx
import pytest

import ulna
from tests.importers.onnx import test_control, test_quantization
from tests.importers.onnx.building import assert_same, fixed, node, oracle, real, weights, written
from tests.importers.onnx.cases import CASES
from ulna.importers.onnx import supported_operators

X = real(2, 3)


def read(case):
    return ulna.read(case.model.SerializeToString())


def test_one_error_lists_every_layer_that_cannot_run():
    case = written(
        """several (float[2,3] x, bool flag) => (y, z) {
            ["strange"] a = Frobnicate(x)
            ["loud"] b = Relu<volume = 11>(a)
            ["mistyped"] c = Softmax<axis = 1.0>(b)
            y = If(flag) <then_branch = t () => (p) { ["inner"] p = Wobble(c) },
                          else_branch = e () => (q) { q = Neg(c) }>
            ["odd"] z = Gelu<approximate = "roughly">(x)
        }"""
    )
    with pytest.raises(ulna.UnsupportedError, match="5 layers") as raised:
        read(case)
    for word in ("strange", "Frobnicate", "'volume'", "'axis'", "inner", "Wobble", "'roughly'", "'tanh'"):
        assert word in str(raised.value)


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (node("Mish", X, steepness=2.0), ulna.UnsupportedError, "attribute 'steepness'"),
        (node("Relu", X, opset=999), ulna.UnsupportedError, "opset is 999"),
        (node("PRelu", X, weights(3), opset=6), ulna.UnsupportedError, "opset 7 or later"),
        (node("Relu", X, domain="elsewhere"), ulna.UnsupportedError, "'elsewhere'"),
        (written("g (seq(float[2]) x) => (y) { y = SequenceLength(x) }"), ulna.UnsupportedError, "sequence"),
        (node("Add", X), ulna.ModelError, "'tested'.*no 'y'"),
        (node("Relu", X, X), ulna.UnsupportedError, "at most 1"),
        (node("Relu", X, outputs=2), ulna.ModelError, "no output 1"),
        (node("Concat", X, X), ulna.ModelError, "no 'axis'"),
        (node("Add", X, real(4)), ulna.ModelError, "do not broadcast"),
        (node("Reshape", X, fixed([4, -1])), ulna.ModelError, "cannot take the shape"),
        (node("Conv", real(1, 2, 5, 5), weights(3, 4, 1, 1)), ulna.ModelError, "2 channels"),
        (node("EyeLike", real(2)), ulna.ModelError, r"float32 \[2\]"),
        (node("ConstantOfShape", fixed([2**20] * 2)), ulna.ModelError, "limits.tensor_bytes"),
        (node("Range", fixed(0), fixed(2**40), fixed(1)), ulna.ModelError, "limits.tensor_bytes"),
        (written("g (float[2] x) => (y) { y = Add(x, z) }"), ulna.ModelError, "'z' is read"),
        (written("g (float[2] x) => (y) { y = Add(x, z) z = Neg(y) }"), ulna.ModelError, "cycle"),
        (written("g (float[2] x) => (y) { y = Neg(x) y = Abs(x) }"), ulna.ModelError, "two layers"),
        (
            written(
                'g (float[2] x) => (y) { y = local.F(x) } <domain: "local"> F (p) => (q) { q = local.F(p) }'
            ),
            ulna.ModelError,
            "limits.nesting",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_says_what_is_wrong(case, error, words):
    with pytest.raises(error, match=words):
        read(case)


def test_a_loop_cannot_be_unrolled_without_end(monkeypatch):
    monkeypatch.setattr(ulna.limits, "unrolling", 50)
    case = written(
        """g (float[1] x) => (y) { y = Loop(, , x) <body = b (int64 i, bool go, v) => (on, w) {
            on = Identity(go)
            w = Concat<axis = 0>(v, x)
        }> }"""
    )
    with pytest.raises(ulna.ModelError, match=r"limits\.unrolling"):
        read(case)


def test_a_file_that_is_cut_short_is_a_model_error():
    data = node("Conv", real(1, 2, 5, 5), weights(3, 2, 1, 1)).model.SerializeToString()
    for size in range(1, data.index(b"B\x04\n\x00") + 1):  # The opsets come last.
        with pytest.raises(ulna.ModelError):
            ulna.read(data[:size])


def test_damaged_files_give_only_ulna_errors(monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 20)
    cases = [*CASES, *test_quantization.OTHERS, *(case for case, _ in test_control.CASES)]
    dice, refused = random.Random(0), 0
    for case in cases * 4:
        data = bytearray(case.model.SerializeToString())
        data[dice.randrange(min(len(data), 300))] = dice.choice([0, 1, 2, 127, dice.randrange(256)])
        try:
            ulna.read(bytes(data))
        except ulna.Error:
            refused += 1
    assert refused > len(cases)


@pytest.fixture
def external(tmp_path):
    """A model with its weights beside it, and its case."""
    case, path = node("MatMul", X, weights(3, 4)), tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    copy = onnx.load_from_string(case.model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path, case


def test_reads_external_data(external):
    path, case = external
    with ulna.load(path, backends=["reference"]) as network:
        assert_same(network.run(case.feed), oracle(case.model, case.feed))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("location", "../weights.bin", "outside its own folder"),
        ("location", "absent.bin", "cannot read"),
        ("offset", "8", "cut short"),
        ("offset", "many", "'x1' cannot be read"),
        ("length", "8", "'x1' cannot be read"),
    ],
)
def test_external_data_must_be_whole_and_beside_the_model(external, key, value, words):
    path, _ = external
    (path.parents[1] / "weights.bin").write_bytes(path.with_name("weights.bin").read_bytes())
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ulna.ModelError, match=words):
        ulna.read(path)


def test_the_list_of_operators_has_tables_and_functions():
    assert {"Conv", "Attention", "com.microsoft.QLinearAdd"} <= set(supported_operators())
    assert "ImageDecoder" not in supported_operators()
