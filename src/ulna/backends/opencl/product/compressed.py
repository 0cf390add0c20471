"""Products with compressed weights, which are decoded as they are read.

Many rows take the tiles of any other product, on tensor cores if they are float16. A few have a kernel of their own,
which reads each word only once.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ulna.backends.opencl import team
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.product.operands import Unpacked
from ulna.backends.opencl.product.tiles import Tiling
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, frozen
from ulna.core.sizes import is_open
from ulna.graph import Graph, Node, Value
from ulna.kernels.codes import CodePanels
from ulna.kernels.formula import Epilogue
from ulna.kernels.frame import Frame, unravel
from ulna.loops import F16, F32, Register, join
from ulna.primitives import Expression, Fusing, MultiplyCodes, axes_of
from ulna.primitives.compressed import GRAIN

DECODING = 5
"""Roughly the operations for each weight."""
_WIDTH, _FEW_ROWS = 32, 4
_READ_LANES = 4
_ITEMS_FOR_A_UNIT = 1024
"""Enough reads under way to keep a GPU's memory busy."""


class Decoded(Unpacked):
    """The right side of a tiled product."""

    def __init__(self, frame: Frame, tiling: Tiling, block: Register) -> None:
        if (multiplier := tiling.multiplier).unit == 1:
            super().__init__(tiling, block, columns=math.gcd(tiling.run, multiplier.chunk))
        else:  # A chunk's worth of one column is a word or two, and has one scale.
            super().__init__(tiling, block, depths=multiplier.chunk)
        self.panels = CodePanels(frame, _WIDTH)

    def read(self, depth: Register, column: Register, lanes: int) -> Register:
        panels = self.panels
        if self.depths > 1:
            return self._along_depth(depth, column)
        if lanes > 1 and panels.columns % lanes:  # The last columns start anywhere, perhaps in another panel.
            return join([self.read(depth, column + lane, 1) for lane in range(lanes)])
        place = column // _WIDTH, depth // panels.primitive.block, column % _WIDTH, lanes
        words = panels.load(panels.place(place[0], depth // panels.fields) + place[2], lanes, signed=True)
        steps = panels.steps(words, depth % panels.fields, panels.zero_points(*place, signed=True))
        return steps * panels.scales(*place)

    def _along_depth(self, depth: Register, column: Register) -> Register:
        panels, place = (
            self.panels,
            (column // _WIDTH, depth // self.panels.primitive.block, column % _WIDTH, 1),
        )
        zeros, first = (
            panels.zero_points(*place, signed=True),
            panels.place(place[0], depth // panels.fields) + place[2],
        )
        words = [
            panels.load(first + w * _WIDTH, 1, signed=True)
            for w in range(ceil_divide(self.depths, panels.fields))
        ]
        start = depth % panels.fields if panels.fields > self.depths else 0
        fields = range(min(panels.fields, self.depths))
        steps = join([panels.steps(word, start + field, zeros) for word, field in product(words, fields)])
        return steps * panels.scales(*place)


def narrow_rows(graph: Graph) -> Graph:
    """Products read float16 themselves, in place of a tensor that was widened only for them."""
    users, outputs = graph.users(), set(graph.outputs.values())
    nodes, narrow = list[Node](), dict[Value, Value]()
    for node in graph.nodes:
        if isinstance(node.layer, MultiplyCodes) and node.inputs[0] in narrow:
            node = replace(node, inputs=(narrow[node.inputs[0]], *node.inputs[1:]))
        layer = node.layer
        if isinstance(layer, Fusing) and (halves := _before_widening(layer)) is not None:
            x = node.output
            if x not in outputs and all(_only_multiplies(reader, x) for reader in users[x]):
                if halves.op == "load" and halves.data.shape == x.shape and halves.args == axes_of(x.shape):
                    narrow[x] = halves.data
                    continue
                narrow[x] = Value(x.info.with_type(np.float16))
                node = replace(node, layer=replace(layer, expression=halves), outputs=(narrow[x],))
        nodes.append(node)
    return graph.derive(nodes)


def _before_widening(layer: Fusing) -> Expression | None:
    whole = layer.expression
    widens = layer.has_epilogue and (whole.op, whole.type) == ("cast", F32) and whole.args[0].type == F16
    return whole.args[0] if widens else None


def _only_multiplies(reader: Node, x: Value) -> bool:
    return isinstance(reader.layer, MultiplyCodes) and x not in reader.inputs[1:]


@frozen
class HalfCodes(MultiplyCodes):
    """One on tensor cores, whose weights are rounded to float16 as they are decoded."""

    @classmethod
    def where_suited(cls, node: Node) -> Node:
        """Where x is float16, and the weights are well within its range."""
        if type(layer := node.layer) is not MultiplyCodes or node.inputs[0].dtype != np.float16:
            return node
        scales, zeros = (np.abs(np.asarray(x.constant, np.float32)) for x in node.inputs[2:4])
        largest, half = scales.max(axis=1), np.finfo(np.float16)
        top = max(
            (abs(level) for level in layer.levels if math.isfinite(level)), default=2 ** (layer.bits - 1)
        )
        fits = float(largest.max()) * (2 * top + float(zeros.max(initial=0))) <= float(half.max)
        # Subnormal weights lose bits, which matters only if their output has no large ones.
        is_normal = (largest * top >= half.smallest_normal) | (largest == 0)
        return replace(node, layer=cls(**vars(layer))) if fits and is_normal.all() else node


@frozen
class FewRows(MultiplyCodes):
    """One whose time goes on reading the weights."""

    @classmethod
    def where_suited(cls, node: Node) -> Node:
        """Open rows get a guard, so a prompt and a token are two variants, which share the weights."""
        if type(node.layer) is MultiplyCodes and math.prod(node.output.shape[:-1]) <= _FEW_ROWS:
            return replace(node, layer=cls(**vars(node.layer)))
        return node


class Share(NamedTuple):
    """The schedule. A team's `members` share the depth of a few neighboring outputs."""

    work_group: int
    members: int


def _lanes(workload: Workload) -> int:
    return math.gcd(workload.node.output.shape[-1], _READ_LANES)


def shares(workload: Workload, target: Target) -> list[Share]:
    """On a GPU, first the smallest teams that fill it."""
    (*_, depth), tasks = workload.node.inputs[0].shape, workload.node.output.shape[-1] // _lanes(workload)
    wanted = min(ceil_divide(_ITEMS_FOR_A_UNIT * target.units, tasks), depth // GRAIN) if target.is_gpu else 1
    found = [Share(size, members) for size in target.work_groups for members in team.sizes(target, size)]
    return sorted(
        found, key=lambda share: abs(math.log2(min(wanted, target.work_group // 4 or 1) / share.members))
    )


def few_rows(frame: OpenclFrame) -> None:
    k, share, lanes = frame.k, frame.schedule, _lanes(frame.workload)
    panels, epilogue = CodePanels(frame, _WIDTH), Epilogue(frame)
    depth, words = frame.inputs[0].shape[-1], GRAIN // panels.fields
    height = 1 if is_open(epilogue.rows) else epilogue.rows
    extents = epilogue.rows // height, panels.columns // lanes
    side = min(share.work_group // share.members, _WIDTH // lanes)
    own = team.Team(frame, math.prod(extents), share.work_group, share.members, side)
    first, number = unravel(own.task, extents)
    panel, column = number // (_WIDTH // lanes), number % (_WIDTH // lanes) * lanes
    totals = [k.variable(k.literal(0, F32, lanes)) for _ in range(height)]
    with k.loop(depth // GRAIN, own.member, share.members) as grain:
        place = panel, grain // (panels.primitive.block // GRAIN), column, lanes
        zeros, scales = panels.zero_points(*place, signed=True), panels.scales(*place)
        stored = [
            panels.load(panels.place(panel, grain * words + w) + column, lanes, True) for w in range(words)
        ]
        steps = [panels.steps(word, field, zeros) for word, field in product(stored, range(panels.fields))]
        for i, total in enumerate(totals):
            x, sums = frame.input(0) + ((first + i) * depth + grain * GRAIN), k.literal(0, F32, lanes)
            for start in range(0, GRAIN, _READ_LANES):
                elements = x.load(start, _READ_LANES).cast(F32)
                for lane in range(_READ_LANES):
                    sums = steps[start + lane].multiply_add(elements.part(lane), sums)
            total.value = sums.multiply_add(scales, total.value)
    for i, total in enumerate(totals):
        sums = own.total("sum", total.value)
        with k.when(own.has_task & own.member.equal(0)):
            epilogue.store(first + i, number * lanes, sums)
