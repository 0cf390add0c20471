"""A product's right operand that is known only at run time is read in whole vectors."""

import re

import pytest

import ulna
from tests.backends.opencl.emulation import EMULATED
from tests.layers.batch import Batch
from tests.layers.cases.formulas import Formula, dense_depth
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.isa import PORTABLE
from ulna.backends.opencl.product.primitives import multiply
from ulna.backends.opencl.product.tiles import TileSchedule
from ulna.backends.opencl.target import Limits, Target
from ulna.loops.opencl import render


def aligned_columns(given):
    return given(2, 9, 40) @ given(2, 40, 40)


@pytest.mark.parametrize("stages", [0, 2])
@pytest.mark.parametrize("isa", [PORTABLE, EMULATED], ids=["portable", "tensor-cores"])
@pytest.mark.parametrize("build", [aligned_columns, dense_depth])
def test_no_element_is_loaded_by_itself(build, isa, stages):
    graph = Batch.of([Formula("product", build, "float16")]).graph
    (workload,) = ulna.optimize(graph, backends=["opencl"]).parts[0].workloads
    target = Target(isa, Limits(64, 1 << 14, 1024, 1 << 30, 1 << 30), 2, True, True)
    frame = OpenclFrame(workload, target, TileSchedule(1, 4, 2, 1, 1, 1, stages))
    multiply(frame)
    widths = set(re.findall(r"= \*\(__global (\w+) ?\*\)", text := render(frame.k)))
    assert widths and widths <= {"uint2", "uint4"}
    assert not re.search(r"ushort \w+ = \w+\[", text)
