import ctypes
import time

import numpy as np

from ulna.native import clock


def test_a_reading_lies_between_two_of_pythons():
    stamps = np.zeros((1, clock.STAMP_WORDS), np.int64)
    before = time.perf_counter_ns()
    clock.READ(*clock.ARGUMENTS, ctypes.c_void_p(stamps.ctypes.data))
    assert before <= clock.nanoseconds(stamps)[0] <= time.perf_counter_ns()
