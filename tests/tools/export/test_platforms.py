"""What an exported object must be for the system that links it."""

import re
import sys

import numpy as np
import pytest

import ulna
from tests import models
from tests.conftest import ROOT
from tests.tools.export import native
from ulna.backends.cpu import isa
from ulna.backends.cpu.isa.processors import ONLY_32_BITS, PROCESSORS, SCHEDULED
from ulna.native import toolchain
from ulna.tools.export import export


@pytest.mark.parametrize(
    ("target", "cpu", "start"),
    [
        (None, "cortex-a76", b"\x7fELF"),
        ("arm64-linux", None, b"\x7fELF"),
        ("aarch64-macos", "apple-m2", b"\xcf\xfa\xed\xfe\x0c"),
        ("x86-64-macos", None, b"\xcf\xfa\xed\xfe\x07"),
        ("x86_64-windows", "x86-64-v3", b"\x64\x86"),
    ],
)
def test_the_format_follows_the_target_on_a_mac_too(tmp_path, monkeypatch, target, cpu, start):
    isa.available()  # It is cached, and must not see the Mac.
    monkeypatch.setattr(toolchain, "host", lambda: toolchain.Host("arm64-apple-darwin24", "", frozenset()))
    assert export(models.doubling(1), tmp_path, target=target, cpu=cpu).object.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("target", "cpu"), [("armv7l", None), ("i686", None), (None, "cortex-a7"), ("aarch64", "cortex-m55")]
)
def test_32_bits_are_refused(target, cpu):
    with pytest.raises(ulna.InputError, match="is 32-bit"):
        isa.target(target, cpu)


def test_the_lists_of_processors_agree():
    assert PROCESSORS.keys() >= SCHEDULED and not any(map(ONLY_32_BITS.fullmatch, [*PROCESSORS, "arm64"]))


def test_arm_code_is_scheduled_for_its_core_spares_x18_and_links_as_a_library(tmp_path, capfd):
    listings = set()
    for cpu in "cortex-a53", "cortex-a72":
        exported = export(models.convolutions(depth=1), tmp_path, cpu=cpu)
        listings.add(native.call(native.tool("aarch64-linux-gnu-objdump"), "-d", exported.object).decode())
        native.link("aarch64", tmp_path / "libnet.so", "-shared", "-Wl,-z,text", exported.object)
    assert len(listings) == 2 and not capfd.readouterr().err
    assert all("x19" in listing and not re.search(r"\b[xw]18\b", listing) for listing in listings)


def test_cmake_builds_the_example_of_a_shared_library(tmp_path):
    model, cmake = ROOT / "examples/digits/digits.onnx", native.tool("cmake")
    settings = f"-DMODEL={model}", f"-DCMAKE_PROGRAM_PATH={sys.prefix}/bin"
    native.call(cmake, "-S", ROOT / "examples/export/library", "-B", tmp_path, *settings)
    native.call(cmake, "--build", tmp_path)
    network = ulna.load(model, backends=["reference"])
    x = models.uniform(*network.inputs[0].shape)
    x.tofile(tmp_path / "x")
    (scores,) = network.run(x).values()
    printed = native.call(tmp_path / "classify", tmp_path / "x").decode()
    assert (tmp_path / "libnet.so").exists() and printed.startswith(f"class {np.argmax(scores)},")


@pytest.mark.parametrize(("cpu", "core", "open_axes"), [(None, None, (1,)), ("cortex-a53", "cortex-a53", ())])
def test_it_shares_its_steps_among_the_callers_threads(tmp_path, cpu, core, open_axes):
    graph, x = models.convolutions(depth=2, open_axes=open_axes), models.uniform(1, 32, 32, 16)
    exported = export(graph, tmp_path, cpu=cpu, threads=3, largest={"x": x.shape} if open_axes else None)
    sources = "-Wall", "-Werror", "-I", tmp_path, native.RUNNER.with_name("pooled.c"), exported.object
    program = native.link(exported.target, tmp_path / "main", *sources)
    printed = [
        native.call(*native.emulator(core), program, offered, input=x.tobytes()) for offered in (0, 1, 2, 8)
    ]
    assert [own[-1] for own in printed] == [0, 0, 2, 3] and len({own[:-1] for own in printed}) == 1
    wanted = ulna.load(graph, backends=["reference"]).run(x)["y"]
    np.testing.assert_allclose(np.frombuffer(printed[0][:-1], np.float32), wanted.ravel(), 1e-3, 1e-4)
