"""Convolutions with groups too narrow for tensor cores, as in ResNeXt, done several groups at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.backends.opencl.edges import Run
from ulna.backends.opencl.image import Image, Padded
from ulna.core import frozen
from ulna.graph import Graph, Node
from ulna.kernels.evaluator import fold
from ulna.kernels.frame import Frame
from ulna.kernels.weights import is_hybrid
from ulna.loops import F32, INDEX, Register, join
from ulna.primitives import Convolve

_MOST_CHANNELS = 64


@frozen
class Bundled(Convolve):
    """Each of its groups is `members` of the model's, with zeros for the weights between two of those."""

    members: int = 1


def bundled(node: Node) -> Node:
    layer = node.layer
    if type(layer) is not Convolve:
        return node
    x, weights, *rest = node.inputs
    if x.dtype != np.float16 or not (weights.dtype == np.float16 or is_hybrid(node)):
        return node
    (outputs, *size, channels), groups = weights.shape, layer.groups
    most = _MOST_CHANNELS // max(channels, outputs // groups, 1)
    members = max((count for count in range(1, most + 1) if groups % count == 0), default=1)
    if members == 1:
        return node
    wide, filters = np.zeros((outputs, *size, members, channels), weights.dtype), np.arange(outputs)
    wide[filters, ..., filters // (outputs // groups) % members, :] = weights.constant
    return replace(
        node,
        layer=replace(Bundled(**vars(layer)), groups=groups // members, members=members),
        inputs=(x, Graph().constant(wide.reshape(outputs, *size, -1)), *rest),
    )


def mended(frame: Frame, image: Image, runs: Sequence[Run]) -> list[Run]:
    """Zero times infinity is NaN, which may so come from another member. Such sums are made again without the zeros.

    One loop serves all the runs, since a driver takes minutes to compile a loop for each.
    """
    k, lanes = frame.k, runs[0].total.lanes
    totals = k.variable(join([run.total for run in runs]))
    with k.when(fold("max", totals.value.is_nan())):
        sums, places = k.array(F32, len(runs) * lanes), k.array(INDEX, len(runs) * 2)
        sums.store(0, totals.value)
        places.store(0, join([x for run in runs for x in (run.row, run.column)]))
        with k.loop(len(runs) * lanes) as at, k.when(sums.load(at).is_nan()):
            row, column = (places.load(at // lanes * 2 + which) for which in range(2))
            sums.store(at, _own_sum(frame, image, row, column + at % lanes))
        totals.value = sums.load(0, len(runs) * lanes)
    return [run._replace(total=totals.value.part(at * lanes, lanes)) for at, run in enumerate(runs)]


def _own_sum(frame: Frame, image: Image, row: Register, column: Register) -> Register:
    """Over the channels of the column's own member."""
    k, layer, (outputs, *_, width) = frame.k, frame.node.layer, frame.node.inputs[1].shape
    assert isinstance(layer, Bundled)
    channels, corner = width // layer.members, image.corner_of_row(row)
    first = column // (outputs // (layer.groups * layer.members)) * channels
    total = k.variable(frame.input(2).load(column).cast(F32))
    with k.loop(image.taps) as tap, k.loop(channels) as step:
        (offset, inside), channel = image.tap(corner, tap), first + step
        x = Padded(frame, 0).at(offset + channel * image.channel_stride, inside).load()
        weight = frame.input(1).load((column * image.taps + tap) * width + channel % width)
        total.value = x.cast(F32).multiply_add(weight.cast(F32), total.value)
    return total.value
