"""Chooses each kernel's schedule: the one on record, else the best that a search finds, else the default."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ulna.backends.opencl.compiler import Written, fitted, write
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.target import Target
from ulna.backends.opencl.trial import Trial
from ulna.backends.parts import Workload
from ulna.core import DeviceError
from ulna.core.sizes import hint
from ulna.loops.opencl import Source
from ulna.primitives import Convolve, Fusing, Primitive
from ulna.store import tuning_files
from ulna.store.tuning import LEVELS, Tuning
from ulna.store.tuning_files import Key, Record

# How many schedules to try at each level: of the likely best, and then of the neighbors of the best so far.
_EFFORT = {"rapid": (4, 0), "normal": (8, 6), "exhaustive": (64, 64)}
# A smaller gain may be noise, and the default is more likely to suit other conditions.
_LEAST_GAIN = 1.02
# Microseconds, in place of infinity, which JSON lacks.
_NEVER = 1e12


def signature(workload: Workload) -> str:
    """What a kernel's speed depends on. Layers that differ only in their weights have the same.

    An open size appears as its formula, so a kernel that has one never shares a record with a fixed one.
    """
    node, views = workload.node, workload.inputs + workload.outputs
    words = [workload.recipe.kernel]
    for x, view in zip(node.inputs + node.outputs, views, strict=True):
        words.append(f"{x.dtype}{list(view.shape)}" + ("" if view.is_dense else f"/{list(view.strides)}"))
    if isinstance(node.layer, Convolve) and node.layer.window.rank:
        window = node.layer.window
        words += [f"stride={window.stride}", f"dilation={window.dilation}", f"padding={window.padding}"]
    if isinstance(node.layer, Fusing):
        words.append(f"terms={sum(1 for _ in node.layer.expression.walk())}")
    return " ".join(word.replace(" ", "") for word in words)


class Tuner:
    def __init__(self, device: Device, tuning: Tuning) -> None:
        self.device, self.tuning, self.records = device, tuning, tuning.carried | tuning_files.load(tuning)
        self._left = math.inf if tuning.seconds is None else float(tuning.seconds)

    def key(self, workload: Workload, target: Target) -> Key:
        return Key(
            self.device.name,
            self.device.driver,
            f"{signature(workload)} isa={target.isa.name}{' chained' * target.chained}",
        )

    def choose(self, workload: Workload, target: Target) -> Any:
        """A record counts only if it is one of the kernel's own schedules, so no file can make a wrong kernel."""
        schedules = workload.recipe.make.schedules(workload, target)
        if record := self.records.get(key := self.key(workload, target)):
            self.tuning.used[key] = record
            recorded = schedules[0]._field_defaults | record.schedule
            return next((own for own in schedules if own._asdict() == recorded), schedules[0])
        return schedules[0]

    def search(self, workloads: Sequence[Workload], targets: Sequence[Target]) -> None:
        """For those with no record from as hard a search. What it has found is saved even if it is interrupted."""
        level, found = str(self.tuning.level), {}
        keys = list(map(self.key, workloads, targets))
        wanted = {
            key: (workload, target)
            for key, workload, target in zip(keys, workloads, targets, strict=True)
            if key not in self.records or LEVELS.index(self.records[key].level) < LEVELS.index(level)
        }
        # Those with the most work in all come first, since time may run out.
        repeats = Counter(keys)
        order = sorted(wanted, key=lambda key: -repeats[key] * _operations(wanted[key][0]))
        try:
            for done, key in enumerate(order):
                if self.tuning.progress:
                    self.tuning.progress(done, len(order))
                if self._left > 0:
                    start, share = time.monotonic(), min(self._left, 2 * self._left / (len(order) - done))
                    found[key] = self.records[key] = self._search(*wanted[key], level, start + share)
                    self._left -= time.monotonic() - start
        finally:
            if found:
                tuning_files.save(self.tuning, found)

    def _search(self, workload: Workload, target: Target, level: str, deadline: float) -> Record:
        schedules, (likely, near) = workload.recipe.make.schedules(workload, target), _EFFORT[level]
        trial, default = Trial(workload, self.device), schedules[0]
        times: dict[Any, float] = {}

        def candidates() -> Iterator[Any]:
            yield from dict.fromkeys([default, self.choose(workload, target), *_varied(schedules, likely)])
            for _ in range(min(near, len(schedules) - len(times))):
                best = min(times, key=times.__getitem__)
                yield min((own for own in schedules if own not in times), key=partial(_distance, best))

        for schedule in candidates():
            if len(times) > 1 and time.monotonic() > deadline:
                level = LEVELS[LEVELS.index(level) - 1]  # So that a later search goes on.
                break
            times[schedule] = self._time(trial, write(workload, self.device, target, schedule), target)
        best = min(times, key=times.__getitem__)
        best = best if times[best] * _LEAST_GAIN < times[default] else default
        return Record(best._asdict(), level, *(round(min(times[own], _NEVER), 2) for own in (best, default)))

    def _time(self, trial: Trial, kernel: Written, target: Target) -> float:
        """Infinity if the device cannot run it."""
        with suppress(DeviceError):
            built = self.device.build(
                {kernel.name: Source(kernel.text, kernel.size)}, target.isa, cached=False
            )
            if fitted(target, kernel.size, self.device.footprint(built, kernel.name), self.device) == target:
                return trial.microseconds(kernel, built)
        return math.inf


def _operations(workload: Workload) -> int:
    assert isinstance(workload.node.layer, Primitive)
    return hint(workload.node.layer.operations(workload.node))


def _distance(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(x != y for x, y in zip(first, second, strict=True))


def _varied(schedules: Sequence[Any], count: int) -> list[Any]:
    """The likely best, passing over those that differ from an earlier one in only one number."""
    chosen: list[Any] = []
    for schedule in schedules:
        if len(chosen) < count and all(_distance(schedule, other) > 1 for other in chosen):
            chosen.append(schedule)
    return list(dict.fromkeys([*chosen, *schedules[:count]]))[:count]
