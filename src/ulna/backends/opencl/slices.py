"""Finds the kernels next to a large input or output that can work on one slice of a batch while another is copied.

A slice is a range of a kernel's own work-groups, so it needs no other code and gives the same bits. All the kernels of
such a *stretch* take one slice before any takes the next. Only parts with fixed sizes have stretches.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from ulna.backends.opencl import chain
from ulna.backends.opencl.product.separable import Separable
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Part, Workload
from ulna.graph import Value
from ulna.primitives import Buffer, Compute, Convolve, Depthwise, Rows, View, axes_of

SLICES = 4
_LEAST_BYTES = 4 << 20
_BUS_BYTES_A_CYCLE = 25
_LEAST_GAIN = 2 * chain.LAUNCH_CYCLES
_LAUNCH_WEIGHT = 0.25
"""The share of a further launch that delays the run. The host mostly makes them while it would wait for the bus."""
_MOST_LANES = 8


class SlicedStretch(NamedTuple):
    workloads: range
    samples: int
    """Into how many equal parts all their tensors divide, each of which depends only on the same part of the others."""
    lasting: frozenset[int]
    """The workloads whose results are needed after the stretch."""


def stretches(part: Part, targets: Sequence[Target]) -> list[SlicedStretch]:
    """At most two: from where a large input is first read, and up to where a large output is last written."""
    workloads = part.workloads
    if any(target.chained for target in targets) or chain.has_open_sizes(part):
        return []
    reading, writing = (
        [at for at, own in enumerate(workloads) if _large_bytes(_buffers([own]), kind)]
        for kind in ("input", "output")
    )
    head = _paying(workloads, range(reading[0], len(workloads)), "input", targets[0]) if reading else []
    tail = _paying(workloads, range(writing[-1], -1, -1), "output", targets[0])[::-1] if writing else []
    found = [head, tail]
    if head and tail and tail[0] <= head[-1]:
        both = sorted({*head, *tail})
        found = [both if _samples_of(workloads[at] for at in both) > 1 else head]
    return [_stretch(workloads, range(own[0], own[-1] + 1)) for own in found if own]


def _buffers(workloads: Iterable[Workload]) -> set[Buffer]:
    return {view.buffer for own in workloads for view in own.inputs + own.outputs}


def _large_bytes(buffers: Iterable[Buffer], kind: str) -> int:
    return sum(own.nbytes for own in buffers if own.kind == kind and own.nbytes >= _LEAST_BYTES)


def _paying(workloads: Sequence[Workload], order: range, kind: str, target: Target) -> list[int]:
    """The first few of those: no more than fill the time of the copy, and as many as save the most."""
    left = _large_bytes(_buffers([workloads[order[0]]]), kind) / _BUS_BYTES_A_CYCLE
    gains, samples = list[float](), 0
    for at in order:
        common = math.gcd(samples, own := _samples(workloads[at]))
        if left <= 0 or own < 2 or common < min(samples, SLICES):
            break
        samples, count = common, min(common, SLICES)
        whole = max(chain.cycles(workloads[at], target), chain.LAUNCH_CYCLES)
        each = max(whole / count, chain.LAUNCH_CYCLES)
        gains.append(whole - each - _LAUNCH_WEIGHT * (count - 1) * chain.LAUNCH_CYCLES)
        left -= count * each
    totals = list(accumulate(gains, initial=0))
    return list(order[: totals.index(max(totals))]) if max(totals) >= _LEAST_GAIN else []


def _stretch(workloads: Sequence[Workload], chosen: range) -> SlicedStretch:
    outside = _buffers([*workloads[: chosen.start], *workloads[chosen.stop :]])
    results = {at: workloads[at].outputs[0].buffer for at in chosen}
    lasting = frozenset(at for at, buffer in results.items() if buffer.kind != "arena" or buffer in outside)
    return SlicedStretch(chosen, _samples_of(workloads[at] for at in chosen), lasting)


def _samples_of(workloads: Iterable[Workload]) -> int:
    return math.gcd(*map(_samples, workloads))


def _samples(workload: Workload) -> int:
    """The extent of its first axis, if that is a batch of independent samples that lie one after another. Else 1."""
    first = workload.outputs[0].shape[:1]
    is_batch = first and all(
        view.shape[:1] == first and _lies_by_sample(view, x.dtype.itemsize)
        for x, view in _varying(workload).items()
    )
    return first[0] if is_batch and _keeps_samples_apart(workload) else 1


def _varying(workload: Workload) -> dict[Value, View]:
    pairs = zip(workload.node.inputs + workload.node.outputs, workload.inputs + workload.outputs, strict=True)
    return {x: view for x, view in pairs if view.buffer.kind != "constant"}


def _lies_by_sample(view: View, itemsize: int) -> bool:
    """Whether each index of the first axis stays within its own equal part of the buffer."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape[1:], view.strides[1:], strict=True)]
    low, high = (view.offset + sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    return (
        view.shape[0] * view.strides[0] * itemsize == view.buffer.nbytes
        and 0 <= low <= high < view.strides[0]
    )


def _keeps_samples_apart(workload: Workload) -> bool:
    """And whether its kernel's work-groups take them in order.

    A work-group may reach into a sample that has not arrived, and is then launched again. So it must raise no fault.
    """
    node, layer = workload.node, workload.node.layer
    if not isinstance(layer, Compute | Rows | Convolve) or layer.expression.find("checked"):
        return False
    sample, varying = axes_of(node.output.shape)[0], _varying(workload)
    if any(load.args[0] is not sample for load in layer.expression.find("load") if load.data in varying):
        return False
    if isinstance(layer, Convolve):
        first = layer.depthwise.layer if isinstance(layer, Separable) else layer
        assert isinstance(first, Convolve)
        return node.inputs[0].rank > first.window.rank + 1 and (
            layer.groups == 1 or isinstance(layer, Depthwise)
        )
    return sample not in layer.along if isinstance(layer, Rows) else node.output.info.size % _MOST_LANES == 0
