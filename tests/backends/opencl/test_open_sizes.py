"""One program serves every size of an open axis, up to the device's limits."""

from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.backends.opencl.emulation import CHAINING
from tests.backends.opencl.open_cases import EMPTY_SIZES, PLAIN_CASES, SIZES, WINDOW_CASES, OpenBatch
from tests.models import doubling, uniform, write_onnx
from ulna.backends.opencl import recipes, replay
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.tuner import Tuner
from ulna.store.tuning_files import decode


def rows(**options):
    return ulna.load(doubling(1, 1, open_axes=[1]), **{"backends": ["opencl"], **options})


def doubles(network, count):
    return np.array_equal(network.run(x := uniform(1, count))["y"], 2 * x)


@pytest.mark.parametrize(
    ("cases", "empty", "kernels"),
    [
        (PLAIN_CASES, EMPTY_SIZES[:2], {"compute", "rows", "convolve", "multiply", "attention"}),
        (WINDOW_CASES, [], {"convolve", "depthwise", "winograd_input", "winograd_output"}),
    ],
    ids=["plain", "windows"],
)
def test_each_kernel_is_right_at_every_size_with_one_program(builds, cases, empty, kernels):
    """`make opencl` has the other types, and larger sizes."""
    batch = OpenBatch([case for case in cases if case.type == "float32"])
    assert batch.faults(SIZES) == {} and len(builds) == 1
    assert kernels <= {row.kernel for row in batch.network.profile(batch.feed(SIZES[0]))}
    assert batch.faults(empty) == {} and not any(variant.fixed for variant in batch.variants)


def test_tails_stay_in_bounds_on_a_gpu(oclgrind):
    assert oclgrind("open", "--match=^(elementwise|softmax)-float32") == 2


@pytest.mark.parametrize("is_native", [True, False])
def test_numpy_arrays_grow_and_shrink(monkeypatch, builds, is_native):
    if not is_native:
        monkeypatch.setattr(replay, "_native", lambda *_: None)
    network = rows(cache=False)
    twin = doubles(network, 3) and network.clone()
    for count in 0, 1, 9, 700_001, 8, 70_000, 2:
        assert doubles(network, count) and doubles(twin, count + 1)
    assert len(builds) == 1


def test_the_arena_follows_the_recent_runs(tmp_path):
    text = "(float[1, n, 8] x) => (float[1, n, 8] y) { a = Softmax(x) y = MatMul(a, w) }"
    path, pool = (
        write_onnx(tmp_path / "model.onnx", text, {"w": np.ones((8, 8), np.float32)}),
        ulna.MemoryPool(),
    )
    network = ulna.load(path, backends=["opencl"], pool=pool)
    network.run(uniform(1, 1 << 16, 8))
    assert pool.nbytes >= 4 << 19
    for _ in range(100):
        np.testing.assert_allclose(network.run(uniform(1, 3, 8))["y"], 1, 1e-6)
    assert pool.nbytes < 1 << 12


def test_an_array_may_fill_the_largest_buffer_but_not_exceed_it(monkeypatch):
    monkeypatch.setenv("ULNA_OPENCL_LIMITS", "buffer_bytes=4000")
    alone, helped = rows(), rows(backends=["opencl", "cpu"])
    with pytest.raises(ulna.DeviceError, match="allows 4,000 in one buffer"):
        alone.run(uniform(1, 1001))
    assert doubles(alone, 1000)
    for count, backend in (1000, "opencl"), (1001, "cpu"), (5, "opencl"):
        assert doubles(helped, count) and helped.placement[0].backend == backend


def test_a_run_past_the_reach_of_an_index_goes_to_the_next_backend(monkeypatch):
    monkeypatch.setattr(recipes, "_MOST_ELEMENTS", 100)
    network = rows(backends=["opencl", "cpu"])
    assert doubles(network, 100) and network.placement[0].backend == "opencl"
    assert doubles(network, 101) and "32-bit index" in network.placement[0].refusals["opencl"]


def test_a_number_made_from_sizes_that_no_index_holds_is_an_error(tmp_path):
    text = "(float[n] x) => (int64[1] y) { n = Shape(x) y = Mul(n, factor) }"
    path = write_onnx(tmp_path / "model.onnx", text, {"factor": np.int64([1 << 28])})
    network = ulna.load(path, backends=["opencl"])
    with pytest.raises(ulna.InputError, match=r"2,147,483,648.*32-bit"):
        network.run(uniform(8))
    assert network.run(uniform(7))["y"].tolist() == [7 << 28]


def test_a_kernel_with_too_many_open_sizes_has_them_fixed(monkeypatch):
    monkeypatch.setattr("ulna.backends.opencl.compiler.BYTES_FOR_A_SIZE", 1 << 20)
    network = rows()
    assert doubles(network, 5) and doubles(network, 6)
    assert all("more open sizes" in str(variant.fixed) for variant in network._main.variants.held())


def test_open_sizes_are_not_chained(monkeypatch, device):
    target = replace(device.target(), isa=CHAINING)
    monkeypatch.setattr(Device, "target", lambda *_: target)
    batch = OpenBatch([case for case in PLAIN_CASES if str(case) in ("elementwise-float32", "norm-float32")])
    assert batch.faults(SIZES[:2]) == {} and not any(variant.fixed for variant in batch.variants)


def test_an_open_kernel_is_tuned_apart_from_a_fixed_one(monkeypatch, tmp_path):
    path = tmp_path / "tuning.json"
    assert doubles(rows(tuning=ulna.Tuning("rapid", path)), 300)
    ((key, record),) = decode(path.read_bytes(), "").items()
    assert key.kernel.startswith("compute float32[1,x[1]]") and 0 < record.microseconds < 1e6
    monkeypatch.delattr(Tuner, "_search")
    assert doubles(rows(tuning=(used := ulna.Tuning("rapid", path))), 77) and list(used.used) == [key]
    assert doubles(rows(tuning=(unused := ulna.Tuning(file=path)), shapes={"x": (1, 300)}), 300)
    assert not unused.used
