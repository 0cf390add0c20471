import numpy as np
import pytest

import ulna
from ulna import Quantization, TensorInfo
from ulna.core import UNBOUNDED
from ulna.core.output_stage import OutputStage


def test_quantizing_rounds_ties_to_even_and_saturates():
    info = TensorInfo((7,), np.uint8, Quantization(0.5, 10))
    stored = info.quantize([0.25, 0.75, -100, 1e30, np.inf, -np.inf, np.nan])
    assert stored.dtype == np.uint8
    assert stored.tolist() == [10, 12, 0, 255, 255, 0, 0]
    assert info.dequantize(stored[:3]).tolist() == [0, 1, -5]


def test_each_channel_has_its_own_scale():
    info = TensorInfo((2, 2), np.int8, Quantization([1, 0.5], [0, -1], axis=0))
    assert info.quantize([[1, 2], [1, 2]]).tolist() == [[1, 2], [1, 3]]
    assert info.dequantize(np.int8([[1, 2], [1, 3]])).tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize(("rounding", "wanted"), [("float", [0, 2, 2, -2]), ("fixed_point", [1, 2, 3, -3])])
def test_the_output_stages_differ_on_ties(rounding, wanted):
    stage = OutputStage(Quantization(1), Quantization(1), Quantization(4), np.dtype(np.int8))
    assert stage.apply(np.int32([2, 6, 10, -10]), np.dtype(np.int8), UNBOUNDED, rounding).tolist() == wanted


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantization(0), "positive and finite"),
        (lambda: Quantization(np.nan), "positive and finite"),
        (lambda: Quantization([1, 2]), "need an axis"),
        (lambda: Quantization([1, 2], [0, 0, 0], 0), "2 scales, 3 zero points"),
        (lambda: TensorInfo((1,), np.int8, Quantization(1, 200)), "200 does not fit int8"),
        (lambda: TensorInfo((1,), np.float32, Quantization(1)), "only integers"),
        (lambda: TensorInfo((3,), np.int8, Quantization([1, 2], 0, 0)), r"do not fit the shape \[3\]"),
        (lambda: TensorInfo((-1,)), "negative size"),
    ],
)
def test_contradictions_are_refused(make, message):
    with pytest.raises(ulna.ModelError, match=message):
        make()


def test_names_and_open_axes_show_but_do_not_compare():
    info = TensorInfo((1, 3), name="x", open_axes=[0])
    assert str(info) == "float32 [?, 3]"
    assert info == TensorInfo((1, 3))
