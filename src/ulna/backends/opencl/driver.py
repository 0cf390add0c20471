"""What can go wrong between this process and OpenCL's drivers."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ulna.core import DeviceError
from ulna.core.forks import wait_ahead_of

wait_ahead_of("logging")  # pyopencl uses it.
try:
    import pyopencl as cl
except ImportError:  # It fails to load where the system has no OpenCL library at all.
    cl = None  # type: ignore[assignment]

__all__ = ["FORKED", "NO_DRIVER", "cl", "handles", "is_inherited", "shortcoming", "translating"]

NO_DRIVER = (
    "no OpenCL driver was found. Install your GPU's driver, or to run OpenCL on the processor, PoCL:"
    " `apt install pocl-opencl-icd` or `pip install pocl-binary-distribution`"
)
FORKED = (
    "OpenCL was opened before this process forked, and its drivers do not survive that. Load the model after"
    " the fork, start processes with multiprocessing's 'spawn' method, or use the cpu backend"
)
_MOST_LOG_LINES = 16
_inherited = threading.Event()


def handles() -> list["cl.Device"]:
    """The devices of every driver."""
    if cl is None:
        return []
    found = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # A driver whose hardware is absent.
                found += platform.get_devices()
    if found and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_inherited.set)
    return found


def shortcoming(handle: "cl.Device") -> str | None:
    """What kernels rely on, that the specification lets a device go without, and this one does."""
    if not (handle.available and handle.compiler_available):
        return "is not available, or has no compiler"
    language = re.match(r"OpenCL C (\d+)\.(\d+)", handle.opencl_c_version)
    if language and tuple(map(int, language.groups())) < (1, 2):
        return f"has {language[0]}, and Ulna needs 1.2"
    if not handle.endian_little:
        return "is big-endian"
    if handle.profile != "FULL_PROFILE" and "cles_khr_int64" not in handle.extensions.split():
        return "has no 64-bit integers"
    needed = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN
    if handle.single_fp_config & needed != needed:
        return "does not round floats to the nearest, or has no infinity and NaN"
    return None


def is_inherited() -> bool:
    """The drivers' own threads are missing then, so a call would wait for ever."""
    return _inherited.is_set()


@contextmanager
def translating(action: str) -> Iterator[None]:
    """Turns the driver's errors into Ulna's."""
    if is_inherited():
        raise DeviceError(FORKED)
    try:
        yield
    except cl.Error as error:
        cause = "\n".join([line for line in str(error).splitlines() if line.strip()][:_MOST_LOG_LINES])
        if isinstance(error, cl.MemoryError):
            cause += ". The device has too little memory: close other networks, or use a smaller batch"
        raise DeviceError(f"OpenCL failed to {action}: {cause}") from None
