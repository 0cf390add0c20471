"""What can go wrong between this process and OpenCL's drivers."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ulna.backends.opencl import discovery
from ulna.core import DeviceError
from ulna.core.forks import wait_ahead_of

wait_ahead_of("logging")  # pyopencl uses it.
try:
    import pyopencl as cl
except ImportError as error:  # It is not installed, or the system has no OpenCL library at all.
    _import_failure = str(error)
    cl = None  # type: ignore[assignment]

__all__ = ["FORKED", "cl", "handles", "is_inherited", "no_driver", "shortcoming", "translating"]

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
    with suppress(cl.Error), discovery.registering():
        for platform in dict.fromkeys(cl.get_platforms()):  # A driver may be known by several names.
            with suppress(cl.Error):  # A driver whose hardware is absent.
                found += platform.get_devices()
    if found and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_inherited.set)
    return found


@cache
def no_driver() -> str:
    """Why there is no device, and what to do."""
    if cl is None:
        return (
            f"pyopencl does not load ({_import_failure}). It needs `pip install pyopencl`, and the system's"
            " OpenCL library"
        )
    reasons = [
        discovery.failure(library)
        or f"{library} loads but offers no device, so check that this user may open the GPU's files in /dev"
        for library in discovery.libraries()
    ]
    found = f"no OpenCL driver works: {'; '.join(reasons)}" if reasons else "no OpenCL driver was found"
    return f"{found}. {discovery.advice()}"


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
