"""Machine code: made from LLVM IR, and loaded into executable memory."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ulna.core import DeviceError
from ulna.core.forks import delaying_forks
from ulna.native.system import libc


@lru_cache(maxsize=512)
def machine_code(text: str, triple: str, cpu: str = "", features: str = "") -> bytes:
    """Compiles LLVM IR to an object file for `Code` to load."""
    from ulna.native import toolchain

    return toolchain.object_file(text, triple, cpu, features, jit=needs_jit(triple))


class Library:
    """Functions as they are stored: linked into one block, or else as an object file each, for LLVM to load."""

    def __init__(self, names: Sequence[str], offsets: Sequence[int] | None, blocks: Sequence[bytes]) -> None:
        self.names, self.offsets, self.blocks = names, offsets, blocks

    @classmethod
    def of(cls, objects: Mapping[str, bytes], jit: bool) -> "Library":
        """Each object file is keyed by a function that it defines."""
        if jit:
            return cls(list(objects), None, list(objects.values()))
        with delaying_forks():
            from ulna.native.linker import link
        image = bytearray()
        offsets = [link(contents, image)[name] for name, contents in objects.items()]
        return cls(list(objects), offsets, [bytes(image)])


class Code:
    """A library, or the object files for one, in executable memory for as long as this lives."""

    def __init__(self, given: Library | Mapping[str, bytes]) -> None:
        library = given if isinstance(given, Library) else Library.of(given, jit=not links_itself())
        try:
            self.addresses, self._owner = _load(library)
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


def _load(library: Library) -> tuple[dict[str, int], object]:
    if library.offsets is None:
        from ulna.native import toolchain

        return toolchain.load(dict(zip(library.names, library.blocks, strict=True)))
    base, memory = executable(*library.blocks)
    return {name: base + at for name, at in zip(library.names, library.offsets, strict=True)}, memory


def executable(image: bytes) -> tuple[int, object]:
    """The address of a copy that can run, and what keeps it in memory.

    The pages are new, so Linux itself brings Arm's instruction cache up to date as they become executable.
    """
    memory = mmap.mmap(-1, len(image) or 1, mmap.MAP_PRIVATE)
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if libc().mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return base, memory
