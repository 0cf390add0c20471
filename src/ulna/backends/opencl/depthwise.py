"""Depthwise convolution. A work-item takes a patch of pixels, so each input that it loads serves several taps."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ulna.backends.opencl.constants import require_memory_to_pack
from ulna.backends.opencl.edges import Run, store_runs, within
from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.image import Corner, Image, Padded
from ulna.backends.opencl.target import ALIGNMENT, COMPILING, Target
from ulna.backends.parts import Workload
from ulna.core import ceil_divide, round_up
from ulna.core.sizes import hint
from ulna.kernels.frame import Frame, unravel
from ulna.kernels.span import Span
from ulna.kernels.weights import corrected_bias, is_hybrid
from ulna.loops import F32, I8, I32, Index, Register
from ulna.primitives import Depthwise

_MOST_UNROLLED_TAPS = 25


class Patch(NamedTuple):
    work_group: int
    lanes: int
    lines: int
    pixels: int


class Filter:
    """The sums of a depthwise convolution, for `lanes` channels at a time."""

    def __init__(self, frame: Frame, lanes: int) -> None:
        primitive = frame.node.layer
        weights = np.asarray(frame.node.inputs[1].constant)
        assert isinstance(primitive, Depthwise)
        self.k, self.lanes, self.channels = frame.k, lanes, len(weights)
        self.x = Padded(frame, primitive.zero_point)
        self.image = Image.of(frame.inputs[0], primitive.window)
        self.type = F32 if frame.input(0).element.is_float else I32
        stored = I8 if is_hybrid(frame.node) else self.type
        require_memory_to_pack(weights.size * stored.bytes)
        zero_points = np.array(primitive.weights_zero_points, stored.dtype)
        by_tap = weights.reshape(self.channels, -1).T.astype(stored.dtype) - zero_points
        bias = corrected_bias(frame.node, primitive.zero_point).astype(self.type.dtype)
        if stored == self.type:
            self._bias = frame.constant(np.vstack([bias, by_tap]))
            self._weights = self._bias + self.channels
        else:
            self._bias, self._weights = frame.constant(bias), frame.constant(np.ascontiguousarray(by_tap))

    def bias(self, channel: Register) -> Register:
        return self._bias.load(channel, self.lanes)

    def weights(self, tap: Index, channel: Register) -> Register:
        return self._weights.load(channel + tap * self.channels, self.lanes).cast(self.type)

    def input(self, offset: Register, inside: Register) -> Register:
        return self.x.at(offset, inside).load(0, self.lanes).cast(self.type)

    def line(self, corner: Corner, channel: Register, width: int) -> dict[tuple[int, int], Register]:
        """As `patch`, for one line and a window of any size. A loop takes a run of taps along the line in each trip."""
        lines, pixels = self.image.lines, self.image.pixels
        run = next(
            size for size in range(min(pixels.taps, _MOST_UNROLLED_TAPS), 0, -1) if pixels.taps % size == 0
        )
        totals = [self.k.variable(self.bias(channel)) for _ in range(width)]
        with self.k.loop(self.image.taps // run) as trip:
            row, first = unravel(trip, (lines.taps, pixels.taps // run))
            down, first = row * lines.dilation, first * (run * pixels.dilation)
            start, has_line = corner.offset + channel + down * lines.stride, lines.holds(corner.line + down)
            weights = [self.weights(trip * run + tap, channel) for tap in range(run)]
            for across, users in _users(replace(pixels, taps=run), width):
                inside = has_line & pixels.holds(corner.pixel + first + across, _covered(pixels, width))
                x = self.input(start + (first + across) * pixels.stride, inside)
                for pixel, tap in users:
                    totals[pixel].value = x.multiply_add(weights[tap], totals[pixel].value)
        return {(0, pixel): total.value for pixel, total in enumerate(totals)}

    def patch(
        self, corner: Corner, channel: Register, height: int, width: int
    ) -> dict[tuple[int, int], Register]:
        """By line and pixel. Those past the output's edge read padding."""
        lines, pixels = self.image.lines, self.image.pixels
        sums = dict.fromkeys(product(range(height), range(width)), self.bias(channel))
        weights = [self.weights(tap, channel) for tap in range(self.image.taps)]
        for (down, by_line), (across, by_pixel) in product(_users(lines, height), _users(pixels, width)):
            inside = lines.holds(corner.line + down, _covered(lines, height)) & pixels.holds(
                corner.pixel + across, _covered(pixels, width)
            )
            x = self.input(corner.offset + channel + (down * lines.stride + across * pixels.stride), inside)
            for (line, row), (pixel, column) in product(by_line, by_pixel):
                sums[line, pixel] = x.multiply_add(weights[row * pixels.taps + column], sums[line, pixel])
        return sums


def _users(span: Span, outputs: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each input that neighboring outputs see, with the outputs and taps that see it."""
    users: dict[int, list[tuple[int, int]]] = {}
    for output, tap in product(range(outputs), range(span.taps)):
        users.setdefault(output * span.step + tap * span.dilation, []).append((output, tap))
    return sorted(users.items())


def _covered(span: Span, size: int) -> int:
    return round_up(span.outputs, size)


def depthwise(frame: OpenclFrame) -> None:
    patch = frame.schedule
    filter = Filter(frame, patch.lanes)
    lines, pixels = filter.image.lines, filter.image.pixels
    extents = _extents(filter.image, filter.channels, patch)
    with frame.tasks(math.prod(extents)) as task:
        image, top, left, channel = unravel(task, extents)
        top, left, channel = top * patch.lines, left * patch.pixels, channel * patch.lanes
        corner = filter.image.corner(image, top, left)
        if filter.image.taps > _MOST_UNROLLED_TAPS:
            sums = filter.line(corner, channel, patch.pixels)
        else:
            sums = filter.patch(corner, channel, patch.lines, patch.pixels)
        runs = []
        for (down, across), total in sums.items():
            line, has_line = within(top + down, lines.outputs, _covered(lines, patch.lines))
            pixel, has_pixel = within(left + across, pixels.outputs, _covered(pixels, patch.pixels))
            row = (image * lines.outputs + line) * pixels.outputs + pixel
            runs.append(Run(row, channel, total, has_line & has_pixel))
        store_runs(frame, runs)


def _extents(image: Image, channels: int, patch: Patch) -> tuple[int, int, int, int]:
    down = ceil_divide(image.lines.outputs, patch.lines)
    across = ceil_divide(image.pixels.outputs, patch.pixels)
    return image.count, down, across, channels // patch.lanes


def patches(workload: Workload, target: Target) -> list[Patch]:
    """The likely best first: as much reuse as still leaves work for every compute unit."""
    primitive, x = workload.node.layer, workload.node.inputs[0]
    assert isinstance(primitive, Depthwise)
    image, channels = Image.of(workload.inputs[0], primitive.window), x.shape[-1]
    is_rolled = image.taps > _MOST_UNROLLED_TAPS
    sizes = ((1,), (1, 2, 4, 7, 8)) if is_rolled else ((1, 2, 4),) * 2
    widest = math.gcd(channels, min(8, ALIGNMENT // x.dtype.itemsize))

    def registers(patch: Patch) -> int:
        return patch.lanes * (patch.lines * patch.pixels + min(image.taps, 9) + 4)

    def cost(patch: Patch) -> float:
        items = hint(math.prod(_extents(image, channels, patch)))
        inputs = len(_users(image.lines, patch.lines)) * len(_users(image.pixels, patch.pixels))
        outputs = patch.lines * patch.pixels
        work = inputs * (8 + patch.lanes) + image.taps * (4 + outputs * patch.lanes) + 10 * outputs + 40
        if not target.is_gpu:
            return work * (items + COMPILING)
        groups = ceil_divide(items, patch.work_group)
        # Compilers start all the loads at once, so each takes registers, and then fewer work-items fit.
        crowding = 1 + (inputs / (image.lines.taps if is_rolled else 1) * patch.lanes / 200) ** 2
        queued = ceil_divide(groups, target.units) * patch.work_group
        return work * max(queued, 384) * crowding * (1.3 if is_rolled and patch.lanes > 4 else 1) + groups

    options = map(Patch._make, product(target.work_groups, sorted({widest, ceil_divide(widest, 2)}), *sizes))
    return sorted(
        (
            patch
            for patch in options
            if patch.lines <= hint(image.lines.outputs)
            and patch.pixels <= hint(image.pixels.outputs)
            and (patch.lines * patch.pixels == 1 or registers(patch) <= target.registers * 3 // 4)
        ),
        key=cost,
    )
