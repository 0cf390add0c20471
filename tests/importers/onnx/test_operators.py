"""Each operator against ONNX Runtime."""

import pytest

from tests.importers.onnx.building import BACKENDS, assert_agrees
from tests.importers.onnx.cases import CASES


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_onnx_runtime(case, backend):
    assert_agrees(case, backend)
