"""What a kernel's author is given: the node, its memory, and a way to share out the work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import ClassVar, Literal, TypeVar

from ulna.core import Array, frozen
from ulna.graph import Node
from ulna.loops import I16, I32, Kernel, Pointer, Register, Type
from ulna.primitives import Convolve, Fusing, View

T = TypeVar("T")


@frozen(eq=False)
class Argument:
    """A kernel's memory or open size, named by role so that one kernel serves all the nodes that are alike."""

    role: Literal["input", "output", "constant", "fault", "any_fault", "size"]
    position: int = 0
    constant: Array | None = None
    size: int = 0

    def among(self, inputs: Sequence[T], outputs: Sequence[T]) -> T:
        """For an input or an output: its own, of things that go with each of the node's tensors."""
        return (inputs if self.role == "input" else outputs)[self.position]


class Frame(ABC):
    """One kernel being written for one node. Each backend fills in how memory and tasks reach it."""

    whole_rows: ClassVar[bool]
    """Whether a task should be a long run of work, as for a core, or one vector, as for a GPU's thread."""

    def __init__(self, node: Node, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        self.node, self.inputs, self.outputs = node, tuple(inputs), tuple(outputs)
        self.k = Kernel(self._size)
        self.functions: Mapping[str, Callable[[Register], Register]] = {}
        """The device's own forms of float32 functions. See `Operand.known_as`."""
        self.arguments: list[Argument] = []
        self._pointers: dict[Hashable, Pointer] = {}

    @abstractmethod
    def lanes(self, type: Type) -> int:
        """How many elements of that type to handle at once."""

    @abstractmethod
    def tasks(self, count: int) -> AbstractContextManager[Register]:
        """The kernel's outermost block, which runs for each task's number, in any order or all at once."""

    def teams(self, count: int, members: int) -> AbstractContextManager[Register]:
        """In place of `tasks`, where up to `members` threads that can wait for each other may share each."""
        return self.tasks(count)

    def together(self, count: int) -> AbstractContextManager[Register]:
        """A loop that a team shares out. After it, each member sees all that the others stored."""
        return self.k.loop(count)

    @abstractmethod
    def bind(self, argument: Argument, element: Type) -> Pointer:
        """The kernel's pointer to a new argument, usable anywhere in it."""

    @abstractmethod
    def bind_size(self, argument: Argument) -> Register:
        """The kernel's index for a new open size, usable anywhere in it. See `Backend.takes_open_sizes`."""

    def _size(self, size: int) -> Register:
        index = self.bind_size(argument := Argument("size", size=size))
        self.arguments.append(argument)
        return index

    def to_bytes(self, whole: Register, zero_point: Register, type: Type) -> Register:
        return to_bytes(whole, zero_point, type)

    def add_dots(self, small: Register, words: Register, sums: Register) -> Register:
        """Adds to each lane the products of its four bytes and those of one word, which are from 0 to 127."""
        for rise in range(0, 32, 8):
            sums += (small << rise >> 24) * (words << rise >> 24)
        return sums

    def _pointer(self, key: Hashable, argument: Argument, element: Type) -> Pointer:
        if key not in self._pointers:
            self._pointers[key] = self.bind(argument, element)
            self.arguments.append(argument)
        return self._pointers[key]

    def input(self, position: int) -> Pointer:
        """Points at the first element of `inputs[position]`."""
        element = Type.of(self.node.inputs[position].dtype)
        return self._pointer(("input", position), Argument("input", position), element)

    def output(self, position: int = 0) -> Pointer:
        element = Type.of(self.node.outputs[position].dtype)
        return self._pointer(("output", position), Argument("output", position), element)

    def tensor(self, position: int) -> Pointer:
        """One of the inputs, or counting on from them, of the outputs."""
        return (
            self.input(position) if position < len(self.inputs) else self.output(position - len(self.inputs))
        )

    def element(self, position: int, offset: int) -> Register:
        """Of the `tensor` at that position."""
        return self.tensor(position).load(offset)

    def constant(self, array: Array) -> Pointer:
        """Data made at load time, such as packed weights."""
        return self._pointer(id(array), Argument("constant", constant=array), Type.of(array.dtype))

    def fault(self) -> None:
        """Ends the run in an `InputError` about this node's indices. The kernel itself goes on."""
        for flag in Argument("fault"), Argument("any_fault"):
            self._pointer(flag.role, flag, I32).store(0, 1)


def to_bytes(whole: Register, zero_point: Register, type: Type) -> Register:
    """int32 plus a zero point, saturated to 8 bits. Saturating is one instruction for two vectors."""
    return with_zero_point(whole.narrow(I16), zero_point).narrow(type)


def with_zero_point(words: Register, zero_point: Register) -> Register:
    return words if zero_point.known == 0 else words.add_saturating(zero_point.cast(I16))


def unravel(flat: Register, extents: Sequence[int]) -> list[Register]:
    """The indices of the element that is `flat` places into that shape."""
    indices = []
    for extent in reversed(extents[1:]):
        indices.append(flat % extent)
        flat = flat // extent
    return [flat if extents[0] != 1 else flat.like(0), *reversed(indices)] if extents else []


def flat_offset(view: View, flat: Register, axes: slice) -> Register:
    """Of the element that is `flat` places along those axes, taken together."""
    runs = view.runs(axes)
    indices = unravel(flat, [size for size, _ in runs])
    return sum((index * stride for index, (_, stride) in zip(indices, runs, strict=True)), flat.like(0))


def likeness(node: Node, views: Sequence[View]) -> tuple[Hashable, Hashable]:
    """Equal for nodes that differ only in where their tensors start, such as the steps of a recurrence.

    The first part is also equal for those with other weights and zero points, such as the blocks of a transformer.
    """
    primitive, packed = node.layer, list[Hashable]()
    if isinstance(primitive, Fusing):
        packed = [
            _fingerprint(x.constant) for x in node.inputs[: primitive.operands] if x.constant is not None
        ]
        first = primitive.operands
        by_position = primitive.expression.rewrite(
            lambda part: (
                part.emit("input", part.args, part.type, node.inputs.index(part.data, first))
                if part.op == "load"
                else None
            )
        )
        primitive = replace(primitive, expression=by_position)
    if isinstance(primitive, Convolve):
        packed += primitive.zero_point, primitive.weights_zero_points
        primitive = primitive.without_zero_points()
    types = [x.dtype for x in node.inputs + node.outputs]
    return (primitive, *types, *((view.shape, view.strides) for view in views)), tuple(packed)


def _fingerprint(constant: Array) -> Hashable:
    small = constant.nbytes <= 1 << 14
    return constant.tobytes() if small else (constant.__array_interface__["data"], constant.strides)


def flag_offset(argument: Argument, node: Node, messages: list[str]) -> int:
    """A program's flags are one for any fault, and then one for each of the `messages`, to which this may add."""
    if argument.role == "any_fault":
        return 0
    layers = " or ".join(map(str, node.origins or (node,)))
    messages.append(f"{layers}: an index is out of range; it needs to lie within the axis that it indexes")
    return I32.bytes * len(messages)
