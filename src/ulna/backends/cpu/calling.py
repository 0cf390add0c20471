"""Lays out a part's steps as the driver reads them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ulna.backends.cpu.abi import Action, StepField
from ulna.backends.cpu.program import Calls
from ulna.core.sizes import Formulas, is_open, upper_bound


class KernelCall(NamedTuple):
    """Any of its numbers may be an open size."""

    kernel: str
    tasks: int
    threads: int
    pieces: int
    table: Sequence[int]


class ControlStep(NamedTuple):
    action: int
    """An `Action`."""
    table: Sequence[int] = ()


def calls_of(steps: Sequence[KernelCall | ControlStep], arena_bytes: int, scratch_bytes: int) -> Calls:
    calls = [x for x in steps if isinstance(x, KernelCall)]
    kernels = {name: at for at, name in enumerate(dict.fromkeys(x.kernel for x in calls))}

    def row(x: KernelCall | ControlStep, start: int) -> tuple[int, ...]:
        if isinstance(x, KernelCall):
            return Action.CALL, 8 * start, kernels[x.kernel], x.tasks, x.threads, x.pieces
        return x.action, 8 * start, 0, 0, 0, 0

    starts = accumulate((len(x.table) for x in steps), initial=len(steps) * StepField.COUNT)
    words = [word for group in (*map(row, steps, starts), *(x.table for x in steps)) for word in group]
    numbers: dict[int, int] = {}
    patches = [(at, 2 + numbers.setdefault(x, len(numbers))) for at, x in enumerate(words) if is_open(x)]
    return Calls(
        list(kernels),
        len(steps),
        np.array([0 if is_open(word) else word for word in words], np.int64),
        Formulas.of([arena_bytes, scratch_bytes, *numbers]),
        np.array(patches, np.int64).reshape(-1, 2).T.copy(),
        max((upper_bound(call.threads) for call in calls), default=1),
    )
