"""Rounds each block of a product's input to 8 bits, once for all the products that read it."""

import math
from dataclasses import replace

import numpy as np

from ulna.backends.cpu.frame import CpuFrame
from ulna.backends.cpu.isa.base import Dot, InstructionSet
from ulna.core import TensorInfo, frozen
from ulna.core.sizes import hint
from ulna.graph import Graph, Node, Value
from ulna.kernels.evaluator import fold
from ulna.loops import F32, I8, I32, Type, join
from ulna.primitives import MultiplyCodes, Primitive

LARGEST_LEVEL = 127
_LONGEST_SPAN = 256
_LEAST_LARGEST = np.float32(2.0**-120).view(np.int32).item()
"""The bits of the least magnitude that has a finite factor to `LARGEST_LEVEL`."""


def code_dots(isa: InstructionSet, bits: int) -> list[Dot]:
    """The dot products for codes of that many bits, which are all of one type. The last suits the most rows."""
    quads = [dot for dot in isa.quads or isa.small_quads if bits < 8 or not dot.saturating]
    return quads or [isa.pairs]


@frozen
class Round(Primitive):
    """Gives x as levels with a scale for each `span` of them, and with each scale what the zero points will need.

    That is the levels' sum times minus `zero_point`, in the bits of an int32. If the zero points vary, it is minus the
    real sum. The levels come in the order that masks take codes out of a word.
    """

    span: int
    bits: int
    type: Type
    zero_point: int | None


@frozen
class MultiplyLevels(MultiplyCodes):
    """The first operand is the scales that `Round` gives, and a fifth is its levels."""

    operands = 5


def with_rounding(graph: Graph, isa: InstructionSet) -> Graph:
    """Puts a `Round` before the products that allow one."""
    nodes, rounded = [], dict[tuple[Value, Round], tuple[Value, ...]]()
    for node in graph.nodes:
        if isinstance(layer := node.layer, MultiplyCodes) and layer.may_round:
            x, rounding = node.inputs[0], _rounding(layer, node, isa)
            if (x, rounding) not in rounded:
                scales = x.info.with_shape(*x.shape[:-1], x.shape[-1] // rounding.span, 2)
                rounded[x, rounding] = Value(scales), Value(TensorInfo(x.shape, rounding.type.dtype))
                nodes.append(Node(rounding, (x,), rounded[x, rounding], node.name, node.origins))
            (first, fifth), rest = rounded[x, rounding], node.inputs[4:]
            inputs = first, *node.inputs[1:4], fifth, *rest
            node = replace(node, layer=MultiplyLevels(**vars(layer)), inputs=inputs)
        nodes.append(node)
    return graph.derive(nodes) if rounded else graph


def takes_signed_codes(dot: Dot, bits: int) -> bool:
    """Narrower codes are masked out of their bytes, and so have no sign."""
    return bits == 8 and dot.x == I8


def _rounding(layer: MultiplyCodes, node: Node, isa: InstructionSet) -> Round:
    dot = code_dots(isa, layer.bits)[0]
    span = layer.block if layer.block <= _LONGEST_SPAN else math.gcd(layer.block, _LONGEST_SPAN)
    middle = 0 if takes_signed_codes(dot, layer.bits) else 2 ** (layer.bits - 1)
    return Round(span, layer.bits, dot.weights, middle if node.inputs[3].info.is_empty else None)


def round_blocks(frame: CpuFrame) -> None:
    k, layer, size = frame.k, frame.node.layer, frame.node.inputs[0].info.size
    assert isinstance(layer, Round)
    x, scales, levels = frame.input(0), frame.output(0), frame.output(1)
    lanes, codes, depth = math.gcd(layer.span, 32), 32 // layer.bits, 4 // layer.type.bytes
    order = np.arange(lanes).reshape(-1, depth, codes // depth).swapaxes(1, 2).ravel().tolist()
    frame.cycles = hint(size) * 4 / frame.isa.lanes
    with frame.tasks(size // layer.span) as span:
        # As integers, magnitudes have the same order, and NaN is the largest.
        first, largest = span * layer.span, k.variable(k.literal(0, I32, lanes))
        with k.loop(layer.span, step=lanes) as at:
            largest.value = largest.value.maximum(abs(x.load(first + at, lanes)).reinterpret(I32))
        reach = fold("max", largest.value).maximum(_LEAST_LARGEST).reinterpret(F32)
        scale, factor, sums = (
            reach / LARGEST_LEVEL,
            LARGEST_LEVEL / reach,
            k.variable(k.literal(0, I32, lanes)),
        )
        with k.loop(layer.span, step=lanes) as at:
            whole = (x.load(first + at, lanes) * factor).round_to_integer()
            sums.value += whole
            narrow = (
                frame.to_bytes(whole, frame.k.literal(0, I32), I8)
                if layer.type == I8
                else whole.cast(layer.type)
            )
            levels.store(first + at, narrow.shuffle(order))
        total = fold("sum", sums.value)
        if layer.zero_point is None:
            scales.store(2 * span, join([scale, total.cast(F32) * -scale]))
        else:
            scales.store(2 * span, join([scale, (total * -layer.zero_point).reinterpret(F32)]))
