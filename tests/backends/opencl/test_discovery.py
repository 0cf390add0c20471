"""Drivers that no ICD file names. The system's own driver, under another name, stands in for a board's."""

import pytest

from tests.conftest import absent, finish, start_python
from tests.tools.export import native
from ulna.backends.opencl import discovery, driver

SURVEY = """
    import os, pathlib
    from ulna.backends.opencl import discovery
    from ulna.backends.opencl.device import devices
    discovery.VENDORS = pathlib.Path({vendors!r})
    print(sorted(x.driver for x in devices()), "OCL_ICD_VENDORS" in os.environ, discovery.libraries())
"""


def library(path, *flags):
    native.call(native.tool("gcc"), "-shared", "-xc", "/dev/null", "-Wl,--no-as-needed", *flags, "-o", path)
    return path


def test_a_driver_with_no_icd_file_is_found_and_listed_once(tmp_path, monkeypatch):
    system = [name for name in discovery.libraries() if "pocl" in name] or absent("the system's PoCL")
    library(tmp_path / "libmali.so", f"-l:{system[0]}")
    (tmp_path / "libmali.so.1").symlink_to("libmali.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    found = finish(start_python(SURVEY.format(vendors=str(tmp_path))))
    monkeypatch.delenv("LD_LIBRARY_PATH")
    registered = finish(start_python(SURVEY.format(vendors=str(discovery.VENDORS))))
    assert found == f"{registered.partition(' False')[0]} False ['libmali.so', 'libmali.so.1']\n"


def test_a_driver_that_does_not_work_is_named_with_the_reason(tmp_path, monkeypatch):
    needed = library(tmp_path / "libneeded.so")
    broken = library(tmp_path / "libbroken.so", f"-L{tmp_path}", "-lneeded")
    needed.unlink()
    (tmp_path / "a.icd").write_text(f"{library(tmp_path / 'libgraphics.so')}\n")
    monkeypatch.setattr(discovery, "VENDORS", tmp_path)
    monkeypatch.setattr(discovery, "_MALI", (str(broken), "libabsent.so"))
    message = driver.no_driver.__wrapped__()
    assert "libbroken.so does not load: libneeded.so" in message and "libabsent" not in message
    assert "libgraphics.so was built without OpenCL" in message


@pytest.mark.parametrize(
    ("system", "machine", "commands"),
    [("linux", "x86_64", ["apt", "pip"]), ("linux", "aarch64", ["apt"]), ("win32", "AMD64", [])],
)
def test_the_advice_suits_the_platform(monkeypatch, system, machine, commands):
    monkeypatch.setattr("sys.platform", system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert [name for name in ("apt", "pip") if f"{name} install" in discovery.advice()] == commands


def test_without_pyopencl_the_cpu_runs_and_opencl_says_how_to_get_it():
    program = """
        import sys
        sys.modules["pyopencl"] = None
        import ulna
        from tests.models import doubling
        row = ulna.load(doubling(3), backends=["opencl", "cpu"]).placement[0]
        print(row.backend, row.refusals)
    """
    printed = finish(start_python(program))
    assert printed.startswith("cpu") and "pip install pyopencl" in printed
