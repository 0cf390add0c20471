import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from ulna import backends, cli

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
# Or PoCL compiles each kernel again for the size of its work-group.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def absent(what):
    """Skips a test that needs something optional, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is absent")


def require_device(backend):
    found = backends.survey([backend])[backend]
    if not found.devices:
        absent(f"a device for {backend} ({found.obstacle})")


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and inputs beside the checkout."""
    if not (SHARED / "models").is_dir():
        absent("../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULNA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def command(capsys):
    """Runs `ulna ...` in this process, and checks its exit status."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return run


def start_python(program, *arguments, **settings):
    """A new process that can import `tests`, with these variables added to its environment."""
    path = os.pathsep.join(
        filter(None, [settings.pop("PYTHONPATH", ""), str(ROOT), os.environ.get("PYTHONPATH")])
    )
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """What it printed."""
    try:
        printed, errors = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return printed
