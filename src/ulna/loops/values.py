"""What a kernel computes with: values, pointers and variables."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from ulna.core.sizes import Size
from ulna.loops.operand import Number, Operand
from ulna.loops.types import INDEX, POINTER, Type

if TYPE_CHECKING:
    from ulna.loops.kernel import Kernel

Space = Literal["global", "local", "private"]


class Register(Operand):
    """One instruction and its result: a scalar, or a vector of `lanes`. A scalar widens to meet a vector."""

    __slots__ = ("args", "data", "kernel", "lanes", "op", "type")

    def __init__(
        self,
        kernel: "Kernel",
        op: str,
        args: tuple["Register", ...],
        type: Type,
        lanes: int,
        data: Any = None,
    ) -> None:
        self.kernel = kernel
        self.op = op
        self.args = args
        self.type = type
        self.lanes = lanes
        self.data = data

    def literal(self, number: Number, type: Type) -> Self:
        return cast(Self, self.kernel.literal(number, type, self.lanes))

    def emit(self, op: str, args: Sequence[Self], type: Type, data: Any = None) -> Self:
        lanes = max([x.lanes for x in args])
        if op == "reinterpret":
            return cast(Self, self.kernel.pure(op, args, type, lanes * self.type.bits // type.bits))
        # One condition may choose between whole vectors.
        whole = op == "select" and args[0].lanes == 1
        widened = [x if whole and not position else x.splat(lanes) for position, x in enumerate(args)]
        return cast(Self, self.kernel.pure(op, widened, type, lanes, data))

    def apply(self, op: str, *others: Self | Number, type: Type | None = None) -> Self:
        lanes = self.lanes
        for other in others:
            if isinstance(other, Register) and other.lanes > lanes:
                lanes = other.lanes
        return Operand.apply(self.splat(lanes), op, *others, type=type)

    def splat(self, lanes: int) -> Self:
        """A scalar in every lane."""
        if lanes == self.lanes:
            return self
        if self.known is not None:
            return cast(Self, self.kernel.literal(self.known, self.type, lanes))
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        return cast(Self, self.kernel.pure("splat", (self,), self.type, lanes))

    def shuffle(self, picks: Iterable[int], other: "Register | None" = None) -> "Register":
        """The picked lanes of this vector, followed by those of `other`, which is as long. -1 picks anything."""
        picks = tuple(picks)
        if other is None and (self.lanes == 1 or self.known is not None):
            return self.splat(len(picks))
        if picks == tuple(range(self.lanes)):
            return self
        return self.kernel.pure(
            "shuffle", (self, self if other is None else other), self.type, len(picks), picks
        )

    def part(self, start: int, lanes: int = 1) -> "Register":
        return self if (start, lanes) == (0, self.lanes) else self.shuffle(range(start, start + lanes))

    def widened(self, lanes: int) -> "Register":
        """With more lanes, whose values do not matter."""
        return self if lanes == self.lanes else self.shuffle([*range(self.lanes), *[-1] * lanes][:lanes])

    def pinned(self, register_class: str) -> "Register":
        """This value, in a register at this point. LLVM moves no memory access past it, and cannot see through it."""
        return self.kernel.effect("pin", (self,), self.type, self.lanes, register_class)


Index = Register | int


def join(parts: Sequence[Register]) -> Register:
    """One vector of all the parts' lanes."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(part.lanes == 1 for part in parts):
        return first.kernel.pure("vector", parts, first.type, len(parts))
    half = 1 << (len(parts) - 1).bit_length() - 1
    left, right = join(parts[:half]), join(parts[half:])
    lanes = max(left.lanes, right.lanes)
    picks = [*range(left.lanes), *range(lanes, lanes + right.lanes)]
    return left.widened(lanes).shuffle(picks, right.widened(lanes))


def zipped(parts: Sequence[Register]) -> Register:
    """The first lane of each part, then the second of each, and so on."""
    lanes = parts[0].lanes
    return join(parts).shuffle(part * lanes + lane for lane in range(lanes) for part in range(len(parts)))


class Pointer:
    """An address of elements in one memory space. Offsets count elements, and nothing checks them."""

    def __init__(self, address: Register, element: Type, space: Space = "global", constant: int = 0) -> None:
        self._base, self._constant, self.element, self.space = address, constant, element, space
        self.kernel = address.kernel

    def _step(self, offset: Register) -> Register:
        return self.kernel.pure("offset", (self._base, offset), POINTER, 1, (self.element, self.space))

    @property
    def address(self) -> Register:
        return self._step(self.kernel.index(self._constant)) if self._constant else self._base

    @property
    def as_index(self) -> Register:
        """The inverse of `Kernel.pointer`."""
        return self.kernel.pure("address", (self.address,), INDEX, 1)

    def __add__(self, offset: Index) -> "Pointer":
        """The constant part is added last, where it costs nothing."""
        offset = self.kernel.index(offset) if isinstance(offset, Size) else offset
        if isinstance(offset, Register):
            assert offset.type == INDEX and offset.lanes == 1
            if offset.op == "add" and offset.args[1].known is not None:
                return self + offset.args[0] + offset.args[1]
            if offset.known is None:
                return Pointer(self._step(offset), self.element, self.space, self._constant)
            offset = offset.known
        return Pointer(self._base, self.element, self.space, self._constant + int(offset))

    def reinterpret(self, element: Type) -> "Pointer":
        address = self.kernel.pure("retype", (self.address,), POINTER, 1, (element, self.space))
        return Pointer(address, element, self.space)

    def unless(self, condition: Register, other: "Pointer") -> "Pointer":
        """`other` where the condition holds."""
        if condition.known is not None:
            return other if condition.known else self
        args = (condition, other.address, self.address)
        return Pointer(
            self.kernel.pure("select", args, POINTER, 1, (self.element, self.space)), self.element, self.space
        )

    def load(
        self, offset: Index = 0, lanes: int = 1, stride: int = 1, count: Register | None = None
    ) -> Register:
        """Lanes `stride` apart from a scalar offset, or a lane from each offset of a vector.

        Given a `count` of 1 or more, it reads only that many lanes, and the others repeat the first.
        """
        if isinstance(offset, Register) and offset.lanes > 1:
            return join([self.load(offset.part(lane)) for lane in range(offset.lanes)])
        if stride == 0:
            return self.load(offset).splat(lanes)
        if count is not None and lanes > 1 and stride == 1:
            return self.kernel.effect("load_some", ((self + offset).address, count), self.element, lanes)
        if lanes > 1 and (count is not None or isinstance(stride, Size)):
            start, each = self + offset, map(self.kernel.index, range(lanes))
            places = each if count is None else ((lane < count).select(lane, 0) for lane in each)
            return join([start.load(lane * stride) for lane in places])
        return self.kernel.effect(
            "load", ((self + offset).address,), self.element, lanes, stride if lanes > 1 else 1
        )

    def store(
        self, offset: Index, value: Register | Number, stride: int = 1, count: Register | None = None
    ) -> None:
        """Given a `count` of 1 or more, it writes only that many lanes."""
        value = value if isinstance(value, Register) else self.kernel.literal(value, self.element)
        assert value.type == self.element, f"{value.type} is stored as {self.element}"
        if value.lanes == 1 or (stride == 1 and count is None):
            self.kernel.effect("store", ((self + offset).address, value))
        elif stride == 1 and count is not None:
            self.kernel.effect("store_some", ((self + offset).address, value, count))
        else:
            for lane in range(value.lanes):
                with self.kernel.when(count > lane) if count is not None and lane else nullcontext():
                    self.store(offset + lane * stride, value.part(lane))

    def prefetch(self, offset: Index = 0) -> None:
        """A hint, which may point anywhere."""
        self.kernel.effect("prefetch", ((self + offset).address,))


class Variable:
    """A register that loops and branches may change: `total.value += x`."""

    def __init__(self, initial: Register) -> None:
        self.kernel, self.type, self.lanes = initial.kernel, initial.type, initial.lanes
        self.kernel.effect("declare", (initial,), data=self)

    @property
    def value(self) -> Register:
        return self.kernel.effect("read", (), self.type, self.lanes, self)

    @value.setter
    def value(self, value: Register) -> None:
        assert value.type == self.type, f"{value.type} is assigned to {self.type}"
        self.kernel.effect("assign", (value.splat(self.lanes),), data=self)
