"""The calls to the operating system, each with a portable way through llvmlite."""

import ctypes
import os
import platform
import sys
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np


def forced_instruction_set() -> str:
    return os.environ.get("ULNA_ISA", "")


@cache
def processor() -> str:
    """Tells apart processors that would get different code."""
    if sys.platform == "linux" and (description := _first_core()):
        # Under an emulator, such as QEMU or Valgrind, Linux still describes the real one. NumPy asks the processor.
        asked = np.show_config("dicts").get("SIMD Extensions")
        return f"{platform.machine()}{description}{asked}"
    from ulna.native import toolchain

    triple, cpu, features = toolchain.host()
    return " ".join([triple, cpu, *sorted(features)])


def _first_core(listing: Path = Path("/proc/cpuinfo")) -> str:
    """What Linux says of it. A sandbox may hide the file, or leave it empty."""
    fields = ("model name", "flags", "Features", "CPU part", "isa")
    try:
        with listing.open() as lines:
            return "".join(line for line in takewhile(str.strip, lines) if line.startswith(fields))
    except OSError:
        return ""


# Linux's AT_HWCAP and AT_HWCAP2, and each feature's bit there.
ARM_FEATURES = {"dotprod": (16, 20), "i8mm": (26, 13)}


def arm_features() -> set[str] | None:
    """The optional Arm features that every core has, if the system tells."""
    if sys.platform not in ("linux", "android"):
        return None
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc()))
    return {name for name, (word, bit) in ARM_FEATURES.items() if read(word) >> bit & 1}


def yielding_function() -> Any:
    """The C function by which a thread offers its core to any other that is ready to run."""
    return ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else libc().sched_yield


def present_core() -> int | None:
    """The core that the calling thread is on, if the system tells."""
    return libc().sched_getcpu() if sys.platform == "linux" else None


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
