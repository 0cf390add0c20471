"""Runs a workload's kernels by themselves on made-up tensors, to check their answers and time them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ulna.backends.opencl.compiler import Written
from ulna.backends.opencl.constants import Constant
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.driver import translating
from ulna.backends.opencl.timing import time_launches
from ulna.backends.parts import Workload
from ulna.core import Array
from ulna.core.sizes import current_assumptions, is_open
from ulna.graph import Value
from ulna.kernels.frame import Argument
from ulna.primitives import View

_TOLERANCES = {"float64": 1e-12, "float32": 1e-4, "float16": 2e-3}
# Of an input that repeats, and of the samples that are compared. A prime fits no tile.
_PERIOD = 100_003
_RUNS, _LONG_MICROSECONDS = 7, 5000


class Trial:
    """The first kernel that it is given sets the right answer. Open sizes are those of the run being compiled for."""

    def __init__(self, workload: Workload, device: Device) -> None:
        node, self.workload, self.device = workload.node, workload, device
        self.queue = device.queue(profiling=True)
        self._wanted: list[Array] = []
        self._noise = np.random.default_rng(0)
        self._inputs = list(map(self._buffer, node.inputs, workload.inputs))
        self._outputs = list(map(self._buffer, node.outputs, workload.outputs))
        self._flags = device.copy_of(np.zeros(2, np.int32))

    def _buffer(self, x: Value, view: View) -> tuple[cl.Buffer, int]:
        offset = _present(view.offset) * x.dtype.itemsize
        if view.buffer.constant is not None:
            return self.device.constants.of(view.buffer.constant).buffer, offset
        if x.dtype.kind == "f":
            pattern: Array = self._noise.standard_normal(_PERIOD)
        else:  # Wider integers may be indices or counts.
            pattern = self._noise.integers(
                0, 256 if x.dtype.itemsize == 1 and x.dtype != bool else 1, _PERIOD
            )
        count = max(_present(view.buffer.nbytes) // x.dtype.itemsize, 1)
        return self.device.copy_of(np.resize(pattern.astype(x.dtype), count)), offset

    def microseconds(self, written: Written, built: cl.Program) -> float:
        """The least of several runs, by the device's clock. Infinity if the answer is wrong."""
        if not (groups := _present(written.groups)):
            return 0
        with translating("run a kernel for tuning"):
            kernel = cl.Kernel(built, written.name)
            for position, value in enumerate(value for x in written.arguments for value in self._values(x)):
                kernel.set_arg(position, np.int64(value) if isinstance(value, int) else value)
            for buffer, _ in self._outputs:
                cl.enqueue_fill_buffer(self.queue, buffer, b"\x55", 0, buffer.size)
            launch = kernel, groups * written.size, written.size
            spans = time_launches(self.device, self.queue, [launch])
            if not self._is_right():
                return math.inf
            runs = _RUNS if spans[0][1] - spans[0][0] < 1000 * _LONG_MICROSECONDS else 1
            return (
                min(end - start for start, end in time_launches(self.device, self.queue, [launch] * runs))
                / 1000
            )

    def _values(self, x: Argument | Constant) -> Sequence[cl.Buffer | int]:
        if isinstance(x, Constant):
            return x.buffer, 0
        if x.role == "size":
            return [_present(x.size)]
        if x.role in ("fault", "any_fault"):
            return self._flags, 4 * (x.role == "fault")
        return x.among(self._inputs, self._outputs)

    def _is_right(self) -> bool:
        outputs = zip(self.workload.node.outputs, self._outputs, strict=True)
        found = [self._sample(buffer, x.dtype) for x, (buffer, _) in outputs]
        self._wanted = self._wanted or found
        # A float32 result may have been float16 on its way, and then it can be a step of that apart.
        tensors = self.workload.node.inputs + self.workload.node.outputs
        tolerance = max(_TOLERANCES.get(x.dtype.name, 0) for x in tensors)
        return all(_agree(x, y, tolerance) for x, y in zip(found, self._wanted, strict=True))

    def _sample(self, buffer: cl.Buffer, dtype: np.dtype[Any]) -> Array:
        """All of a small tensor. Of a large one, both ends and the middle, which have every kind of tile."""
        count = buffer.size // dtype.itemsize
        starts = [0] if count <= 3 * _PERIOD else [0, (count - _PERIOD) // 2, count - _PERIOD]
        parts = np.empty((len(starts), count if len(starts) == 1 else _PERIOD), dtype)
        for part, start in zip(parts, starts, strict=True):
            cl.enqueue_copy(self.queue, part, buffer, src_offset=start * dtype.itemsize)
        return parts


def _present(size: int) -> int:
    return current_assumptions().value(size) if is_open(size) else size


def _agree(found: Array, wanted: Array, tolerance: float) -> bool:
    if found.tobytes() == wanted.tobytes():
        return True
    if wanted.dtype.kind != "f":
        return False
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)][::7])
    slack = tolerance * np.median(sizes) if sizes.size else 0
    return bool(np.allclose(found, wanted, tolerance, slack, equal_nan=True))
