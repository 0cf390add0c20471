"""Several primitives in one kernel, which holds only a part of each tensor between them, in scratch memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ulna.backends.cpu.frame import CpuFrame
from ulna.core import Array
from ulna.graph import Node, origins_of
from ulna.graph import Value as Tensor
from ulna.loops import Pointer, Type, Value
from ulna.primitives import Buffer, Primitive, View


@dataclass(frozen=True)
class Joined(Primitive):
    """Only the last member's output is a whole tensor."""

    members: tuple[Node, ...]

    @classmethod
    def node(cls: type[Self], members: Sequence[Node], name: str) -> Node:
        joined = cls(tuple(members))
        origins = origins_of(*members)
        return Node(joined, joined.inputs, members[-1].outputs, name, origins)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        within = {member.output for member in self.members}
        return tuple(dict.fromkeys(x for member in self.members for x in member.inputs if x not in within))

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows

    def operations(self, node: Node) -> int:
        return sum(
            member.layer.operations(member) for member in self.members if isinstance(member.layer, Primitive)
        )


@dataclass(frozen=True)
class Held:
    """Some slices of a dense tensor, each in a slot of `size` elements."""

    pointer: Pointer
    size: int
    view: View
    slot: Callable[[Value], Value]

    @classmethod
    def of(cls, frame: CpuFrame, x: Tensor, size: int, slots: int, slot: Callable[[Value], Value]) -> "Held":
        view = View.dense(Buffer("arena", slots * size * x.dtype.itemsize), x.shape)
        return cls(frame.scratch(Type.of(x.dtype), slots * size), size, view, slot)

    def around(self, place: Value) -> Pointer:
        """Where the whole tensor would start, for that slice to be in its slot."""
        return self.pointer + (self.slot(place) - place) * self.size


class MemberFrame(CpuFrame):
    """One member's part of the whole kernel's frame."""

    def __init__(self, whole: CpuFrame, node: Node, held: Mapping[Tensor, Held]) -> None:
        assert isinstance(whole.node.layer, Joined)
        self._whole, self._held, self._outer = whole, held, (*whole.node.layer.inputs, whole.node.output)
        views = dict(zip(self._outer, whole.inputs + whole.outputs, strict=True))
        views |= {x: part.view for x, part in held.items()}
        super().__init__(node, [views[x] for x in node.inputs], [views[node.output]], whole.isa, 1)
        self.k, self.whole_image = whole.k, node.inputs[0] not in held
        self.place: Value
        """The slice that it is writing."""

    def _around(self, x: Tensor, place: Value) -> Pointer:
        return self._held[x].around(place) if x in self._held else self._whole.tensor(self._outer.index(x))

    def image(self, line: Value) -> Pointer:
        return self._around(self.node.inputs[0], line)

    def input(self, position: int) -> Pointer:
        return self._around(self.node.inputs[position], self.place)

    def output(self, position: int = 0) -> Pointer:
        return self._around(self.node.output, self.place)

    def constant(self, array: Array) -> Pointer:
        return self._whole.constant(array)

    def scratch(self, element: Type, count: int) -> Pointer:
        return self._whole.scratch(element, count)

    def fault(self) -> None:
        self._whole.fault()
