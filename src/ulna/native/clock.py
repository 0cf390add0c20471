"""The system's clock behind `time.perf_counter_ns`, for native code to read without the GIL."""

import ctypes
import sys
import time

from ulna.core import Array
from ulna.native.system import libc

STAMP_WORDS = 2
"""A reading is a `timespec` of 64-bit words, or on Windows a count of ticks in the first word."""

# Native code calls `READ(*ARGUMENTS, stamp)`.
ARGUMENTS: tuple[int, ...]
if sys.platform == "win32":
    _kernel32 = ctypes.CDLL("kernel32")
    READ, ARGUMENTS = _kernel32.QueryPerformanceCounter, ()
elif sys.platform == "darwin":
    READ, ARGUMENTS = libc().clock_gettime, (time.CLOCK_UPTIME_RAW,)
else:
    READ, ARGUMENTS = libc().clock_gettime, (time.CLOCK_MONOTONIC,)


def nanoseconds(stamps: Array) -> list[int]:
    """What `time.perf_counter_ns` would have given at each of [readings, STAMP_WORDS]."""
    if sys.platform == "win32":
        frequency = ctypes.c_int64()
        _kernel32.QueryPerformanceFrequency(ctypes.byref(frequency))
        return [ticks * 10**9 // frequency.value for ticks, _ in stamps.tolist()]
    return [seconds * 10**9 + fraction for seconds, fraction in stamps.tolist()]
