"""Quantized operators agree with ONNX Runtime, and become 8-bit layers."""

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.importers.onnx.building import (
    BACKENDS,
    CONTRIB,
    assert_agrees,
    fixed,
    flags,
    node,
    real,
    weights,
    whole,
    written,
)
from ulna.layers.product import Product

F32, U8, I8 = np.float32, np.uint8, np.int8


def unsigned(*shape):
    return whole(*shape, high=256, dtype=U8)


def signed(*shape):
    """Of 7 bits, since ONNX Runtime's products saturate with more on processors that lack VNNI."""
    return whole(*shape, low=-64, high=64, dtype=I8)


def steps(scale, zero, dtype=U8):
    return fixed(scale, F32), fixed(zero, dtype)


IMAGE = unsigned(1, 4, 5, 7), *steps(0.03, 120)
OTHER = unsigned(1, 4, 5, 7), *steps(0.05, 100)
ROWS = unsigned(3, 9), *steps(0.03, 120)
FILTERS = fixed(signed(3, 4, 3, 3)), *steps([0.01, 0.02, 0.005], [0, 0, 0], I8)
COLUMNS = fixed(signed(9, 3)), *steps([0.01, 0.02, 0.005], [0, 0, 0], I8)
BIAS = fixed(whole(3, low=-900, high=900, dtype=np.int32))
RESULT = steps(0.07, 128)

EIGHT_BIT = [
    (node("QLinearConv", *IMAGE, *FILTERS, *RESULT, BIAS, pads=[1, 1, 0, 1]), "Convolution"),
    (node("QLinearMatMul", *ROWS, *COLUMNS, *RESULT), "FullyConnected"),
    (node("QLinearMatMul", *ROWS, unsigned(2, 9, 4), *steps(0.01, 99), *RESULT), "MatrixProduct"),
    (node("QGemm", *ROWS, *COLUMNS, BIAS, *RESULT, domain=CONTRIB), "FullyConnected"),
    (node("QLinearAdd", *IMAGE, *OTHER, *RESULT, domain=CONTRIB), "Add"),
    (node("QLinearMul", *IMAGE, *OTHER, *RESULT, domain=CONTRIB), "Multiply"),
    (node("QLinearSigmoid", *IMAGE, *steps(1 / 256, 0), domain=CONTRIB), "Sigmoid"),
    (node("QLinearLeakyRelu", *IMAGE, *RESULT, domain=CONTRIB, alpha=0.2), "LeakyRelu"),
    (node("QLinearSoftmax", *IMAGE, *steps(1 / 256, 0), domain=CONTRIB, axis=1, opset_=13), "Softmax"),
    (node("QLinearGlobalAveragePool", *IMAGE, *steps(0.01, 128), domain=CONTRIB), "Mean"),
    (node("QLinearAveragePool", *IMAGE, *RESULT, domain=CONTRIB, kernel_shape=[2, 3]), "AveragePool"),
    (node("QLinearConcat", *RESULT, *IMAGE, *OTHER, domain=CONTRIB, axis=1), "Concat"),
]
OTHERS = [
    node("QuantizeLinear", real(2, 3, 5) * 9, *steps([0.1, 0.02, 0.3], [1, -9, 0], I8)),
    node("QuantizeLinear", real(2, 9) * 9, F32(0.05), U8(100), opset=10),
    node("QuantizeLinear", real(2, 9) * 9, *steps(0.001, 3, np.int16)),
    node("QuantizeLinear", real(2, 7), real(2, 3, low=0.01, high=0.1), signed(2, 3), block_size=3),
    node("DequantizeLinear", signed(2, 3, 5), *steps([0.1, 0.02], [1, -9], I8), axis=0),
    node("DequantizeLinear", unsigned(2, 3), *steps(-0.5, 3)),
    node("DequantizeLinear", signed(7, 2), real(4, 2), signed(4, 2), axis=0, block_size=2),
    node("DynamicQuantizeLinear", real(3, 9), outputs=3),
    node("DynamicQuantizeLinear", np.zeros(5, F32), outputs=3),
    node("ConvInteger", IMAGE[0], fixed(unsigned(3, 4, 3, 3)), U8(7), fixed(130, U8), pads=[1, 1, 1, 1]),
    node("ConvInteger", IMAGE[0], unsigned(4, 2, 3, 3), U8(7), group=2, strides=[2, 1]),
    node("MatMulInteger", ROWS[0], fixed(unsigned(9, 3)), U8(9), fixed([3, 200, 128], U8)),
    node(
        "DynamicQuantizeLSTM",
        *(
            real(1, 2, 3),
            fixed(signed(2, 3, 8)),
            fixed(signed(2, 2, 8)),
            weights(2, 16),
            None,
            None,
            None,
            None,
        ),
        *steps([0.01, 0.02], [0, 0], I8) * 2,
        domain=CONTRIB,
        hidden_size=2,
        direction="bidirectional",
    ),
    node("NhwcMaxPool", IMAGE[0], domain=CONTRIB, kernel_shape=[2, 2]),
    node(
        "GatherBlockQuantized",
        fixed(unsigned(5, 24)),
        whole(2, 3),
        weights(5, 3),
        fixed(unsigned(5, 2)),
        domain=CONTRIB,
        block_size=16,
    ),
    node(
        "GatherBlockQuantized",
        fixed(whole(32, 5, low=-8, high=8), ml_dtypes.int4),
        whole(3, high=32),
        weights(2, 5),
        domain=CONTRIB,
        block_size=16,
        quantize_axis=0,
    ),
    node(
        "QEmbedLayerNormalization",
        *(whole(2, 3, dtype=np.int32), None, fixed(unsigned(4, 6)), fixed(unsigned(5, 6)), None),
        *(fixed(unsigned(6)), fixed(unsigned(6)), None),
        *(fixed(0.01, F32), fixed(0.02, F32), None, fixed(0.01, F32), fixed(0.02, F32)),
        *(fixed(100, U8), fixed(120, U8), None, fixed(3, U8), fixed(128, U8)),
        domain=CONTRIB,
        outputs=2,
        epsilon=1e-5,
    ),
    node("QLinearWhere", flags(1, 4, 5, 7), *IMAGE, *OTHER, *RESULT, domain=CONTRIB),
    node("QGemm", *ROWS, *COLUMNS, BIAS, domain=CONTRIB, alpha=0.5),
    node("DynamicQuantizeMatMul", real(3, 9), *COLUMNS, weights(3), domain=CONTRIB),
    node(
        "MatMulIntegerToFloat", ROWS[0], COLUMNS[0], F32(0.02), COLUMNS[1], U8(9), COLUMNS[2], domain=CONTRIB
    ),
    node(
        "MatMulNBits",
        real(2, 40),
        fixed(unsigned(3, 3, 8)),
        weights(9, high=0.1, low=0),
        fixed(unsigned(6)),
        domain=CONTRIB,
        K=40,
        N=3,
        bits=4,
        block_size=16,
    ),
    *(
        node(
            "MatMulBnb4",
            real(2, 21),
            fixed(unsigned(32)),
            weights(4),
            domain=CONTRIB,
            K=21,
            N=3,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    node(
        "QAttention",
        *(unsigned(1, 3, 8), fixed(signed(8, 24)), weights(24), F32(0.01), fixed(0.005, F32), None, U8(99)),
        domain=CONTRIB,
        num_heads=2,
    ),
]


def between_pairs(name, middle, **constants):
    """`middle` turns `a` into `b`."""
    return written(
        f"""{name} (uint8[1,4,5,7] x) => (uint8 y) {{
            a = DequantizeLinear(x, x_scale, x_zero)
            w = DequantizeLinear<axis = 0>(stored, w_scale, w_zero)
            {middle}
            y = QuantizeLinear(b, y_scale, y_zero)
        }}""".replace("(uint8 y)", "(y)"),
        **dict(zip(("x", "x_scale", "x_zero"), IMAGE, strict=True)),
        **dict(zip(("stored", "w_scale", "w_zero", "y_scale", "y_zero"), FILTERS + RESULT, strict=True)),
        **constants,
    )


EIGHT_BIT += [
    (between_pairs("relu", "c = Conv(a, w, bias) b = Relu(c)", bias=weights(3)), "Convolution"),
    (
        between_pairs("clip", "c = Add(a, a) b = Clip(c, low, high)", low=fixed(-1, F32), high=fixed(2, F32)),
        "Add",
    ),
    (
        between_pairs(
            "odd_bias",
            "d = DequantizeLinear(bias, unit) b = Conv(a, w, d)",
            bias=BIAS,
            unit=fixed(0.004, F32),
        ),
        "Convolution",
    ),
    (
        between_pairs("moved", "c = Transpose<perm = [0, 1, 3, 2]>(a) d = Conv(c, w) b = Flatten(d)"),
        "Convolution",
    ),
    (between_pairs("pooled", "c = Conv(a, w) b = MaxPool<kernel_shape = [2, 2]>(c)"), "MaxPool"),
]
OTHERS += [
    between_pairs("shared", "c = Conv(a, w) d = Sigmoid(c) b = Mul(c, d)"),
    between_pairs("float_weights", "b = Conv(a, v)", v=weights(3, 4, 1, 1)),
    between_pairs("float_input", "c = Sin(a) b = Conv(c, w)"),
]
CASES = [case for case, _ in EIGHT_BIT] + OTHERS


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_onnx_runtime_to_one_step(case, backend):
    assert_agrees(case, backend, steps=1)


@pytest.mark.parametrize(("case", "kind"), EIGHT_BIT, ids=str)
def test_no_float_tensor_is_left(case, kind):
    nodes = ulna.read(case.model.SerializeToString()).nodes
    assert kind in [node.layer.kind for node in nodes]
    assert {node.output.dtype for node in nodes} == {np.dtype(U8)}


def test_an_8_bit_layer_keeps_its_name():
    case = between_pairs("named", '["first"] c = Conv(a, w) b = Relu(c)')
    nodes = ulna.read(case.model.SerializeToString()).nodes
    assert [node.name for node in nodes if node.layer.kind == "Convolution"] == ["first"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("constant", [False, True])
def test_integer_sums_are_exact_past_what_float32_holds(constant, backend):
    a, b = whole(2, 1501, low=200, high=256, dtype=U8), whole(1501, 3, low=200, high=256, dtype=U8)
    assert_agrees(node("MatMulInteger", a, fixed(b) if constant else b, U8(1), fixed(2, U8)), backend)


@pytest.mark.parametrize(
    "case",
    [
        node("MatMulInteger", ROWS[0], COLUMNS[0], U8(9)),
        node("ConvInteger", IMAGE[0], FILTERS[0], U8(9), pads=[1, 1, 1, 1]),
        node("DynamicQuantizeMatMul", real(3, 9), *COLUMNS, domain=CONTRIB),
    ],
    ids=str,
)
def test_dynamic_quantization_multiplies_8_bit_integers(case):
    nodes = ulna.read(case.model.SerializeToString()).nodes
    (product,) = (node for node in nodes if isinstance(node.layer, Product))
    assert [x.dtype for x in (*product.inputs, product.output)] == [U8, I8, np.int32]
