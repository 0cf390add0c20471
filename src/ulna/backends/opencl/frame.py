"""How a kernel meets OpenCL: each tensor is a buffer and an offset in bytes, and work is one-dimensional.

An open size is one more argument.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ulna.backends.opencl.functions import FUNCTIONS
from ulna.backends.opencl.target import ALIGNMENT, Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, common_divisor
from ulna.core.sizes import is_open, known
from ulna.graph import Value
from ulna.kernels.frame import Argument, Frame
from ulna.loops import I64, INDEX, U8, U32, U64, Kernel, Pointer, Register, Type
from ulna.loops.types import POINTER
from ulna.primitives import View

BYTES_FOR_AN_ARGUMENT, BYTES_FOR_A_SIZE = 16, 8


class Spread(NamedTuple):
    """The schedule of a shared kernel."""

    work_group: int
    lanes: int


class Bands(NamedTuple):
    """The order of a kernel's work: `groups` work-groups together do the next `each` of all its `tasks`."""

    tasks: int
    each: int
    groups: int = 1


def alignments(workload: Workload) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """In bytes, of where each input starts, and each output."""

    def each(tensors: Sequence[Value], views: Sequence[View]) -> tuple[int, ...]:
        pairs = zip(tensors, views, strict=True)
        return tuple(common_divisor(view.offset * x.dtype.itemsize, ALIGNMENT) for x, view in pairs)

    return each(workload.node.inputs, workload.inputs), each(workload.node.outputs, workload.outputs)


def work_item(k: Kernel, which: str) -> Register:
    return k.effect("work_item", (), INDEX, data=which)


def barrier(k: Kernel, space: str = "local") -> None:
    k.effect("barrier", (), data=space)


class OpenclFrame(Frame):
    whole_rows = False

    def __init__(self, workload: Workload, target: Target, schedule: Any, as_function: bool = False) -> None:
        """A function of a chain is first given its work-group's number and its local memory."""
        super().__init__(workload.node, workload.inputs, workload.outputs)
        self.workload, self.target, self.schedule = workload, target, schedule
        self.functions = FUNCTIONS if target.is_gpu else {}
        self.group_count, self.group_size, self.local_words = 0, 1, 0
        self.bands: Bands | None = None
        self._alignments = alignments(workload)
        self._member: Register | None = None
        self._group = self.k.parameter(INDEX) if as_function else work_item(self.k, "group")
        self._local = Register(self.k, "parameter", (), POINTER, 1, (U32, "local")) if as_function else None
        self.k.parameters += [] if self._local is None else [self._local]
        if target.sliced:  # A whole launch gives 0, and `overlap` changes that for a slice.
            self._group += self.k.parameter(I64).cast(INDEX)
            self.arguments.append(Argument("size", size=0))

    def lanes(self, type: Type) -> int:
        return min(self.schedule.lanes, ALIGNMENT // type.bytes)

    def bind(self, argument: Argument, element: Type) -> Pointer:
        alignment = argument.among(*self._alignments) if argument.role in ("input", "output") else ALIGNMENT
        with self.k.prologue():
            args = self.k.buffer(U8).address, self.k.parameter(U64)
            return Pointer(self.k.pure("displace", args, POINTER, 1, (element, "global", alignment)), element)

    def bind_size(self, argument: Argument) -> Register:
        """The renderer is told what divides it, since it proves the alignment of wide accesses from that."""
        with self.k.prologue():
            return self.k.pure("size", (self.k.parameter(I64),), INDEX, 1, common_divisor(argument.size))

    def local(self, element: Type, words: int) -> Pointer:
        """The kernel's one block of local memory."""
        self.local_words = words
        if self._local is None:
            return self.k.array(element, words, "local")
        args = self._local, self.k.index(0)
        return Pointer(
            self.k.pure("displace", args, POINTER, 1, (element, "local", ALIGNMENT)), element, "local"
        )

    def to_bytes(self, whole: Register, zero_point: Register, type: Type) -> Register:
        """A GPU's registers are 32 bits wide, so nothing is gained by narrowing early."""
        low, high = type.limits
        return (whole.clamp(low - zero_point, high - zero_point) + zero_point).cast(type)

    def groups(self, count: int, size: int, bands: Bands | None = None) -> tuple[Register, Register]:
        """In place of `tasks`: the number of the work-group, and of the work-item within it."""
        self.group_count, self.group_size, self.bands = count, size, bands
        return self._group, work_item(self.k, "local")

    def _size_for(self, count: int) -> int:
        size = self.schedule.work_group
        if self.target.chained or is_open(count):
            return size
        return min(size, 1 << max(count - 1, 0).bit_length())

    @contextmanager
    def tasks(self, count: int) -> Iterator[Register]:
        size = self._size_for(count)
        group, item = self.groups(ceil_divide(count, size), size, Bands(count, size))
        task = group * size + item
        with self.k.when(task < count):
            yield self.k.index(0) if known(count, 1) else task

    @contextmanager
    def teams(self, count: int, members: int) -> Iterator[Register]:
        if members == 1 or not self.target.is_gpu:
            with self.tasks(count) as task:
                yield task
        else:
            team, self._member = self.groups(count, self._size_for(members))
            yield team

    @contextmanager
    def together(self, count: int) -> Iterator[Register]:
        if self._member is None:
            with self.k.loop(count) as number:
                yield number
            return
        barrier(self.k, "global")  # Another member may still be reading what this loop overwrites.
        with self.k.loop(count, self._member, self.group_size) as number:
            yield number
        barrier(self.k, "global")
