"""Machine code: made from LLVM IR, and loaded into executable memory."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Mapping
from functools import lru_cache

from ulna.core import DeviceError
from ulna.native.linker import link
from ulna.native.system import libc


@lru_cache(maxsize=512)
def machine_code(text: str, triple: str, cpu: str = "", features: str = "") -> bytes:
    """Compiles LLVM IR to an object file for `Code` to load."""
    from ulna.native import toolchain

    return toolchain.object_file(text, triple, cpu, features, jit=needs_jit(triple))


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
    """Whether Ulna's own linker serves this system, so that a warm start does without llvmlite."""
    return sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")


def needs_jit(triple: str) -> bool:
    """Whether code for that system is for this process, and LLVM has to load it."""
    from ulna.native import toolchain

    return not links_itself() and triple == toolchain.host().triple


def _map(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    image = bytearray()
    offsets = {name: link(contents, image)[name] for name, contents in objects.items()}
    base, memory = executable(image)
    return {name: base + offset for name, offset in offsets.items()}, memory


def executable(image: bytes | bytearray) -> tuple[int, object]:
    """The address of a copy that can run, and what keeps it in memory.

    The pages are new, so Linux itself brings Arm's instruction cache up to date as they become executable.
    """
    memory = mmap.mmap(-1, len(image) or 1, mmap.MAP_PRIVATE)
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if libc().mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return base, memory


def _load_with_llvm(objects: Mapping[str, bytes]) -> tuple[dict[str, int], object]:
    from ulna.native import toolchain

    return toolchain.load(objects)
