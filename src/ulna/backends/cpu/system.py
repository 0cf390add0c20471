"""The backend's calls to the operating system, each with a portable way through llvmlite."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Mapping
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ulna.backends.cpu.linker import link
from ulna.core import DeviceError


def forced_instruction_set() -> str:
    return os.environ.get("ULNA_ISA", "")


@cache
def processor() -> str:
    """Tells apart processors that would get different code."""
    if sys.platform == "linux" and (description := _first_core()):
        # Under an emulator, such as QEMU or Valgrind, Linux still describes the real one. NumPy asks the processor.
        asked = np.show_config("dicts").get("SIMD Extensions")
        return f"{platform.machine()}{description}{asked}"
    from ulna.backends.cpu import toolchain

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
    """Those that every core has, if the system tells."""
    if sys.platform not in ("linux", "android"):
        return None
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", _libc()))
    return {name for name, (word, bit) in ARM_FEATURES.items() if read(word) >> bit & 1}


def yielding_function() -> Any:
    """The C function by which a thread offers its core to any other that is ready to run."""
    return ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else _libc().sched_yield


class Code:
    """Object files in executable memory, for as long as this lives. Each is keyed by a function that it defines."""

    def __init__(self, objects: Mapping[str, bytes]) -> None:
        try:
            self.addresses, self._owner = _map(objects) if links_itself() else _load_with_llvm(objects)
        except OSError as error:
            raise DeviceError(
                f"this system gives no memory for generated code ({error.strerror}); use the reference backend"
            ) from None


def links_itself() -> bool:
    """Where it does, a warm start does without llvmlite."""
    return sys.platform == "linux" and platform.machine() == "x86_64"


def _map(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    image = bytearray()
    offsets = {name: link(contents, image)[name] for name, contents in objects.items()}
    memory = mmap.mmap(-1, len(image) or 1, mmap.MAP_PRIVATE)
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if _libc().mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return {name: base + offset for name, offset in offsets.items()}, memory


def _load_with_llvm(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    from ulna.backends.cpu import toolchain

    return toolchain.load(objects)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
