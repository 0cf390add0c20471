"""Sets up other platforms' Pythons under `build`, once, and runs `guest` on them."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.conftest import ROOT
from tests.tools.export.native import call, tool

BUILD = ROOT / "build"
_VERSION = "3.11"
"""Debian 12's."""
_COMPILER = ["flatbuffers", "llvmlite", "ml_dtypes", "onnx", "protobuf", "typing_extensions"]
"""What reading and compiling a model need beside NumPy."""


@dataclass(frozen=True)
class Python:
    command: list
    home: Path
    separator: str = ":"
    settings: dict = field(default_factory=dict)
    has_compiler: bool = True

    def with_settings(self, **settings):
        return replace(self, settings=self.settings | settings)

    def with_only_numpy(self):
        return replace(self, has_compiler=False)

    def __call__(self, *arguments):
        folders = [ROOT / "src", ROOT, self.home / "numpy", *[self.home / "compiler"] * self.has_compiler]
        settings = {
            "PYTHONPATH": self.separator.join(map(str, folders)),
            "PYTHONPYCACHEPREFIX": str(self.home / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        finished = subprocess.run(
            [*map(str, self.command), "-m", "tests.platforms.guest", *map(str, arguments)],
            env=os.environ | settings | self.settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1500,
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)


@contextmanager
def _making(home):
    """A set-up that was cut short starts again."""
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    yield
    (home / "ready").touch()


def _install(home, platforms):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--only-binary=:all:",
    ]
    pip += [f"--python-version={_VERSION}", *(f"--platform={name}" for name in platforms)]
    call(*pip, "--target", home / "numpy", "numpy")
    call(*pip, "--target", home / "compiler", *_COMPILER)


def on_aarch64():
    """Debian's own, under QEMU. The variable QEMU_CPU chooses the core."""
    home = BUILD / "aarch64"
    root, packages = home / "root", home / "packages"
    if not (home / "ready").exists():
        with _making(home):
            _download_for_arm64(packages, f"python{_VERSION}", "libstdc++6")
            for package in packages.glob("archives/*.deb"):
                call(tool("dpkg-deb"), "--extract", package, root)
            shutil.rmtree(packages)
            _install(
                home, [f"manylinux_2_{glibc}_aarch64" for glibc in range(17, 37)] + ["manylinux2014_aarch64"]
            )
    command = [tool("qemu-aarch64"), "-L", root, root / f"usr/bin/python{_VERSION}"]
    return Python(command, home, settings={"PYTHONHOME": str(root / "usr")})


def _download_for_arm64(folder, *packages):
    """With all that they depend on. apt is told of an empty arm64 system, so it leaves this one's records alone."""
    for part in "lists", "archives":
        (folder / part / "partial").mkdir(parents=True)
    (folder / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::Cache": folder,
        "Dir::State::Lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Debug::NoLocking": "true",
    }
    apt = [tool("apt-get"), "--quiet", "--yes", *(f"--option={name}={x}" for name, x in settings.items())]
    call(*apt, "update")
    call(*apt, "install", "--download-only", "--no-install-recommends", *packages)


def on_windows():
    """conda-forge's, under Wine."""
    home = BUILD / "windows"
    if not (home / "ready").exists():
        with _making(home):
            create = [
                tool("micromamba"),
                "create",
                "--yes",
                "--quiet",
                "--channel=conda-forge",
                "--platform=win-64",
            ]
            call(*create, "--prefix", home / "root", f"python={_VERSION}")
            _install(home, ["win_amd64"])
    settings = {"WINEPREFIX": str(home / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b"}
    return Python([tool("wine"), home / "root/python.exe"], home, ";", settings)
