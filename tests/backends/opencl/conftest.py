import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, absent
from ulna.backends.opencl.device import choose


@pytest.fixture(scope="session", autouse=True)
def device():
    return choose(None) or absent("an OpenCL driver")


@pytest.fixture
def builds(device, monkeypatch):
    """The programs that the driver is asked to make: a source, or the devices for a binary."""
    import pyopencl as cl

    made, make = [], cl.Program.__init__
    monkeypatch.setattr(cl.Program, "__init__", lambda *given: made.append(given[2]) or make(*given))
    return made


@pytest.fixture
def oclgrind(monkeypatch, tmp_path):
    """Runs `sweep` on a simulated GPU that reports accesses out of bounds, and gives the number of right cases."""
    shutil.which("oclgrind") or absent("oclgrind")

    def run(*arguments, flags=("--data-races",), limits=""):
        monkeypatch.setenv("ULNA_OPENCL_LIMITS", limits)
        log = tmp_path / "oclgrind.log"
        command = [
            "oclgrind",
            "--log",
            log,
            *flags,
            sys.executable,
            "-m",
            "tests.backends.opencl.sweep",
            *arguments,
        ]
        ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (ended.returncode, log.read_text()[:3000]) == (0, ""), (
            ended.stdout[-3000:] + ended.stderr[:3000]
        )
        return int(ended.stdout.splitlines()[-1].split()[0])

    return run
