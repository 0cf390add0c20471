"""Joins convolutions whose tensors would not stay in the cache, so that they pass lines instead of images."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.kernels.convolution import Convolution
from ulna.backends.cpu.kernels.depthwise import DepthwiseConvolution
from ulna.backends.cpu.kernels.image import Image
from ulna.backends.cpu.kernels.joined import Joined, MemberFrame, SliceBuffer
from ulna.backends.cpu.kernels.tasks import MOST_ROUNDS
from ulna.core import frozen
from ulna.core.sizes import hint
from ulna.graph import Graph, Node, Value
from ulna.kernels.frame import unravel
from ulna.kernels.span import Span
from ulna.kernels.weights import multiplied_bytes
from ulna.loops import Register
from ulna.primitives import Convolve, Depthwise, Primitive, View, axes_of

_MOST_MEMBERS = 6
# A line is a block of rows for a product, so a shorter one would waste the tiles.
_LEAST_WIDTH = 24
_MOST_REPEATED = 0.15
"""The part of the lines that may be computed twice."""


@frozen
class Pipeline(Joined):
    """A chain of convolutions that pass each other a few lines at a time, so that those stay in the cache."""

    def lines(self, member: int) -> Span:
        return Image.by_lines(self.members[member]).lines

    def slots(self, member: int) -> int | None:
        """How many lines of a member's output are in use at once. None if an epilogue reads them out of order."""
        x, slots, ahead, level = self.members[member].output, self.lines(member + 1).reach(1), 0, True
        for later, node in enumerate(self.members[member + 1 :], member + 1):
            lines = self.lines(later)
            ahead += lines.reach(1) - 1 - lines.before
            level &= lines.step == 1 and lines.outputs == lines.extent
            assert isinstance(node.layer, Convolve)
            reads = [load.args for load in node.layer.expression.find("load") if load.data is x]
            if reads and not (level and reads == [axes_of(node.output.shape)] == [axes_of(x.shape)]):
                return None
            slots = max(slots, ahead + 1) if reads else slots
        return slots

    def most_bands(self) -> int:
        """Each band computes again the lines that it shares with the next."""
        spans = map(self.lines, range(1, len(self.members)))
        overlap = sum((span.reach(1) - 1) / hint(span.extent) for span in spans)
        height = hint(self.members[-1].output.shape[1])
        return min(height, 1 + int(_MOST_REPEATED / overlap)) if overlap else height

    def accepts(self, position: int, view: View) -> bool:
        first = self.members[0].layer
        return position > 0 or (isinstance(first, Primitive) and first.accepts(0, view))


def _line_elements(x: Value) -> int:
    return math.prod(x.shape[2:])


def join_pipelines(graph: Graph, cache_bytes: int, threads: int, by_lines: Callable[[Node], bool]) -> Graph:
    """`cache_bytes` is one core's. `by_lines` says whether a `Convolve`'s kernel can work a line at a time."""
    reads = Counter([*(x for node in graph.nodes for x in node.inputs), *graph.outputs.values()])

    def can_join(node: Node) -> bool:
        return (
            isinstance(node.layer, Convolve)
            and node.layer.window.rank in (0, 2)
            and node.layer.groups in (1, node.output.shape[-1])
            and node.output.rank == 4
            and hint(node.output.shape[2]) >= _LEAST_WIDTH
            and by_lines(node)
        )

    def links(first: Node, second: Node) -> bool:
        # float16 joins wherever float32 would. Left whole, its images could take more room than float32's lines.
        if second.inputs[:1] != first.outputs or first.output.rank != 4:
            return False
        x = first.output
        nbytes = hint(x.shape[1] * _line_elements(x)) * (4 if x.dtype.kind == "f" else x.dtype.itemsize)
        return nbytes > threads * cache_bytes // 3 and can_join(first) and can_join(second)

    def fits(members: Sequence[Node]) -> bool:
        pipeline, inner = Pipeline(tuple(members)), Counter(x for node in members for x in node.inputs)
        held = sum(map(multiplied_bytes, members))
        for number, node in enumerate(members[:-1]):
            if inner[node.output] != reads[node.output] or (slots := pipeline.slots(number)) is None:
                return False
            held += hint(slots * _line_elements(node.output)) * node.output.dtype.itemsize
        return held <= 0.8 * cache_bytes and threads <= pipeline.most_bands()

    nodes, start = [], 0
    while start < len(graph.nodes):
        members = [graph.nodes[start]]
        for following in graph.nodes[start + 1 : start + _MOST_MEMBERS]:
            if not links(members[-1], following):
                break
            members.append(following)
        while len(members) > 1 and not fits(members):
            members.pop()
        nodes.append(Pipeline.node(members, members[0].name) if len(members) > 1 else members[0])
        start += len(members)
    return graph.derive(nodes)


def pipeline(frame: CpuFrame) -> None:
    """A task is a band of an image. Each member asks the one before for those it needs, and gets them in a ring."""
    primitive, k = frame.node.layer, frame.k
    assert isinstance(primitive, Pipeline)
    *inner, last = primitive.members

    def ring(member: int) -> SliceBuffer:
        x, slots = inner[member].output, primitive.slots(member)
        assert slots
        return SliceBuffer.of(frame, x, _line_elements(x), slots, lambda line: line % slots)

    rings = {node.output: ring(member) for member, node in enumerate(inner)}
    members = [MemberFrame(frame, node, rings) for node in primitive.members]
    kernels = [
        (DepthwiseConvolution if isinstance(member.node.layer, Depthwise) else Convolution)(
            member, Image.by_lines(member.node, member.inputs[0])
        )
        for member in members
    ]
    frame.cycles = sum(member.cycles for member in members)
    frame.least_cycles = sum(member.least_cycles for member in members)
    batch, height = last.output.shape[:2]
    rounds = min(MOST_ROUNDS, primitive.most_bands() // frame.threads) if frame.threads > 1 else 1
    bands = frame.threads * rounds
    with frame.tasks(batch * bands) as task:
        image, band = unravel(task, (batch, bands))
        firsts = [band * height // bands]
        for kernel in reversed(kernels[1:]):
            firsts.insert(0, (firsts[0] * kernel.image.lines.step - kernel.image.lines.before).maximum(0))
        done = list(map(k.variable, firsts))

        def write_until(number: int, stop: Register) -> None:
            lines = kernels[number].image.lines
            with k.loop(stop, done[number].value) as line:
                if number:
                    needed = line * lines.step + lines.reach(1) - lines.before
                    write_until(number - 1, needed.minimum(lines.extent))
                members[number].place = image * lines.outputs + line
                kernels[number].write_line(image, line)
            done[number].value = done[number].value.maximum(stop)

        write_until(len(inner), (band + 1) * height // bands)
