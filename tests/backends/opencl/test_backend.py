import json

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import convolutions, doubling, uniform
from ulna import layers
from ulna.backends.opencl import chain, compiler, isa, presence, replay, transfer
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.reductions import split_reductions
from ulna.rewrites import to_primitives

X = np.arange(3, dtype=np.float32)


def load(graph, **options):
    return ulna.load(graph, **{"backends": ["opencl"], **options})


def doubles(network):
    return network.run(X)["y"].tolist() == [0, 2, 4]


def test_a_device_is_chosen_by_index_or_by_part_of_its_name(device):
    for wanted in (device.index, str(device.index), device.name[1:-1].upper()):
        network = ulna.load(doubling(3), device=wanted)
        assert network.placement[0].backend == "opencl" and network.queue.device == device.handle
    assert doubles(network)


@pytest.mark.parametrize("wanted", [99, "99", -1, "no such maker"])
def test_a_device_that_does_not_exist_is_named_with_those_that_do(device, wanted):
    with pytest.raises(ulna.DeviceError, match=f"no OpenCL device {wanted!r}") as caught:
        load(doubling(3), device=wanted)
    assert device.name in str(caught.value)


def test_devices_lists_it(command, device):
    rows = json.loads(command("devices", "--json").out)["opencl"]["devices"]
    assert rows[device.index]["name"] == device.name and rows[device.index]["default"]


def test_with_no_driver_only_opencl_alone_is_an_error():
    printed = finish(
        start_python("""
        import pyopencl, ulna
        from tests.models import doubling
        pyopencl.get_platforms = list
        print(ulna.load(doubling(3)).placement[0].backend, ulna.support(doubling(3), "opencl")[0].code)
        print(ulna.load(doubling(3), backends=["opencl", "cpu"]).placement[0].refusals)
        try:
            ulna.load(doubling(3), backends=["opencl"])
        except ulna.DeviceError as error:
            print(error)
        """)
    ).splitlines()
    assert printed[0] == "cpu driver" and "driver: no OpenCL driver" in printed[1]
    assert "pocl-opencl-icd" in printed[2]


@pytest.mark.parametrize(
    ("nodes", "kind", "found"), [([], "GPU", False), (["mali0"], "CPU", False), (["mali0"], "GPU", True)]
)
def test_drivers_are_asked_about_a_gpu_only_if_the_system_shows_one(monkeypatch, nodes, kind, found):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(presence, "_listing", lambda folder: ["null", *nodes])
    monkeypatch.setattr(
        "ulna.backends.opencl.device.devices", lambda: [type("", (), {"kind": kind, "shortcoming": None})]
    )
    assert presence.has_gpu.__wrapped__() == found


@pytest.mark.parametrize(
    ("tensor", "limits", "code", "words"),
    [
        ((np.complex64, 3), "", "type", "complex64"),
        ((np.uint8, 1 << 31), "", "shape", "32-bit index"),
        ((np.float32, 1000), "buffer_bytes=1000", "limit", "4,000 bytes"),
        ((np.float32, 3), "parameter_bytes=32", "limit", "bytes of arguments"),
    ],
)
def test_a_refusal_has_a_code_and_a_reason(monkeypatch, tensor, limits, code, words):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 40)
    graph = doubling(tensor[1], dtype=tensor[0])
    monkeypatch.setenv("ULNA_OPENCL_LIMITS", limits)
    (verdict,) = ulna.support(graph, "opencl")
    assert (verdict.supported, verdict.code) == (False, code) and words in verdict.reason


@pytest.mark.parametrize("limits", ["buffer_bytes=1000", "memory_bytes=5000"])
def test_too_little_memory_leaves_other_networks_working(monkeypatch, limits):
    other = load(doubling(3))
    monkeypatch.setenv("ULNA_OPENCL_LIMITS", limits)
    with pytest.raises(ulna.DeviceError, match="memory"):
        load(doubling(1000))
    assert doubles(other)


@pytest.mark.parametrize(
    ("name", "value"), [("LIMITS", "work_group=0"), ("LIMITS", "cores=2"), ("ISA", "sse")]
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"ULNA_OPENCL_{name}", value)
    with pytest.raises(ulna.DeviceError, match=f"ULNA_OPENCL_{name}"):
        load(doubling(3))


def test_a_kernel_that_does_not_build_gives_the_log_and_leaves_other_networks_working(monkeypatch):
    other = load(doubling(3))
    monkeypatch.setattr(compiler, "render", lambda kernel: "() { undeclared_name = 1; }")
    with pytest.raises(ulna.DeviceError, match=r"(?s)failed to build.*undeclared_name"):
        load(doubling(3))
    assert doubles(other)


def test_an_instruction_set_that_is_listed_but_does_not_compile_is_passed_over(device, monkeypatch):
    listed = device.handle.extensions.split()[0]
    broken = isa.InstructionSet("broken", {"dot_bytes": "return no_such_function(x);"}, listed)
    working = isa.InstructionSet("working", {}, listed)
    monkeypatch.setattr(isa, "SETS", {own.name: own for own in (broken, working)})
    assert isa.probe(device, "", cached=False) == working


def test_a_network_is_one_program_whose_binary_is_cached(empty_cache, builds):
    graph = doubling(3)
    graph.output(graph.add(layers.Unary("abs"), graph.inputs["x"]), "z")
    load(doubling(1), cache=False)  # Any probes are built here.
    builds.clear()
    assert doubles(load(graph)) and doubles(load(graph))
    source, binary = builds
    assert source.count("__kernel") >= 1 and "fabs" in source and not isinstance(binary, str)


@pytest.mark.parametrize("harm", ["damaged", "refused", "stale"])
def test_a_bad_binary_is_built_again(device, empty_cache, builds, monkeypatch, harm):
    load(doubling(3))
    if harm == "stale":
        monkeypatch.setattr(device, "driver", "a later release")
    for entry in empty_cache.glob("*.entry"):
        if harm == "damaged":
            entry.write_bytes(entry.read_bytes()[:-9])
        elif harm == "refused":
            ulna.store.cache.save(entry.stem, [b"not a program"])
    builds.clear()
    assert doubles(load(doubling(3))) and isinstance(builds[-1], str)


def test_launches_work_without_native_code(monkeypatch):
    assert replay._native("clEnqueueNDRangeKernel", replay._enqueue) is not None
    monkeypatch.setattr(replay, "_native", lambda *_: None)
    assert doubles(load(doubling(3)))


@pytest.mark.parametrize("shared", [True, False])
def test_large_arrays_are_imported_or_staged(device, monkeypatch, shared):
    monkeypatch.setitem(vars(device), "shares_host_memory", shared and device.shares_host_memory)
    allocated, allocate = [], Device.allocate
    monkeypatch.setattr(Device, "allocate", lambda self, size: allocated.append(size) or allocate(self, size))
    size = 1_200_003
    network = load(doubling(size))
    for seed in range(2):
        x = uniform(size, seed=seed)
        assert np.array_equal(network.run(x)["y"], 2 * x)
    assert allocated.count(4 * size) == (0 if device.shares_host_memory else 2)
    unaligned, out = uniform(size + 1)[1:], np.empty(size + 1, np.float32)[1:]
    assert np.array_equal(network.run(unaligned, out)["y"], 2 * unaligned)


def test_large_arrays_are_copied_between_the_launches_that_do_not_need_them(device, monkeypatch):
    monkeypatch.setitem(vars(device), "shares_host_memory", False)
    monkeypatch.setattr(chain, "targets", lambda part, target: [target] * len(part.workloads))
    graph, size = ulna.Graph(), 600_000
    x, y = (graph.input(name, (size,)) for name in "xy")
    graph.output(graph.add(layers.Unary("abs"), x), "early")
    graph.output(graph.add(layers.Binary("add"), x, y), "late")
    network, order = load(graph), []
    for owner, name in (transfer.Port, "send"), (replay.Replay, "__call__"), (transfer.Port, "fetch"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: order.append(real.__name__) or real(*a))
    first, second = uniform(2, size)
    found = network.run({"x": first, "y": second})
    assert order == ["send", "__call__", "fetch"] * 2
    assert np.array_equal(found["early"], abs(first)) and np.array_equal(found["late"], first + second)


def test_an_interrupted_run_leaves_no_fault_for_the_next(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    graph = ulna.Graph()
    graph.output(graph.add(layers.Gather(), graph.constant(X), graph.input("at", (1,), np.int32)), "y")
    network = load(graph)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfer.Port, "fetch", interrupt)
        network.run(np.int32([7]))
    assert network.run(np.int32([2]))["y"].tolist() == [2]


@pytest.fixture(scope="module")
def small():
    """A graph with an arena and weights, an input, and its answer."""
    graph, x = convolutions(side=4, channels=4, depth=2), uniform(1, 4, 4, 4)
    return graph, x, ulna.load(graph, backends=["reference"]).run(x)["y"]


def test_a_pool_is_shared_released_and_acquired_again(small):
    (graph, x, wanted), pool = small, ulna.MemoryPool()
    first = load(graph, pool=pool)
    alone, second = pool.nbytes, load(graph, pool=pool)
    assert pool.nbytes == alone > 0
    pool.release()
    assert pool.nbytes == 0
    twin = second.clone()
    second.close()
    for network in (first, twin):
        np.testing.assert_allclose(network.run(x)["y"], wanted, atol=1e-5)


def test_networks_share_their_weights_and_free_them(device, small):
    before = len(device.constants)
    with load(small[0]):
        held = len(device.constants)
        with load(small[0]):
            assert len(device.constants) == held
    assert len(device.constants) <= before


def test_a_profile_has_the_devices_own_times(small):
    rows = list(load(small[0]).profile(small[1]))
    assert [(row.backend, row.kernel) for row in rows] == [("opencl", "convolve")] * 2
    times = [time for row in rows for time in row.device_time]
    assert times == sorted(times) and times[0] < times[1]


def test_a_model_is_split_across_all_three_backends(monkeypatch):
    graph = ulna.Graph()
    x = graph.add(layers.Reduce("max", (2,)), graph.input("x", (3, 3, 200)))
    graph.output(graph.add(layers.Determinant(), graph.add(layers.Unary("tanh"), x)), "y")
    monkeypatch.setenv("ULNA_OPENCL_LIMITS", "buffer_bytes=4096")
    network, x = (
        ulna.load(graph, backends=["opencl", "cpu", "reference"]),
        uniform(3, 3, 1) + uniform(3, 3, 200),
    )
    assert [row.backend for row in network.placement] == ["cpu", "opencl", "reference"]
    assert network.placement[0].refusals["opencl"].startswith("limit: ")
    np.testing.assert_allclose(network.run(x)["y"], np.linalg.det(np.tanh(x.max(axis=2))), atol=1e-5)


def test_a_channels_first_image_is_read_where_it_lies():
    graph = ulna.Graph()
    x = graph.add(layers.Transpose((0, 2, 3, 1)), graph.input("x", (1, 3, 5, 6)))
    graph.output(graph.add(layers.Convolution(2), x, uniform(4, 2, 2, 3)), "y")
    assert len(ulna.optimize(graph, backends=["opencl"]).parts[0].workloads) == 1
    found, wanted = (
        load(graph, backends=name).run(uniform(1, 3, 5, 6))["y"] for name in ("opencl", "reference")
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_winograd_needs_fast_math_and_room(monkeypatch):
    monkeypatch.setattr(
        "ulna.backends.opencl.winograd._LEAST_OPERATIONS", 0
    )  # A GPU needs more work than this.

    def kernels(**options):
        plan = ulna.optimize(convolutions(side=40, channels=32, depth=1), backends=["opencl"], **options)
        return [workload.recipe.kernel for workload in plan.parts[0].workloads]

    assert kernels() == ["winograd_input", "convolve", "winograd_output"]
    assert kernels(fast_math=False) == ["convolve"]
    with monkeypatch.context() as patch:
        patch.setattr(ulna.limits, "tensor_bytes", 400_000)  # Twice the image.
        assert kernels() == ["convolve"]
    monkeypatch.setenv("ULNA_OPENCL_LIMITS", "buffer_bytes=400000")
    assert kernels() == ["convolve"]


def test_the_parts_of_a_split_reduction_take_little_memory():
    graph = ulna.Graph()
    x, y = graph.input("x", (20, 1 << 20), np.int32), graph.input("y", (1 << 20, 20), np.int32)
    graph.output(graph.add(layers.MatrixProduct(), x, y))
    (node,) = to_primitives(graph, "float", fast_math=True, whole_rows=False).nodes
    parts, _ = split_reductions(node, units=256)
    assert 256 * 20 < parts.output.info.size < 1 << 16


@pytest.mark.parametrize("outputs", [1, 2])
def test_weights_that_would_be_too_large_once_packed_are_refused(monkeypatch, outputs):
    graph, groups = ulna.Graph(), 1000
    filters = uniform(groups * outputs, 3, 3, outputs)
    x = graph.input("x", (1, 3, 3, groups * outputs))
    graph.output(graph.add(layers.Convolution(groups=groups), x, filters))
    monkeypatch.setattr(ulna.limits, "arena_bytes", int(2.5 * filters.nbytes))
    with pytest.raises(ulna.Error, match="packing a layer's weights"):
        load(graph)
