"""A kernel under construction. Python runs at load time and leaves these instructions behind."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ulna.core.sizes import Size
from ulna.loops.operand import Number
from ulna.loops.types import I32, INDEX, POINTER, Type
from ulna.loops.values import Index, Pointer, Register, Space, Variable, join

VOID = Type("v", 0)


@dataclass
class Loop:
    """Counts from `start` to below `stop`, or for ever if there is none."""

    counter: Register
    start: Register
    stop: Register | None
    step: int
    body: list["Statement"] = field(default_factory=list)


@dataclass
class Branch:
    condition: Register
    then: list["Statement"] = field(default_factory=list)
    otherwise: list["Statement"] = field(default_factory=list)


Statement = Register | Loop | Branch


def _no_size(size: int) -> Register:
    raise TypeError(f"this kernel has no way to read the open size {size}")


class Kernel:
    """Instructions stay in the order that they were written. Python's `range` unrolls; `loop` does not."""

    def __init__(self, read_size: Callable[[int], Register] = _no_size) -> None:
        """An open size may stand wherever an integer does. `read_size` gives its value, for use anywhere."""
        self._read_size = read_size
        self.parameters: list[Register] = []
        self.arrays: list[Register] = []
        self.body: list[Statement] = []
        self.result: Register | None = None
        self._block, self._prologue = self.body, 0
        self._computed: dict[object, Register] = {}
        self._literals: dict[object, Register] = {}

    def discard(self) -> None:
        """Frees the rendered instructions, which refer back to it and so would wait for the garbage collector."""
        for held in self.body, self._computed, self._literals:
            held.clear()

    def parameter(self, type: Type) -> Register:
        self.parameters.append(Register(self, "parameter", (), type, 1))
        return self.parameters[-1]

    def buffer(self, element: Type) -> Pointer:
        """A parameter that points to global memory."""
        self.parameters.append(Register(self, "parameter", (), POINTER, 1, (element, "global")))
        return Pointer(self.parameters[-1], element)

    def array(self, element: Type, count: int, space: Space = "private") -> Pointer:
        """Memory of the kernel's own, aligned for any vector and not initialized."""
        self.arrays.append(Register(self, "array", (), POINTER, 1, (element, space, count)))
        return Pointer(self.arrays[-1], element, space)

    def pointer(self, address: Register, element: Type) -> Pointer:
        """Global memory at an address that is held as an index."""
        return Pointer(self.pure("pointer", (address,), POINTER, 1, (element, "global")), element)

    def literal(self, number: Number, type: Type, lanes: int = 1) -> Register:
        if isinstance(number, Size):
            return self._size(number).cast(type).splat(lanes)
        # The two zeros are equal as numbers, and NaN is equal to nothing.
        key = number if number.__class__ is int else repr(number), type, lanes
        if key not in self._literals:
            self._literals[key] = Register(self, "literal", (), type, lanes, type.hold(number))
        return self._literals[key]

    def _size(self, size: Size) -> Register:
        if size not in self._literals:
            self._literals[size] = self._read_size(size)
        return self._literals[size]

    def index(self, index: Index) -> Register:
        return index if isinstance(index, Register) else self.literal(index, INDEX)

    def lane_numbers(self, lanes: int, type: Type = INDEX) -> Register:
        return join([self.literal(lane, type) for lane in range(lanes)])

    def hidden_words(self, words: tuple[int, ...], register_class: str) -> Register:
        """A vector of those int32, whose values the compiler cannot see. It is made once, at the kernel's start."""
        if words not in self._literals:
            with self.prologue():
                self._literals[words] = join([self.literal(x, I32) for x in words]).pinned(register_class)
        return self._literals[words]

    def variable(self, initial: Register) -> Variable:
        return Variable(initial)

    def pure(self, op: str, args: Sequence[Register], type: Type, lanes: int, data: Any = None) -> Register:
        """An instruction that depends on its arguments alone, so an earlier one can serve again."""
        key = op, tuple(args), type, lanes, data
        if key not in self._computed:
            self._computed[key] = self.effect(op, args, type, lanes, data)
        return self._computed[key]

    def effect(
        self, op: str, args: Sequence[Register], type: Type = VOID, lanes: int = 1, data: Any = None
    ) -> Register:
        value = Register(self, op, tuple(args), type, lanes, data)
        self._block.append(value)
        return value

    def intrinsic(self, name: str, args: Sequence[Register], type: Type = VOID, lanes: int = 1) -> Register:
        """A function that the renderer's language has built in. The caller knows that the device has it."""
        return self.effect("intrinsic", args, type, lanes, name)

    @contextmanager
    def loop(self, stop: Index | None, start: Index = 0, step: int = 1) -> Iterator[Register]:
        """Gives the counter. A loop that is known to run once leaves only its body."""
        first, end = self.index(start), None if stop is None else self.index(stop)
        if end is not None and None not in (first.known, end.known) and 0 < end.known - first.known <= step:
            body: list[Statement] = []
            with self._inside(body):
                yield first
            if any(map(_leaves, body)):
                self._block.append(Loop(Register(self, "counter", (), INDEX, 1), first, end, step, body))
            else:
                self._block.extend(body)
            return
        loop = Loop(Register(self, "counter", (), INDEX, 1), first, end, step)
        self._block.append(loop)
        with self._inside(loop.body):
            yield loop.counter

    def leave_if(self, condition: Register) -> None:
        """Ends the innermost loop."""
        self.effect("leave", (condition,))

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        self._block.append(branch := Branch(condition))
        with self._inside(branch.then):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly follows a `when`."""
        branch = self._block[-1]
        assert isinstance(branch, Branch)
        with self._inside(branch.otherwise):
            yield

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """What is written here goes at the kernel's start, so that any block can use the results."""
        computed, self._computed = self._computed, {}
        block: list[Statement] = []
        with self._inside(block):
            yield
        self._computed = computed
        self.body[self._prologue : self._prologue] = block
        self._prologue += len(block)

    @contextmanager
    def batched_stores(self, count: int) -> Iterator[None]:
        """Holds stores back until there are that many, so that fewer loads wait behind one. None may be read back."""
        start, waiting = len(self._block), list[Statement]()
        yield
        written, self._block[start:] = self._block[start:], []
        for statement in written:
            (waiting if isinstance(statement, Register) and statement.op == "store" else self._block).append(
                statement
            )
            if len(waiting) == count:
                self._block += waiting
                waiting.clear()
        self._block += waiting

    @contextmanager
    def _inside(self, block: list[Statement]) -> Iterator[None]:
        outer, count = self._block, len(self._computed)
        self._block = block
        yield
        self._block = outer
        while len(self._computed) > count:
            self._computed.popitem()


def _leaves(statement: Statement) -> bool:
    if isinstance(statement, Branch):
        return any(map(_leaves, statement.then + statement.otherwise))
    return isinstance(statement, Register) and statement.op == "leave"
