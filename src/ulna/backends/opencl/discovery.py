"""Finds OpenCL's drivers on Linux, and says why one does not load.

pyopencl reaches a driver through a loader, which knows only of those that an ICD file names. Many boards have a driver
and no such file, so this also tries the names that Arm NN and LiteRT open directly.
"""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

VENDORS = Path("/etc/OpenCL/vendors")
_MALI = ("libmali.so", "libmali.so.1", "libGLES_mali.so")
_GENERIC = "libOpenCL.so"
"""A board's driver may have this name, but on most systems it is another loader."""
_SETTINGS = ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")


@contextmanager
def registering() -> Iterator[None]:
    """A loader that starts within this block also sees the drivers that have no ICD file."""
    if not (unregistered := _unregistered()):
        yield
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        for number, library in enumerate([*_registered(), *unregistered]):
            Path(folder, f"{number}.icd").write_bytes(os.fsencode(library) + b"\n")
        os.environ["OCL_ICD_VENDORS"] = folder
        try:
            yield
        finally:
            os.environ.pop("OCL_ICD_VENDORS", None)


def libraries() -> list[str]:
    """The drivers that this system has, whether or not they work."""
    return [*_registered(), *_unregistered()]


def failure(library: str) -> str | None:
    """Why the loader cannot use that driver, if it cannot."""
    try:
        opened = ctypes.CDLL(library)
    except OSError as error:
        return f"{library} does not load: {error}"
    if not hasattr(opened, "clGetExtensionFunctionAddress"):
        return f"{library} was built without OpenCL"
    return None


def advice() -> str:
    """How to get a driver on this platform."""
    if sys.platform != "linux":
        return "Install your GPU's driver, or use the cpu backend"
    wheel = " or `pip install pocl-binary-distribution`" if platform.machine() == "x86_64" else ""
    return (
        "Install your GPU's driver, or to run OpenCL on the processor, PoCL:"
        f" `apt install pocl-opencl-icd`{wheel}"
    )


def _registered() -> list[str]:
    if sys.platform != "linux":
        return []
    place = Path(next(filter(None, map(os.environ.get, _SETTINGS)), VENDORS))
    found = []
    for file in sorted(place.glob("*.icd")) if os.path.isdir(place) else [place] * (place.suffix == ".icd"):
        with suppress(OSError):
            found.append(os.fsdecode(file.read_bytes()).strip())
    return list(filter(None, found))


def _unregistered() -> list[str]:
    """None if the user has told the loader where to look."""
    if sys.platform != "linux" or any(map(os.environ.get, _SETTINGS)):
        return []
    return [name for name in (*_MALI, _GENERIC) if _is_driver(name) and name not in _registered()]


def _is_driver(name: str) -> bool:
    try:
        opened = ctypes.CDLL(name)
    except OSError as error:  # In glibc's words or musl's. What is missing may be a library that it needs.
        return not re.search(rf"(^|library ){re.escape(name)}: (cannot open|No such file)", str(error))
    return name != _GENERIC or hasattr(opened, "clIcdGetPlatformIDsKHR")
