"""The staging language by itself: small kernels, compiled by LLVM and called."""

import ctypes

import numpy as np
import pytest

from ulna.loops import I32, INDEX, Kernel
from ulna.loops.llvm import module, render
from ulna.native import toolchain
from ulna.native.code import Code, machine_code


def called(write, numbers):
    """The numbers after `write(k, pointer to them)` has run."""
    k, array = Kernel(), np.array(numbers, np.int32)
    write(k, k.buffer(I32))
    code = Code({"f": machine_code(module({"f": render(k)}), toolchain.host().triple)})
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.addresses["f"])(array.ctypes.data)
    return array.tolist()


def test_python_cannot_branch_on_a_value():
    with pytest.raises(TypeError, match="known only when the kernel runs"):
        bool(Kernel().parameter(I32) > 0)


def test_a_value_is_computed_once_but_does_not_outlive_its_block():
    k = Kernel()
    x = k.parameter(I32)
    outer = x * 3
    with k.when(x > 0):
        assert x * 3 is outer
        inner = x * 5
    assert x * 5 is not inner


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_variables_pass_through_loops_branches_and_early_exits(start, steps):
    def collatz(k, numbers):
        x, count = k.variable(numbers.load()), k.variable(k.literal(0, I32))
        with k.loop(None):
            k.leave_if(x.value.equal(1))
            with k.when((x.value & 1).equal(0)):
                x.value >>= 1
            with k.otherwise():
                x.value = 3 * x.value + 1
            count.value += 1
        numbers.store(0, count.value)

    assert called(collatz, [start]) == [steps]


@pytest.mark.parametrize("stop", [-1, 0, 1, 5])
def test_a_loop_may_not_run_at_all(stop):
    def total(k, numbers):
        with k.loop(numbers.load().cast(INDEX), step=2) as index:
            numbers.store(1, numbers.load(1) + index.cast(I32) + 1)

    assert called(total, [stop, 0])[1] == sum(index + 1 for index in range(0, stop, 2))


@pytest.mark.parametrize("stride", [-7, -2, 0, 1, 3, 5])
def test_a_vector_is_loaded_at_any_stride(stride):
    found = called(lambda k, numbers: numbers.store(0, numbers.load(30, 4, stride)), range(50))
    assert found[:5] == [30, 30 + stride, 30 + 2 * stride, 30 + 3 * stride, 4]
