"""Two matrix products with row-wise work between them, such as a softmax, a block of rows at a time.

The scores grow with the square of a sequence's length. This way they never leave the cache.
"""

import math
from dataclasses import dataclass

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.joined import Held, Joined, MemberFrame
from ulna.backends.cpu.multiply import PACKING_ROWS, multiply_block
from ulna.backends.cpu.tiles import divide_work
from ulna.core import ceil_divide
from ulna.graph import Graph, Node
from ulna.kernels.compute import compute_row
from ulna.kernels.frame import unravel
from ulna.primitives import Compute, Fusing, Multiply, View, axes_of

_MOST_MEMBERS = 8
_LEAST_ROWS = 24


@dataclass(frozen=True)
class Attention(Joined):
    """A `Multiply`, any `Compute`s, and a `Multiply`. Each row of a member needs only that row of the earlier ones."""

    def accepts(self, position: int, view: View) -> bool:
        """Each block packs the right-hand matrices again, so one that is transposed had better be copied once."""
        operands = {*self.members[0].inputs[:2], self.members[-1].inputs[1]}
        return self.inputs[position] not in operands or view.has_dense_rows


def join_attention(graph: Graph, cache_bytes: int) -> Graph:
    readers = graph.users()
    order, outputs = {node: at for at, node in enumerate(graph.nodes)}, set(graph.outputs.values())
    replaced: dict[Node, list[Node]] = {}

    def members_from(first: Node) -> list[Node]:
        members = [first]
        for member in members:
            if member is first or isinstance(member.layer, Compute):
                members += (node for node in dict.fromkeys(readers[member.output]) if node not in members)
            if len(members) > _MOST_MEMBERS:
                return []
        return sorted(members, key=order.__getitem__)

    for node in graph.nodes:
        if isinstance(node.layer, Multiply) and node.output.info.nbytes > cache_bytes // 2:
            members = members_from(node)
            if _go_by_rows(members) and not any(
                member in replaced or member.output in outputs for member in members[:-1]
            ):
                replaced |= {member: [] for member in members[:-1]}
                replaced[members[-1]] = [Attention.node(members, node.name)]
    return graph.derive([own for node in graph.nodes for own in replaced.get(node, [node])])


def _go_by_rows(members: list[Node]) -> bool:
    if [type(member.layer) for member in members] != [Multiply, *[Compute] * (len(members) - 2), Multiply]:
        return False
    within, rows = {member.output for member in members[:-1]}, members[0].output.shape[:-1]
    return (
        members[-1].inputs[0] in within
        and members[-1].inputs[1] not in within
        and all(member.output.shape[:-1] == rows for member in members)
        and all(
            load.args[:-1] == axes_of(rows)
            for member in members
            if isinstance(member.layer, Fusing)
            for load in member.layer.expression.find("load")
            if load.data in within
        )
    )


def attention(frame: CpuFrame) -> None:
    primitive, k = frame.node.layer, frame.k
    assert isinstance(primitive, Attention)
    between, (*batch, rows, _) = [member.output for member in primitive.members[:-1]], frame.node.output.shape
    most = frame.isa.level2_bytes // 2 // sum(x.shape[-1] * x.dtype.itemsize for x in between)
    height = divide_work(rows, max(most, _LEAST_ROWS), 1, math.prod(batch), frame.threads, PACKING_ROWS)[0]
    extents = math.prod(batch), ceil_divide(rows, height)
    with frame.tasks(math.prod(extents)) as task:
        number, block = unravel(task, extents)
        first, zero = (block * height).minimum(rows - height), k.index(0)
        held = {x: Held.of(frame, x, x.shape[-1], height, lambda _: zero) for x in between}
        for node in primitive.members:
            member = MemberFrame(frame, node, held)
            member.place = number * rows + first
            if isinstance(node.layer, Multiply):
                multiply_block(member, number, first, height, zero, 1)
                continue
            with k.loop(height) as row:
                compute_row(member, member.place + row)
