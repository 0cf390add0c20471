"""Small functions in the host's own machine code, for work that Python would hold up."""

import ctypes
from collections.abc import Callable
from typing import Any

from ulna.core import DeviceError
from ulna.loops import Kernel
from ulna.native.code import Code, machine_code

_NAME = "ulna_host"


def host_function(kernel: Kernel) -> Callable[..., int] | None:
    """It takes words, gives an int32, and runs without the GIL. None where a process may not run generated code."""
    from ulna.loops.llvm import module, render
    from ulna.native import toolchain

    try:
        code = Code({_NAME: machine_code(module({_NAME: render(kernel)}), toolchain.host().triple)})
    except (OSError, DeviceError):
        return None
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * len(kernel.parameters))
    function: Any = signature(code.addresses[_NAME])
    function.code = code  # It must outlive the calls.
    return function


def address_of(function: Any) -> int:
    """Of a C function, for native code to call."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0
