"""What OpenCL lets a device do, though those that we can test on do otherwise."""

from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import ulna
from tests.models import convolutions, doubling, uniform
from ulna import layers
from ulna.backends.opencl import device as devices
from ulna.backends.opencl import presence
from ulna.backends.opencl.backend import Opencl
from ulna.backends.opencl.compiler import compile_part
from ulna.backends.opencl.device import Device, Footprint
from ulna.backends.opencl.driver import shortcoming
from ulna.backends.opencl.isa import PORTABLE, InstructionSet
from ulna.backends.opencl.target import Target
from ulna.loops import F32, I16, I32, INDEX, Kernel
from ulna.loops.opencl import programs, render
from ulna.options import Options

FULL = {
    "available": True,
    "compiler_available": True,
    "opencl_c_version": "OpenCL C 3.0 v1.r32",
    "endian_little": True,
    "profile": "FULL_PROFILE",
    "extensions": "",
    "single_fp_config": cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN,
}


def load(graph):
    return ulna.load(graph, backends=["opencl"], cache=False)


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({}, None),
        ({"profile": "EMBEDDED_PROFILE", "extensions": "cl_khr_icd cles_khr_int64"}, None),
        ({"profile": "EMBEDDED_PROFILE"}, "64-bit integers"),
        ({"compiler_available": False}, "no compiler"),
        ({"available": False}, "not available"),
        ({"opencl_c_version": "OpenCL C 1.1 "}, "OpenCL C 1.1, and Ulna needs 1.2"),
        ({"endian_little": False}, "big-endian"),
        ({"single_fp_config": cl.device_fp_config.ROUND_TO_NEAREST}, "no infinity"),
    ],
)
def test_a_device_is_asked_about_all_that_is_optional(traits, words):
    found = shortcoming(SimpleNamespace(**FULL | traits))
    assert words in found if words else found is None


@pytest.mark.parametrize(("kinds", "default"), [("CPU GPU GPU", 1), ("other CPU", 0)])
def test_the_default_device_is_the_first_gpu_or_else_the_first(device, monkeypatch, kinds, default):
    found = [Device(index, device.handle) for index in range(len(kinds.split()))]
    for each, kind in zip(found, kinds.split(), strict=True):
        each.kind = kind
    monkeypatch.setattr(devices, "devices", lambda: found)
    assert devices.choose(None) is found[default]


def test_an_unusable_gpu_is_passed_over_unless_it_is_named(device, monkeypatch):
    old = Device(0, device.handle)
    old.name, old.kind, old.shortcoming = "Antique", "GPU", "is big-endian"
    monkeypatch.setattr(presence, "_has_device_node", lambda: True)
    monkeypatch.setattr(devices, "devices", lambda: (old,))
    assert not presence.has_gpu.__wrapped__() and old.traits()["unusable"] == "it is big-endian"
    monkeypatch.setattr(devices, "devices", lambda: (old, device))
    assert devices.choose(None) is device
    with pytest.raises(ulna.DeviceError, match="Antique is big-endian"):
        ulna.load(doubling(3), backends=["opencl"], device="antique")
    assert ulna.load(doubling(3), device="antique").placement[0].backend == "cpu"


def test_division_and_square_roots_are_exact_where_the_devices_own_are_not(device, monkeypatch):
    def spoiled(name, estimate):
        body = programs._FUNCTIONS[name][1]
        assert estimate in body
        return body.replace(estimate, f"as_float(as_int({estimate}) + a / 2 % 9 - 4)")

    functions = {
        "quotient": spoiled("quotient", "(float)a / (float)b"),
        "square_root": spoiled("square_root", "sqrt((float)a * 0x1p23f)"),
    }
    monkeypatch.setitem(vars(device), "arithmetic", device.arithmetic._replace(rounds_exactly=False))
    edges = np.float32([0, -0.0, np.inf, np.nan, 2**-126, 3.4028235e38, 1 - 2**-24, 2 - 2**-23, 4 - 2**-22])
    numbers = np.float32([*edges, *range(-3, 100)])
    drawn = np.random.default_rng(0).integers(0, 1 << 32, (20_000, 2), np.uint32).view(np.float32)
    pairs = np.vstack([np.stack(np.meshgrid(numbers, numbers), -1).reshape(-1, 2), drawn])
    k = Kernel()
    words = k.buffer(F32)
    with k.loop(pairs.size, step=2) as at:
        x, y = words.load(at), words.load(at + 1)
        words.store(at, x / y)
        words.store(at + 1, x.sqrt())
    found = device.try_out(render(k), InstructionSet("rough", functions), False, pairs.view(np.int32).ravel())
    with np.errstate(all="ignore"):
        wanted = np.stack([pairs[:, 0] / pairs[:, 1], np.sqrt(pairs[:, 0])], -1)
    both = np.hstack([pairs, wanted])
    normal = ~((both != 0) & (np.abs(both) < 2**-126)).any(axis=1)
    np.testing.assert_array_equal(np.int32(found).view(np.float32).reshape(-1, 2)[normal], wanted[normal])


def test_a_load_sees_a_store_of_another_width(device):
    k = Kernel()
    words = k.buffer(I32)
    shorts = k.array(I16, 8)
    one, pair = shorts + words.load(0).cast(INDEX), shorts + words.load(1).cast(INDEX) * 2
    one.store(0, 1)
    pair.store(0, k.literal(2, I16, 2))
    words.store(0, one.load().cast(I32))
    assert device.try_out(render(k), PORTABLE, False, [2, 1])[0] == 2


def test_a_kernel_is_written_again_if_it_cannot_have_its_work_group(monkeypatch):
    monkeypatch.setattr(Device, "footprint", lambda *_: Footprint(6, 0))
    network, x = load(doubling(100)), uniform(100)
    assert np.array_equal(network.run(x)["y"], 2 * x)
    assert [launch.size for launch in network._main.variants.prepare(())[0].executable.program.launches] == [
        4
    ]


def test_a_kernel_is_written_again_if_the_driver_needs_local_memory_too(device, monkeypatch):
    def compiled(footprint):
        monkeypatch.setattr(Device, "footprint", lambda self, built, name: footprint(built[name].text))
        return str(compile_part(part, device, [gpu], [], backend.tuner.choose, cached=False).built)

    backend = Opencl("opencl", Options())
    gpu = Target(PORTABLE, backend.target.limits, units=64, is_gpu=True, has_local_memory=True)
    (part,) = ulna.optimize(convolutions(side=2, channels=32, depth=1), backends=["opencl"]).parts
    monkeypatch.setattr(Device, "build", lambda self, sources, *_: sources)
    assert "__local" in compiled(lambda text: Footprint(256, 0))
    assert "__local" not in compiled(lambda text: Footprint(256, ("__local" in text) << 40))
    with pytest.raises(ulna.DeviceError, match="too little local memory"):
        compiled(lambda text: Footprint(256, 1 << 40))


def test_no_two_buffers_lie_over_the_same_host_memory(device, monkeypatch):
    graph, size = ulna.Graph(), 1 << 15
    graph.output(graph.add(layers.Binary("add"), graph.input("a", (size,)), graph.input("b", (size,))), "y")
    network, x = load(graph), uniform(size + 4)
    monkeypatch.setitem(vars(device), "shares_host_memory", True)
    imported, make = [], cl.Buffer
    monkeypatch.setattr(
        cl, "Buffer", lambda *given, hostbuf=None: imported.append(hostbuf) or make(*given, hostbuf=hostbuf)
    )
    assert np.array_equal(network.run({"a": x[:-4], "b": x[4:]})["y"], x[:-4] + x[4:])
    assert sum(np.may_share_memory(x, own) for own in imported if own is not None) == 1
