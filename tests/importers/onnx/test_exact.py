"""Ties, whole numbers and float16's range survive the arithmetic that the importer adds."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tests.conftest import require_device
from tests.importers.onnx.building import (
    BACKENDS,
    CONTRIB,
    F32,
    assert_agrees,
    fixed,
    load,
    node,
    oracle,
    real,
    written,
)

HALF = Fraction(1, 2)
POSITIONS = {
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "tf_half_pixel_for_nn": lambda i, old, new: (i + HALF) * old / new,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), new - 1),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
}


def result(case, backend="reference"):
    with load(case, backend) as network:
        return network.run(case.feed)["y0"]


@pytest.mark.parametrize(("coordinates", "rounding"), list(itertools.product(POSITIONS, ROUNDINGS)))
def test_resizing_to_sizes_takes_the_pixel_that_exact_arithmetic_does(coordinates, rounding):
    modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for old, new in [(20, 6), (20, 26), (14, 46), (26, 22), (6, 74), (82, 10), (46, 98), (4096, 4095)]:
        case = node("Resize", np.arange(old, dtype=F32), None, None, fixed([new]), **modes)
        wanted = [ROUNDINGS[rounding](POSITIONS[coordinates](i, old, new)) for i in range(new)]
        np.testing.assert_array_equal(result(case), np.clip(wanted, 0, old - 1))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [0.3, 1.3, 1.1, 0.75])
def test_resizing_by_a_scale_breaks_ties_as_onnx_runtime_does(scale, rounding):
    case = node("Resize", np.arange(20, dtype=F32), None, fixed([scale], F32), nearest_mode=rounding)
    assert_agrees(case, "reference")


def test_a_kept_aspect_ratio_rounds_half_a_pixel_up():
    for rows, columns, size in itertools.product((14, 22, 26, 46), (7, 11, 13, 23), range(3, 40, 4)):
        image, sizes = np.zeros((rows, columns), F32), fixed([size, 999])
        case = node("Resize", image, None, None, sizes, keep_aspect_ratio_policy="not_larger")
        assert result(case).shape == (size, (2 * columns * size + rows) // (2 * rows))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bias_at_the_limit_of_int32(backend):
    x, zero = np.uint8([[[[0, 1, 50, 255]]]]), fixed(0, np.uint8)
    scales = [fixed(2.0**power, F32) for power in (-1, -28, -4)]
    weights = fixed(np.full((1, 1, 1, 1), 100), np.uint8), scales[1], zero
    case = node("QLinearConv", x, scales[0], zero, *weights, scales[2], zero, fixed([2**31 - 1], np.int32))
    assert result(case, backend).ravel().tolist() == [64] * 4


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("weights", [fixed, np.asarray])
@pytest.mark.parametrize(
    ("operator", "value", "addend", "attributes", "wanted"),
    [
        ("Gemm", 128, None, {"alpha": 2.0**-10}, 1024),
        ("Gemm", 128, 3, {"alpha": 3 * 2.0**-26, "beta": 0.0}, 3 / 64),
        ("Gemm", 2.0**-14, None, {"alpha": 2.0**22}, 1),
        ("Gemm", 32, -32_752, {"beta": 2.0}, 32),
        ("Gemm", 64, -2048, {"beta": 127.0}, 2048),
        ("Gemm", 0, 2.0**-14, {"beta": 2.0**17}, 8),
        ("FusedMatMul", 128, None, {"alpha": 2.0**-10, "domain": CONTRIB}, 1024),
    ],
)
def test_a_float16_product_is_scaled_before_it_is_rounded(
    operator, value, addend, attributes, wanted, weights, backend
):
    a, b = np.full((2, 64), value, np.float16), weights(np.full((64, 3), value, np.float16))
    c = [] if addend is None else [weights(np.full(3, addend, np.float16))]
    y = result(node(operator, a, b, *c, **attributes), backend)
    assert y.dtype == np.float16
    assert (y == wanted).all()


@pytest.mark.parametrize(
    ("start", "limit", "delta"),
    [(0, 0.3, 0.1), (0.1, 0.4, 0.1), (-0.1, 1, 0.1), (0.2, 2.2, 0.5), (1e-9, -2, -1)],
)
def test_a_range_of_floats_is_as_long_as_onnx_runtimes(start, limit, delta):
    case = node("Range", *(fixed(x, F32) for x in (start, limit, delta)))
    assert result(case).shape == oracle(case.model, {})[0].shape


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("size", "step"), [(8, 3), (6, 3), (4, 4), (3, 7)])
def test_a_long_signal_is_framed_with_no_table(size, step, backend, monkeypatch):
    monkeypatch.setattr("ulna.importers.framing._MOST_GATHERED", 0)
    case = node("UnfoldTensor", real(2, 31, 3), domain=CONTRIB, dim=1, size=size, step=step)
    assert_agrees(case, backend)


@pytest.mark.parametrize("backend", [*BACKENDS, "opencl"])
@pytest.mark.parametrize("scales", [41, [41, 47, 3]], ids=["by tensor", "by channel"])
def test_quantizing_rounds_ties_to_even(scales, backend):
    require_device(backend)
    steps, zeros = np.tile(np.arange(-120, 120)[:, None] + 0.5, 3), np.full(np.shape(scales), 3)
    case = node("QuantizeLinear", F32(steps * scales), fixed(scales, F32), fixed(zeros, np.int8))
    np.testing.assert_array_equal(result(case, backend), np.rint(steps) + 3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        (
            node("LpPool", F32(np.arange(63).reshape(1, 3, 3, 7) ** 2), kernel_shape=[3, 7], p=1),
            [2870, 20_951, 57_554],
        ),
        (node("LpPool", np.full((1, 1, 2, 2), 300, np.float16), kernel_shape=[2, 2]), [600]),
        (node("Pow", np.float16([-1, -2]), np.int64([2049, 3])), [-1, -8]),
        (node("Pow", F32([-1, -1, 1, -2]), np.int64([1, 2, 1, 1]) + 2**24), [-1, 1, 1, -np.inf]),
        (node("Pow", np.float64([-1, -0.0]), fixed([2**53 + 1, -(2**53) - 1])), [-1, -np.inf]),
        (node("Pow", np.float16([32_768]), F32([0.8])), [4096]),
        (node("ReduceL2", np.int64([3, 4]) * 4097**2), [5 * 4097**2]),
        (node("Selu", np.float16([2**-10]), gamma=2.0**17), [128]),
    ],
    ids=str,
)
def test_a_result_that_the_type_holds_is_exact(case, wanted, backend):
    assert result(case, backend).ravel().tolist() == wanted


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_spelled_out_atan2_is_0_at_the_origin_and_a_plain_quotient_is_not(backend):
    y, x = np.float32([[0, 1, 1, -1, -1, np.nan], [0, 0, -2, -2, 2, 0]])
    case = written(
        """phase (float[6] y, float[6] x) => (angle, plain) {
        ratio = Div(y, x)
        within = Atan(ratio)
        above = Greater(y, zero)
        raised = Add(within, pi)
        lowered = Sub(within, pi)
        turned = Where(above, raised, lowered)
        left = Less(x, zero)
        angle = Where(left, turned, within)
        plain = Atan(ratio)
    }""",
        y=y,
        x=x,
        zero=fixed(0, F32),
        pi=fixed(np.pi, F32),
    )
    with load(case, backend) as network:
        results = network.run(case.feed)
    np.testing.assert_allclose(results["angle"], np.arctan2(y, x), rtol=1e-6)
    assert np.isnan(results["plain"][0])
