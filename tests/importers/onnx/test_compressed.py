"""Weights of a few bits stay compressed, and give what ONNX Runtime gives."""

import copy
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import ulna
from tests.importers.onnx.building import (
    BACKENDS,
    CONTRIB,
    assert_agrees,
    assert_same,
    fixed,
    load,
    node,
    oracle,
    real,
    weights,
    whole,
    written,
)
from tests.layers.batch import largest_constant

NARROW = {ml_dtypes.int4: (-8, 8), ml_dtypes.uint4: (0, 16), np.int8: (-128, 128), np.uint8: (0, 256)}
NARROW |= {ml_dtypes.float4_e2m1fn: (-6, 7), ml_dtypes.float8_e4m3fn: (-99, 99)}


def codes(*shape, dtype=np.uint8):
    return fixed(whole(*shape, low=NARROW[dtype][0], high=NARROW[dtype][1]), dtype)


def product(x, outputs, bits=4, block=16, zeros=None, groups=None, bias=None, **changes):
    depth = x.shape[-1]
    blocks = -(-depth // block)
    kinds = {"packed": codes(outputs * -(-blocks * bits // 8)), "float": weights(outputs * blocks, high=3)}
    parts = {
        "stored": codes(outputs, blocks, block * bits // 8),
        "scales": weights(outputs * blocks, low=-(2.0**-bits), high=2.0**-bits),
        "zeros": kinds.get(zeros, zeros) if isinstance(zeros, str) else zeros,
    }
    inputs = [changes.pop(name, part) for name, part in parts.items()]
    attributes = {"K": depth, "N": outputs, "bits": bits, "block_size": block} | changes
    return node("MatMulNBits", x, *inputs, groups, bias, domain=CONTRIB, **attributes)


def dequantized(name, use, x, shape, dtype, axis, block, zeros=True, **others):
    sizes = (
        [-(-size // block) if at == axis else size for at, size in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    given = {"zero": codes(*sizes, dtype=dtype)} if zeros else {}
    return written(
        f"""{name} ({"int64" if x.dtype == np.int64 else "float"}{list(x.shape)} x) => (y) {{
            w = DequantizeLinear<axis = {axis}, block_size = {block}>(stored, scale{", zero" * zeros})
            {use}
        }}""",
        opset=21,
        x=x,
        stored=codes(*shape, dtype=dtype),
        **{"scale": weights(*sizes, low=0.001, high=0.01)} | given | others,
    )


def table(stored, scales, zeros=None, **attributes):
    indices = whole(2, 3, low=-5, high=5)
    return node(
        "GatherBlockQuantized", stored, indices, scales, zeros, domain=CONTRIB, block_size=16, **attributes
    )


MATMUL = "y = MatMul(x, w)"
CASES = [
    *(product(real(2, 40), 5, bits, zeros=zeros) for bits in (2, 4, 8) for zeros in (None, "packed")),
    product(real(1, 2, 64), 3, block=32, zeros="float", bias=weights(3)),
    dequantized("signed", MATMUL, real(2, 37), (37, 5), ml_dtypes.int4, 0, 16),
    dequantized("unsigned", MATMUL, real(37), (37, 5), ml_dtypes.uint4, 0, 10, zeros=False),
    dequantized("bytes", MATMUL, real(2, 32), (32, 3), np.int8, 0, 16, zeros=False),
    dequantized("channels", MATMUL, real(2, 9), (9, 4), ml_dtypes.int4, 1, 0),
    dequantized("turned", "t = Transpose(w) y = MatMul(x, t)", real(2, 33), (4, 33), np.uint8, 1, 16),
    dequantized(
        "gemm",
        "y = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, w, c)",
        *(real(2, 33), (4, 33), ml_dtypes.uint4, 1, 16),
        c=weights(4),
    ),
    dequantized(
        "branch",
        """s = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(s) y = If(c) <
            then_branch = first () => (float[2, 5] a) { a = MatMul(x, w) },
            else_branch = second () => (float[2, 5] b) { n = Neg(x) b = MatMul(n, w) }
        >""",
        *(real(2, 32), (32, 5), ml_dtypes.uint4, 0, 16),
    ),
    dequantized("rows", "y = Gather(w, x)", whole(2, 3), (4, 33), ml_dtypes.int4, 1, 16),
    dequantized("across", MATMUL, real(2, 33), (33, 40), ml_dtypes.int4, 1, 16),
    dequantized("batches", MATMUL, real(2, 3, 32), (2, 32, 5), ml_dtypes.uint4, 1, 16),
    dequantized("left", "y = MatMul(w, x)", real(32, 3), (5, 32), np.int8, 1, 16),
    dequantized(
        "eight_bit_floats", MATMUL, real(2, 32), (32, 5), ml_dtypes.float8_e4m3fn, 0, 16, zeros=False
    ),
    dequantized(
        "reshaped",
        "r = Reshape(w, s) y = Gemm<transB = 1>(x, r)",
        *(real(2, 64), (10, 32), ml_dtypes.int4, 0, 0),
        s=fixed([5, 64]),
    ),
    dequantized(
        "paused",
        "s = ReduceMax<keepdims = 0>(x, a) c = Cast<to = 9>(s) r = Compress<axis = 0>(x, c) y = MatMul(r, w)",
        *(real(2, 32), (32, 5), ml_dtypes.int4, 0, 16),
        a=fixed([1]),
    ),
    dequantized(
        "conv", "y = Conv<pads = [1, 1, 1, 1]>(x, w)", real(1, 7, 5, 6), (4, 7, 3, 3), ml_dtypes.int4, 0, 0
    ),
    dequantized("conv_blocks", "y = Conv(x, w)", real(1, 32, 5), (4, 32, 3), ml_dtypes.uint4, 1, 16),
    dequantized("groups", "y = Conv<group = 6>(x, w)", real(1, 6, 5, 6), (6, 1, 3, 3), ml_dtypes.int4, 0, 0),
    dequantized("up", "y = ConvTranspose(x, w)", real(1, 32, 3, 2), (32, 3, 2, 2), ml_dtypes.int4, 1, 0),
    dequantized("sum", "y = Add(x, w)", real(5, 33), (5, 33), ml_dtypes.int4, 1, 16),
    dequantized("columns", "y = Gather<axis = 1>(w, x)", whole(2, 3), (33, 4), ml_dtypes.int4, 0, 16),
    node(
        "MatMulBnb4",
        real(2, 32),
        codes(80),
        weights(10),
        domain=CONTRIB,
        K=32,
        N=5,
        block_size=16,
        quant_type=1,
    ),
    table(codes(32, 5, dtype=ml_dtypes.int4), weights(2, 5), gather_axis=1, quantize_axis=0),
    table(codes(32, 5, dtype=ml_dtypes.uint4), weights(2, 5), quantize_axis=0),
    table(codes(5, 3, 16), weights(5, 3, 2), codes(5, 3, 1), quantize_axis=2),
    table(codes(5, 32), weights(5, 2, high=0.1), bits=8),
    table(codes(5, 24), weights(5, 3), codes(5, 2)),
    table(codes(5, 33, dtype=ml_dtypes.int4), weights(5, 3)),
    table(codes(5, 32, dtype=ml_dtypes.uint4), weights(5, 2), codes(5, 2, dtype=ml_dtypes.uint4)),
]
FLOAT4 = dequantized(
    "four_bit_floats", MATMUL, real(2, 32), (32, 5), ml_dtypes.float4_e2m1fn, 0, 16, zeros=False
)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_onnx_runtime(case, backend):
    assert_agrees(case, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", [*CASES, FLOAT4], ids=str)
def test_no_plan_holds_a_widened_constant(case, backend):
    stored = max(len(tensor.raw_data) for tensor in case.model.graph.initializer)
    assert largest_constant(case.model.SerializeToString(), backend) < 2 * stored


@pytest.mark.parametrize("backend", BACKENDS)
def test_4_bit_floats(backend):
    """ONNX Runtime has no kernel for them."""
    stored, scales = (numpy_helper.to_array(x).astype(np.float32) for x in FLOAT4.model.graph.initializer)
    assert_same(load(FLOAT4, backend).run(FLOAT4.feed), [FLOAT4.feed["x"] @ (stored * scales.repeat(16, 0))])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint8])
def test_an_empty_depth_gives_zeros(dtype, backend):
    case = dequantized("empty", MATMUL, real(2, 0), (0, 4), dtype, 1, 0)
    assert_same(load(case, backend).run(case.feed), [np.zeros((2, 4), np.float32)])


@pytest.mark.parametrize(
    "name", ["signed", "turned", "gemm", "reshaped", "branch", "paused", "conv", "MatMulBnb4-21"]
)
def test_kernels_multiply_by_the_codes(name):
    case = next(case for case in CASES if case.name == name)
    with load(case, "cpu") as network:
        kernels = {own.kernel for own in network.profile(case.feed).workloads}
    assert "multiply_codes" in kernels and not kernels & {"multiply", "convolve"}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("used", [2, 3], ids=["uneven", "even"])
@pytest.mark.parametrize("zeros", [None, codes(3, 2)], ids=["symmetric", "packed"])
def test_each_weight_may_name_its_block(used, zeros, backend):
    def unpacked(x):
        return np.float32(np.stack([x.array & 15, x.array >> 4], -1).reshape(3, -1))

    x, stored, scales, groups = real(2, 48), codes(3, 3, 8), weights(3, 3), np.arange(48) % used
    case = product(x, 3, stored=stored, scales=scales, zeros=zeros, groups=fixed(groups, np.int32))
    levels = unpacked(stored) - (unpacked(zeros)[:, groups] if zeros else 8)
    wanted = x @ (levels * scales.array[:, groups]).T
    np.testing.assert_allclose(load(case, backend).run(case.feed)["y0"], wanted, atol=1e-4)
    assert largest_constant(case.model.SerializeToString(), backend) < 4 * levels.size


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (4, 128, "packed"), (8, 64, "packed")])
def test_rounding_the_input_costs_no_more_than_in_onnx_runtime(bits, block, zeros):
    case = product(real(9, 256) ** 5, 64, bits, block, zeros, accuracy_level=4)
    model = case.model.SerializeToString()
    exact, rounded, unrounded = (
        ulna.load(model, **options).run(case.feed)["y0"]
        for options in (
            {"backends": "reference"},
            {"backends": "cpu"},
            {"backends": "cpu", "fast_math": False},
        )
    )
    ours, theirs = (np.linalg.norm(y - exact) for y in (rounded, *oracle(model, case.feed)))
    # Where ONNX Runtime has no integer kernel it does not round at all.
    assert 0 < ours <= 1.001 * theirs or theirs < 1e-5 * np.linalg.norm(exact)
    np.testing.assert_allclose(unrounded, exact, atol=1e-5)


@pytest.mark.parametrize(
    ("backend", "batch", "dtype"), [("cpu", 1, np.int8), ("cpu", 3, np.uint8), ("opencl", 2, np.int8)]
)
def test_an_8_bit_lstm_is_as_close_as_in_onnx_runtime(backend, batch, dtype):
    """The weights have 7 bits, since ONNX Runtime's products saturate with more on processors that lack VNNI.

    Both round the hidden state to 8 bits, so their errors are alike only over many steps.
    """
    zero = 63 * (dtype == np.uint8)
    matrices = [fixed(whole(2, depth, 144, low=-63, high=64) + zero, dtype) for depth in (5, 36)]
    steps = weights(2, 144, low=0.001, high=0.002), fixed(np.full((2, 144), zero), dtype)
    states = real(2, batch, 36), real(2, batch, 36)
    inputs = real(300, batch, 5), *matrices, weights(2, 288), None, *states, None, *steps, *steps
    case = node("DynamicQuantizeLSTM", *inputs, domain=CONTRIB, hidden_size=36, direction="bidirectional")
    exact, rounded = (load(case, name).run(case.feed)["y0"] for name in ("reference", backend))
    ours, theirs = (np.linalg.norm(y - exact) for y in (rounded, *oracle(case.model, case.feed)))
    assert 1e-4 < ours < 1.05 * theirs < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stored": codes(3, 2, 7)}, "the weights are"),
        ({"scales": weights(5)}, "the scales are"),
        ({"scales": weights(9)}, "the scales are"),
        ({"zeros": codes(6)}, "the zero points are"),
        ({"zeros": weights(3)}, "the zero points are"),
        ({"block_size": 0}, "block_size"),
        ({"K": 31}, "its K is 31"),
    ],
)
def test_parts_that_do_not_fit(changes, message):
    with pytest.raises(ulna.ModelError, match=message):
        load(product(real(2, 32), 3, **changes))


@pytest.mark.parametrize(
    "case",
    [
        product(real(2, 32), 3, stored=codes(3, 2, 7)),
        product(real(2, 32), 3, zeros=codes(6)),
        product(real(2, 32), 3, block_size=0),
        table(codes(5, 24), weights(4, 3)),
        dequantized("short", MATMUL, real(2, 32), (32, 3), np.int8, 0, 16, zeros=False, scale=weights(3, 3)),
    ],
    ids=str,
)
def test_parts_that_do_not_fit_are_refused_at_load_though_an_axis_is_open(case):
    model = copy.deepcopy(case.model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.raises(ulna.ModelError, match="block"):
        ulna.load(model.SerializeToString(), backends=["cpu"])


def test_a_table_whose_scales_do_not_fit():
    with pytest.raises(ulna.ModelError, match="the scales are"):
        load(table(codes(5, 24), weights(4, 3)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_widened_copy_is_made(backend):
    def peak(case):
        model = case.model.SerializeToString()
        tracemalloc.start()
        ulna.load(model, backends=backend, cache=False).run(case.feed)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    load(product(real(1, 32), 3), backend)  # Importing the compiler takes memory too.
    assert peak(product(real(1, 2048), 8192, block=128)) < 1.5 * 2048 * 8192


def test_only_the_messages_of_the_onnx_package_are_imported(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(CASES[7].model.SerializeToString())
    program = f"""import sys, numpy, ulna
ulna.load({str(path)!r}, cache=False).run(numpy.ones((2, 37), "float32"))
print({{"onnx", "ml_dtypes"}} & {{*sys.modules}})"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
