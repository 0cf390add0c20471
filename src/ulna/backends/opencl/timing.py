"""Times launches by the device's own clock."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.device import Device
from ulna.backends.opencl.isa import PORTABLE
from ulna.loops import F32, INDEX, Kernel
from ulna.loops.opencl import Source, render

# Of a loop that takes a GPU about as long as one launch takes the host.
_TRIPS_FOR_A_LAUNCH, _MOST_TRIPS = 8000, 4_000_000
_lock = threading.Lock()


def time_launches(
    device: Device, queue: cl.CommandQueue, launches: Sequence[tuple[cl.Kernel, int, int]]
) -> list[tuple[int, int]]:
    """Each one's start and end in nanoseconds. A GPU is kept busy meanwhile, or the host's pace would be timed."""
    if device.kind == "GPU" and device.handle.max_compute_units > 1:
        with _lock:
            kernel, _ = _delay(device)
            kernel.set_arg(1, np.int32(min(_TRIPS_FOR_A_LAUNCH * (len(launches) + 2), _MOST_TRIPS)))
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    marks = [
        cl.enqueue_nd_range_kernel(queue, kernel, (items,), (size,)) if items else cl.enqueue_marker(queue)
        for kernel, items, size in launches
    ]
    queue.finish()
    return [(mark.profile.start, mark.profile.end) for mark in marks]


@cache
def _delay(device: Device) -> tuple[cl.Kernel, cl.Buffer]:
    k = Kernel()
    result, total = k.buffer(F32), k.variable(k.literal(0, F32))
    with k.loop(k.parameter(INDEX)):
        total.value += 0.7
    result.store(0, total.value)
    kernel = cl.Kernel(device.build({"delay": Source(render(k), 1)}, PORTABLE, False), "delay")
    buffer = device.allocate(4)
    kernel.set_arg(0, buffer)
    return kernel, buffer
