"""Several primitives in one kernel, which holds only a part of each tensor between them, in scratch memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from ulna.backends.cpu.frame import CpuFrame
from ulna.core import Array, frozen
from ulna.graph import Node, Value, origins_of
from ulna.loops import Pointer, Register, Type
from ulna.primitives import Buffer, Primitive, View


@frozen
class Joined(Primitive):
    """Several primitives fused into one kernel. Only the last member's output is stored whole."""

    members: tuple[Node, ...]

    @classmethod
    def node(cls: type[Self], members: Sequence[Node], name: str) -> Node:
        joined = cls(tuple(members))
        origins = origins_of(*members)
        return Node(joined, joined.inputs, members[-1].outputs, name, origins)

    @property
    def inputs(self) -> tuple[Value, ...]:
        within = {member.output for member in self.members}
        return tuple(dict.fromkeys(x for member in self.members for x in member.inputs if x not in within))

    def produces(self, position: int, view: View) -> bool:
        return view.has_dense_rows

    def operations(self, node: Node) -> int:
        return sum(
            member.layer.operations(member) for member in self.members if isinstance(member.layer, Primitive)
        )


@frozen
class SliceBuffer:
    """Some slices of a dense tensor, each in a slot of `size` elements."""

    pointer: Pointer
    size: int
    view: View
    slot: Callable[[Register], Register]

    @classmethod
    def of(
        cls, frame: CpuFrame, x: Value, size: int, slots: int, slot: Callable[[Register], Register]
    ) -> "SliceBuffer":
        view = View.dense(Buffer("arena", slots * size * x.dtype.itemsize), x.shape)
        return cls(frame.scratch(Type.of(x.dtype), slots * size), size, view, slot)

    def around(self, place: Register) -> Pointer:
        """Where the whole tensor would start, for that slice to be in its slot."""
        return self.pointer + (self.slot(place) - place) * self.size


class MemberFrame(CpuFrame):
    """One member's part of the whole kernel's frame."""

    def __init__(self, whole: CpuFrame, node: Node, buffers: Mapping[Value, SliceBuffer]) -> None:
        assert isinstance(whole.node.layer, Joined)
        self._whole, self._buffers, self._outer = (
            whole,
            buffers,
            (*whole.node.layer.inputs, whole.node.output),
        )
        views = dict(zip(self._outer, whole.inputs + whole.outputs, strict=True))
        views |= {x: part.view for x, part in buffers.items()}
        super().__init__(node, [views[x] for x in node.inputs], [views[node.output]], whole.isa, 1)
        self.k, self.whole_image = whole.k, node.inputs[0] not in buffers
        self.place: Register
        """The slice that it is writing."""

    def _around(self, x: Value, place: Register) -> Pointer:
        return (
            self._buffers[x].around(place) if x in self._buffers else self._whole.tensor(self._outer.index(x))
        )

    def image(self, line: Register) -> Pointer:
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
